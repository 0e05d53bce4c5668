//! Damage is a named error, and neither it nor a lying host makes an agent panic or hang.

use standpipe_tests::sim::window::{Neglect, Plan, simulate, try_simulate};

use super::*;

/// In words, with four slots: the first request slot of the host's half, and that lane's area.
const REQUESTS: [usize; 2] = [128, 192];
/// The same for the reply lane of the agent's half.
const REPLIES: [usize; 2] = [64 + 736 + 32 + 352 + 32, 64 + 736 + 32 + 352 + 96];

fn plan(seed: u64) -> Plan {
    let mut plan = Plan::with_agent(seed).coherent();
    plan.limits.ring_slots = 4;
    plan
}

/// The third echo has 74 bytes, and is the first to need the area.
#[test]
fn a_changed_bit_in_any_word_of_a_frame_is_named_and_the_link_comes_back() {
    for (receiver, [slots, area]) in [(AGENT, REQUESTS), (HOST, REPLIES)] {
        let slot = slots + 2 * 16;
        for word in (slot + 1..slot + 4).chain(area..area + 19) {
            simulate(plan(word as u64), |bench| {
                let (agent, host) = (boot_echo(bench), boot_asker(bench));
                bench.run_until(|bench| {
                    host.echoes.get() == 2 && bench.machine.words()[slot] == 5
                })?;
                let bit = if word == slot + 1 { 1 } else { 1 << (word % 32) };
                bench.machine.poke(word, [bench.machine.words()[word] ^ bit]);
                bench.run_until(|_| !host.losses().is_empty() && host.echoes.get() > 5)?;
                let named =
                    if receiver == AGENT { agent.losses().pop() } else { host.last_fault.get() };
                assert_eq!(named, Some(Error::WindowDamaged), "word {word}");
                ensure!(host.losses() == [AGENT_LOST] && agent.losses().len() == 1);
                Ok(())
            });
        }
    }
}

/// It is what a missing `invalidate` shows: a sound frame of the lap before, under a fresh mark.
#[test]
fn a_stale_slot_is_damage() {
    simulate(plan(0), |bench| {
        let (agent, slot) = (boot_echo(bench), REQUESTS[0]);
        bench.boot(bench.machine.plan.setup(HOST), register, |side, _| {
            let mut cx = side.client().context(Heard::default())?;
            while try_echo(&mut cx, 8).is_ok() {}
            Ok(())
        });
        bench.run_until(|_| agent.echoes.get() == 1)?;
        let stale = bench.machine.words()[slot + 1..slot + 16].to_vec();
        bench.run_until(|bench| bench.machine.words()[slot] == 9)?;
        bench.machine.poke(slot + 1, stale);
        bench.run_until(|bench| !bench.is_running(HOST))?;
        ensure!(agent.losses() == [Error::WindowDamaged]);
        Ok(())
    });
}

#[test]
fn an_agent_that_neglects_a_cache_hook_fails() {
    for hook in [None, Some(Neglect::Clean), Some(Neglect::Invalidate)] {
        let plan = Plan { neglect: hook.map(|it| (AGENT, it)), ..Plan::with_agent(0) };
        let outcome = try_simulate(plan, |bench| {
            let (_, host) = (boot_echo(bench), boot_asker(bench));
            bench.run_for(30_000)?;
            ensure!(host.echoes.get() > 100);
            Ok(())
        });
        assert_eq!(outcome.is_ok(), hook.is_none(), "{outcome:?}");
    }
}

/// No echo is ever wrong, which the host asserts. The agent then serves a new host.
#[test]
fn any_word_of_the_window_may_change() {
    let (mut losses, seeds) = (0, seeds(200));
    for &seed in &seeds {
        simulate(Plan::with_agent(seed), |bench| {
            let (agent, host) = (boot_echo(bench), boot_asker(bench));
            bench.run_until(|_| host.echoes.get() > 0)?;
            for _ in 0..30 {
                bench.run_for_up_to(16 << (seed % 5))?;
                bench.machine.corrupt();
            }
            losses += agent.losses().len();
            bench.halt(HOST);
            bench.machine.poke(0, [0; 32]);
            // A host refuses a header of another format, so the agent gets time to mend its own.
            bench.machine.ring(AGENT);
            bench.run_for(500)?;
            let host = boot_asker(bench);
            bench.run_until(|_| host.echoes.get() > 5)
        });
    }
    assert!(losses >= seeds.len() / 2, "the faults hardly mattered");
}
