//! Region mode: a new region absorbs its neighbours.

use standpipe_core::firehose::{Access, Mode};

use crate::ledger::REFUSED;
use crate::rig::{PAGE, budget, bytes, invalidate, memory, pages, pages_of, touch, with_cache};

#[test]
fn a_new_region_absorbs_whole_neighbours_and_the_following_one_first() {
    for (preceding, following, merged) in [
        (9..10, 11..13, 9..13),
        (8..10, 11..13, 10..13),
        (8..10, 11..15, 8..11),
        (6..10, 11..15, 10..11),
        (8..9, 12..13, 10..11),
    ] {
        with_cache(budget(Mode::Regions, 32, 8), |_, holder, _| {
            touch(holder, preceding);
            touch(holder, following);
            assert_eq!(touch(holder, 10..11), merged);
        });
    }
}

#[test]
fn a_range_that_overlaps_a_region_gets_one_that_covers_both() {
    with_cache(budget(Mode::Regions, 32, 8), |_, holder, _| {
        touch(holder, 10..12);
        assert!(holder.try_pin(pages(11..13)).is_none());
        assert_eq!(touch(holder, 11..13), 10..13);
    });
}

#[test]
fn regions_merge_only_within_one_owner_and_one_access() {
    with_cache(budget(Mode::Regions, 32, 8), |cache, holder, _| {
        let (all, first) = memory(3);
        let (low, high) = all.split_at_mut(2 * PAGE);
        let (low, high) = (cache.buffer(low), cache.buffer(high));
        let mut covered = |memory| pages_of(holder.pin(memory).unwrap().region());
        assert_eq!(covered(high.pinnable(..).unwrap()), first + 2..first + 3);
        assert_eq!(covered(low.pinnable(PAGE..).unwrap()), first + 1..first + 2);
        assert_eq!(covered(low.pinnable(..PAGE).unwrap()), first..first + 2);

        assert_eq!(covered(bytes(10 * PAGE..11 * PAGE, Access::Read)), 10..11);
        assert_eq!(covered(pages(11..12)), 11..12);
    });
}

#[test]
fn an_invalid_neighbour_is_not_absorbed() {
    with_cache(budget(Mode::Regions, 32, 8), |cache, holder, _| {
        touch(holder, 11..12);
        invalidate(cache, 11..12);
        assert_eq!(touch(holder, 10..11), 10..11);
    });
}

#[test]
fn a_merge_without_room_or_refused_by_the_pinner_pins_just_the_range() {
    with_cache(budget(Mode::Regions, 4, 8), |_, holder, _| {
        let _held = holder.pin(pages(11..14)).unwrap();
        assert_eq!(touch(holder, 10..11), 10..11);
    });
    with_cache(budget(Mode::Regions, 32, 8), |cache, holder, ledger| {
        touch(holder, 11..14);
        ledger.books().script = vec![Err(REFUSED)];
        assert_eq!(touch(holder, 10..11), 10..11);
        assert_eq!(cache.usage().pinned.bytes, 4 * PAGE);
    });
}

#[test]
fn a_superseded_region_stays_pinned_while_held_and_then_goes_first() {
    with_cache(budget(Mode::Regions, 32, 4), |cache, holder, ledger| {
        touch(holder, 30..31);
        touch(holder, 40..41);
        let old = holder.pin(pages(10..11)).unwrap();
        (0..10).for_each(|_| _ = touch(holder, 10..11));
        touch(holder, 11..12);
        cache.reap();
        assert_eq!(ledger.pinned(), [30..31, 40..41, 10..11, 10..12]);
        assert_eq!((pages_of(old.region()), old.key()), (10..11, 3));
        assert_eq!(touch(holder, 10..11), 10..12);

        holder.release(old);
        touch(holder, 50..51);
        assert_eq!(ledger.pinned(), [30..31, 40..41, 10..12, 50..51]);
    });
}
