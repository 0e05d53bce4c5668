//! Regions that are never evicted.

use standpipe_core::firehose::{Budget, Mode};

use crate::ledger::REFUSED;
use crate::rig::{MODES, budget, invalidate, pages, pages_of, room, touch, with_cache};

fn with_allowance(mode: Mode) -> Budget {
    let mut budget = budget(mode, 2, 2);
    budget.prepinned = room(100, 1);
    budget
}

#[test]
fn a_prepinned_region_may_pass_region_bytes_and_outlasts_any_eviction() {
    for mode in MODES {
        with_cache(with_allowance(mode), |cache, holder, ledger| {
            ledger.books().keeps_whole = true;
            cache.prepin(pages(100..200)).unwrap();
            (0..20).for_each(|it| _ = touch(holder, 2 * it..2 * it + 1));
            assert_eq!(touch(holder, 110..190), 100..200);
            assert_eq!(touch(holder, 199..200), 100..200);
            assert_eq!(
                pages_of(holder.try_pin_partial(pages(50..101)).unwrap().region()),
                100..200
            );
            assert_eq!((cache.usage().pins, cache.usage().evictions), (21, 18));
        });
    }
}

#[test]
fn the_allowance_comes_back_after_a_refusal_and_after_an_invalidation() {
    for mode in MODES {
        with_cache(with_allowance(mode), |cache, holder, ledger| {
            ledger.books().keeps_whole = true;
            ledger.books().script = vec![Err(REFUSED)];
            assert_eq!(cache.prepin(pages(100..200)), Err(REFUSED));
            cache.prepin(pages(100..200)).unwrap();
            invalidate(cache, 150..151);
            assert!(holder.try_pin(pages(100..101)).is_none());
            cache.prepin(pages(300..400)).unwrap();
            assert_eq!(ledger.pinned(), vec![300..400; 1]);
        });
    }
}
