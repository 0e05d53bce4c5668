//! The dispatch table: message numbers to fixed records.
#![allow(unsafe_code)]

use core::marker::PhantomData;
use core::ptr;

use super::sync::{ACQUIRE, AtomicPtr, RELAXED, RELEASE};

/// One entry, written at most once. It goes from empty to a whole record in a single step, so a
/// frozen writer holds nobody up.
pub struct Slot<R: 'static> {
    record: AtomicPtr<R>,
    shared_between_threads: PhantomData<&'static R>,
}

impl<R> Default for Slot<R> {
    fn default() -> Self {
        Self { record: AtomicPtr::default(), shared_between_threads: PhantomData }
    }
}

impl<R> Slot<R> {
    /// Fills the slot, unless it is full.
    pub fn set(&self, record: &'static R) -> bool {
        let record = ptr::from_ref(record).cast_mut();
        // Releases the record's contents to the acquire in `get`.
        self.record.compare_exchange(ptr::null_mut(), record, RELEASE, RELAXED).is_ok()
    }

    #[inline]
    pub fn get(&self) -> Option<&'static R> {
        // SAFETY: the pointer is null, or came from a `&'static R` in `set`, whose release this
        // load acquires.
        unsafe { self.record.load(ACQUIRE).as_ref() }
    }
}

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
    pub fn find(&self, context: usize, number: u16) -> Option<&'static R> {
        self.slot(Some(context), number)?.get().or_else(|| self.find_common(number))
    }

    /// The record for all contexts, whatever overrides it.
    #[inline]
    pub fn find_common(&self, number: u16) -> Option<&'static R> {
        self.slot(None, number)?.get()
    }
}
