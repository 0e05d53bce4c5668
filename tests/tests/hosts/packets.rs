//! What a rank has sent arrives with no further call of its own.

use std::thread;
use std::time::Duration;

use standpipe::{Context, Endpoint, Job, Message, Result};

use crate::support::*;

const SMALL: Message<u64> = Message::new(0);
const BURST: usize = 5;

fn open(job: &Job) -> Result<Context<'_, usize>> {
    job.on(SMALL, |heard: &mut usize, _, _| *heard += 1)?;
    Ok(job.context(0_usize)?)
}

#[test]
fn a_burst_arrives_whole_while_its_sender_computes() {
    let program = Program::of_ranks(|job| {
        let mut cx = open(job)?;
        share(&mut cx, 0_u8)?;
        for round in 1..=20 {
            let heard = format!("heard {round}");
            if job.rank() == 0 {
                if round % 2 == 0 {
                    cx.poll()?;
                }
                // From a progress thread that is ticking, and from one that has parked.
                thread::sleep(Duration::from_millis(round as u64 / 2));
                (0..BURST).try_for_each(|_| cx.send(1, SMALL, &0))?;
                marks().wait_for(&heard);
            } else {
                cx.wait_until(|heard| *heard == round * BURST)?;
                marks().set(&heard);
            }
        }
        Ok(cx.finish().map(drop)?)
    });
    for sharing in ["on", "off"] {
        program.with("STANDPIPE_SHARE_PACKETS", sharing).succeeds(ONE_ON_EACH);
    }
}

#[test]
fn the_first_message_on_a_new_connection_arrives_while_its_sender_computes() {
    let program = Program::of_ranks(|job| {
        let mut cx = open(job)?;
        if job.rank() == 0 {
            cx.send(Endpoint { rank: 1, context: 1 }, SMALL, &0)?;
            marks().wait_for("heard");
            return Ok(cx.finish().map(drop)?);
        }
        let mut other = job.context(0_usize)?;
        other.wait_until(|heard| *heard == 1)?;
        marks().set("heard");
        thread::scope(|threads| {
            threads.spawn(|| other.finish().unwrap());
            Ok(cx.finish().map(drop)?)
        })
    });
    program.with("STANDPIPE_CONTEXTS", 2).succeeds(ONE_ON_EACH);
}

#[test]
fn a_handlers_reply_and_sends_arrive_while_it_computes() {
    const ASK: Message<()> = Message::new(1);
    let program = Program::of_ranks(|job| {
        job.on(ASK, |asked: &mut usize, token, _| {
            (0..BURST).for_each(|_| token.send(0, SMALL, &0).unwrap());
            token.reply(SMALL, &0).unwrap();
            marks().wait_for("heard");
            *asked += 1;
        })?;
        let mut cx = open(job)?;
        if job.rank() == 0 {
            cx.send(1, ASK, &())?;
            cx.wait_until(|heard| *heard == BURST + 1)?;
            marks().set("heard");
        }
        Ok(cx.finish().map(drop)?)
    });
    program.succeeds(ONE_ON_EACH);
}

#[test]
fn messages_arrive_while_their_sender_prepares_another_and_after_it_has_dropped_one() {
    const BYTES: Message<[u8]> = Message::new(1);
    let program = Program::of_ranks(|job| {
        job.on(BYTES, |heard: &mut usize, _, bytes| {
            assert!(bytes == noise(bytes.len(), 0));
            *heard += 1;
        })?;
        let mut cx = open(job)?;
        share(&mut cx, 0_u8)?;
        let mut total = 0;
        for (len, is_sent) in [(100, true), (20_000, true), (100, false), (20_000, false)] {
            let heard = format!("heard {len} {is_sent}");
            if job.rank() == 0 {
                (0..BURST).try_for_each(|_| cx.send(1, SMALL, &0))?;
                let mut prepared = cx.prepare(1, BYTES, len)?;
                prepared.buffer().copy_from_slice(&noise(len, 0));
                let kept = is_sent.then_some(prepared);
                marks().wait_for(&heard);
                kept.map(|it| it.commit(len)).transpose()?;
            } else {
                total += BURST;
                cx.wait_until(|heard| *heard == total)?;
                marks().set(&heard);
                total += usize::from(is_sent);
            }
        }
        Ok(cx.finish().map(drop)?)
    });
    program.succeeds(ONE_ON_EACH);
}

#[test]
fn unflushed_puts_land_while_their_initiator_computes() {
    const WORDS: usize = 16 << 10;
    let program = Program::of_ranks(|job| {
        let mut cx = job.context(())?;
        let block = cx.alloc::<u64>(WORDS)?.on(1);
        if job.rank() == 0 {
            // They are more than the socket takes.
            for at in (0..WORDS).step_by(128) {
                cx.put_unflushed(block.slice(at..at + 128), &[7; 128])?;
            }
            marks().wait_for("landed");
        } else {
            let mut words = vec![0; WORDS];
            eventually("the puts have landed", || {
                cx.poll().and_then(|_| cx.get(block, &mut words)).unwrap();
                words.iter().all(|&word| word == 7)
            });
            marks().set("landed");
        }
        Ok(cx.finish()?)
    });
    for path in ["auto", "card"] {
        program.with_small_sockets().with("STANDPIPE_TRANSFERS", path).succeeds(ONE_ON_EACH);
    }
}

