//! Puts and gets by messages, whose long chunks leave from the user's own memory.

use std::thread;
use std::time::Duration;

use standpipe::{Context, Counter, Error, Job, Long, Message, Remote, Result};

use crate::support::*;

const CHUNK: usize = 255 << 10;
/// Several windows of credit.
const LARGE: usize = (4 << 20) + 5;
const NOTE: Message<()> = Message::new(0);

fn by_messages(main: fn(&Job) -> Result<()>) -> Program {
    Program::of_ranks(main).with("STANDPIPE_TRANSFERS", "auto")
}

fn bytes_at(cx: &mut Context<'_, usize>, memory: Remote<u8>) -> Result<Vec<u8>> {
    let mut bytes = vec![0; memory.len()];
    cx.get(memory, &mut bytes)?;
    Ok(bytes)
}

#[test]
fn a_mebibyte_takes_five_chunks_each_way() {
    let program = by_messages(|job| {
        let mut cx = job.context(())?;
        let block = cx.alloc::<u8>(1 << 20)?.on(1);
        if job.rank() == 0 {
            put_and_get(&mut cx, block, 0)?;
        }
        cx.world().barrier()?;
        assert_eq!(cx.counter(Counter::ChunksServed), 10 * job.rank() as u64);
        Ok(cx.finish()?)
    });
    program.succeeds(ONE_ON_EACH);
}

#[test]
fn every_length_arrives_whole_while_both_ranks_put_and_get() {
    let program = by_messages(|job| {
        let (mut cx, peer) = (job.context(())?, 1 - job.rank());
        let exposed = job.expose(vec![0_u8; LARGE + 3])?;
        let memories = [share(&mut cx, exposed.remote())?[peer], cx.alloc(LARGE + 3)?.on(peer)];
        let lengths = [(48 << 10) - 1, 48 << 10, CHUNK, CHUNK + 1, 2 * CHUNK + 50_001, LARGE];
        let count = lengths.len() - usize::from(case() == "small sockets");
        for memory in memories {
            for &len in &lengths[..count] {
                put_and_get(&mut cx, memory.slice(3..3 + len), job.rank())?;
            }
        }
        cx.world().barrier()?;
        Ok(cx.finish()?)
    });
    program.succeeds(ONE_ON_EACH);
    // UCX then takes a part of a chunk, or none, or has to split it.
    program.in_case("small sockets").with_small_sockets().succeeds(ONE_ON_EACH);
    program.with("UCX_TCP_TX_SEG_SIZE", "8K").succeeds(ONE_ON_EACH);
    for medium in ["256", "1M"] {
        program.with("STANDPIPE_MEDIUM", medium).succeeds(ONE_ON_EACH);
    }
}

#[test]
fn fenced_puts_and_a_long_message_land_in_order_and_their_buffer_is_free_at_once() {
    const LANDED: Message<Long<u8>> = Message::new(1);
    /// Each put covers the front of the last.
    const ENDS: [usize; 5] = [LARGE, 2 * CHUNK + 8, CHUNK, 60_000, 100];
    let program = by_messages(|job| {
        job.on(LANDED, |heard: &mut usize, token, at| {
            let mut bytes = vec![0; at.len()];
            token.read(at, &mut bytes).unwrap();
            assert!(bytes == noise(CHUNK + 9, 0));
            *heard += 1;
        })?;
        let mut cx = job.context(0_usize)?;
        let (block, inbox) = (cx.alloc::<u8>(LARGE)?.on(1), cx.alloc::<u8>(CHUNK + 9)?.on(1));
        if job.rank() == 0 {
            let mut buffer = vec![0; LARGE];
            for (value, end) in (1..).zip(ENDS) {
                buffer.fill(value);
                cx.put_unflushed(block, &buffer[..end])?;
                cx.fence();
            }
            cx.send_long(1, LANDED, inbox, &noise(CHUNK + 9, 0))?;
        } else {
            cx.wait_until(|heard| *heard == 1)?;
            let puts_over = |at| ENDS.iter().filter(|&&end| at < end).count() as u8;
            assert!(bytes_at(&mut cx, block)?.into_iter().eq((0..LARGE).map(puts_over)));
        }
        Ok(cx.finish().map(drop)?)
    });
    program.succeeds(ONE_ON_EACH);
    program.with("UCX_TCP_SNDBUF", "64K").succeeds(ONE_ON_EACH);
}

/// There are more contexts than wide windows, so some lose theirs with chunks on the way.
#[test]
fn data_is_right_while_windows_are_lent_and_recalled() {
    const PLOT: usize = 3 << 19;
    let program = by_messages(|job| {
        let (mut cx, contexts) = (job.context(())?, job.limits().contexts);
        let others = (1..contexts).map(|_| job.context(())).collect::<Result<Vec<_>, _>>()?;
        let block = cx.alloc::<u8>(contexts * PLOT)?.on(1);
        thread::scope(|threads| {
            for (at, mut other) in others.into_iter().enumerate() {
                threads.spawn(move || {
                    for round in (0..2).filter(|_| job.rank() == 0) {
                        let plot = block.slice(at * PLOT..).slice(..PLOT);
                        put_and_get(&mut other, plot, 2 * at + round).unwrap();
                    }
                    other.finish().unwrap();
                });
            }
            Ok(cx.finish()?)
        })
    });
    program.with("STANDPIPE_CONTEXTS", 20).succeeds(ONE_ON_EACH);
}

/// The target is stopped, so the socket has a part of the put, UCX a part, and the link the rest.
#[test]
fn a_transfer_that_has_timed_out_is_done_with_its_buffer_and_keeps_its_link() {
    const TOO_LATE: u8 = 0xEE;
    let program = by_messages(|job| {
        job.on(NOTE, |heard: &mut usize, _, _| *heard += 1)?;
        let mut cx = job.context(0_usize)?;
        let block = cx.alloc::<u8>(LARGE)?.on(1);
        if job.rank() == 1 {
            reach(&mut cx, "ready", "timed out");
            cx.wait_until(|heard| *heard == 1)?;
            return Ok(cx.finish().map(drop)?);
        }
        cx.put(block, &vec![1; LARGE])?;
        reach(&mut cx, "ready", "stopped");
        let mut buffer = vec![2; LARGE];
        cx.set_timeout(Some(Duration::from_millis(200)));
        let is_put = case() == "put";
        let outcome = if is_put { cx.put(block, &buffer) } else { cx.get(block, &mut buffer) };
        assert_eq!(outcome, Err(Error::TimedOut));
        buffer.fill(TOO_LATE);
        cx.set_timeout(Some(Duration::from_secs(30)));
        marks().set("timed out");
        cx.flush()?;
        let there = bytes_at(&mut cx, block)?;
        let landed = there.iter().take_while(|&&byte| byte == 2).count();
        assert_eq!(landed >= 4 * CHUNK, is_put, "{landed} bytes have landed");
        assert!(there[landed..].iter().all(|&byte| byte == 1));
        assert!(buffer.iter().all(|&byte| byte == TOO_LATE));
        cx.send(1, NOTE, &())?;
        Ok(cx.finish().map(drop)?)
    });
    for case in ["put", "get"] {
        let program = program.in_case(case).with("UCX_TCP_SNDBUF", "64K");
        let mut job = program.with("UCX_TCP_RCVBUF", "128K").start(ONE_ON_EACH);
        job.wait_for_all("ready");
        job.stop(1);
        job.marks.set("stopped");
        job.marks.wait_for("timed out");
        job.resume(1);
        job.succeeds();
    }
}
