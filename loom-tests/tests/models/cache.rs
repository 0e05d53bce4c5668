//! In every model the device checks that a held region is pinned, that each pin is undone once,
//! and that the budget holds.
//!
//! A miss makes many relaxed loads, each of which multiplies the runs. So a model races one miss
//! against something short. Two misses that both evict are left to the freeze tests.

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Release};

use loom::sync::atomic::AtomicBool;
use standpipe_core::Error;
use standpipe_core::firehose::{Amount, Budget, Buffer, Firehose, Holder, Mode};
use standpipe_core::internal::Granting;
use standpipe_loom_tests::cache::{budget, grant, invalidate, pages, with_cache};
use standpipe_loom_tests::pages_of;

use crate::support::device::Device;
use crate::support::explore::{explore, race};

const A: &Range<usize> = &(10..11);
const AFTER_A: &Range<usize> = &(11..12);
const B: &Range<usize> = &(20..21);
const BOTH: &Range<usize> = &(A.start..AFTER_A.end);

/// Explores `scenario`, which leaves nothing held. Then all of it must be possible to unpin.
fn model(
    preemptions: usize,
    budget: Budget,
    scenario: for<'f> fn(&Device, &'f Firehose<'f>, [Holder<'f>; 2]),
) {
    explore(preemptions, move || {
        let device = Device::new(budget);
        with_cache(budget, &device, |cache, holders| {
            scenario(&device, cache, holders);
            device.ledger.check_usage(cache);
            invalidate(cache, &(0..usize::MAX / budget.page));
            cache.reap();
            assert_eq!(device.ledger.pinned(), Amount::default(), "a hold or a claim was leaked");
        });
    });
}

/// Pins, transfers and releases. Says whether there was room.
fn cycle(device: &Device, holder: &mut Holder<'_>, range: &Range<usize>) -> bool {
    match holder.pin(pages(range)) {
        Ok(pin) => {
            device.transfer(&pin, range);
            holder.release(pin);
            true
        }
        Err(Error::Exhausted { .. }) => false,
        Err(error) => panic!("{error}"),
    }
}

/// As `cycle`, if it is a hit.
fn hit(device: &Device, holder: &mut Holder<'_>, range: &Range<usize>) {
    if let Some(pin) = holder.try_pin(pages(range)) {
        device.transfer(&pin, range);
        holder.release(pin);
    }
}

#[test]
fn two_pins_of_one_range_both_succeed_and_leave_a_hit() {
    model(2, budget(2, 0, 1), |device, cache, [mut first, mut second]| {
        race([&mut || assert!(cycle(device, &mut first, A)), &mut || {
            assert!(cycle(device, &mut second, A));
        }]);

        cache.reap();
        assert!(first.try_pin(pages(A)).is_some(), "each superseded the other");
    });
}

#[test]
fn a_pin_hits_a_region_that_is_being_released_and_keeps_it() {
    model(4, budget(1, 0, 1), |device, _, [mut releaser, mut pinner]| {
        let mut held = releaser.pin(pages(A)).ok();
        race([
            &mut || {
                device.transfer(held.as_ref().unwrap(), A);
                releaser.release_all(held.take());
                cycle(device, &mut releaser, B);
            },
            &mut || hit(device, &mut pinner, A),
        ]);
    });
}

#[test]
fn an_eviction_comes_after_the_last_release_or_not_at_all() {
    model(4, budget(1, 0, 1), |device, cache, [mut releaser, mut evictor]| {
        let mut held = vec![releaser.pin(pages(A)).unwrap(), evictor.pin(pages(A)).unwrap()];
        let mut had_room = false;
        race([
            &mut || {
                while let Some(pin) = held.pop() {
                    device.transfer(&pin, A);
                    releaser.release(pin);
                }
            },
            &mut || had_room = cycle(device, &mut evictor, B),
        ]);

        assert_eq!(cache.usage().evictions, usize::from(had_room));
    });
}

#[test]
fn a_pin_never_gets_the_region_that_took_over_its_slot() {
    model(5, budget(1, 0, 1), |device, _, [mut pinner, mut evictor]| {
        assert!(cycle(device, &mut pinner, A));
        race([&mut || hit(device, &mut pinner, A), &mut || {
            cycle(device, &mut evictor, B);
        }]);
    });
}

#[test]
fn a_hit_comes_before_an_invalidation_and_delays_the_unpin() {
    model(4, budget(1, 0, 1), |device, cache, [mut holder, _]| {
        assert!(cycle(device, &mut holder, A));
        let is_invalid = AtomicBool::new(false);
        race([
            &mut || {
                invalidate(cache, A);
                is_invalid.store(true, Release);
                cache.reap();
            },
            &mut || {
                let was_invalid = is_invalid.load(Acquire);
                let Some(pin) = holder.try_pin(pages(A)) else { return };
                assert!(!was_invalid, "a hit after the invalidation");
                device.transfer(&pin, A);
                holder.release(pin);
            },
        ]);

        assert!(holder.try_pin(pages(A)).is_none());
    });
}

