//! What only a link over packets meets: stale, lost and senseless packets, and a full channel.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use standpipe::port::{
    Agent, AgentSetup, AgentWindow, PacketHooks, PacketLink, PrivateMemory, WindowHooks,
};
use standpipe_tests::sim::window::{Channel, edge_value, simulate};

use super::resets::{boot, survive};
use super::*;
use crate::resets::Wipe;

fn plan(seed: u64) -> Plan {
    Plan::with_agent(seed).over_packets()
}

/// The channel keeps what was on its way to the side that resets, and its next start gets that.
#[test]
fn the_link_survives_a_reset_of_either_side_at_every_step() {
    for seed in seeds(2) {
        for steps in 0..400 {
            for victim in [HOST, AGENT] {
                let plan = plan(seed.wrapping_mul(400).wrapping_add(steps));
                simulate(plan, |bench| survive(bench, victim, steps as usize, Wipe::Nothing));
            }
        }
    }
}

#[test]
fn an_agent_does_not_sleep_past_packets_that_its_own_poll_has_taken() {
    for seed in seeds(10) {
        // With an even seed, the agent sleeps through its hook.
        let mut plan = plan(seed.wrapping_mul(2));
        plan.channel = Some(Channel { bytes: 496, packets: 32, is_like_a_socket: true });
        simulate(plan, |bench| {
            boot(bench, AGENT);
            bench.run_for(500)?;
            // All of the host's first packets then come in one poll, and none follows to end a sleep.
            bench.is_frozen[AGENT] = true;
            let host = boot(bench, HOST);
            bench.run_for(500)?;
            bench.is_frozen[AGENT] = false;
            bench.run_until(|_| host.echoes.get() > 5)
        });
    }
}

#[test]
fn a_host_repeats_a_greeting_that_was_lost() {
    for seed in seeds(10) {
        simulate(plan(seed), |bench| {
            let host = boot(bench, HOST);
            boot(bench, AGENT);
            while bench.machine.now() < Duration::from_secs(1) {
                bench.step()?;
                [HOST, AGENT]
                    .iter()
                    .for_each(|&to| bench.machine.with_packets(to, |it| it.clear()));
            }
            ensure!(bench.machine.rings(AGENT) <= 5, "the host does not back off");
            bench.run_until(|_| host.echoes.get() > 5)?;
            ensure!(host.losses().is_empty());
            Ok(())
        });
    }
}

/// The heartbeat's pings show the loss even of a last packet.
#[test]
fn a_lost_packet_ends_the_connection_and_a_new_host_is_served() {
    for seed in seeds(60) {
        simulate(Plan { heartbeat: 100, ..plan(seed) }, |bench| {
            let (logs, to) = ([HOST, AGENT].map(|it| boot(bench, it)), seed as usize % 2);
            bench.run_until(|_| logs[HOST].echoes.get() > 2)?;
            bench.run_for_up_to(200)?;
            bench.run_until(|it| it.machine.with_packets(to, |it| it.pop_back()).is_some())?;
            let start = bench.machine.now();
            let has_heard = |it: &Bench| !it.is_running(HOST) || !logs[HOST].losses().is_empty();
            bench.run_until(|it| has_heard(it) && !logs[AGENT].losses().is_empty())?;
            ensure!(bench.machine.now() - start < Duration::from_millis(100));
            let host = boot(bench, HOST);
            bench.run_until(|_| host.echoes.get() > 5)
        });
    }
}

/// Both programs check each byte that they are given.
#[test]
fn no_damaged_packet_is_run_or_keeps_a_new_host_out() {
    for seed in seeds(200) {
        simulate(plan(seed), |bench| {
            let (host, to) = (boot(bench, HOST), seed as usize % 2);
            boot(bench, AGENT);
            bench.run_until(|_| host.echoes.get() > 0)?;
            bench.run_for_up_to(300)?;
            bench.run_until(|it| it.machine.with_packets(to, |it| !it.is_empty()))?;
            let (machine, rng) = (bench.machine.clone(), &mut bench.rng);
            machine.with_packets(to, |packets| {
                let packet = &mut packets[0];
                if rng.u32(0..4) == 0 {
                    return packet.truncate(rng.usize(..packet.len()));
                }
                let word = &mut packet.as_chunks_mut().0;
                let at = rng.usize(..word.len());
                word[at] = edge_value(rng, u32::from_le_bytes(word[at])).to_le_bytes();
            });
            bench.run_for(1000)?;
            let host = boot(bench, HOST);
            bench.run_until(|_| host.echoes.get() > 5)
        });
    }
}

