//! An agent's log and crash record reach memory through a cache that is not coherent.

use standpipe::port::Log as AgentLog;
use standpipe::window::{LogEntry, Observer};
use standpipe_tests::sim::seeds;
use standpipe_tests::sim::window::{Plan, simulate};

use super::*;

/// In words: the agent's State.
const STATE: usize = 32 + 6;

fn boot_crasher(bench: &mut Bench, cause: String) {
    // Its lanes are smaller than the plan's, which leaves room for the log.
    let mut setup = bench.machine.plan.agent_setup();
    setup.ring_slots = 2;
    bench.boot_agent(setup, 0, move |mut firmware| {
        let log = AgentLog::new(1024, 192);
        firmware.window.attach(&log)?;
        firmware.agent.try_receive(&mut [0; 48])?;
        log.write("started");
        log.crash(cause);
        Ok(())
    });
}

#[test]
fn the_record_is_whole_in_memory_before_the_agent_is_seen_to_be_lost() {
    for seed in seeds(40) {
        let mut plan = Plan::with_agent(seed);
        plan.limits.ring_slots = 8;
        simulate(plan, |bench| {
            let mut expected = Vec::new();
            for count in 1..=3 {
                let cause = format!("crash {count}{}", ".".repeat(40 * count as usize));
                boot_crasher(bench, cause.clone());
                bench.run_until(|bench| bench.machine.words()[STATE] == 0)?;
                bench.run_until(|bench| bench.machine.words()[STATE] == 2)?;
                let observer = Observer::of_dump(bytemuck::cast_slice(&bench.machine.words()));
                let crash = observer.last_crash().map(|crash| (crash.count, crash.text));
                assert_eq!(crash, Some((count, cause.clone())));
                expected.extend(["started".into(), cause].map(LogEntry::Text));
                assert_eq!(observer.finish_log()?, expected);
                bench.run()?;
            }
            Ok(())
        });
    }
}
