//! A side that hangs, and one that is only slow.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{bail, ensure};
use standpipe::Error;
use standpipe::port::{AGENT, HOST};
use standpipe_tests::sim::seeds;
use standpipe_tests::sim::window::workload::{self, BYTES, TASKS, with_work};
use standpipe_tests::sim::window::{Bench, Plan, simulate};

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

/// As at a breakpoint. Each context hears of one loss, and the pointers of both sides stay good.
#[test]
fn an_agent_that_was_given_up_comes_back_with_its_memory() {
    for seed in seeds(24) {
        let plan = Plan::new(seed, 1 + seed as usize % 2).in_format(2);
        let plan = Plan { heartbeat: 1, ..if seed % 4 < 2 { plan } else { plan.mapped() } };
        simulate(plan, |bench| {
            let (waiting, losses) = (Rc::new(Cell::new(0)), Rc::new(Cell::new(0)));
            let counts = (waiting.clone(), losses.clone());
            bench.boot_both(workload::register, move |side, context| {
                let (client, (waiting, losses)) = (side.client(), &counts);
                with_work(client, context, vec![0_u64; BYTES / 8], |mut work| {
                    TASKS.iter().try_for_each(|task| task(&mut work))?;
                    let (cx, rank) = (&mut work.cx, work.twin.rank);
                    let block = (context == 0).then(|| cx.alloc::<u32>(1)).transpose()?;
                    let before = client.presence(rank)?.epoch;
                    waiting.set(waiting.get() + 1);
                    assert_eq!(cx.wait_until(|_| false), Err(Error::PeerLost { rank }));
                    losses.set(losses.get() + 1);
                    cx.wait_until(|_| client.presence(rank).is_ok_and(|it| it.epoch > before))?;
                    cx.poll()?;
                    if let Some(block) = block {
                        cx.put_value(block.on(rank), 7)?;
                        ensure!(cx.get_value(block.on(rank))? == 7);
                    }
                    // The task of moves counts on a cold cache, which the loss has given it.
                    TASKS.iter().try_for_each(|task| task(&mut work))?;
                    Ok(work.cx.finish().map(drop).map_err(Error::from)?)
                })
            })?;
            bench.run_until(|_| waiting.get() == 2 * plan.limits.contexts)?;
            bench.run_for_up_to(200)?;
            bench.is_frozen = std::array::from_fn(|endpoint| endpoint % 2 == AGENT);
            bench.run_until(|_| losses.get() == plan.limits.contexts)?;
            bench.is_frozen = Default::default();
            bench.run()
        });
    }
}

#[test]
fn a_host_that_only_sends_again_finds_its_agent_back() {
    for seed in seeds(10) {
        let plan = Plan { heartbeat: 4, ..Plan::new(seed, 1) };
        simulate(plan, |bench| {
            let boot_agent = |bench: &mut Bench| {
                bench.boot(plan.setup(AGENT), register, |side, _| {
                    let mut cx = side.client().context(())?;
                    loop {
                        _ = cx.wait_until(|()| false);
                    }
                })
            };
            let (sent, refusals) = (Rc::new(Cell::new(0)), Rc::new(Cell::new(0)));
            let counts = (sent.clone(), refusals.clone());
            boot_agent(bench);
            bench.boot(plan.setup(HOST), register, move |side, _| {
                let (mut cx, (sent, refusals)) = (courier::open(side.client(), 0)?, &counts);
                while refusals.get() < 1000 {
                    match courier::send(&mut cx) {
                        Ok(()) if refusals.get() != 0 => return Ok(()),
                        Ok(()) => sent.set(sent.get() + 1),
                        Err(_) => refusals.set(refusals.get() + 1),
                    }
                    side.machine().work_for(TIMEOUT / 40);
                }
                bail!("the agent is still lost")
            });
            bench.run_until(|_| sent.get() != 0)?;
            bench.halt(AGENT);
            bench.run_until(|_| refusals.get() > 2)?;
            boot_agent(bench);
            bench.run_until(|bench| !bench.is_running(HOST))
        });
    }
}
