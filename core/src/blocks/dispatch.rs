//! The dispatch table: message numbers to fixed records, each with two words of its handler's own.

pub use super::erased::{Captures, Entry, Slot};

/// For each number, a slot for all contexts, then a slot for each context that overrides it. A table
/// for zero contexts has no overrides: every context names the common slot.
pub struct DispatchTable<'s, R: 'static> {
    slots: &'s [Slot<R>],
    stride: usize,
}

impl<'s, R> DispatchTable<'s, R> {
    pub const fn slots(numbers: usize, contexts: usize) -> usize {
        numbers * (contexts + 1)
    }

    /// A table over [`DispatchTable::slots`] empty slots.
    pub fn new(slots: &'s [Slot<R>], contexts: usize) -> Self {
        Self { slots, stride: contexts + 1 }
    }

    /// The slot of `number` for one of the contexts, or with `None` for all of them at once.
    #[inline]
    pub fn slot(&self, context: Option<usize>, number: u16) -> Option<&'s Slot<R>> {
        let own = context.filter(|_| self.stride > 1).map_or(0, |index| index + 1);
        self.slots.get(usize::from(number) * self.stride + own)
    }

    #[inline]
    pub fn find(&self, context: usize, number: u16) -> Option<Entry<'s, R>> {
        self.slot(Some(context), number)?.get().or_else(|| self.find_common(number))
    }

    /// The record for all contexts, whatever overrides it.
    #[inline]
    pub fn find_common(&self, number: u16) -> Option<Entry<'s, R>> {
        self.slot(None, number)?.get()
    }
}
