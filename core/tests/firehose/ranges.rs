//! What a pin covers, and what an invalidation hits.

use std::ptr;

use standpipe_core::firehose::{Access, Mode, Pinnable};

use crate::rig::{MODES, PAGE, budget, bytes, invalidate, pages, pages_of, touch, with_cache};

#[test]
fn a_range_rounds_outward_at_any_alignment() {
    for (mode, offset) in MODES.into_iter().flat_map(|mode| (0..PAGE).map(move |it| (mode, it))) {
        for len in 1..=2 * PAGE + 1 {
            with_cache(budget(mode, 4, 4), |_, holder, _| {
                let start = 10 * PAGE + offset;
                let pin = holder.pin(bytes(start..start + len, Access::Write)).unwrap();
                assert_eq!(pages_of(pin.region()), 10..(start + len).div_ceil(PAGE));
            });
        }
    }
}

#[test]
fn no_call_misses_the_last_page_of_an_unaligned_range() {
    let start = 11 * PAGE - 1;
    let straddling = bytes(start..start + 2, Access::Write);
    for mode in MODES {
        with_cache(budget(mode, 8, 8), |_, holder, _| {
            touch(holder, 10..11);
            assert!(holder.try_pin(straddling).is_none());
        });
        with_cache(budget(mode, 8, 8), |cache, holder, _| {
            touch(holder, 11..12);
            assert_eq!(pages_of(holder.try_pin_partial(straddling).unwrap().region()), 11..12);
            cache.invalidate(ptr::without_provenance(start), 2);
            assert!(holder.try_pin(pages(11..12)).is_none());
        });
    }
}

#[test]
fn partial_gives_the_lowest_pinned_page_for_any_length() {
    for mode in MODES {
        with_cache(budget(mode, 16, 16), |_, holder, ledger| {
            touch(holder, 5000..5002);
            touch(holder, 20..23);
            let mut piece = |range| Some(pages_of(holder.try_pin_partial(pages(range))?.region()));
            assert_eq!(piece(0..usize::MAX / PAGE), Some(20..23));
            assert_eq!(piece(20..6000), Some(20..23));
            assert_eq!(piece(23..6000), Some(5000..5002));
            assert_eq!(piece(23..5000), None);
            assert_eq!(piece(21..22), Some(if mode == Mode::Pages { 21..22 } else { 20..23 }));
            assert_eq!(ledger.pins().len(), 2);
        });
    }
}

#[test]
fn partial_in_page_mode_stops_at_a_gap_and_at_region_bytes() {
    with_cache(budget(Mode::Pages, 16, 16), |_, holder, _| {
        [10..14, 14..16, 17..18].into_iter().for_each(|range| _ = touch(holder, range));
        let mut piece = |range| pages_of(holder.try_pin_partial(pages(range)).unwrap().region());
        assert_eq!([piece(0..99), piece(14..99)], [10..14, 14..16]);
    });
}

#[test]
fn an_empty_range_holds_nothing_and_invalidates_nothing() {
    for (mode, address) in MODES.into_iter().flat_map(|mode| [(mode, 0), (mode, 10 * PAGE + 1)]) {
        with_cache(budget(mode, 4, 4), |cache, holder, ledger| {
            let (page, empty) = (address / PAGE, bytes(address..address, Access::Write));
            touch(holder, page..page + 1);
            assert_eq!(holder.pin(empty).unwrap().region().len, 0);
            assert_eq!(holder.try_pin(empty).unwrap().region().len, 0);
            assert_eq!(holder.pin(Pinnable::once::<u8>(&[])).unwrap().region().len, 0);
            assert!(holder.try_pin_partial(empty).is_none());
            assert_eq!(cache.prepin(empty), Ok(()));
            cache.invalidate(ptr::without_provenance(address), 0);
            touch(holder, page..page + 1);
            assert_eq!(ledger.pins().len(), 1);
        });
    }
}

#[test]
fn memory_that_comes_back_at_the_same_address_gets_a_new_pin() {
    for mode in MODES {
        with_cache(budget(mode, 8, 8), |cache, holder, ledger| {
            let old = holder.pin(pages(10..11)).unwrap();
            invalidate(cache, 10..11);
            let new = holder.pin(pages(10..11)).unwrap();
            cache.reap();
            assert_eq!((old.key(), new.key(), ledger.pinned().len()), (1, 2, 2));
            holder.release_all([old, new]);
            cache.reap();
            assert_eq!(ledger.books().entries.iter().map(|it| it.key).collect::<Vec<_>>(), [2]);
        });
    }
}

#[test]
fn a_pin_for_reading_does_not_serve_a_write() {
    static CONSTANT: [u8; 1] = [7];
    for mode in MODES {
        with_cache(budget(mode, 8, 8), |_, holder, _| {
            assert!(!holder.pin(Pinnable::forever(&CONSTANT)).unwrap().region().writable);
            assert!(holder.try_pin(Pinnable::forever(&CONSTANT)).is_some());
            let address = CONSTANT.as_ptr().addr();
            assert!(holder.try_pin(bytes(address..address + 1, Access::Write)).is_none());
        });
    }
}
