//! Launched jobs whose ranks are killed and stopped from outside, at random moments.
//!
//! `cargo xtask kills` runs a thousand. `KILL_SEED=N` makes one job's choices again.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::Duration;
use std::{env, fs, thread};

use fastrand::Rng;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use rustix::time::{ClockId, clock_gettime};
use standpipe::{Error, Result};

use crate::killed::named_shared_memory;
use crate::support::*;

/// The ranks end their traffic once this file is there.
const ENOUGH: &str = "enough";
/// A rank is past `init` once this file is there, with its rank after it.
const JOINED: &str = "joined.";
/// How far a rank has come, before it has said anything.
const STARTING: &str = "starting";

/// On a clock that all processes share.
fn now() -> Duration {
    clock_gettime(ClockId::Monotonic).try_into().unwrap()
}

/// Leaves the time of the first hearing in a file.
fn note_loss(lost: usize) -> Result<()> {
    let (name, draft) =
        (format!("heard.{}.{lost}", rank_to_be()), format!("draft.{}", rank_to_be()));
    if !Path::new(&name).exists() {
        fs::write(&draft, now().as_nanos().to_string())?;
        fs::rename(draft, name)?;
    }
    if case() == "keep going" { Ok(()) } else { Err(Error::PeerLost { rank: lost }.into()) }
}

