//! `SIGKILL`, which gives a rank no chance to tell anyone or to clean up.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::time::Duration;
use std::{fs, thread};

use standpipe::{Counter, Error, Result};
use tempfile::TempDir;

use crate::support::*;

const STEPS: [&str; 4] = ["started", "joined", "opened", "allocated"];

#[test]
fn a_sleeping_rank_hears_of_it_once_and_sleeps_again() {
    let program = Program::of_ranks(|job| {
        let mut cx = job.context(())?;
        let is_asleep = cx.alloc::<u32>(1)?.on(1);
        if job.rank() == 1 {
            cx.wait_value(is_asleep, |flag| flag == 1)?;
            thread::sleep(Duration::from_millis(100));
            kill_self();
        }
        cx.put_value(is_asleep, 1)?;
        assert_eq!(cx.wait_until(|()| false), Err(Error::PeerLost { rank: 1 }));
        let before = cx.counter(Counter::Sleeps);
        cx.set_timeout(Some(Duration::from_millis(50)));
        assert_eq!(cx.wait_until(|()| false), Err(Error::TimedOut));
        assert!(cx.counter(Counter::Sleeps) - before < 5);
        println!("= heard");
        Ok(())
    });
    let launched = program.launched(2).said(137, &["rank 1 was killed by signal 9"]);
    let [survivor, _] = program.joined();
    assert_eq!([launched.results(), survivor.succeeded().results()], [["heard"]; 2]);
}

/// The case is a victim's rank, and then a step or a number of microseconds at which it dies.
fn die_in_set_up() -> Result<()> {
    let case = case();
    let Some((victim, moment)) = case.split_once(' ') else {
        return start_job(pass_round_the_ring);
    };
    let is_victim = victim == rank_to_be().to_string();
    if let (true, Ok(microseconds)) = (is_victim, moment.parse()) {
        thread::spawn(move || {
            thread::sleep(Duration::from_micros(microseconds));
            kill_self()
        });
    }
    let reach = |step| {
        if is_victim && step == moment {
            kill_self();
        }
    };
    reach("started");
    start_job(|job| {
        reach("joined");
        let mut cx = job.context(())?;
        reach("opened");
        cx.alloc::<u8>(1 << 20)?;
        reach("allocated");
        Ok(cx.wait_until(|()| false)?)
    })
}

/// The steps are the seams between calls, and the times land inside them.
fn deaths() -> impl Iterator<Item = (usize, String)> {
    let times = (0..12).map(|step| (step * step * 50).to_string());
    let moments = STEPS.map(String::from).into_iter().chain(times);
    moments.flat_map(|moment| [0, 1].map(|victim| (victim, format!("{victim} {moment}"))))
}

/// The entries of `/dev/shm`, where those of other programs come and go too.
pub fn named_shared_memory() -> BTreeSet<OsString> {
    let entries = fs::read_dir("/dev/shm").into_iter().flatten().flatten();
    entries.map(|entry| entry.file_name()).collect()
}

#[test]
fn a_launched_job_killed_in_set_up_leaves_nothing() {
    let program = Program::new(die_in_set_up);
    let (before, scratch) = (named_shared_memory(), TempDir::new().unwrap());
    let program = program.after_shell(&format!("export TMPDIR='{}'", scratch.path().display()));
    for (victim, death) in deaths() {
        let report = format!("standpipe: rank {victim} was killed by signal 9");
        program.in_case(death).launched(3).said(137, &[&report]);
    }
    assert_eq!(program.launched(2).succeeded().results(), ["0 of 2", "1 of 2"]);
    assert_eq!(fs::read_dir(&scratch).unwrap().count(), 0);
    eventually("/dev/shm has nothing new", || named_shared_memory().is_subset(&before));
}

#[test]
fn a_socket_can_be_used_again_after_a_death_in_set_up() {
    let program = Program::new(die_in_set_up);
    let directory = TempDir::new().unwrap();
    let socket = directory.path().join("socket");
    for (victim, death) in deaths() {
        // The survivor may never meet its partner. On a busy host, the victim may give up too.
        let sides = program.in_case(&death).with("STANDPIPE_JOIN_TIMEOUT", 0.1).joined_at(&socket);
        assert_eq!(sides[1 - victim].status, Some(1), "{death}: {sides:?}");
        assert!(matches!(sides[victim].status, None | Some(1)), "{death}: {sides:?}");
        for side in program.joined_at(&socket) {
            side.succeeded();
        }
        assert_eq!(fs::read_dir(&directory).unwrap().count(), 0);
    }
}
