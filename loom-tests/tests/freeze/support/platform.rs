//! A job inside one process, on which a sleep ends only by a wake-up.
#![allow(unsafe_code)]

use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicBool;

use standpipe_core::internal::sync::RELAXED;
use standpipe_core::port::{AtomicU32, Bell, Platform, Route, Setup};
use standpipe_core::{Life, Presence};
use standpipe_loom_tests::{Halves, Memory, zeroed};

use super::hook::interrupt_now;

#[derive(Default)]
struct Door {
    state: AtomicU32,
    callers: [AtomicU32; 1],
    woken: AtomicBool,
}

/// What the ranks share.
pub struct Host {
    setup: Setup,
    halves: Halves,
    doors: Vec<Door>,
    segments: Vec<Memory>,
}

impl Host {
    pub fn new(setup: Setup) -> Self {
        let segment = || Memory::new(setup.limits.segment as usize / 4);
        Self {
            setup,
            halves: Halves::new(setup.limits.geometry().unwrap(), setup.endpoints(), |_, _| true),
            doors: zeroed(setup.endpoints()),
            segments: std::iter::repeat_with(segment).take(setup.ranks).collect(),
        }
    }
}

pub struct Rank<'h> {
    pub host: &'h Host,
    pub has_barrier: bool,
}

// SAFETY: halves and segments are zeroed, aligned, each for one use, and live as long as the host.
unsafe impl Platform for Rank<'_> {
    fn route(&self, from: usize, to: usize, _epoch: u32) -> Route {
        let half = |from, to| self.host.halves.between(from, to).unwrap().cast();
        Route::Rings { outgoing: half(from, to), incoming: half(to, from) }
    }

    fn bell(&self, endpoint: usize) -> Bell<'_> {
        let door = &self.host.doors[endpoint];
        Bell::new(&door.state, &door.callers)
    }

    fn call(&self, from: usize, to: usize) {
        if self.bell(to).call(from) {
            self.wake(to);
        }
    }

    fn wake(&self, endpoint: usize) {
        self.host.doors[endpoint].woken.store(true, RELAXED);
    }

    fn nudge(&self, rank: usize) {
        let setup = &self.host.setup;
        let endpoints = (0..setup.limits.contexts).map(|context| setup.endpoint(rank, context));
        endpoints.filter(|&to| self.bell(to).nudge()).for_each(|to| self.wake(to));
    }

    /// All that can still happen is the pending interrupt, so that has to wake the sleeper.
    fn sleep(&self, bell: Bell<'_>, nanoseconds: Option<u64>) {
        assert_eq!(nanoseconds, None, "the sleeper leans on a timer");
        if bell.state().load(RELAXED) != Bell::ASLEEP {
            return;
        }
        let door = self.host.doors.iter().find(|door| ptr::eq(&door.state, bell.state())).unwrap();
        door.woken.store(false, RELAXED);
        assert!(interrupt_now(), "asleep for ever: the news came before the sleep");
        assert!(door.woken.load(RELAXED), "asleep for ever: the news woke nobody");
    }

    fn now(&self) -> u64 {
        unreachable!("nothing here has a timeout")
    }

    /// The barrier itself has nothing to do, because only one thread runs at a time.
    fn has_system_barrier(&self) -> bool {
        self.has_barrier
    }

    fn segment(&self, rank: usize) -> Option<NonNull<u8>> {
        Some(self.host.segments[rank].start().cast())
    }

    fn presence(&self, _rank: usize) -> Presence {
        Presence::default()
    }

    fn leave(&self, _life: Life) {}

    fn abort(&self, status: u8) -> ! {
        panic!("the job was aborted with status {status}")
    }
}
