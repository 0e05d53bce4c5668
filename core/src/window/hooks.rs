//! What a window needs from the system around it.

use crate::blocks::sync::{AtomicU32, RELAXED};
use crate::transport::bell::Bell;
use crate::transport::platform::NO_CLOCK;

/// The doorbells, caches and clock of one side of a window. Any of its contexts may call them, and
/// none but `sleep` waits.
pub trait WindowHooks: Sync {
    /// Interrupts the other side. If that is still pending, or the other side polls, it does nothing.
    fn ring(&self);

    /// Ends this side, after `Client::abort`.
    fn abort(&self, status: u8) -> !;

    /// A monotonic clock in nanoseconds. Only timeouts and the heartbeat read it. Without one,
    /// setting either of those is an error.
    fn now(&self) -> u64 {
        NO_CLOCK
    }

    /// Sleeps while the bell's state is [`Bell::ASLEEP`], for at most `nanoseconds` if given.
    /// Returning early is always allowed. It says whether it has itself taken a ring from the other
    /// side, where no interrupt calls `doorbell`.
    ///
    /// Tasks that wait for the lock of a [`SharedContext`](crate::SharedContext) call it too, with
    /// that context's number. All sleeps for such a context have a limit.
    fn sleep(&self, context: usize, bell: Bell<'_>, nanoseconds: Option<u64>) -> bool {
        let _ = (context, bell, nanoseconds);
        false
    }

    /// Ends a context's sleep, whose bell has been rung.
    fn wake(&self, context: usize) {
        let _ = context;
    }

    /// Offers the core to others.
    fn give_way(&self) {}

    /// Writes these cache lines to memory. They are whole lines: their start and their length are
    /// multiples of 64 bytes. Coherent or uncached memory needs nothing, as the runtime follows this
    /// with a barrier that covers the other side and the doorbell.
    fn clean(&self, lines: &[AtomicU32]) {
        let _ = lines;
    }

    /// Drops these cache lines, so that later reads come from memory. They are whole, and a barrier
    /// follows, as for `clean`.
    fn invalidate(&self, lines: &[AtomicU32]) {
        let _ = lines;
    }

    /// Copies a frame into the window. The default stores one aligned word at a time, as device
    /// memory demands.
    fn write(&self, to: &[AtomicU32], from: &[u32]) {
        write_words(to, from);
    }

    /// Copies a frame out of the window, likewise.
    fn read(&self, from: &[AtomicU32], into: &mut [u32]) {
        read_words(from, into);
    }
}

pub(super) fn write_words(to: &[AtomicU32], from: &[u32]) {
    // Relaxed: the frame's mark publishes them.
    to.iter().zip(from).for_each(|(to, &word)| to.store(word, RELAXED));
}

pub(super) fn read_words(from: &[AtomicU32], into: &mut [u32]) {
    into.iter_mut().zip(from).for_each(|(word, from)| *word = from.load(RELAXED));
}
