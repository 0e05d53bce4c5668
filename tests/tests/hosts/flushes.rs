//! After `flush`, a rank's messages are with their receivers.

use std::thread;
use std::time::Duration;

use standpipe::{Context, Endpoint, Error, Job, Message, Result};

use crate::support::*;

const NOTE: Message<[u8]> = Message::new(0);
/// Nearly a lane's credit, which is more than a socket takes.
const NOTES: usize = 2800;

fn open(job: &Job) -> Result<Context<'_, usize>> {
    job.on(NOTE, |heard: &mut usize, _, _| *heard += 1)?;
    let mut cx = job.context(0_usize)?;
    share(&mut cx, 0_u8)?;
    Ok(cx)
}

fn send_notes(cx: &mut Context<'_, usize>, to: impl Into<Endpoint> + Copy) -> Result<(), Error> {
    (0..NOTES).try_for_each(|_| cx.send(to, NOTE, &[0; 400]))
}

/// The last rank sends to rank 0, or to a context of it that it has never talked to, and is killed.
/// The ranks between them pass the news on, and rank 0 polls only after that.
#[test]
fn flushed_messages_run_before_their_senders_death_is_reported() {
    let program = Program::of_ranks(|job| {
        let (mut first, victim) = (open(job)?, job.ranks() - 1);
        let mut second = job.context(0_usize)?;
        let context = case().parse().unwrap();
        reach(&mut first, "ready", "ready 0");
        if job.rank() == victim {
            send_notes(&mut first, Endpoint { rank: 0, context })?;
            first.flush()?;
            marks().set("flushed");
            marks().wait_for("never");
        }
        if job.rank() == 0 {
            marks().wait_for(&format!("killed {victim}"));
            (1..victim).for_each(|rank| marks().wait_for(&format!("heard {rank}")));
        }
        let cx = if job.rank() == 0 && context == 1 { &mut second } else { &mut first };
        assert_eq!(cx.wait_until(|_| false), Err(Error::PeerLost { rank: victim }));
        assert_eq!(*cx.state_mut(), if job.rank() == 0 { NOTES } else { 0 });
        marks().set(&format!("heard {}", job.rank()));
        marks().wait_for("heard 0");
        Ok(())
    });
    for (hosts, context) in [(ONE_ON_EACH, 0), (&[0, 0, 1], 0), (&[0, 0, 1], 1), (&[0, 1, 1], 0)] {
        let mut job = program.in_case(context).with("STANDPIPE_CONTEXTS", 2).start(hosts);
        job.marks.wait_for("flushed");
        job.kill(hosts.len() - 1);
        job.succeeds();
    }
}

/// Rank 0 flushes one short message, which its socket takes, while rank 1 is stopped.
fn flush_to_a_stopped_rank(program: &Program) -> Cluster {
    let mut job = program.start(ONE_ON_EACH);
    job.wait_for_all("ready");
    job.stop(1);
    job.marks.set("stopped");
    job.marks.wait_for("flushing");
    thread::sleep(Duration::from_millis(200));
    assert!(!job.marks.has("flushed"));
    job
}

fn flush_one(cx: &mut Context<'_, usize>) -> Result<(), Error> {
    reach(cx, "ready", "stopped");
    if cx.rank() == 1 {
        marks().wait_for("flushed");
        return Ok(());
    }
    cx.send(1, NOTE, &[])?;
    marks().set("flushing");
    let outcome = cx.flush();
    marks().set("flushed");
    outcome
}

#[test]
fn a_flush_waits_for_a_receiver_that_is_stopped_but_not_for_its_polls() {
    let program = Program::of_ranks(|job| {
        let mut cx = open(job)?;
        flush_one(&mut cx)?;
        assert_eq!(cx.finish()?, job.rank());
        Ok(())
    });
    let mut job = flush_to_a_stopped_rank(&program);
    job.resume(1);
    job.succeeds();
}

#[test]
fn a_flush_fails_when_the_peer_that_it_waits_for_dies() {
    let program = Program::of_ranks(|job| {
        assert_eq!(flush_one(&mut open(job)?), Err(Error::PeerLost { rank: 1 }));
        Ok(())
    });
    let mut job = flush_to_a_stopped_rank(&program);
    job.kill(1);
    job.succeeds();
}

#[test]
fn a_dropped_contexts_messages_run_though_its_process_exits_at_once() {
    let program = Program::of_ranks(|job| {
        let mut cx = open(job)?;
        reach(&mut cx, "ready", "ready 0");
        if job.rank() == 1 {
            send_notes(&mut cx, 0)?;
            drop(cx);
            marks().set("dropped");
            return Ok(());
        }
        marks().wait_for("dropped");
        assert_eq!(cx.wait_until(|_| false), Err(Error::PeerLost { rank: 1 }));
        assert_eq!(*cx.state_mut(), NOTES);
        Ok(())
    });
    program.with("UCX_TCP_SNDBUF", "64K").start(ONE_ON_EACH).succeeds();
}
