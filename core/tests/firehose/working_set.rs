//! Hits thin out step by step as the working set outgrows the budget.

use standpipe_core::firehose::Mode;

use crate::rig::{budget, touch, with_cache};

const REGIONS: usize = 64;
const USES: usize = 4000;

/// The share of hits in a warm cache, when `choose` picks each step's region of `size`.
fn hit_rate(size: usize, mut choose: impl FnMut(usize) -> usize) -> f64 {
    let mut misses = 0;
    with_cache(budget(Mode::Regions, REGIONS, REGIONS), |cache, holder, _| {
        let mut run = |steps: std::ops::Range<usize>| {
            let pages = steps.map(|step| 2 * (1 + choose(step) % size));
            pages.for_each(|page| _ = touch(holder, page..page + 1));
            cache.usage().pins
        };
        let warm = run(0..USES);
        misses = run(USES..2 * USES) - warm;
    });
    1.0 - misses as f64 / USES as f64
}

#[test]
fn random_uses_hit_in_proportion_to_what_fits() {
    let mut random = fastrand::Rng::with_seed(1);
    for size in [32, 64, 72, 96, 128, 256, 512] {
        let (rate, fitting) = (hit_rate(size, |_| random.usize(..)), REGIONS as f64 / size as f64);
        assert!((rate - fitting.min(1.0)).abs() < 0.04, "{rate} with {size} regions");
    }
}

#[test]
fn a_loop_that_does_not_fit_keeps_some_hits() {
    for (size, least) in [(64, 1.0), (72, 0.4), (96, 0.15), (128, 0.03)] {
        let rate = hit_rate(size, |step| step);
        assert!(rate >= least, "{rate} with {size} regions");
    }
}
