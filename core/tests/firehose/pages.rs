//! Page mode: each page is a region.

use standpipe_core::firehose::Mode;

use crate::ledger::REFUSED;
use crate::rig::{budget, invalidate, pages, room, touch, with_cache};

#[test]
fn each_run_of_missing_pages_is_pinned_in_one_call() {
    with_cache(budget(Mode::Pages, 16, 16), |cache, holder, ledger| {
        touch(holder, 12..13);
        assert!(holder.try_pin(pages(10..14)).is_none());
        assert_eq!(touch(holder, 10..14), 10..14);
        assert_eq!(ledger.pins(), [12..13, 10..12, 13..14]);
        assert_eq!(cache.usage().pinned, room(4, 4));
        assert_eq!(holder.try_pin(pages(11..14)).map(|pin| pin.key()), Some(2));
    });
}

#[test]
fn the_pages_of_a_run_are_unpinned_one_at_a_time() {
    with_cache(budget(Mode::Pages, 16, 16), |cache, holder, ledger| {
        touch(holder, 10..13);
        invalidate(cache, 11..12);
        cache.reap();
        assert_eq!(ledger.pinned(), [10..11, 12..13]);
    });
}

#[test]
fn a_refused_run_leaves_the_earlier_ones_idle_and_takes_no_room() {
    with_cache(budget(Mode::Pages, 4, 4), |cache, holder, ledger| {
        touch(holder, 11..12);
        ledger.books().script = vec![Err(REFUSED), Ok(())];
        assert_eq!(holder.pin(pages(10..14)).unwrap_err(), REFUSED);
        assert_eq!(ledger.pinned(), [11..12, 10..11]);
        assert_eq!(cache.usage().pinned, room(2, 2));
        assert_eq!(touch(holder, 20..24), 20..24);
    });
}
