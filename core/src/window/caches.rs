//! Makes one side's stores reach the window, and its loads come from there.

use super::hooks::WindowHooks;
use super::layout::Memory;
use crate::blocks::io_barrier::io_barrier;
use crate::blocks::sync::AtomicU32;

/// The only caller of the cache hooks. It gives them whole lines, and follows each with the barrier,
/// so that no port has to think of either.
pub struct Caches<'a, H: ?Sized> {
    pub memory: &'a Memory<'a>,
    pub hooks: &'a H,
}

impl<H: WindowHooks + ?Sized> Caches<'_, H> {
    /// The other side sees these words before any later store, and before the doorbell rings.
    #[inline]
    pub fn clean(&self, words: &[AtomicU32]) {
        self.memory.lines_of(words).inspect(|lines| self.hooks.clean(lines));
        io_barrier();
    }

    /// Later loads of these words are no older than any earlier load.
    #[inline]
    pub fn invalidate(&self, words: &[AtomicU32]) {
        self.memory.lines_of(words).inspect(|lines| self.hooks.invalidate(lines));
        io_barrier();
    }
}
