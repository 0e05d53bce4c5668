//! Every access to memory that peers can write.
//!
//! A peer may write a segment while we read it. Through `&[u8]` or a plain `memcpy` that race is
//! undefined, so no reference to such memory is made here. The kernels use inline assembly, which
//! the compiler must treat as the relaxed atomic accesses that it amounts to, or else relaxed
//! atomics themselves. A race then yields a mix of old and new bytes, and every mix is a valid
//! value because only plain data lives in segments.
#![allow(unsafe_code)]

mod block;
#[cfg(test)]
mod block_tests;
mod fences;
#[cfg_attr(all(target_arch = "x86_64", not(loom)), path = "x86_64.rs")]
#[cfg_attr(any(not(target_arch = "x86_64"), loom), path = "portable.rs")]
mod kernel;
#[cfg(all(test, target_arch = "x86_64"))]
mod portable;
mod side;
#[cfg(test)]
mod tests;
#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
mod tiles;
mod word;

use core::marker::PhantomData;
use core::ptr::NonNull;

pub use self::block::{Block, Private};
pub use self::fences::Fences;
pub use self::side::Walk;
pub use self::word::{Change, Update};

/// Whether a copy of one aligned 8-byte value is whole against interrupts and other threads.
pub const HAS_WHOLE_VALUES: bool =
    cfg!(any(target_has_atomic = "64", feature = "critical-section"));

/// Runs a copy of `len` bytes. One 8-byte value takes two accesses on this processor, so its copy
/// runs in a critical section.
#[inline(always)]
fn keeping_values_whole(len: usize, copy: impl FnOnce()) {
    #[cfg(all(not(target_has_atomic = "64"), feature = "critical-section"))]
    if len == 8 {
        return critical_section::with(|_| copy());
    }
    let _ = len;
    copy();
}

/// A checked range of memory that peers can write.
#[derive(Clone, Copy)]
pub struct SharedBytes<'m> {
    start: NonNull<u8>,
    len: usize,
    memory: PhantomData<&'m ()>,
}

// SAFETY: every access through the range tolerates races.
unsafe impl Send for SharedBytes<'_> {}
// SAFETY: as above.
unsafe impl Sync for SharedBytes<'_> {}

impl Default for SharedBytes<'_> {
    fn default() -> Self {
        Self { start: NonNull::dangling(), len: 0, memory: PhantomData }
    }
}

impl<'m> SharedBytes<'m> {
    /// # Safety
    /// The range holds initialised bytes for `'m`, and is writable if it is written from here. Any
    /// reference into it is never used at the same time as a conflicting access from here.
    pub unsafe fn new(start: NonNull<u8>, len: usize) -> Self {
        Self { start, len, memory: PhantomData }
    }

    pub(crate) fn len(self) -> usize {
        self.len
    }

    pub fn as_ptr(self) -> NonNull<u8> {
        self.start
    }

    /// The `len` bytes at `offset`, if all of them are inside.
    #[inline]
    pub fn part(self, offset: u64, len: u64) -> Option<Self> {
        (offset.checked_add(len)? <= self.len as u64).then(|| Self {
            // SAFETY: the offset is inside the range.
            start: unsafe { self.start.add(offset as usize) },
            len: len as usize,
            memory: PhantomData,
        })
    }

    /// Overwrites as much of the front as `source` has. An aligned word arrives whole.
    #[inline]
    pub fn write(self, source: &[u8]) {
        let (shared, len) = (self.start.as_ptr(), source.len().min(self.len));
        // SAFETY: both ranges are valid for the shorter length.
        keeping_values_whole(
            len,
            #[inline(always)]
            || unsafe { kernel::store(shared, source.as_ptr(), len) },
        );
    }

    /// Fills as much of `into` as the range has. An aligned word is read whole.
    #[inline]
    pub fn read(self, into: &mut [u8]) {
        let (shared, len) = (self.start.as_ptr(), into.len().min(self.len));
        // SAFETY: both ranges are valid for the shorter length.
        keeping_values_whole(
            len,
            #[inline(always)]
            || unsafe { kernel::load(into.as_mut_ptr(), shared, len) },
        );
    }

    pub fn zero(self) {
        // SAFETY: the range is valid.
        unsafe { kernel::zero(self.start.as_ptr(), self.len) }
    }
}

impl<'m> From<&'m mut [u8]> for SharedBytes<'m> {
    #[inline]
    fn from(bytes: &'m mut [u8]) -> Self {
        Self { len: bytes.len(), start: NonNull::from(bytes).cast(), memory: PhantomData }
    }
}
