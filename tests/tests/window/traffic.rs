//! Data is intact through caches that are not coherent, and only because of the hooks.

use anyhow::Result;
use standpipe::Error;
use standpipe::port::{AGENT, HOST};
use standpipe_tests::sim::seeds;
use standpipe_tests::sim::window::workload::{BYTES, TASKS, register, with_work};
use standpipe_tests::sim::window::{Bench, Neglect, Plan, simulate, try_simulate};

fn do_everything(bench: &mut Bench) -> Result<()> {
    bench.boot_both(register, |side, context| {
        with_work(side.client(), context, vec![0_u64; BYTES / 8], |mut work| {
            TASKS.iter().try_for_each(|task| task(&mut work))?;
            Ok(work.cx.finish().map(drop).map_err(Error::from)?)
        })
    })?;
    bench.run()
}

#[test]
fn every_operation_works_both_ways_through_caches() {
    for seed in seeds(60) {
        simulate(Plan::new(seed, 1 + seed as usize % 2), do_everything);
    }
}

#[test]
fn every_operation_works_both_ways_with_mapped_segments() {
    for seed in seeds(20) {
        simulate(Plan::new(seed, 1 + seed as usize % 2).mapped(), do_everything);
    }
}

#[test]
fn every_operation_works_where_one_side_or_both_know_the_memory_to_be_ordinary() {
    for seed in seeds(18) {
        let mut plan = Plan::new(seed, 1 + seed as usize % 2).coherent();
        plan.knows_ordinary = [[true, true], [true, false], [false, true]][seed as usize % 3];
        simulate(plan, do_everything);
    }
}

#[test]
fn every_operation_works_both_ways_over_packets() {
    let mut refused = 0;
    for seed in seeds(60) {
        simulate(Plan::new(seed, 1 + seed as usize % 2).over_packets(), |bench| {
            do_everything(bench).inspect(|()| refused += bench.machine.refused_packets())
        });
    }
    assert!(refused > 0, "no channel was ever full");
}

#[test]
fn a_side_that_neglects_a_hook_fails() {
    for hook in [Neglect::Clean, Neglect::Invalidate, Neglect::Read] {
        for (side, seed) in [(HOST, 0), (AGENT, 1)] {
            let plan = Plan { neglect: Some((side, hook)), ..Plan::new(seed, 1) };
            assert!(try_simulate(plan, do_everything).is_err(), "{plan:?}");
        }
    }
}
