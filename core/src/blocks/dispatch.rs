//! The dispatch table: message numbers to fixed records, each with two words of its handler's own.
#![allow(unsafe_code)]

use core::cell::UnsafeCell;
use core::marker::PhantomData;
use core::mem::MaybeUninit;
use core::ptr;

use super::sync::{ACQUIRE, AtomicPtr, RELAXED, RELEASE};

/// The bytes of a closure that captures up to two words.
#[derive(Clone, Copy)]
pub struct Captures(MaybeUninit<[usize; 2]>);

impl Captures {
    const NONE: Self = Self(MaybeUninit::uninit());

    /// Returns `None` for a closure that captures nothing.
    #[inline]
    pub fn of<F: Copy + Send + Sync + 'static>(closure: F) -> Option<Self> {
        const { assert!(size_of::<F>() <= size_of::<Self>(), "a handler can capture at most two words") };
        let mut captures = Self::NONE;
        // SAFETY: `F` fits, as asserted above.
        unsafe { captures.0.as_mut_ptr().cast::<F>().write_unaligned(closure) };
        (size_of::<F>() != 0).then_some(captures)
    }

    /// # Safety
    /// `Captures::of` was given an `F`, and returned either these captures or `None`.
    #[inline(always)]
    pub unsafe fn closure<F: Copy>(&self) -> F {
        // SAFETY: the bytes are those of an `F`, or `F` has none. It may be copied to any thread.
        unsafe { self.0.as_ptr().cast::<F>().read_unaligned() }
    }
}

/// What a full slot holds.
pub struct Entry<'s, R: 'static> {
    pub record: &'static R,
    pub captures: &'s Captures,
}

impl<R> Copy for Entry<'_, R> {}

impl<R> Clone for Entry<'_, R> {
    fn clone(&self) -> Self {
        *self
    }
}

/// The address in a slot whose captures are being written. No record is there.
const CLAIMED: usize = 1;

/// One entry, written at most once. Without captures it is filled in a single step. With them a
/// writer claims it first, so a frozen writer costs this slot, and holds nobody up.
pub struct Slot<R: 'static> {
    record: AtomicPtr<R>,
    captures: UnsafeCell<Captures>,
    shared_between_threads: PhantomData<&'static R>,
}

// SAFETY: only the slot's one claimant writes the cell, and readers wait for the record that follows.
// The closure in the cell is `Send` and `Sync`.
unsafe impl<R: Sync> Sync for Slot<R> {}

impl<R> Default for Slot<R> {
    fn default() -> Self {
        Self {
            record: AtomicPtr::default(),
            captures: Captures::NONE.into(),
            shared_between_threads: PhantomData,
        }
    }
}

impl<R> Slot<R> {
    /// Fills the slot, unless it is full or claimed.
    pub fn set(&self, record: &'static R, captures: Option<&Captures>) -> bool {
        const { assert!(align_of::<R>() > CLAIMED && size_of::<R>() != 0) };
        let record = ptr::from_ref(record).cast_mut();
        let first = if captures.is_some() { ptr::without_provenance_mut(CLAIMED) } else { record };
        // This and the store below release the entry's contents to the acquire in `get`.
        if self.record.compare_exchange(ptr::null_mut(), first, RELEASE, RELAXED).is_err() {
            return false;
        }
        if let Some(&captures) = captures {
            // SAFETY: the claim has one winner, and `get` lends the cell only after the store below.
            unsafe { self.captures.get().write(captures) };
            self.record.store(record, RELEASE);
        }
        true
    }

    #[inline]
    pub fn get(&self) -> Option<Entry<'_, R>> {
        let record = self.record.load(ACQUIRE);
        // SAFETY: such a pointer came from a `&'static R` in `set`, whose release this load acquires.
        // The cell is never written after that.
        (record.addr() > CLAIMED)
            .then(|| unsafe { Entry { record: &*record, captures: &*self.captures.get() } })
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
    pub fn find(&self, context: usize, number: u16) -> Option<Entry<'s, R>> {
        self.slot(Some(context), number)?.get().or_else(|| self.find_common(number))
    }

    /// The record for all contexts, whatever overrides it.
    #[inline]
    pub fn find_common(&self, number: u16) -> Option<Entry<'s, R>> {
        self.slot(None, number)?.get()
    }
}
