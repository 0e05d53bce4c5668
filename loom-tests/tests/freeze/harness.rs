//! The harness catches what it is there to catch.

use standpipe_core::internal::sync::{AtomicU32, RELAXED};

use crate::support::job::Job;
use crate::support::steps::at_each_step;

/// Not lock-free: a slot that is claimed and not yet published hides those behind it.
#[derive(Default)]
struct ClaimThenPublish {
    claimed: AtomicU32,
    slots: [AtomicU32; 2],
}

impl ClaimThenPublish {
    fn push(&self, value: u32) {
        self.slots[self.claimed.fetch_add(1, RELAXED) as usize].store(value, RELAXED);
    }

    fn shows(&self, wanted: u32) -> bool {
        let values = self.slots.iter().map(|slot| slot.load(RELAXED));
        values.take_while(|&value| value != 0).any(|value| value == wanted)
    }
}

#[test]
#[should_panic(expected = "blocked")]
fn a_peer_that_waits_for_the_frozen_thread_is_detected() {
    at_each_step(|step| {
        let queue = ClaimThenPublish::default();
        step.freeze(
            || queue.push(1),
            || {
                queue.push(2);
                while !queue.shows(2) {}
            },
        );
    });
}

#[test]
fn the_victim_stops_before_each_step_and_after_the_last() {
    let mut seen = Vec::new();
    at_each_step(|step| {
        let word = AtomicU32::default();
        step.freeze(
            || (1..=3).for_each(|value| word.store(value, RELAXED)),
            || seen.push(word.load(RELAXED)),
        );
    });
    assert_eq!(seen, [0, 1, 2, 3]);
}

#[test]
#[should_panic(expected = "no atomic step")]
fn a_victim_without_steps_is_refused() {
    at_each_step(|step| step.freeze(|| {}, || {}));
}

#[test]
#[should_panic(expected = "asleep for ever")]
fn a_sleeper_that_nothing_wakes_is_detected() {
    at_each_step(|step| {
        Job::default().run(|[[mut sleeper, _sibling], _peers]| {
            step.interrupt(|| sleeper.wait_until(|_| false).unwrap(), || {});
        });
    });
}
