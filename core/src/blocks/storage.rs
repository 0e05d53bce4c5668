//! Cuts typed tables out of the one block of memory that a client borrows.
#![allow(unsafe_code)]

use core::marker::PhantomData;
use core::mem::{self, MaybeUninit};
use core::ops::{Deref, DerefMut};
use core::ptr::NonNull;
use core::slice;

use super::sync::{AtomicU32, RELAXED};

/// The most bytes that [`Carver::table`] uses for `count` values, padding included.
pub const fn room_for<T>(count: usize) -> usize {
    count * size_of::<T>() + align_of::<T>() - 1
}

/// What is left of the block. Values placed in it are never dropped.
pub struct Carver<'s>(pub &'s mut [MaybeUninit<u8>]);

impl<'s> Carver<'s> {
    /// Takes `len` bytes without touching them.
    pub fn bytes(&mut self, len: usize) -> Option<&'s mut [MaybeUninit<u8>]> {
        let (taken, rest) = mem::take(&mut self.0).split_at_mut_checked(len)?;
        self.0 = rest;
        Some(taken)
    }

    fn aligned(&mut self, count: usize, size: usize, alignment: usize) -> Option<NonNull<u8>> {
        let len = count.checked_mul(size)?;
        let padding = self.0.as_ptr().addr().wrapping_neg() & (alignment - 1);
        Some(NonNull::from(self.bytes(padding.checked_add(len)?)?.get_mut(padding..)?).cast())
    }

    /// Takes room for `count` values without touching it.
    pub fn uninit<T>(&mut self, count: usize) -> Option<&'s mut [MaybeUninit<T>]> {
        let start = self.aligned(count, size_of::<T>(), align_of::<T>())?;
        // SAFETY: the bytes are ours alone for `'s`, aligned, and long enough.
        Some(unsafe { slice::from_raw_parts_mut(start.cast().as_ptr(), count) })
    }

    /// Moves a value into the block.
    pub fn place<T>(&mut self, value: T) -> Option<&'s mut T> {
        let start = self.aligned(1, size_of::<T>(), align_of::<T>())?;
        // SAFETY: the bytes are ours alone for `'s`, aligned, and long enough.
        Some(unsafe { start.cast::<MaybeUninit<T>>().as_mut() }.write(value))
    }

    /// Takes `count` default values.
    #[inline]
    pub fn table<T: Default>(&mut self, count: usize) -> Option<&'s mut [T]> {
        // SAFETY: `filled` passes the place of one `T`.
        let write = |place: NonNull<u8>| unsafe { place.cast().write(T::default()) };
        let start = self.filled(count, size_of::<T>(), align_of::<T>(), write)?;
        // SAFETY: the bytes are ours alone for `'s` and aligned, and each of the values is written.
        Some(unsafe { slice::from_raw_parts_mut(start.cast().as_ptr(), count) })
    }

    /// The part of [`Carver::table`] that firmware has once, for every type.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn filled(
        &mut self,
        count: usize,
        size: usize,
        alignment: usize,
        write: fn(NonNull<u8>),
    ) -> Option<NonNull<u8>> {
        let start = self.aligned(count, size, alignment)?;
        // SAFETY: each place is inside the bytes that were taken.
        (0..count).for_each(|index| write(unsafe { start.add(index * size) }));
        Some(start)
    }
}

/// Bytes that are zeroed when they are first used, so that the rest of them takes no memory.
#[derive(Default)]
pub struct Untouched<'s> {
    words: &'s mut [MaybeUninit<u64>],
    zeroed: usize,
}

impl<'s> Untouched<'s> {
    pub const fn room_for(len: usize) -> usize {
        len.next_multiple_of(8) + 7
    }

    /// Gives it at least `len` bytes, aligned to 8.
    pub fn carve(&mut self, carver: &mut Carver<'s>, len: usize) -> Option<()> {
        *self = Self { words: carver.uninit(len.div_ceil(8))?, zeroed: 0 };
        Some(())
    }

    /// The first `len` bytes, which it has.
    #[cfg_attr(not(target_os = "none"), inline)]
    #[cfg_attr(target_os = "none", inline(never))]
    pub fn front(&mut self, len: usize) -> &mut [u8] {
        let words = len.div_ceil(8);
        if words > self.zeroed {
            self.words[self.zeroed..words].fill(MaybeUninit::new(0));
            self.zeroed = words;
        }
        // SAFETY: they are inside the words that have been zeroed.
        unsafe { slice::from_raw_parts_mut(self.words.as_mut_ptr().cast(), len) }
    }

    /// All that has been used.
    #[inline]
    pub fn used(&self) -> &[u8] {
        // SAFETY: these words have been zeroed.
        unsafe { slice::from_raw_parts(self.words.as_ptr().cast(), 8 * self.zeroed) }
    }
}

/// A vector of fixed capacity, whose room stays untouched until it is used. Its values are never
/// dropped.
pub struct LazyVec<'s, T> {
    room: &'s mut [MaybeUninit<T>],
    /// This many values at the front of `room` have been written.
    len: usize,
}

impl<T> Default for LazyVec<'_, T> {
    fn default() -> Self {
        Self { room: &mut [], len: 0 }
    }
}

impl<'s, T> LazyVec<'s, T> {
    /// It takes [`room_for`] that many values.
    pub fn carve(capacity: usize, carver: &mut Carver<'s>) -> Option<Self> {
        Some(Self { room: carver.uninit(capacity)?, len: 0 })
    }

    /// `None` means that it is full.
    #[inline]
    pub fn push(&mut self, value: T) -> Option<&mut T> {
        let value = self.room.get_mut(self.len)?.write(value);
        self.len += 1;
        Some(value)
    }

    #[inline]
    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }
}

impl<T> Deref for LazyVec<'_, T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        // SAFETY: `push` has written the first `len` values, which are inside `room`.
        unsafe { slice::from_raw_parts(self.room.as_ptr().cast(), self.len) }
    }
}

impl<T> DerefMut for LazyVec<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as for `deref`.
        unsafe { slice::from_raw_parts_mut(self.room.as_mut_ptr().cast(), self.len) }
    }
}

/// Up to 64 equal shares of a block, each of which can be claimed once, from any thread.
pub struct Shares<'s> {
    start: NonNull<MaybeUninit<u8>>,
    len: usize,
    count: usize,
    claimed: [AtomicU32; 2],
    block: PhantomData<&'s mut [MaybeUninit<u8>]>,
}

// SAFETY: the shares are plain bytes, and each goes to a single claimant.
unsafe impl Send for Shares<'_> {}
// SAFETY: as above.
unsafe impl Sync for Shares<'_> {}

impl<'s> Shares<'s> {
    #[inline]
    pub fn carve(carver: &mut Carver<'s>, count: usize, len: usize) -> Option<Self> {
        let start = NonNull::from(carver.bytes(count.checked_mul(len)?)?).cast();
        Some(Self { start, len, count, claimed: Default::default(), block: PhantomData })
    }

    #[inline]
    pub fn claim(&self, index: usize) -> Option<Carver<'s>> {
        // Relaxed: a share is never handed on, so there is nothing to publish.
        let (word, bit) = (self.claimed.get(index / 32)?, 1 << (index % 32));
        if index >= self.count || word.fetch_or(bit, RELAXED) & bit != 0 {
            return None;
        }
        // SAFETY: `index` is below the count that `carve` made room for, and its bit has one winner.
        Some(Carver(unsafe {
            slice::from_raw_parts_mut(self.start.as_ptr().add(index * self.len), self.len)
        }))
    }
}