fn work() -> Result<()> {
    let rank = rank_to_be();
    let reach = |stage| println!("= {rank} is {stage}");
    reach("joining");
    start_job(|job| {
        fs::write(format!("{JOINED}{rank}"), "")?;
        reach("opening");
        let mut traffic = Traffic::open(job, note_loss)?;
        reach("in traffic");
        while !traffic.round(Path::new(ENOUGH).exists())? {}
        reach("finishing");
        for (peer, account) in traffic.finish()?.iter().enumerate() {
            println!("= {rank} sent {peer}: {}, unanswered: {}", account.sent, account.unanswered);
            println!("= {rank} got from {peer}: {}", account.received);
        }
        Ok(())
    })
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Blow {
    Kill,
    StopThenKill,
    StopThenContinue,
}

#[derive(Debug)]
struct Trial {
    seed: u64,
    ranks: usize,
    keeps_going: bool,
    is_over_ucx: bool,
    /// The blows race with the end of the job.
    is_late: bool,
    blows: Vec<(usize, Blow)>,
}

#[derive(Default)]
struct Findings {
    counts: BTreeMap<String, usize>,
    /// From each kill until each survivor had heard.
    delays: Vec<Duration>,
}

impl Findings {
    fn count(&mut self, what: String) {
        *self.counts.entry(what).or_default() += 1;
    }
}

/// As soon as its shell has said who it is, which is before the program runs.
fn process_of(job: &Running, rank: usize) -> OwnedFd {
    let (path, started) = (job.directory.path().join(format!("pid.{rank}")), now());
    loop {
        if let Some(pid) = fs::read_to_string(&path).unwrap_or_default().strip_suffix('\n') {
            let pid = Pid::from_raw(pid.parse().unwrap()).unwrap();
            return pidfd_open(pid, PidfdFlags::empty()).unwrap();
        }
        assert!(now() - started < Duration::from_secs(60), "rank {rank} never started");
        thread::sleep(Duration::from_micros(100));
    }
}

/// Up to some tens of milliseconds, and of every order of magnitude.
fn pause(rng: &mut Rng) {
    thread::sleep(Duration::from_micros(rng.u64(..60_000) >> rng.u32(..8)));
}

impl Trial {
    fn new(seed: u64, is_over_ucx: bool, rng: &mut Rng) -> Self {
        let (ranks, keeps_going) = (rng.usize(2..=4), seed % 4 != 3);
        let mut victims = Vec::from_iter(0..ranks);
        rng.shuffle(&mut victims);
        victims.truncate(if keeps_going && ranks > 2 { rng.usize(1..=2) } else { 1 });
        let blows = [Blow::Kill, Blow::Kill, Blow::StopThenKill, Blow::StopThenContinue];
        let blows = victims.into_iter().map(|rank| (rank, blows[rng.usize(..4)])).collect();
        let is_late = keeps_going && rng.u32(..5) == 0;
        Self { seed, ranks, keeps_going, is_over_ucx, is_late, blows }
    }

    fn run(&self, program: &Program, rng: &mut Rng, findings: &mut Findings) {
        let ranks = self.ranks.to_string();
        let program = program.with("STANDPIPE_TRANSFERS", TRANSFER_PATHS[rng.usize(..2)]);
        let mut job = match self.keeps_going {
            true => program.in_case("keep going").launching(&["-n", &ranks, "--keep-going"]),
            false => program.launching(&["-n", &ranks]),
        };
        let kills = self.strike(&job, rng);
        let survivors = || (0..self.ranks).filter(|rank| !kills.contains_key(rank));
        let hearings = || survivors().flat_map(|rank| kills.keys().map(move |&lost| (rank, lost)));
        let heard = |(rank, lost)| format!("heard.{rank}.{lost}");
        if self.keeps_going && !self.is_late {
            hearings().for_each(|hearing| _ = job.await_file(&heard(hearing)));
        }
        job.create_file(ENOUGH);
        let outcome = job.finish();

        for (rank, lost) in hearings() {
            if let Ok(time) = fs::read_to_string(job.directory.path().join(heard((rank, lost)))) {
                findings.delays.push(Duration::from_nanos(time.parse().unwrap()) - kills[&lost]);
            }
        }
        for file in fs::read_dir(&job.directory).unwrap() {
            let name = file.unwrap().file_name().into_string().unwrap();
            let is_ours =
                ["pid.", "heard.", "draft.", JOINED, ENOUGH].iter().any(|it| name.starts_with(it));
            assert!(is_ours, "{name} was left behind in {self:?}");
        }
        self.judge(&outcome, &Vec::from_iter(kills.into_keys()), findings);
    }

    /// Gives the time of each kill.
    fn strike(&self, job: &Running, rng: &mut Rng) -> BTreeMap<usize, Duration> {
        // All first: no rank is reaped before the traffic ends, so the numbers are still theirs.
        let victims = Vec::from_iter(self.blows.iter().map(|&(rank, _)| process_of(job, rank)));
        if self.is_over_ucx {
            // There, a death fails the `init` of every rank that has yet to get the dead one's address.
            self.blows.iter().for_each(|(rank, _)| _ = job.await_file(&format!("{JOINED}{rank}")));
        }
        if self.is_late {
            thread::sleep(Duration::from_millis(20));
            job.create_file(ENOUGH);
        }
        let mut kills = BTreeMap::new();
        for (&(rank, blow), process) in self.blows.iter().zip(victims) {
            let signal =
                |signal| assert!(pidfd_send_signal(&process, signal).is_ok() || self.is_late);
            match self.is_late {
                true => thread::sleep(Duration::from_micros(rng.u64(..3000))),
                false => pause(rng),
            }
            if blow != Blow::Kill {
                signal(Signal::STOP);
                pause(rng);
            }
            if blow != Blow::StopThenContinue {
                kills.insert(rank, now());
            }
            signal(if blow == Blow::StopThenContinue { Signal::CONT } else { Signal::KILL });
        }
        kills
    }

    fn judge(&self, outcome: &Outcome, killed: &[usize], findings: &mut Findings) {
        let story =
            format!("KILL_SEED={}: {self:?}\n{}{}", self.seed, outcome.text(), outcome.stderr);
        let report = |rank| format!("standpipe: rank {rank} was killed by signal 9 (SIGKILL)\n");
        let is_dead = |rank: usize| outcome.stderr.contains(&report(rank));
        let dead = Vec::from_iter((0..self.ranks).filter(|&rank| is_dead(rank)));
        assert!(dead == killed || self.is_late, "{story}");
        assert_eq!(outcome.status, Some(if dead.is_empty() { 0 } else { 137 }), "{story}");
        // A launcher that ends the job can cut a survivor's error short.
        let is_expected = |line: &str| {
            line.ends_with("(SIGKILL)") || (line.starts_with("Error:") && !self.keeps_going)
        };
        assert!(outcome.stderr.lines().all(is_expected), "{story}");

        let said =
            |start: String| outcome.text().lines().rev().find_map(|it| it.strip_prefix(&start));
        for &(rank, blow) in &self.blows {
            findings.count(match said(format!("= {rank} is ")).unwrap_or(STARTING) {
                _ if blow == Blow::StopThenContinue => format!("{blow:?}"),
                _ if !is_dead(rank) => format!("{blow:?}, too late"),
                stage => format!("{blow:?}, while {stage}"),
            });
        }
        if !self.keeps_going && !dead.is_empty() {
            return findings.count("Jobs that the launcher ended".into());
        }
        let survivors = || (0..self.ranks).filter(|&rank| !is_dead(rank));
        for (from, to) in survivors().flat_map(|from| survivors().map(move |to| (from, to))) {
            let got = said(format!("= {to} got from {from}: ")).expect(&story);
            let expected = format!("{got}, unanswered: 0");
            assert_eq!(said(format!("= {from} sent {to}: ")), Some(&*expected), "{story}");
        }
        findings.count(format!("Jobs that finished, with {} dead", dead.len()));
    }
}

/// Gives the delays, in order.
fn run_jobs(count: u64, is_over_ucx: bool) -> Vec<Duration> {
    let program = Program::new(work).after_shell("echo $$ > pid.$STANDPIPE_RANK");
    let program = if is_over_ucx { program.over_ucx() } else { program };
    let replayed = env::var("KILL_SEED").ok().map(|seed| seed.parse::<u64>().unwrap());
    let (before, mut findings) = (named_shared_memory(), Findings::default());
    for seed in replayed.map_or(0..count, |seed| seed..seed + 1) {
        let mut rng = Rng::with_seed(seed);
        Trial::new(seed, is_over_ucx, &mut rng).run(&program, &mut rng, &mut findings);
    }
    eventually("/dev/shm has nothing new", || named_shared_memory().is_subset(&before));
    findings.counts.iter().for_each(|(what, count)| println!("{count:>6}  {what}"));
    findings.delays.sort();
    findings.delays
}

#[test]
fn survivors_hear_and_finish_and_nothing_is_left() {
    check_jobs(false);
}

#[cfg(feature = "ucx")]
#[test]
fn survivors_hear_and_finish_over_ucx() {
    check_jobs(true);
}

fn check_jobs(is_over_ucx: bool) {
    if !is_full_length() {
        // The suite does not judge time.
        return drop(run_jobs(12, is_over_ucx));
    }
    let delays = run_jobs(if is_over_ucx { 200 } else { 1000 }, is_over_ucx);
    let (median, longest) = (delays[delays.len() / 2], delays[delays.len() - 1]);
    println!("{} hearings: the median took {median:?}, and the longest {longest:?}", delays.len());
    assert!(longest < Duration::from_secs(1));
}
