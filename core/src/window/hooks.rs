//! What a window needs from the system around it.

use core::slice;

use super::access::Access;
use crate::blocks::sync::{AtomicU32, RELAXED};
use crate::error::Error;
use crate::transport::bell::Bell;
use crate::transport::platform::NO_CLOCK;
use crate::transport::ring::Line;

/// The doorbells, caches and clock of one side of a window. Any of its contexts may call them, and
/// none but `sleep` waits.
pub trait WindowHooks: Sync {
    /// Interrupts the other side. It can do nothing if that interrupt is pending, or that side polls.
    fn ring(&self);

    /// Ends this side, after `Client::abort`. The default panics.
    fn abort(&self, status: u8) -> ! {
        let _ = status;
        panic!("the client has aborted")
    }

    /// A monotonic clock in nanoseconds. Only timeouts and the heartbeat read it. Without one,
    /// setting either of those is an error.
    fn now(&self) -> u64 {
        NO_CLOCK
    }

    /// Sleeps while the bell's state is [`Bell::ASLEEP`], for at most `nanoseconds` if given.
    /// Returning early is always allowed. Returns `true` if the hook has itself taken a ring from
    /// the other side, where no interrupt calls `doorbell`.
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

    /// A [`Window`](super::Window)'s caller is about to get `PeerLost`. The start of the other side
    /// that has ended had `epoch`, unless a higher one has been given here. `fault` is why this side
    /// gave that start up, if it did.
    fn note_loss(&self, epoch: u32, fault: Option<Error>) {
        let _ = (epoch, fault);
    }

    /// If the other side has yet to be shown all that this side has written, as when a channel is
    /// full: the nanoseconds after which this side has to poll again. A flush waits for `None`.
    fn retry_after(&self) -> Option<u64> {
        None
    }

    /// Whether both sides reach the same memory, as mapped segments need.
    fn shares_memory(&self) -> bool {
        true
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

    /// Whether the window is cached memory that is coherent with the other side, and takes accesses
    /// of any size. A [`Window`](super::Window) may then move frames in wide copies and with lighter
    /// barriers, and leave out any call of `clean`, `invalidate`, `write` and `read`.
    fn is_ordinary_memory(&self) -> bool {
        false
    }

    /// Copies a frame into the window. The default stores one aligned word at a time, as device
    /// memory demands. An [`Agent`](super::Agent) always does that, and calls neither this nor `read`.
    fn write(&self, to: &[AtomicU32], from: &[u32]) {
        // Relaxed: the frame's mark publishes the words.
        to.iter().zip(from).for_each(|(to, &word)| to.store(word, RELAXED));
    }

    /// Copies a frame out of the window, likewise.
    fn read(&self, from: &[AtomicU32], into: &mut [u32]) {
        into.iter_mut().zip(from).for_each(|(word, from)| *word = from.load(RELAXED));
    }
}

/// The other side sees these lines before any later store.
#[inline(always)]
pub fn clean(hooks: &(impl Access + ?Sized), lines: &[Line]) {
    hooks.write_back(lines);
}

/// Later loads of these lines are no older than any earlier load.
#[inline(always)]
pub fn invalidate(hooks: &(impl Access + ?Sized), lines: &[Line]) {
    hooks.refresh(lines);
}

#[inline]
pub fn clean_line(hooks: &(impl Access + ?Sized), line: &Line) {
    clean(hooks, slice::from_ref(line));
}

#[inline]
pub fn invalidate_line(hooks: &(impl Access + ?Sized), line: &Line) {
    invalidate(hooks, slice::from_ref(line));
}
