//! A context that has a link sleeps on it, and on its rings.

use std::thread;
use std::time::{Duration, Instant};

use standpipe::{Context, Counter, Endpoint, Error, Message};

use crate::support::*;

const KNOCK: Message<()> = Message::new(0);
const IDLE: Duration = Duration::from_secs(1);

/// A rank that shares its host also wakes ten times a second, to look for a death there.
pub fn stays_asleep<S: 'static>(cx: &mut Context<'_, S>) {
    // On a busy machine, giving way before the first sleep can take all of the time. A burst of
    // wake-ups just after a death passes too, while busy waking would go on.
    let mut rates = Vec::new();
    let has_settled = (0..4).map(|doublings| IDLE * (1 << doublings)).any(|time| {
        let before = cx.counter(Counter::Sleeps);
        cx.set_timeout(Some(time));
        assert_eq!(cx.wait_until(|_| false), Err(Error::TimedOut));
        let rate = (cx.counter(Counter::Sleeps) - before).div_ceil(time.as_secs());
        rates.push(rate);
        (1..40).contains(&rate)
    });
    cx.set_timeout(None);
    assert!(has_settled, "{rates:?} sleeps in a second");
}

#[test]
fn a_ring_wakes_a_context_and_so_does_ucx() {
    const ROUNDS: usize = 10;
    let program = Program::of_ranks(|job| {
        job.on(KNOCK, |knocks: &mut usize, _, _| *knocks += 1)?;
        let (mut cx, mut sleeper) = (job.context(0_usize)?, job.context(0_usize)?);
        let sleeps = || job.counter(1, Counter::Sleeps).unwrap();
        thread::scope(|threads| {
            threads.spawn(move || {
                for round in (1..=ROUNDS).filter(|_| job.rank() == 0) {
                    sleeper.wait_until(|knocks| *knocks == round).unwrap();
                    marks().set(&format!("woken {round}"));
                }
                sleeper.finish().unwrap();
            });
            for round in 1..=ROUNDS {
                eventually("the sleeper has settled", || {
                    let before = sleeps();
                    thread::sleep(Duration::from_millis(20));
                    before != 0 && sleeps() == before
                });
                cx.world().barrier()?;
                if round % 2 == job.rank() {
                    cx.send(Endpoint { rank: 0, context: 1 }, KNOCK, &())?;
                }
                reach(&mut cx, "knocked", &format!("woken {round}"));
            }
            Ok(cx.finish().map(drop)?)
        })
    });
    program.with("STANDPIPE_CONTEXTS", 2).succeeds(ONE_ON_EACH);
}

#[test]
fn an_idle_job_barely_wakes() {
    let program = Program::of_ranks(|job| {
        let mut cx = job.context(())?;
        share(&mut cx, 0_u8)?;
        stays_asleep(&mut cx);
        Ok(cx.finish()?)
    });
    program.succeeds(TWO_ON_EACH);
}

#[test]
fn a_handler_that_runs_again_is_not_slept_on() {
    let program = Program::of_ranks(|job| {
        job.on(KNOCK, |is_done: &mut bool, token, _| {
            marks().set("held");
            *is_done = marks().has("released");
            if !*is_done {
                token.run_again().unwrap();
            }
        })?;
        let mut cx = job.context(false)?;
        if job.rank() == 0 {
            cx.send(1, KNOCK, &())?;
            cx.flush()?;
            marks().wait_for("slept");
            marks().set("released");
            marks().wait_for("done");
        } else {
            let sleeps = || job.counter(0, Counter::Sleeps).unwrap();
            thread::scope(|threads| {
                threads.spawn(|| {
                    marks().wait_for("held");
                    let before = sleeps();
                    eventually("it sleeps", || sleeps() != before);
                    marks().set("slept");
                });
                cx.wait_until(|is_done| *is_done)
            })?;
            marks().set("done");
        }
        Ok(cx.finish().map(drop)?)
    });
    program.succeeds(ONE_ON_EACH);
}

#[test]
fn ranks_that_have_nothing_to_do_sleep_while_two_others_work() {
    let program = Program::of_ranks(|job| {
        let mut cx = job.context(())?;
        let block = cx.alloc::<u64>(1 << 20)?.on(1);
        let (before, start) = (cx.counter(Counter::Sleeps), Instant::now());
        if job.rank() == 0 {
            (0..600).try_for_each(|at| cx.get_value(block.at(at * 1733)).map(drop))?;
        }
        cx.finish()?;
        let sleeps = job.counter(0, Counter::Sleeps)? - before;
        // A context naps while a connection waits for its peer, which a busy machine holds up.
        assert!(job.rank() < 2 || sleeps < 300 + 20 * start.elapsed().as_secs(), "{sleeps}");
        Ok(())
    });
    program.succeeds(&[0, 1, 0, 1]);
}

#[test]
fn a_context_does_not_spin_while_it_connects_to_a_peer_that_is_stopped() {
    let program = Program::of_ranks(|job| {
        job.on(KNOCK, |_: &mut (), _, _| ())?;
        let mut contexts = vec![job.context(())?, job.context(())?];
        contexts[0].world().barrier()?;
        let cx = &mut contexts[1];
        reach(cx, "ready", "stopped");
        if job.rank() == 0 {
            cx.send(Endpoint { rank: 1, context: 1 }, KNOCK, &())?;
            cx.set_timeout(Some(IDLE));
            assert_eq!(cx.wait_until(|_| false), Err(Error::TimedOut));
            cx.set_timeout(None);
            let sleeps = cx.counter(Counter::Sleeps);
            marks().set("waited");
            assert!(sleeps < 10_000, "{sleeps}");
        }
        thread::scope(|threads| {
            contexts.into_iter().for_each(|cx| _ = threads.spawn(|| cx.finish().unwrap()));
        });
        Ok(())
    });
    let mut job = program.with("STANDPIPE_CONTEXTS", 2).start(ONE_ON_EACH);
    job.wait_for_all("ready");
    job.stop(1);
    job.marks.set("stopped");
    job.marks.wait_for("waited");
    job.resume(1);
    job.succeeds();
}
