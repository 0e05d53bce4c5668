//! A side that hangs, and one that is only slow.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use anyhow::ensure;
use standpipe::Error;
use standpipe::port::{AGENT, HOST};
use standpipe_tests::sim::seeds;
use standpipe_tests::sim::window::{Plan, simulate};

use crate::courier::{self, register};

const TIMEOUT: Duration = Duration::from_millis(4);

#[test]
fn the_heartbeat_reports_a_halted_side_in_time() {
    for seed in seeds(40) {
        let plan = Plan { heartbeat: 4, ..Plan::new(seed, 1 + seed as usize % 2) };
        simulate(plan, |bench| {
            let answered = Rc::new(Cell::new(0));
            let count = answered.clone();
            bench.boot_both(register, move |side, context| {
                let mut cx = courier::open(side.client(), context)?;
                courier::exchange(&mut cx, 1)?;
                count.set(count.get() + 1);
                let error = courier::exchange(&mut cx, usize::MAX);
                if context == 0 && side.status() == Err(Error::WindowSilent) {
                    assert_eq!(error, Err(Error::PeerLost { rank: 1 - cx.rank() }));
                    return Ok(());
                }
                // Its rank is over once context 0 has ended.
                ensure!(context != 0, "{error:?}, {:?}", side.status());
                side.machine().work_for(TIMEOUT / 2);
                Ok(())
            })?;
            bench.run_until(|_| answered.get() == 2 * plan.limits.contexts)?;
            bench.run_for_up_to(500)?;
            let victim = bench.rng.usize(HOST..=AGENT);
            bench.halt(victim);
            let halted = bench.machine.now();
            bench.run()?;
            let taken = bench.machine.now() - halted;
            ensure!(TIMEOUT * 9 / 10 < taken && taken < 2 * TIMEOUT, "{taken:?}");
            Ok(())
        });
    }
}

/// Only the watcher has a heartbeat. It is away for longer than that, and so is the other asleep.
#[test]
fn the_heartbeat_spares_a_side_that_is_slow_or_asleep() {
    for seed in seeds(20) {
        let (plan, watcher) = (Plan::new(seed, 1), seed as usize % 2);
        simulate(plan, |bench| {
            bench.boot(Plan { heartbeat: 4, ..plan }.setup(watcher), register, |side, _| {
                let mut cx = courier::open(side.client(), 0)?;
                cx.world().barrier()?;
                side.machine().work_for(5 * TIMEOUT);
                cx.set_timeout(Some(5 * TIMEOUT));
                assert_eq!(courier::serve(&mut cx), Error::TimedOut);
                courier::exchange(&mut cx, 3)?;
                Ok(cx.finish().map(drop).map_err(Error::from)?)
            });
            bench.boot(plan.setup(1 - watcher), register, |side, _| {
                let mut cx = courier::open(side.client(), 0)?;
                for _ in 0..10 {
                    side.machine().work_for(TIMEOUT * 9 / 10);
                    cx.poll()?;
                }
                cx.world().barrier()?;
                Ok(cx.finish().map(drop).map_err(Error::from)?)
            });
            bench.run()
        });
    }
}

#[test]
fn full_lanes_to_a_halted_side_hold_no_caller_past_its_deadline() {
    for seed in seeds(20) {
        let (plan, victim) = (Plan::new(seed, 1), seed as usize % 2);
        simulate(plan, |bench| {
            let stage = Rc::new(Cell::new("meeting"));
            let own = stage.clone();
            bench.boot(plan.setup(victim), register, |side, _| {
                Err(courier::serve(&mut courier::open(side.client(), 0)?).into())
            });
            bench.boot(plan.setup(1 - victim), register, move |side, _| {
                let (mut cx, machine) = (courier::open(side.client(), 0)?, side.machine());
                courier::exchange(&mut cx, 1)?;
                own.set("filling");
                machine.work_for(TIMEOUT);
                while courier::try_send(&mut cx).is_ok() {}
                own.set("trying");
                assert_eq!(courier::try_send(&mut cx), Err(Error::WouldBlock));
                own.set("waiting");
                cx.set_timeout(Some(TIMEOUT));
                let start = machine.now();
                assert_eq!(courier::send(&mut cx), Err(Error::TimedOut));
                let taken = machine.now() - start;
                ensure!(TIMEOUT <= taken && taken < TIMEOUT * 11 / 10, "{taken:?}");
                Ok(())
            });
            bench.run_until(|_| stage.get() == "filling")?;
            bench.halt(victim);
            bench.run_until(|_| stage.get() == "trying")?;
            bench.run_for(1)?;
            ensure!(stage.get() == "waiting", "a try took more than one look at the credit");
            bench.run()
        });
    }
}
