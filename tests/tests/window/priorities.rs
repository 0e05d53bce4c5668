//! One core with strict priorities: the agent's context 1 interrupts its context 0 at each hook in
//! turn, and context 0 gets no turn until that is over.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, ensure};
use standpipe::Error;
use standpipe::port::{AGENT, HOST};
use standpipe_tests::sim::seeds;
use standpipe_tests::sim::window::{Bench, Plan, Side, simulate};

use crate::courier::{self, register};
use crate::resets::{Wipe, reset};

const LOW: usize = AGENT;
const HIGH: usize = 2 + AGENT;
/// More than a lane holds, so some of the sends poll and wait.
const LETTERS: usize = 10;
/// Hook calls in a poll and a try, with room to spare.
const BOUND: usize = 60;

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
enum Stage {
    Booting,
    Ready,
    Interrupted,
    Returned,
    Answered,
}

fn idle_until(side: &Side, is_due: impl Fn() -> bool) {
    while !is_due() {
        side.machine().work_for(Duration::from_micros(1));
    }
}

/// Runs everyone until the low context has made `hooks` calls, and then leaves it there.
fn stop_low_after(bench: &mut Bench, hooks: usize) -> Result<()> {
    for _ in 0..hooks {
        while bench.step()?.is_some_and(|endpoint| endpoint != LOW) {}
    }
    bench.is_frozen[LOW] = true;
    Ok(())
}

fn interrupt_after(bench: &mut Bench, hooks: usize) -> Result<()> {
    let stage = Rc::new(Cell::new(Stage::Booting));
    let own = stage.clone();
    bench.boot_both(register, move |side, context| {
        let mut cx = courier::open(side.client(), context)?;
        match 2 * context + cx.rank() {
            LOW => {
                idle_until(side, || own.get() >= Stage::Ready);
                courier::exchange(&mut cx, LETTERS)?;
            }
            HIGH => {
                courier::exchange(&mut cx, 1)?;
                own.set(Stage::Ready);
                idle_until(side, || own.get() == Stage::Interrupted);
                cx.poll()?;
                courier::try_send(&mut cx)?;
                own.set(Stage::Returned);
                courier::exchange(&mut cx, LETTERS)?;
                own.set(Stage::Answered);
            }
            // A side that finishes refuses the mail of a context that has yet to open.
            _ => {
                while own.get() < Stage::Ready {
                    cx.poll()?;
                }
            }
        }
        Ok(cx.finish().map(drop).map_err(Error::from)?)
    })?;
    bench.run_until(|_| stage.get() == Stage::Ready)?;
    bench.is_frozen[HIGH] = true;
    stop_low_after(bench, hooks)?;

    stage.set(Stage::Interrupted);
    bench.is_frozen = std::array::from_fn(|endpoint| endpoint != HIGH);
    bench.run_for(BOUND)?;
    ensure!(stage.get() == Stage::Returned, "the interrupt has not returned");
    bench.is_frozen = std::array::from_fn(|endpoint| endpoint == LOW);
    bench.run_until(|_| stage.get() == Stage::Answered)?;
    bench.is_frozen[LOW] = false;
    bench.run()
}

#[test]
fn an_interrupt_polls_and_sends_at_each_step_of_a_send() {
    for seed in seeds(2) {
        for hooks in 0..120 {
            simulate(Plan::new(seed, 2), |bench| interrupt_after(bench, hooks));
        }
    }
}

/// The low context is the first to see the host's new header, and is stopped as it passes that on.
#[test]
fn a_stopped_context_keeps_no_news_of_a_reset_from_the_other() {
    for seed in seeds(2) {
        for hooks in 0..40 {
            simulate(Plan::new(seed, 2), |bench| miss_news_after(bench, hooks));
        }
    }
}

fn miss_news_after(bench: &mut Bench, hooks: usize) -> Result<()> {
    let (stage, plan) = (Rc::new(Cell::new(Stage::Booting)), bench.machine.plan);
    let host = |side: &Side, context| {
        Err(courier::serve(&mut courier::open(side.client(), context)?).into())
    };
    let own = stage.clone();
    bench.boot(plan.setup(HOST), register, host);
    bench.boot(plan.setup(AGENT), register, move |side, context| {
        let mut cx = courier::open(side.client(), context)?;
        if context == 1 {
            courier::exchange(&mut cx, 1)?;
            own.set(Stage::Ready);
            while cx.poll().is_ok() {}
            courier::start_over(&mut cx);
            courier::exchange(&mut cx, 1)?;
            own.set(Stage::Answered);
        }
        loop {
            courier::serve(&mut cx);
        }
    });
    bench.run_until(|_| stage.get() == Stage::Ready)?;
    bench.is_frozen[HIGH] = true;
    bench.run_for(5000)?;
    bench.is_frozen[LOW] = true;
    reset(bench, HOST, Wipe::Nothing)?;
    bench.boot(plan.setup(HOST), register, host);
    bench.run_for(200)?;
    bench.is_frozen[LOW] = false;
    stop_low_after(bench, hooks)?;
    bench.is_frozen[HIGH] = false;
    bench.run_until(|_| stage.get() == Stage::Answered)
}
