//! When small messages leave, as they share packets.

use std::time::Duration;

use standpipe::{Error, Message};

use crate::support::*;

const SMALL: Message<u64> = Message::new(0);
const BURST: usize = 5;

#[test]
fn the_first_of_a_burst_leaves_at_once_and_the_rest_at_a_poll_or_a_flush() {
    let program = Program::of_ranks(|job| {
        job.on(SMALL, |heard: &mut usize, _, _| *heard += 1)?;
        let mut cx = job.context(0_usize)?;
        let at_once = if case() == "on" { 1 } else { BURST };
        for push in ["poll", "flush"] {
            *cx.state_mut() = 0;
            share(&mut cx, 0_u8)?;
            let [early, all] = ["early", "all"].map(|stage| format!("{stage} {push}"));
            if job.rank() == 0 {
                cx.poll()?;
                (0..BURST).try_for_each(|_| cx.send(1, SMALL, &0))?;
                marks().wait_for(&early);
                if push == "poll" { cx.poll().map(drop) } else { cx.flush() }?;
                marks().wait_for(&all);
            } else {
                cx.wait_until(|heard| *heard >= at_once)?;
                cx.set_timeout(Some(Duration::from_millis(100)));
                assert_eq!(cx.wait_until(|heard| *heard > at_once), Err(Error::TimedOut));
                cx.set_timeout(None);
                marks().set(&early);
                cx.wait_until(|heard| *heard == BURST)?;
                marks().set(&all);
            }
        }
        Ok(cx.finish().map(drop)?)
    });
    for sharing in ["on", "off"] {
        program.in_case(sharing).with("STANDPIPE_SHARE_PACKETS", sharing).succeeds(ONE_ON_EACH);
    }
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
