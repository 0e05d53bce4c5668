//! Life under a small memlock limit.

use standpipe::firehose::{Amount, Firehose, Mlock, Mode, Pinner, default_budget};
use standpipe::{Error, Limit};

use crate::support::*;

const LIMIT: usize = 64 << 10;
const EXHAUSTED: Error = Error::Exhausted { limit: Limit::LockedMemory, capacity: LIMIT };

/// Holds every other page until a pin fails. Says how many bytes that was, and why.
fn hold_until_refused(firehose: &Firehose<'_>, memory: &Mapping) -> (usize, Error) {
    let (mut holder, mut held) = (firehose.holder().unwrap(), Vec::new());
    loop {
        match holder.pin(memory.pinnable(2 * held.len()..2 * held.len() + 1)) {
            Ok(pin) => held.push(pin),
            Err(error) => return (pages(held.len()), error),
        }
    }
}

#[test]
fn mlock_names_the_limit_and_leaks_nothing() {
    in_own_process(|| {
        limit_locked_memory(LIMIT);
        for mode in [Mode::Regions, Mode::Pages] {
            let (memory, firehose) = (Mapping::new(64), cache(budget(mode, 64, 64), &Mlock));
            assert_eq!(hold_until_refused(&firehose, &memory), (LIMIT, EXHAUSTED));
            assert_eq!((firehose.usage().pinned.bytes, locked_bytes()), (LIMIT, LIMIT));
            drop(firehose);
            assert_eq!(locked_bytes(), 0);
        }
        assert!(EXHAUSTED.to_string().contains("ulimit -l"));
    });
}

#[test]
fn idle_pins_make_way_when_the_limit_is_below_the_budget() {
    in_own_process(|| {
        limit_locked_memory(pages(16));
        for mode in [Mode::Regions, Mode::Pages] {
            let (memory, firehose) = (Mapping::new(64), cache(budget(mode, 64, 64), &Mlock));
            let mut holder = firehose.holder().unwrap();
            (0..62).for_each(|page| drop(holder.pin(memory.pinnable(page..page + 3)).unwrap()));
            assert!(firehose.usage().evictions > 0);
        }
        assert_eq!(locked_bytes(), 0);
    });
}

#[test]
fn io_uring_names_the_limit_and_leaks_nothing() {
    in_own_process(|| {
        let (ring, budget) = (Ring::new(), budget(Mode::Regions, 64, 64));
        let (memory, buffers) = (Mapping::new(64), ring.buffers(&budget));
        let before = registered_bytes();
        limit_locked_memory(LIMIT);
        let firehose = cache(budget, &buffers);
        // The user's other processes count too, so there may be no room at all.
        let (held, error) = hold_until_refused(&firehose, &memory);
        assert_eq!(error, EXHAUSTED);
        assert!(held <= LIMIT);
        assert_eq!((firehose.usage().pinned.bytes, registered_bytes()), (held, before + held));
        drop(firehose);
        assert_eq!(registered_bytes(), before);
    });
}

#[test]
fn the_default_budget_is_reached_before_the_limit() {
    in_own_process(|| {
        limit_locked_memory(pages(16));
        for budget in [default_budget(), default_budget().shared()] {
            let (memory, firehose) = (Mapping::new(64), cache(budget, &Mlock));
            let capacity = budget.victim.bytes;
            let full = Error::Exhausted { limit: Limit::PinnedBytes, capacity };
            assert_eq!(hold_until_refused(&firehose, &memory), (capacity, full));
            let largest = memory.pinnable(0..budget.region_bytes / budget.page);
            assert_eq!(firehose.holder().unwrap().pin(largest).unwrap().region().len, pages(3));
        }
    });
}

#[test]
fn a_limit_of_zero_refuses_every_pin() {
    in_own_process(|| {
        limit_locked_memory(0);
        let (memory, firehose) = (Mapping::new(1), cache(default_budget(), &Mlock));
        assert_eq!(firehose.budget().total(), Amount::default());
        let over = Error::OverLimit { limit: Limit::PinnedBytes, asked: pages(1), most: 0 };
        assert_eq!(hold_until_refused(&firehose, &memory), (0, over));
        let exhausted = Error::Exhausted { limit: Limit::LockedMemory, capacity: 0 };
        assert_eq!(Mlock.pin(memory.region(0..1)), Err(exhausted));
    });
}
