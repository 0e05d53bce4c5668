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

/// A row of slots for all contexts, and a row for each context that overrides it.
pub struct DispatchTable<'s, R: 'static> {
    slots: &'s [Slot<R>],
    numbers: usize,
}

impl<'s, R> DispatchTable<'s, R> {
    pub const fn slots(numbers: usize, contexts: usize) -> usize {
        numbers * (contexts + 1)
    }

    /// A table over [`DispatchTable::slots`] empty slots.
    pub fn new(slots: &'s [Slot<R>], numbers: usize) -> Self {
        Self { slots, numbers }
    }

    /// Where to register `number` for one context, or with `None` for all of them at once.
    pub fn slot(&self, context: Option<usize>, number: usize) -> Option<&'s Slot<R>> {
        self.row(context).get(number)
    }

    pub fn view(&self, context: usize) -> Dispatcher<'s, R> {
        Dispatcher { own: self.row(Some(context)), common: self.row(None) }
    }

    fn row(&self, context: Option<usize>) -> &'s [Slot<R>] {
        let start = context.map_or(0, |context| (context + 1) * self.numbers);
        self.slots.get(start..start + self.numbers).unwrap_or_default()
    }
}

/// The table as one context sees it.
pub struct Dispatcher<'s, R: 'static> {
    own: &'s [Slot<R>],
    common: &'s [Slot<R>],
}

impl<R> Dispatcher<'_, R> {
    #[inline]
    pub fn find(&self, number: usize) -> Option<&'static R> {
        self.own.get(number)?.get().or_else(|| self.common.get(number)?.get())
    }
}
