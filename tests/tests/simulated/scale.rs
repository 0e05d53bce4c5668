//! Jobs with many more ranks than resources.

use std::time::Duration;

use standpipe::{Error, Limit};
use standpipe_tests::mail::{ECHO, Note};
use standpipe_tests::party::pattern;
use standpipe_tests::plots::{Plots, assert_holds};
use standpipe_tests::sim::{Pairs, Plan, seeds, simulate};

#[test]
fn a_barrier_takes_steps_that_grow_as_the_logarithm_of_the_ranks() {
    // So slow a link that the time taken counts the frames on the longest path.
    let latency = Duration::from_millis(20);
    for seed in seeds(1) {
        for ranks in [2_usize, 4, 8, 16, 32, 48, 64] {
            let mut plan =
                Plan { rings: Pairs::None, latency, hosts: 1, ..Plan::new(seed, ranks, 1) };
            plan.limits.segment = 0;
            simulate(plan, move |mut party, sim| {
                party.cx.world().barrier()?;
                let steps = sim.now().div_duration_f64(latency) as u32;
                let folding = if ranks.is_power_of_two() { 0 } else { 2 };
                assert!(
                    (1..=ranks.ilog2() + folding).contains(&steps),
                    "{steps} for {ranks} ranks"
                );
                party.finish()
            });
        }
    }
}

#[test]
fn four_descriptors_serve_sixteen_peers_all_to_all() {
    const LEN: usize = 700;
    for seed in seeds(12) {
        let mut plan = Plan::new(seed, 17, 1).unmapped();
        plan.limits.descriptors = 4;
        simulate(plan, |mut party, _| {
            let (plots, everyone) = (Plots::new(&mut party, LEN)?, party.everyone());
            let data = pattern(party.me, 0, LEN);
            party.cx.scope(|scope| {
                everyone.iter().try_for_each(|&peer| {
                    scope.put(plots.on(peer.rank), &data)?;
                    scope.send(peer, ECHO, b"all")
                })
            })?;
            let gets =
                everyone[1..].iter().map(|peer| party.cx.start_get_value(plots.on(peer.rank)));
            let (handles, refusals): (Vec<_>, Vec<_>) = gets.partition(Result::is_ok);
            let full = Error::Exhausted { limit: Limit::Descriptors, capacity: 4 };
            assert_eq!(Vec::from_iter(refusals.into_iter().map(Result::err)), [Some(full); 12]);
            for handle in handles {
                assert_eq!(party.cx.wait(handle?)?, data[0]);
            }
            party.expect(everyone.iter().map(|&peer| Note::reply(peer, &[], b"all")))?;
            for peer in everyone {
                assert_holds(&mut party, plots.of(peer), &pattern(peer, 0, LEN))?;
            }
            party.finish()
        });
    }
}
