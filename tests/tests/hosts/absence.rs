//! With no timeout set, a cut link is an error, and a peer that is only stopped or busy is none.

use std::thread;
use std::time::{Duration, Instant};

use standpipe::{Error, Job, Message, Result};

use crate::support::*;

const FILLER: Message<[u8]> = Message::new(0);
/// They are within a lane's credit, and more than the sockets take.
const FILLERS: usize = 40;
/// By then each connection has its keepalive.
const SETTLING: Duration = Duration::from_secs(4);

/// Waits for a mark for as long as the longest of these tests takes.
fn wait_long_for(mark: &str) {
    while !marks().has(mark) {
        assert!(marks().folder().exists(), "the test has ended");
        thread::sleep(Duration::from_millis(20));
    }
}

/// The case says what happens to the link, and whether the ranks send once that has happened.
fn main(job: &Job) -> Result<()> {
    job.on(FILLER, |heard: &mut usize, _, _| *heard += 1)?;
    let (mut cx, peer) = (job.context(0_usize)?, 1 - job.rank());
    share(&mut cx, 0_u8)?;
    cx.world().quiesce()?;
    marks().set(&format!("ready {}", job.rank()));
    wait_long_for("go");
    if job.rank() == 1 && case().contains("busy") {
        wait_long_for("resumed");
    }
    let fillers = if case().contains("idle") { 0 } else { FILLERS };
    let sent = (0..fillers).try_for_each(|_| cx.send(peer, FILLER, &[0; 30_000]));
    marks().set(&format!("sent {}", job.rank()));
    if case().contains("cut") {
        let outcome = sent.and_then(|()| cx.flush()).and_then(|()| cx.wait_until(|_| false));
        assert_eq!(outcome, Err(Error::PeerLost { rank: peer }));
        marks().set(&format!("failed {}", job.rank()));
        return Ok(());
    }
    sent.and_then(|()| cx.flush())?;
    assert_eq!(cx.finish()?, fillers);
    Ok(())
}

/// All cases run at once, as they only wait. Each cut is an error within `limit`, and the peers that
/// are stopped or busy stay so for `absence`.
fn check(program: &Program, limit: Duration, absence: Duration) {
    let start = |case: &'static str| {
        let mut job = program.in_case(case).with("UCX_TCP_SNDBUF", "64K").start(ONE_ON_EACH);
        job.wait_for_all("ready");
        (case, job)
    };
    // Says when the case's silence began.
    let begin = |(case, job): (&'static str, Cluster)| {
        let (is_stopped, is_cut) = (case.contains("stopped"), case.contains("cut"));
        if is_stopped {
            job.stop(1);
            job.marks.set("go");
            job.marks.wait_for("sent 0");
        }
        if is_cut {
            job.network.cut();
        }
        job.marks.set("go");
        (case, job, Instant::now())
    };
    let settled = ["cut, idle", "cut", "stopped, cut", "stopped", "busy"].map(start);
    let settled_at = Instant::now() + SETTLING;
    let early = ["cut early", "stopped early, cut", "stopped early"].map(|it| begin(start(it)));
    thread::sleep(settled_at.saturating_duration_since(Instant::now()));
    let (cut, sound): (Vec<_>, Vec<_>) =
        early.into_iter().chain(settled.map(begin)).partition(|it| it.0.contains("cut"));
    for (case, mut job, since) in cut {
        let running = if case.contains("stopped") { 0..1 } else { 0..2 };
        for mark in running.map(|rank| format!("failed {rank}")) {
            by(since + limit, &format!("{case}: {mark}"), || job.marks.has(&mark));
        }
        if case.contains("stopped") {
            job.kill(1);
        }
        job.succeeds();
    }
    for (_, mut job, since) in sound {
        thread::sleep(absence.saturating_sub(since.elapsed()));
        job.resume(1);
        job.marks.set("resumed");
        job.succeeds();
    }
}

#[test]
fn a_cut_link_is_an_error_and_a_stopped_or_busy_peer_is_none() {
    let hasty = [("KEEPIDLE", "1s"), ("KEEPINTVL", "1s"), ("KEEPCNT", "2"), ("SYN_CNT", "1")];
    let program = hasty.into_iter().fold(Program::of_ranks(main), |program, (name, value)| {
        program.with(&format!("UCX_TCP_{name}"), value)
    });
    // Old versions of UCX store `SYN_CNT` over this one.
    let program = program.with("UCX_TCP_TX_MAX_BUFS", -1);
    check(&program, Duration::from_secs(40), Duration::from_secs(14));
}

#[test]
#[ignore = "it waits for a minute"]
fn by_default_that_takes_less_than_a_minute() {
    check(&Program::of_ranks(main), Duration::from_secs(60), Duration::from_secs(50));
}
