//! In every scenario the ledger checks that a held region is pinned, that each pin is undone once,
//! and that the budget holds. Each runs in both modes.

use std::ops::Range;
use std::sync::{Arc, OnceLock, Weak};

use standpipe_core::Result;
use standpipe_core::firehose::{Amount, Budget, Firehose, Holder, Key, Mode, Pin, Pinner, Region};
use standpipe_core::internal::Granting;
use standpipe_loom_tests::cache::{budget, grant, invalidate, pages, storage, with_cache};
use standpipe_loom_tests::{Ledger, pages_of};

use crate::support::steps::{Step, at_each_step};

const A: &Range<usize> = &(10..11);
const AFTER_A: &Range<usize> = &(11..12);
const B: &Range<usize> = &(20..21);
const C: &Range<usize> = &(30..31);

/// Range number `number` of many that are apart from each other and from those above.
fn spare(number: usize) -> Range<usize> {
    100 + 2 * number..101 + 2 * number
}

#[derive(Clone, Copy)]
struct Scene<'f> {
    step: &'f Step,
    books: Books<'f>,
}

/// What both the victim and the others use.
#[derive(Clone, Copy)]
struct Books<'f> {
    ledger: &'f Ledger,
    cache: &'f Firehose<'f>,
}

impl<'f> Books<'f> {
    fn check(self, pin: &Pin<'_>, range: &Range<usize>) {
        self.ledger.check_held((pin.region(), pin.key()), range);
    }

    fn finish(self, holder: &mut Holder<'f>, pin: Pin<'_>, range: &Range<usize>) {
        self.check(&pin, range);
        holder.release(pin);
    }

    fn cycle(self, holder: &mut Holder<'f>, range: &Range<usize>) {
        let pin = holder.pin(pages(range)).expect("room for one pin");
        self.finish(holder, pin, range);
    }

    /// Pins, hits and evicts, until every region that can go has gone several times.
    fn churn(self, holder: &mut Holder<'f>) {
        let before = self.cache.usage().evictions;
        for range in (0..12).map(spare) {
            self.cycle(holder, &range);
            let hit = holder.try_pin(pages(&range)).expect("a hit");
            self.finish(holder, hit, &range);
        }
        assert!(self.cache.usage().evictions >= before + 8);
    }

    /// Checks that nothing is left held or claimed, and that all the room is there.
    fn settle(self) {
        self.ledger.check_usage(self.cache);
        invalidate(self.cache, &(0..usize::MAX / self.cache.budget().page));
        self.cache.reap();
        assert_eq!(self.ledger.pinned(), Amount::default());
        let (mut holder, regions) =
            (self.cache.holder().unwrap(), self.cache.budget().victim.regions);
        let all: Result<Vec<_>> = (0..regions).map(|it| holder.pin(pages(&spare(it)))).collect();
        assert!(all.is_ok());
    }
}

