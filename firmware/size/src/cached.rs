//! The hooks of an agent that has a data cache, a clock and a timer.

use standpipe_core::port::{AtomicU32, Bell, WindowHooks};

use crate::board;

pub struct Hooks;

impl WindowHooks for Hooks {
    fn ring(&self) {
        board::ring();
    }

    fn sleep(&self, _context: usize, _bell: Bell<'_>, _nanoseconds: Option<u64>) -> bool {
        board::sleep(); // the timer's next tick ends it, in time for any heartbeat of seconds
        true
    }

    fn now(&self) -> u64 {
        board::nanoseconds()
    }

    fn clean(&self, lines: &[AtomicU32]) {
        board::clean(lines);
    }

    fn invalidate(&self, lines: &[AtomicU32]) {
        board::invalidate(lines);
    }
}