#[test]
fn messages_behind_a_socket_that_was_full_arrive_while_their_sender_computes() {
    const BYTES: Message<[u8]> = Message::new(1);
    let program = Program::of_ranks(|job| {
        job.on(BYTES, |heard: &mut usize, _, _| *heard += 1)?;
        let mut cx = open(job)?;
        share(&mut cx, 0_u8)?;
        reach(&mut cx, "ready", "stopped");
        if job.rank() == 0 {
            (0..BURST).try_for_each(|_| cx.send(1, BYTES, &[0; 30_000]))?;
            marks().set("sent");
            marks().wait_for("heard");
        } else {
            cx.wait_until(|heard| *heard == BURST)?;
            marks().set("heard");
        }
        Ok(cx.finish().map(drop)?)
    });
    let mut job = program.with_small_sockets().start(ONE_ON_EACH);
    job.wait_for_all("ready");
    job.stop(1);
    job.marks.set("stopped");
    job.marks.wait_for("sent");
    job.resume(1);
    job.succeeds();
}

#[test]
fn the_chunks_of_a_put_that_has_been_started_leave_without_a_poll() {
    const WORDS: usize = 8 << 10;
    let program = Program::of_ranks(|job| {
        let mut cx = job.context(())?;
        let block = cx.alloc::<u64>(WORDS)?.on(1);
        if job.rank() == 0 {
            let put = cx.start_put(block, vec![7; WORDS])?;
            marks().wait_for("landed");
            cx.wait(put)?;
        } else {
            eventually("the put has landed", || {
                cx.poll().is_ok() && cx.get_value(block.at(WORDS - 1)) == Ok(7)
            });
            marks().set("landed");
        }
        Ok(cx.finish()?)
    });
    program.with("STANDPIPE_TRANSFERS", "auto").with("UCX_TCP_SNDBUF", "1M").succeeds(ONE_ON_EACH);
}

#[test]
fn what_a_handler_sends_for_a_neighbour_leaves_in_the_same_poll() {
    const FORWARD: Message<()> = Message::new(1);
    let program = Program::of_ranks(|job| {
        job.on(SMALL, |heard: &mut usize, _, _| *heard += 1)?;
        job.on(FORWARD, |heard: &mut usize, token, _| {
            (0..BURST).for_each(|_| token.send(2, SMALL, &0).unwrap());
            *heard += 1;
        })?;
        let mut cx = job.context(0_usize)?;
        share(&mut cx, 0_u8)?;
        match job.rank() {
            0 => {
                reach(&mut cx, "ready", "ready 1");
                cx.send(1, FORWARD, &())?;
            }
            1 => {
                marks().set("ready 1");
                cx.wait_until(|heard| *heard == 1)?;
                marks().wait_for("heard");
            }
            _ => {
                cx.wait_until(|heard| *heard == BURST)?;
                marks().set("heard");
            }
        }
        Ok(cx.finish().map(drop)?)
    });
    program.succeeds(&[0, 0, 1]);
}

/// Each context but the first has connected ahead of use. It sends its third message after a
/// different number of polls, so that some do so while the second fills the socket, and the
/// receiver is connecting back.
#[test]
fn a_receiver_can_answer_a_sender_whose_first_messages_fill_the_socket() {
    const ASK: Message<[u8]> = Message::new(1);
    let program = Program::of_ranks(|job| {
        job.on(ASK, |_: &mut usize, token, _| token.reply(SMALL, &0).unwrap())?;
        let (cx, contexts) = (open(job)?, job.limits().contexts);
        if job.rank() == 1 {
            return Ok(cx.finish().map(drop)?);
        }
        let others = (1..contexts).map(|_| job.context(0_usize));
        let mut others = others.collect::<Result<Vec<_>, _>>()?;
        thread::sleep(Duration::from_millis(100));
        for (polls, other) in others.iter_mut().enumerate() {
            other.send(1, ASK, &[])?;
            other.send(1, ASK, &[0; 200_000])?;
            for _ in 0..=polls {
                thread::sleep(Duration::from_micros(50));
                other.poll()?;
            }
            other.send(1, ASK, &[0; 5000])?;
            other.wait_until(|answers| *answers == 3)?;
        }
        thread::scope(|threads| {
            others.into_iter().for_each(|other| _ = threads.spawn(|| other.finish().unwrap()));
            Ok(cx.finish().map(drop)?)
        })
    });
    let program = program.with("STANDPIPE_CONTEXTS", 8).with("STANDPIPE_MEDIUM", "256K");
    program.with_small_sockets().succeeds(ONE_ON_EACH);
}

#[test]
fn one_poll_runs_a_flushed_message_however_long_the_link_has_been_silent() {
    let program = Program::of_ranks(|job| {
        let mut cx = open(job)?;
        for round in 1..=5 {
            if job.rank() == 0 {
                marks().wait_for(&format!("idle {round}"));
                cx.send(1, SMALL, &0)?;
                cx.flush()?;
                marks().set(&format!("flushed {round}"));
            } else {
                (0..round * 100_000).try_for_each(|_| cx.poll().map(drop))?;
                marks().set(&format!("idle {round}"));
                marks().wait_for(&format!("flushed {round}"));
                cx.poll()?;
                assert_eq!(*cx.state(), round);
            }
        }
        Ok(cx.finish().map(drop)?)
    });
    program.succeeds(ONE_ON_EACH);
}
