//! The hooks of a job in which a sleep ends only by a wake-up.

use std::ptr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use standpipe_core::internal::sync::RELAXED;
use standpipe_core::port::Bell;
use standpipe_test_support::platform::{Hooks, SharedMemory};

use super::hook::interrupt_now;

pub struct Rank<'j> {
    pub memory: &'j Arc<SharedMemory>,
    /// Whether each endpoint of the job has been woken since it last went to sleep.
    pub woken: &'j [AtomicBool],
    pub has_barrier: bool,
}

impl Hooks for Rank<'_> {
    fn maps_segment_of(&self, _rank: usize) -> bool {
        true
    }

    fn wake(&self, endpoint: usize) {
        self.woken[endpoint].store(true, RELAXED);
    }

    /// All that can still happen is the pending interrupt, so that has to wake the sleeper.
    fn sleep(&self, bell: Bell<'_>, nanoseconds: Option<u64>) {
        assert_eq!(nanoseconds, None, "the sleeper leans on a timer");
        if bell.state().load(RELAXED) != Bell::ASLEEP {
            return;
        }
        let is_sleeper =
            |&endpoint: &usize| ptr::eq(self.memory.bell(endpoint).state(), bell.state());
        let woken = &self.woken[(0..self.woken.len()).find(is_sleeper).unwrap()];
        woken.store(false, RELAXED);
        assert!(interrupt_now(), "asleep for ever: the news came before the sleep");
        assert!(woken.load(RELAXED), "asleep for ever: the news woke nobody");
    }

    fn now(&self) -> u64 {
        unreachable!("nothing here has a timeout")
    }

    fn has_system_barrier(&self) -> bool {
        self.has_barrier
    }
}