#[test]
fn a_pin_dropped_on_another_thread_does_not_cancel_a_new_hold() {
    model(3, budget(1, 0, 1), |device, _, [mut owner, mut evictor]| {
        let mut sent = owner.pin(pages(A)).ok();
        race([
            &mut || _ = cycle(device, &mut evictor, B),
            &mut || device.transfer(&sent.take().unwrap(), A),
            &mut || owner.try_pin(pages(A)).iter().for_each(|pin| device.transfer(pin, A)),
        ]);
    });
}

#[test]
fn a_peers_move_and_a_local_release_leave_the_allowance_right() {
    model(2, budget(1, 1, 1), |device, cache, [mut local, mut target]| {
        let old = grant(&mut target, A).unwrap();
        let (mut held, mut new) = (local.pin(pages(A)).ok(), None);
        race([
            &mut || {
                new = grant(&mut target, B);
                device.transfer_with(cache.entry(old), A);
                target.ungrant(old);
                cache.trim();
                device.transfer_with(cache.entry(new.unwrap()), B);
            },
            &mut || {
                device.transfer(held.as_ref().unwrap(), A);
                local.release_all(held.take());
                hit(device, &mut local, B);
                cache.trim();
            },
        ]);

        assert_eq!(cache.usage().granted, cache.budget().peers);
        target.ungrant(new.unwrap());
        cache.trim();
        assert_eq!(device.ledger.pinned(), cache.budget().victim);
    });
}

#[test]
fn two_evictors_unpin_one_region_once() {
    model(2, budget(0, 1, 1), |device, cache, [mut target, _]| {
        let slot = grant(&mut target, A).unwrap();
        race([
            &mut || {
                device.transfer_with(cache.entry(slot), A);
                target.ungrant(slot);
                cache.trim();
            },
            &mut || cache.trim(),
        ]);

        assert_eq!((cache.usage().evictions, device.ledger.pinned().regions), (1, 0));
    });
}

#[test]
fn a_merge_does_not_bring_an_invalidated_neighbour_back() {
    model(3, budget(2, 0, 2), |device, cache, [mut holder, _]| {
        assert!(cycle(device, &mut holder, AFTER_A));
        race([&mut || assert!(cycle(device, &mut holder, A)), &mut || invalidate(cache, AFTER_A)]);

        assert!(holder.try_pin_partial(pages(AFTER_A)).is_none());
    });
}

fn two_pages() -> Budget {
    let mut budget = budget(2, 0, 1);
    (budget.mode, budget.region_bytes) = (Mode::Pages, 2 * budget.page);
    budget
}

#[test]
fn a_run_of_two_pages_is_pinned_before_either_is_hit() {
    model(2, two_pages(), |device, cache, [mut pinner, mut other]| {
        race([&mut || assert!(cycle(device, &mut pinner, BOTH)), &mut || {
            hit(device, &mut other, AFTER_A);
        }]);

        assert_eq!(cache.usage().pins, 1);
    });
}

#[test]
fn a_pin_of_two_pages_holds_both_or_neither() {
    model(3, two_pages(), |device, _, [mut pinner, mut evictor]| {
        assert!(cycle(device, &mut pinner, BOTH));
        race([&mut || hit(device, &mut pinner, BOTH), &mut || {
            cycle(device, &mut evictor, B);
        }]);

        assert!(cycle(device, &mut pinner, BOTH), "a slot or a link was leaked");
    });
}

#[test]
fn a_buffers_end_and_an_evictor_unpin_it_once() {
    // Its address decides the steps of a run, so every run has the same memory.
    static MEMORY: Mutex<Option<&mut [u8]>> = Mutex::new(None);
    *MEMORY.lock().unwrap() = Some(vec![0].leak());
    model(3, budget(1, 0, 1), |device, cache, [mut owner, mut evictor]| {
        let buffer = cache.buffer(MEMORY.lock().unwrap().take().unwrap());
        let its_pages = pages_of(owner.pin(buffer.pinnable(..).unwrap()).unwrap().region());
        let mut buffer = Some(buffer);
        let mut ended = None;
        let mut end = || ended = buffer.take().map(Buffer::into_inner);
        race([&mut || _ = cycle(device, &mut evictor, B), &mut end]);
        *MEMORY.lock().unwrap() = ended;

        assert!(!device.ledger.is_pinned(its_pages.start));
    });
}
