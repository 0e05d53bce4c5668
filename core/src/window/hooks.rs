//! What a window needs from the system around it.

use crate::blocks::sync::{AtomicU32, RELAXED, full_fence};
use crate::transport::bell::Bell;

/// The doorbells, caches and clock of one side of a window. Any of its contexts may call them, and
/// none but `sleep` waits.
pub trait WindowHooks: Sync {
    /// Interrupts the other side. If that is still pending, or the other side polls, it does nothing.
    fn ring(&self);

    /// Ends this side, after `Client::abort`.
    fn abort(&self, status: u8) -> !;

    /// A monotonic clock in nanoseconds. Only timeouts and the heartbeat read it.
    fn now(&self) -> u64 {
        0
    }

    /// Sleeps while the bell's state is [`Bell::ASLEEP`], for at most `nanoseconds` if given.
    /// Returning early is always allowed. It says whether it has itself taken a ring from the other
    /// side, where no interrupt calls `doorbell`.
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

    /// Writes the cache lines of these words to memory, before any later write. Lines are from 32
    /// to 64 bytes long. The default is a barrier alone, for coherent or uncached memory.
    fn clean(&self, words: &[AtomicU32]) {
        let _ = words;
        full_fence();
    }

    /// Drops the cache lines of these words, so that later reads come from memory.
    fn invalidate(&self, words: &[AtomicU32]) {
        let _ = words;
        full_fence();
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
