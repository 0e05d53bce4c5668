use std::sync::Mutex;

use standpipe_core::internal::pool::Pool;
use standpipe_core::internal::sync::AtomicU32;
use standpipe_loom_tests::zeroed;

use crate::support::steps::at_each_step;

/// A pool that fails the test when an index has two owners.
struct Audited {
    words: Vec<AtomicU32>,
    capacity: usize,
    /// Never locked across an atomic step.
    owned: Mutex<Vec<bool>>,
}

impl Audited {
    /// Only the last `free` indices are free.
    fn new(capacity: usize, free: usize) -> Self {
        let owned = Mutex::new(vec![false; capacity]);
        let audited = Self { words: zeroed(Pool::words(capacity)), capacity, owned };
        (0..capacity - free).for_each(|index| assert_eq!(audited.take(), Some(index)));
        audited
    }

    fn pool(&self) -> Pool<'_> {
        Pool::new(&self.words, self.capacity)
    }

    fn take(&self) -> Option<usize> {
        let index = self.pool().take()?;
        assert!(!std::mem::replace(&mut self.owned.lock().unwrap()[index], true), "two owners");
        Some(index)
    }

    fn give_back(&self, index: usize) {
        self.owned.lock().unwrap()[index] = false;
        self.pool().give_back(index);
    }

    fn cycle(&self, times: usize) {
        (0..times).for_each(|_| self.give_back(self.take().expect("a free index")));
    }

    fn take_the_rest(&self) -> usize {
        std::iter::from_fn(|| self.take()).count()
    }
}

/// Within one word, and across the boundary of two.
const CAPACITIES: [usize; 3] = [3, 33, 34];

#[test]
fn a_frozen_holder_costs_the_others_one_index_at_most() {
    for capacity in CAPACITIES {
        at_each_step(|step| {
            let pool = Audited::new(capacity, 3);
            step.freeze(
                || pool.cycle(2),
                || {
                    let kept = pool.take().unwrap();
                    pool.cycle(100);
                    pool.give_back(kept);
                },
            );
            assert_eq!(pool.take_the_rest(), 3);
        });
    }
}

/// This is the pattern that breaks a linked free list. The cycles pass any 8-bit tag's wrap.
#[test]
fn a_take_interrupted_by_take_take_give_back_has_one_owner() {
    for (capacity, cycles) in CAPACITIES.into_iter().flat_map(|c| (0..=520).map(move |n| (c, n))) {
        at_each_step(|step| {
            let pool = Audited::new(capacity, 3);
            step.interrupt(
                || assert!(pool.take().is_some()),
                || {
                    let (first, _kept) = (pool.take().unwrap(), pool.take().unwrap());
                    pool.give_back(first);
                    pool.cycle(cycles);
                },
            );
            assert_eq!(pool.take_the_rest(), 1);
        });
    }
}

#[test]
fn a_take_that_loses_its_index_to_an_interrupt_finds_the_next() {
    for capacity in CAPACITIES {
        at_each_step(|step| {
            let pool = Audited::new(capacity, 3);
            let take = || assert!(pool.take().is_some());
            step.interrupt(take, || (0..2).for_each(|_| take()));
            assert_eq!(pool.take(), None);
        });
    }
}