/// The forged sizes put a lane's snapshot past the window's end, where it never matches.
#[test]
fn a_peer_that_spoils_the_header_cannot_hold_a_poll() {
    struct Sink(AtomicUsize);

    impl PacketHooks for Sink {
        fn send(&self, _: &[u8]) -> bool {
            assert!(self.0.fetch_add(1, Relaxed) < 10_000, "the poll does not end");
            true
        }
    }

    const BYTES: usize = AgentSetup::SMALL.window_bytes();
    let link: PacketLink<_, _> = PacketLink::new(Sink(0.into()), PrivateMemory::<BYTES>::new());
    let window = AgentWindow::new(AgentSetup::SMALL, link.memory(), &link);
    Agent::open(&window).unwrap().try_receive(&mut [0; 48]).unwrap();
    link.deliver(bytemuck::cast_slice(&[0xD370_0100_u32, 1]));
    link.deliver(bytemuck::cast_slice(&[0_u32, 50, 1, 2400, 65, 2, 1, 1, 856, 1, 1]));
    link.ring();
    assert!(link.retry_after().is_some(), "the forgery had no effect");
}

#[test]
fn a_side_that_stops_is_given_up_and_comes_back() {
    for seed in seeds(12) {
        simulate(Plan { heartbeat: 10, ..plan(seed) }, |bench| {
            let (logs, stopped) = ([HOST, AGENT].map(|it| boot(bench, it)), seed as usize % 2);
            bench.run_until(|_| logs[HOST].echoes.get() > 2)?;
            bench.run_for_up_to(200)?;
            let start = bench.machine.now();
            bench.is_frozen[stopped] = true;
            bench.run_until(|_| !logs[1 - stopped].losses().is_empty())?;
            ensure!(bench.machine.now() - start < Duration::from_millis(20));
            bench.is_frozen[stopped] = false;
            bench.run_until(|_| logs.iter().all(|it| it.losses().len() == 1 && it.echoes.get() > 5))
        });
    }
}

/// Beats do not travel, so a host that has been busy has heard none.
#[test]
fn the_heartbeat_spares_an_agent_that_beats_or_whose_host_is_busy() {
    const TIMEOUT: Duration = Duration::from_millis(10);
    for seed in seeds(10) {
        let plan = plan(seed);
        simulate(plan, |bench| {
            bench.boot_agent(plan.agent_setup(), 0, |mut firmware| {
                connect(&mut firmware)?;
                for _ in 0..10 {
                    firmware.machine.work_for(TIMEOUT / 2);
                    firmware.window.beat();
                }
                await_finish(&mut firmware)
            });
            bench.boot(Plan { heartbeat: 10, ..plan }.setup(HOST), register, |side, _| {
                let mut cx = side.client().context(Heard::default())?;
                cx.set_timeout(Some(7 * TIMEOUT));
                for _ in 0..2 {
                    assert_eq!(cx.wait_until(|_| false), Err(Error::TimedOut));
                    side.machine().work_for(3 * TIMEOUT);
                }
                Ok(cx.finish().map(drop).map_err(Error::from)?)
            });
            bench.run()
        });
    }
}

#[test]
fn what_a_flush_has_covered_runs_though_the_host_then_dies() {
    for seed in seeds(10) {
        let plan = Plan {
            channel: Some(Channel { bytes: 64, packets: 1, is_like_a_socket: false }),
            ..plan(seed)
        };
        simulate(plan, |bench| {
            let agent = boot_echo(bench);
            let is_flushed = Rc::new(Cell::new(false));
            let own = is_flushed.clone();
            bench.boot(plan.setup(HOST), register, move |side, _| {
                let mut cx = side.client().context(Heard::default())?;
                cx.send(AGENT, ECHO, &pattern(256))?;
                cx.flush()?;
                own.set(true);
                side.machine().work_for(Duration::from_secs(1));
                Ok(())
            });
            bench.run_until(|_| is_flushed.get())?;
            bench.halt(HOST);
            bench.run_until(|_| agent.echoes.get() == 1)?;
            ensure!(bench.machine.refused_packets() > 0);
            Ok(())
        });
    }
}

#[test]
fn both_sides_of_an_idle_link_sleep_for_good() {
    simulate(plan(0), |bench| {
        let agent = boot_echo(bench);
        bench.boot(plan(0).setup(HOST), register, |side, _| {
            let mut cx = side.client().context(Heard::default())?;
            while !try_echo(&mut cx, 8)? {}
            Ok(cx.wait_until(|_| false)?)
        });
        bench.run_for(100_000)?;
        ensure!(agent.echoes.get() == 1 && bench.step()?.is_none(), "a side keeps waking");
        Ok(())
    });
}

#[test]
fn mapped_segments_are_refused() {
    let plan = plan(0).mapped();
    simulate(plan, |bench| {
        bench.boot(plan.setup(AGENT), register, |_, _| Ok(()));
        let error = bench.run().expect_err("the agent opened").downcast::<Error>()?;
        ensure!(error == Error::InvalidSetup("a link over packets cannot map segments"));
        Ok(())
    });
}
