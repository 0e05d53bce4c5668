//! The memory of rings follows their traffic, and stays within a cgroup's limit.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, process, thread};

use standpipe::reduce::Sum;
use standpipe::{Context, Error, Job, Message, Result};

use crate::support::*;

const NUMBERED: Message<[u64]> = Message::new(0);

/// Opens a context whose state is the next number from each rank.
fn open(job: &Job) -> Result<Context<'_, Vec<u64>>> {
    job.on(NUMBERED, |next: &mut Vec<u64>, token, words| {
        let next = &mut next[token.source().rank];
        assert!(words.iter().all(|word| word == next), "a message is damaged or out of order");
        *next += 1;
    })?;
    Ok(job.context(vec![0; job.ranks()])?)
}

/// Sends each rank the longest messages for as long as there is room, and says how many.
fn fill_lanes(cx: &mut Context<'_, Vec<u64>>) -> Vec<u64> {
    let (ranks, mut words) = (cx.ranks(), vec![0; cx.client().limits().medium / 8]);
    let mut fits = |to: usize, number| {
        words.fill(number);
        cx.try_send(to, NUMBERED, &words).is_ok()
    };
    Vec::from_iter((0..ranks).map(|to| (0..).take_while(|&it| fits(to, it)).count() as u64))
}

#[test]
fn lanes_go_back_to_the_host_while_their_ranks_sleep() {
    let program = Program::of_ranks(|job| {
        let mut cx = open(job)?;
        let before = kibibytes("RssShmem");
        fill_lanes(&mut cx);
        // Before any poll, which could give lanes back while a slow peer is awaited.
        assert!(kibibytes("RssShmem") > before + 4096);
        cx.world().quiesce()?;
        cx.world().barrier()?;
        let deadline = Instant::now() + Duration::from_secs(20);
        cx.set_timeout(Some(Duration::from_millis(1200)));
        while kibibytes("RssShmem") > before + 256 {
            assert_eq!(cx.wait_until(|_| false), Err(Error::TimedOut));
            assert!(Instant::now() < deadline, "{} KiB are kept", kibibytes("RssShmem") - before);
        }
        cx.set_timeout(None);
        Ok(cx.finish().map(drop)?)
    });
    program.launched(2).succeeded();
}

/// A memory cgroup inside this process's own.
struct Cgroup(PathBuf);

impl Cgroup {
    fn new(name: &str, bytes: u64) -> Option<Self> {
        let memberships = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        let versions =
            [(":memory:/", "memory", "memory.limit_in_bytes"), ("0::/", "", "memory.max")];
        let made = versions.into_iter().find_map(|(mark, root, limit)| {
            let (_, own) = memberships.lines().find_map(|line| line.split_once(mark))?;
            let own = Path::new("/sys/fs/cgroup").join(root).join(own);
            let group = Self(own.join(format!("standpipe-{name}-{}", process::id())));
            (own.join("cgroup.procs").exists() && fs::create_dir(&group.0).is_ok()).then_some(())?;
            fs::write(group.0.join(limit), bytes.to_string()).ok().map(|()| group)
        });
        if made.is_none() {
            // The harness would swallow `eprintln!`.
            let _ = writeln!(io::stderr(), "SKIPPED: no memory cgroup can be made here");
        }
        made
    }

    fn confine(&self, program: &Program) -> Program {
        program.after_shell(&format!("echo $$ > {}/cgroup.procs", self.0.display()))
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        // A group is busy until its last process has quite gone.
        for _ in (0..100).take_while(|_| fs::remove_dir(&self.0).is_err() && self.0.exists()) {
            thread::sleep(Duration::from_millis(10));
        }
    }
}

#[test]
fn at_a_cgroups_limit_senders_wait_and_nobody_is_killed() {
    const RANKS: usize = 12;
    const LIMIT: u64 = 48 << 20;
    let program = Program::of_ranks(|job| {
        let mut cx = open(job)?;
        cx.world().barrier()?;
        // Nobody polls until every lane is as full as it can be.
        marks().set(&format!("started {}", job.rank()));
        (0..RANKS).for_each(|rank| marks().wait_for(&format!("started {rank}")));
        let sent = fill_lanes(&mut cx);
        marks().set(&format!("full {}", job.rank()));
        (0..RANKS).for_each(|rank| marks().wait_for(&format!("full {rank}")));
        let in_flight = cx.world().all_reduce(Sum, sent.iter().sum::<u64>())?;
        let mut words = vec![0; job.limits().medium / 8];
        for more in 0..20 {
            for (to, sent) in sent.iter().enumerate() {
                words.fill(sent + more);
                cx.send(to, NUMBERED, &words)?;
            }
        }
        if job.rank() == 0 {
            println!("= {}", in_flight * job.limits().medium as u64);
        }
        assert!(cx.finish().map_err(Error::from)?.iter().all(|&received| received >= 20));
        Ok(())
    });
    let in_flight = |program: &Program| -> u64 {
        program.with_marks(|it| it.launched(RANKS)).succeeded().results()[0].parse().unwrap()
    };
    let Some(group) = Cgroup::new("flood", LIMIT) else { return };
    assert!(in_flight(&program) > LIMIT);
    assert!((LIMIT / 8..LIMIT).contains(&in_flight(&group.confine(&program))));
}

#[test]
fn at_a_cgroups_limit_small_allocations_are_refused_and_nobody_is_killed() {
    let program = Program::of_ranks(|job| {
        let mut cx = job.context(())?;
        let refused = (0..).find_map(|_| cx.alloc_local::<u8>(32 << 10).err());
        assert!(matches!(refused, Some(Error::OutOfMemory { .. })), "{refused:?}");
        Ok(cx.finish()?)
    });
    let Some(group) = Cgroup::new("blocks", 48 << 20) else { return };
    group.confine(&program).with("STANDPIPE_SEGMENT", "48M").launched(1).succeeded();
}

#[test]
fn a_job_whose_reserves_do_not_fit_its_cgroup_is_refused() {
    // First, as each rank runs the test up to here.
    let program = Program::of_ranks(pass_round_the_ring);
    let Some(group) = Cgroup::new("start", 100 << 20) else { return };
    let program = group.confine(&program);
    program.with("STANDPIPE_MEDIUM", "1M").launched(2).succeeded();
    let refused = program.with("STANDPIPE_MEDIUM", "16M").launched(2);
    refused.said(1, &["rings of 2 contexts", "STANDPIPE_MEDIUM", "this host or cgroup has"]);
}
