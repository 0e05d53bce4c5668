//! No registration outlives its memory.

use standpipe_core::Error;
use standpipe_core::firehose::{Mode, Pinnable};

use crate::rig::{MODES, PAGE, budget, memory, pages, room, with_cache};

#[test]
fn a_buffers_pins_are_cached_until_it_ends() {
    for mode in MODES {
        with_cache(budget(mode, 8, 8), |cache, holder, ledger| {
            let mut buffer = cache.buffer(memory(2).0);
            buffer[1] = 7;
            (0..3).for_each(|_| drop(holder.pin(buffer.pinnable(..).unwrap())));
            assert_eq!(ledger.pins().len(), 1);
            assert_eq!(buffer.pinnable(..=2 * PAGE).unwrap_err(), Error::OutOfBounds);

            let same_memory = buffer.into_inner();
            assert_eq!((ledger.pinned(), same_memory[1]), (vec![], 7));
            assert!(holder.try_pin(cache.buffer(same_memory).pinnable(..).unwrap()).is_none());
        });
    }
}

#[test]
fn a_forgotten_pin_does_not_serve_the_next_buffer_at_its_address() {
    with_cache(budget(Mode::Regions, 8, 8), |cache, holder, _| {
        let buffer = cache.buffer(memory(1).0);
        std::mem::forget(holder.pin(buffer.pinnable(..).unwrap()));
        let next = cache.buffer(buffer.into_inner());
        assert_eq!(holder.pin(next.pinnable(..).unwrap()).unwrap().key(), 2);
    });
}

#[test]
fn a_buffer_pinned_through_another_cache_is_not_cached() {
    with_cache(budget(Mode::Regions, 8, 8), |home, _, _| {
        let buffer = home.buffer(memory(1).0);
        with_cache(budget(Mode::Regions, 8, 8), |other, holder, ledger| {
            let whole = buffer.pinnable(..).unwrap();
            let pin = holder.pin(whole).unwrap();
            assert!(pin.region().writable);
            assert!(holder.try_pin(whole).is_none() && holder.try_pin_partial(whole).is_none());
            holder.release(pin);
            assert_eq!(ledger.pinned(), []);
            assert_eq!(other.prepin(whole), Err(Error::NotCached));
        });
    });
}

#[test]
fn a_pin_released_through_another_caches_holder_ends_in_its_own() {
    with_cache(budget(Mode::Regions, 1, 1), |_, holder, _| {
        let pin = holder.pin(pages(10..11)).unwrap();
        with_cache(budget(Mode::Regions, 1, 1), |_, stranger, _| {
            let _held = stranger.pin(pages(10..11)).unwrap();
            stranger.release(pin);
            assert!(stranger.pin(pages(20..21)).is_err());
        });
        assert!(holder.pin(pages(20..21)).is_ok());
    });
}

#[test]
fn a_plain_slice_is_unpinned_by_its_release_or_after_its_drop_by_a_reap() {
    for mode in MODES {
        with_cache(budget(mode, 8, 8), |cache, holder, ledger| {
            ledger.books().keeps_whole = true;
            let (slice, _) = memory(2);
            let [first, second] = [(); 2].map(|()| holder.pin(Pinnable::once(slice)).unwrap());
            assert_eq!(cache.usage().pinned, room(4, 2));
            holder.release(first);
            drop(second);
            assert_eq!(cache.usage().pinned, room(2, 1));
            cache.reap();
            assert_eq!(ledger.pinned(), []);
            assert!(holder.pin(Pinnable::once_mut(slice)).unwrap().region().writable);
        });
    }
}

#[test]
fn ten_thousand_buffers_share_a_budget_of_eight_regions() {
    with_cache(budget(Mode::Regions, 32, 8), |cache, holder, _| {
        let pieces = memory(10_000).0.chunks_mut(PAGE);
        let buffers: Vec<_> = pieces.map(|piece| cache.buffer(piece)).collect();
        for buffer in &buffers {
            let pin = holder.pin(buffer.pinnable(..).unwrap()).unwrap();
            assert_eq!((pin.region().address, pin.region().len), (buffer.as_ptr().addr(), PAGE));
        }
        let usage = cache.usage();
        assert_eq!((usage.pinned, usage.pins, usage.evictions), (room(8, 8), 10_000, 9_992));
    });
}
