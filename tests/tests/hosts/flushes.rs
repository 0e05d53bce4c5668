//! After `flush`, a rank's messages need no more of its polls.

use std::thread;
use std::time::Duration;

use standpipe::{Context, Endpoint, Error, Job, Message, Result};

use crate::support::*;

const NOTE: Message<[u8]> = Message::new(0);

fn open(job: &Job) -> Result<Context<'_, usize>> {
    job.on(NOTE, |heard: &mut usize, _, _| *heard += 1)?;
    let mut cx = job.context(0_usize)?;
    share(&mut cx, 0_u8)?;
    Ok(cx)
}

#[test]
fn a_flush_waits_for_a_new_connection() {
    let program = Program::of_ranks(|job| {
        let mut cx = open(job)?;
        if job.rank() == 0 {
            cx.send(Endpoint { rank: 1, context: 1 }, NOTE, &[])?;
            marks().set("sent");
            cx.flush()?;
            marks().wait_for("heard");
            return Ok(cx.finish().map(drop)?);
        }
        let mut other = job.context(0_usize)?;
        marks().wait_for("sent");
        thread::sleep(Duration::from_millis(100));
        other.wait_until(|heard| *heard == 1)?;
        marks().set("heard");
        thread::scope(|threads| {
            threads.spawn(|| other.finish().unwrap());
            Ok(cx.finish().map(drop)?)
        })
    });
    program.with("STANDPIPE_CONTEXTS", 2).succeeds(ONE_ON_EACH);
}

/// Rank 0 sends messages of the count and length in the case, while rank 1 does not poll.
fn fill_the_socket(cx: &mut Context<'_, usize>) -> Result<usize> {
    let numbers = Vec::from_iter(case().split(' ').map(|number| number.parse().unwrap()));
    let (count, message) = (numbers[0], vec![0; numbers[1]]);
    if cx.rank() == 0 {
        reach(cx, "open", "deaf");
        (0..count).try_for_each(|_| cx.send(1, NOTE, &message))?;
    } else {
        cx.flush()?;
        marks().set("deaf");
    }
    marks().set(&format!("ready {}", cx.rank()));
    Ok(count)
}

fn with_small_sockets(program: &Program) -> Program {
    program.with("UCX_TCP_SNDBUF", "4K").with("UCX_TCP_RCVBUF", "4K")
}

#[test]
fn a_flush_waits_for_a_full_socket() {
    let program = Program::of_ranks(|job| {
        let mut cx = open(job)?;
        let count = fill_the_socket(&mut cx)?;
        if job.rank() == 0 {
            cx.flush()?;
            marks().wait_for("heard");
        } else {
            marks().wait_for("ready 0");
            thread::sleep(Duration::from_millis(100));
            cx.wait_until(|heard| *heard == count)?;
            marks().set("heard");
        }
        Ok(cx.finish().map(drop)?)
    });
    // In one of the short cases the socket fills at the last message, which UCX takes whole.
    for case in ["4 32000", "1 7000", "2 7000", "3 7000"] {
        with_small_sockets(&program).in_case(case).succeeds(ONE_ON_EACH);
    }
}

#[test]
fn a_flush_ends_when_the_peer_that_it_waits_for_dies() {
    let program = Program::of_ranks(|job| {
        let mut cx = open(job)?;
        fill_the_socket(&mut cx)?;
        if job.rank() == 1 {
            marks().wait_for("never");
        }
        let outcome = cx.flush();
        marks().set("flushed");
        assert_eq!(
            outcome.and_then(|()| cx.wait_until(|_| false)),
            Err(Error::PeerLost { rank: 1 })
        );
        Ok(())
    });
    let mut job = with_small_sockets(&program).in_case("4 32000").start(ONE_ON_EACH);
    job.wait_for_all("ready");
    thread::sleep(Duration::from_millis(200));
    assert!(!job.marks.has("flushed"));
    job.kill(1);
    job.succeeds();
}
