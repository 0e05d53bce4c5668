//! The index may lose a hint, but that must stay rare and must not last.

use standpipe_core::firehose::Mode;

use crate::rig::{PAGE, budget, invalidate, pages, touch, with_cache};

#[test]
fn a_range_whose_hint_was_lost_is_a_hit_again_after_one_pin() {
    let (mut random, mut lost) = (fastrand::Rng::with_seed(1), 0);
    let mut budget = budget(Mode::Regions, 2 * 64, 64);
    budget.region_bytes = 2 * PAGE;
    for _ in 0..1000 {
        with_cache(budget, |cache, holder, _| {
            let firsts: Vec<_> = (1..64).map(|it| (it << 16) + random.usize(..1 << 15)).collect();
            firsts.iter().for_each(|&first| _ = touch(holder, first..first + 2));
            for range in firsts.iter().flat_map(|&first| [first..first + 2, first + 1..first + 2]) {
                if holder.try_pin(pages(range.clone())).is_none() {
                    lost += 1;
                    touch(holder, range.clone());
                    cache.reap();
                    assert!(holder.try_pin(pages(range)).is_some());
                }
            }
        });
    }
    assert!((1..126).contains(&lost), "{lost} of 126,000 hints were lost");
}

#[test]
fn stale_regions_do_not_crowd_out_the_hints_of_others() {
    with_cache(budget(Mode::Regions, 256, 256), |cache, holder, _| {
        let others = || (0..64).map(|it| 1000 + 2 * it..1001 + 2 * it);
        others().for_each(|range| _ = touch(holder, range));
        for page in (0..16).flat_map(|it| [2 * it + 1; 12]) {
            invalidate(cache, page..page + 1);
            touch(holder, page..page + 1);
        }
        assert_eq!(cache.usage().evictions, 0);
        assert_eq!(
            others().filter(|range| holder.try_pin(pages(range.clone())).is_none()).count(),
            0
        );
    });
}