type Scenario = for<'f> fn(Scene<'f>, [Holder<'f>; 2]);

fn in_both_modes(mut budget: Budget, scenario: Scenario) {
    for mode in [Mode::Regions, Mode::Pages] {
        budget.mode = mode;
        in_one_mode(budget, scenario);
    }
}

fn in_one_mode(budget: Budget, scenario: Scenario) {
    at_each_step(|step| {
        let ledger = Ledger::new(budget);
        with_cache(budget, &ledger, |cache, holders| {
            let books = Books { ledger: &ledger, cache };
            scenario(Scene { step, books }, holders);
            books.settle();
        });
    });
}

#[test]
fn a_frozen_pin_does_not_stop_a_pin_of_the_same_range() {
    in_both_modes(budget(3, 0, 1), |Scene { step, books }, [mut victim, mut other]| {
        let mut held = None;
        step.freeze(
            || books.cycle(&mut victim, A),
            || {
                held = other.pin(pages(A)).ok();
                books.churn(&mut other);
            },
        );
        books.finish(&mut other, held.unwrap(), A);
    });
}

#[test]
fn of_two_racing_pins_of_one_range_one_is_kept() {
    in_both_modes(budget(2, 0, 2), |Scene { step, books }, [mut victim, mut other]| {
        let both = &(A.start..AFTER_A.end);
        let wanted = if books.cache.budget().mode == Mode::Pages { A } else { both };
        step.freeze(|| books.cycle(&mut victim, wanted), || books.cycle(&mut other, wanted));
        books.cache.reap();
        assert_eq!(books.ledger.pinned().regions, 1);
        assert!(other.try_pin(pages(wanted)).is_some());
    });
}

#[test]
fn a_frozen_release_does_not_stop_a_pin_or_end_its_hold() {
    in_both_modes(budget(2, 0, 1), |Scene { step, books }, [mut victim, mut other]| {
        let (pin, mut held) = (victim.pin(pages(A)).unwrap(), None);
        step.freeze(
            || books.finish(&mut victim, pin, A),
            || {
                held = other.try_pin(pages(A));
                books.churn(&mut other);
            },
        );
        books.churn(&mut other);
        books.finish(&mut other, held.expect("a hit"), A);
    });
}

#[test]
fn a_frozen_last_release_does_not_stop_eviction() {
    in_both_modes(budget(2, 0, 1), |Scene { step, books }, [mut victim, mut other]| {
        let pin = victim.pin(pages(A)).unwrap();
        step.freeze(|| books.finish(&mut victim, pin, A), || books.churn(&mut other));
    });
}

#[test]
fn a_pin_frozen_while_its_slot_is_reused_gets_its_own_range() {
    in_both_modes(budget(2, 0, 1), |Scene { step, books }, [mut victim, mut other]| {
        books.cycle(&mut victim, A);
        step.freeze(|| books.cycle(&mut victim, A), || books.churn(&mut other));
    });
}

#[test]
fn a_frozen_evictor_does_not_unpin_what_is_hit_meanwhile() {
    in_both_modes(budget(3, 0, 1), |Scene { step, books }, [mut victim, mut other]| {
        [A, B, C].into_iter().for_each(|range| books.cycle(&mut other, range));
        let mut held = None;
        step.freeze(
            || books.cycle(&mut victim, &spare(50)),
            || {
                held = other.pin(pages(A)).ok();
                books.churn(&mut other);
            },
        );
        books.finish(&mut other, held.unwrap(), A);
    });
}

#[test]
fn a_frozen_invalidation_stops_nobody_and_spares_a_held_region() {
    in_both_modes(budget(3, 0, 1), |Scene { step, books }, [_, mut other]| {
        books.cycle(&mut other, A);
        let (old_key, mut held) = (other.pin(pages(A)).unwrap().key(), None);
        step.freeze(
            || {
                invalidate(books.cache, A);
                books.cache.reap();
            },
            || {
                held = other.pin(pages(A)).ok();
                books.churn(&mut other);
            },
        );
        books.finish(&mut other, held.unwrap(), A);
        assert!(other.try_pin(pages(A)).is_none_or(|pin| pin.key() != old_key));
    });
}

#[test]
fn a_pin_frozen_in_its_drop_does_not_stop_eviction() {
    in_both_modes(budget(2, 0, 1), |Scene { step, books }, [mut owner, _]| {
        let pin = owner.pin(pages(A)).unwrap();
        step.freeze(move || books.check(&pin, A), || books.churn(&mut owner));
    });
}

#[test]
fn a_frozen_move_does_not_stop_a_local_release_or_local_pins() {
    in_both_modes(budget(2, 1, 1), |Scene { step, books }, [mut target, mut local]| {
        let (old, mut new) = (grant(&mut target, A).unwrap(), None);
        let pin = local.pin(pages(A)).unwrap();
        step.freeze(
            || {
                new = grant(&mut target, B);
                books.ledger.check_held(books.cache.entry(old), A);
                target.ungrant(old);
                books.cache.trim();
            },
            || {
                books.finish(&mut local, pin, A);
                books.churn(&mut local);
            },
        );
        books.ledger.check_held(books.cache.entry(new.unwrap()), B);
        assert_eq!(books.cache.usage().granted, books.cache.budget().peers);
        target.ungrant(new.unwrap());
        books.cache.trim();
        assert!(books.ledger.pinned().regions <= books.cache.budget().victim.regions);
    });
}

#[test]
fn a_frozen_evictor_costs_another_one_region_at_most() {
    in_both_modes(budget(2, 0, 1), |Scene { step, books }, [mut victim, mut other]| {
        [A, B].into_iter().for_each(|range| books.cycle(&mut other, range));
        step.freeze(|| books.cycle(&mut victim, C), || books.churn(&mut other));
    });
}

#[test]
fn a_pin_is_not_refused_because_others_emptied_the_cache() {
    in_both_modes(budget(1, 0, 1), |Scene { step, books }, [mut victim, _]| {
        books.cycle(&mut victim, A);
        step.interrupt(
            || books.cycle(&mut victim, B),
            || {
                invalidate(books.cache, A);
                books.cache.reap();
            },
        );
    });
}

#[test]
fn a_frozen_merge_takes_no_pages_from_the_next_region_in_its_neighbours_slot() {
    in_one_mode(budget(3, 0, 4), |Scene { step, books }, [mut victim, mut other]| {
        books.cycle(&mut victim, AFTER_A);
        step.freeze(
            || books.cycle(&mut victim, A),
            || {
                let _full = [B, C].map(|range| other.pin(pages(range)));
                let _evicts_the_neighbour = other.pin(pages(&(13..14)));
            },
        );
        assert!(!books.ledger.has_ever_pinned(AFTER_A.end), "nobody asked for that page");
    });
}

#[test]
fn a_thread_frozen_inside_a_hit_does_not_stop_the_others_hits() {
    in_both_modes(budget(2, 0, 1), |Scene { step, books }, [mut victim, mut other]| {
        [A, B].into_iter().for_each(|range| books.cycle(&mut other, range));
        step.freeze(
            || books.cycle(&mut victim, A),
            || [A, B].repeat(100).into_iter().for_each(|range| books.cycle(&mut other, range)),
        );
        assert_eq!(books.cache.usage().pins, 2);
    });
}

#[test]
fn an_interrupt_invalidates_at_each_step_of_a_look_up() {
    in_both_modes(budget(2, 0, 1), |Scene { step, books }, [mut holder, _]| {
        let old_key = holder.pin(pages(A)).unwrap().key();
        step.interrupt(|| books.cycle(&mut holder, A), || invalidate(books.cache, A));
        assert_ne!(holder.pin(pages(A)).unwrap().key(), old_key);
    });
}

#[test]
fn an_interrupt_invalidates_a_neighbour_at_each_step_of_a_merge() {
    in_one_mode(budget(2, 0, 2), |Scene { step, books }, [mut holder, _]| {
        books.cycle(&mut holder, AFTER_A);
        step.interrupt(|| books.cycle(&mut holder, A), || invalidate(books.cache, AFTER_A));
        assert!(holder.try_pin_partial(pages(AFTER_A)).is_none());
    });
}

/// Invalidates each region from inside both of its hooks, as an allocator's hook would.
struct Invalidator {
    ledger: Ledger,
    cache: OnceLock<Weak<Firehose<'static>>>,
}

impl Invalidator {
    fn invalidate(&self, region: Region) {
        if let Some(cache) = self.cache.get().and_then(Weak::upgrade) {
            invalidate(&cache, &pages_of(region));
        }
    }
}

impl Pinner for Invalidator {
    fn pin(&self, region: Region) -> Result<Key> {
        self.invalidate(region);
        self.ledger.pin(region)
    }

    fn unpin(&self, region: Region, key: Key) {
        self.invalidate(region);
        self.ledger.unpin(region, key);
    }
}

#[test]
fn a_hook_invalidates_the_region_that_it_is_pinning() {
    for mode in [Mode::Regions, Mode::Pages] {
        let mut budget = budget(2, 0, 1);
        budget.mode = mode;
        at_each_step(|step| {
            // The pinner and the cache refer to each other.
            let pinner = Invalidator { ledger: Ledger::new(budget), cache: OnceLock::new() };
            let (pinner, storage) = (&*Box::leak(Box::new(pinner)), storage(&budget, 1).leak());
            let cache = Arc::new(Firehose::new(budget, 1, pinner, storage).unwrap());
            pinner.cache.set(Arc::downgrade(&cache)).unwrap();
            let books = Books { ledger: &pinner.ledger, cache: &cache };
            let mut holder = cache.holder().unwrap();
            step.interrupt(
                || [B, C, A].into_iter().for_each(|range| books.cycle(&mut holder, range)),
                || invalidate(&cache, C),
            );
            assert!(holder.try_pin(pages(A)).is_none());
            drop(holder);
            books.settle();
        });
    }
}
