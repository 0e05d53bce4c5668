//! Either side resets or stops at any step, and the agent is reflashed from format to format.

use std::time::Duration;

use standpipe_tests::sim::window::simulate;

use super::*;
use crate::resets::{Wipe, reset};

pub fn boot(bench: &mut Bench, rank: usize) -> Rc<Log> {
    if rank == HOST { boot_asker(bench) } else { boot_echo(bench) }
}

#[test]
fn the_link_survives_a_reset_of_either_side_at_every_step() {
    for seed in seeds(2) {
        for steps in 0..400 {
            for victim in [HOST, AGENT] {
                let wipe =
                    [Wipe::Nothing, Wipe::OwnHeader, Wipe::Everything][(steps + seed) as usize % 3];
                let plan = Plan::with_agent(seed.wrapping_mul(400).wrapping_add(steps));
                simulate(plan, |bench| survive(bench, victim, steps as usize, wipe));
            }
        }
    }
}

pub fn survive(bench: &mut Bench, victim: usize, steps: usize, wipe: Wipe) -> Result<()> {
    let survivor = boot(bench, 1 - victim);
    boot(bench, victim);
    bench.run_for(steps)?;
    let had_echoes = survivor.echoes.get() > 0;
    reset(bench, victim, wipe)?;
    let newcomer = boot(bench, victim);
    bench.run_until(|_| newcomer.echoes.get() > 5)?;
    let losses = survivor.losses();
    ensure!(
        losses == [Error::PeerLost { rank: victim }] || (losses.is_empty() && !had_echoes),
        "{losses:?}"
    );
    ensure!(newcomer.losses().is_empty(), "{:?}", newcomer.losses());
    Ok(())
}

/// As at a breakpoint, for longer than the other side's heartbeat allows.
#[test]
fn a_side_that_was_given_up_comes_back_by_itself() {
    for seed in seeds(12) {
        simulate(Plan { heartbeat: 1, ..Plan::with_agent(seed) }, |bench| {
            let (logs, stopped) = ([HOST, AGENT].map(|it| boot(bench, it)), seed as usize % 2);
            bench.run_until(|_| logs[HOST].echoes.get() > 2)?;
            bench.run_for_up_to(200)?;
            let (start, watcher) = (bench.machine.now(), &logs[1 - stopped]);
            bench.is_frozen[stopped] = true;
            bench.run_until(|_| !watcher.losses().is_empty())?;
            ensure!(bench.machine.now() - start < Duration::from_millis(2));
            bench.is_frozen[stopped] = false;
            bench.run_until(|_| {
                logs.iter().all(|it| !it.losses().is_empty() && it.echoes.get() > 5)
            })?;
            let agents = if stopped == HOST { Error::WindowSilent } else { HOST_LOST };
            assert_eq!(logs.each_ref().map(|it| it.losses()), [[AGENT_LOST], [agents]]);
            let hosts = (stopped == AGENT).then_some(Error::WindowSilent);
            assert_eq!(logs[HOST].last_fault.get(), hosts);
            Ok(())
        });
    }
}

#[test]
fn the_heartbeat_spares_an_agent_that_sleeps_or_beats() {
    const TIMEOUT: Duration = Duration::from_millis(1);
    for seed in seeds(10) {
        let plan = Plan::with_agent(seed);
        simulate(plan, |bench| {
            bench.boot_agent(plan.agent_setup(), 0, |mut firmware| {
                connect(&mut firmware)?;
                for _ in 0..10 {
                    firmware.machine.work_for(TIMEOUT / 2);
                    firmware.window.beat();
                }
                await_finish(&mut firmware)
            });
            bench.boot(Plan { heartbeat: 1, ..plan }.setup(HOST), register, |side, _| {
                let mut cx = side.client().context(Heard::default())?;
                cx.set_timeout(Some(10 * TIMEOUT));
                assert_eq!(cx.wait_until(|_| false), Err(Error::TimedOut));
                Ok(cx.finish().map(drop).map_err(Error::from)?)
            });
            bench.run()
        });
    }
}

#[test]
fn a_running_host_follows_an_agent_that_is_reflashed_from_format_to_format() {
    /// The words of a header that an agent of format 1 compares with its own.
    const SHARED: std::ops::Range<usize> = 16..25;
    for seed in seeds(40) {
        let mut plan = Plan::with_agent(seed).in_format(1);
        plan.limits.teams = 1;
        simulate(plan, |bench| {
            let mut setup = plan.setup(HOST);
            (setup.setup.limits.segment, setup.setup.limits.exposures) = (4096, 1);
            let host = boot_asker_with(bench, setup);
            for round in 0..4 {
                let is_format_1 = (seed + round).is_multiple_of(2);
                if is_format_1 {
                    bench.boot(plan.setup(AGENT), register, |side, _| {
                        Ok(side.client().context(Heard::default())?.wait_until(|_| false)?)
                    });
                } else {
                    boot_echo(bench);
                }
                bench.run_until(|_| {
                    host.losses().len() == round as usize && host.echoes.get() > 5
                })?;
                let words = bench.machine.words();
                ensure!(words[1] == 1, "an agent of format 1 would refuse this host");
                ensure!(!is_format_1 || (words[6] == 0 && words[SHARED] == words[32..][SHARED]));
                reset(bench, AGENT, Wipe::Nothing)?;
            }
            Ok(())
        });
    }
}

/// The host restarts at each step of a `Window` agent's coming back.
#[test]
fn a_window_that_resumes_meets_a_host_that_starts_meanwhile() {
    for steps in 0..60 {
        let plan = Plan::new(seeds(60)[0] + steps, 1).in_format(2);
        simulate(plan, |bench| {
            let host = boot_asker_with(bench, Plan { heartbeat: 1, ..plan }.setup(HOST));
            bench.boot(plan.setup(AGENT), register, |side, _| {
                let mut cx = side.client().context(Heard::default())?;
                loop {
                    ensure!(cx.wait_until(|_| false) == Err(HOST_LOST));
                }
            });
            bench.run_until(|_| host.echoes.get() > 0)?;
            bench.is_frozen[AGENT] = true;
            bench.run_until(|_| !host.losses().is_empty())?;
            bench.halt(HOST);
            bench.is_frozen[AGENT] = false;
            bench.run_for(steps as usize)?;
            let host = boot_asker(bench);
            bench.run_until(|_| host.echoes.get() > 5)
        });
    }
}
