//! Every access to the program's memory and to a neighbour's.
//!
//! OpenSHMEM lets only words race, and those are atomic here. Any other race is the program's error.

use std::ffi::c_void;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64, fence};
use std::{ptr, slice};

use bytemuck::Pod;

use crate::call::{Call, Op};
use crate::walk::Walk;

/// Memory that is there for as long as the operation that names it.
#[derive(Clone, Copy)]
pub struct Bytes {
    start: *mut u8,
    len: usize,
}

// SAFETY: the memory belongs to no thread.
unsafe impl Send for Bytes {}
// SAFETY: as above.
unsafe impl Sync for Bytes {}

/// Runs `$body` with `$word` as the atomic that the bytes are. Without one it gives `None`.
macro_rules! with_word {
    ($bytes:expr, $word:ident: $($type:ty),* => $body:expr) => {
        match $bytes.len {
            $(len if len == size_of::<$type>() && $bytes.start.cast::<$type>().is_aligned() => {
                // SAFETY: it has that size and alignment.
                let $word = unsafe { &*$bytes.start.cast::<$type>() };
                Some($body)
            })*
            _ => None,
        }
    };
}

impl Bytes {
    /// # Safety
    /// The range is valid for the accesses that are made through this, for as long as they are made.
    #[inline(always)]
    pub unsafe fn new(start: *const c_void, len: usize) -> Self {
        Self { start: start.cast_mut().cast(), len }
    }

    /// As [`Bytes::new`], for an argument that may be null only if it is empty.
    ///
    /// # Safety
    /// As for [`Bytes::new`].
    #[inline(always)]
    pub unsafe fn given(call: &Call, start: *const c_void, len: usize) -> Self {
        call.given((len == 0 || !start.is_null()).then_some(()));
        // SAFETY: by the caller's promise.
        unsafe { Self::new(start, len) }
    }

    pub const EMPTY: Self = Self { start: ptr::dangling_mut(), len: 0 };

    #[inline(always)]
    pub fn start(self) -> *mut c_void {
        self.start.cast()
    }

    #[inline(always)]
    pub fn len(self) -> usize {
        self.len
    }

    #[inline(always)]
    pub fn get(self, offset: usize, len: usize) -> Option<Self> {
        let fits = offset <= self.len && len <= self.len - offset;
        fits.then(|| Self { start: self.start.wrapping_add(offset), len })
    }

    #[inline]
    pub fn part(self, offset: usize, len: usize) -> Self {
        self.get(offset, len).expect("the part is inside")
    }

    /// An aligned word arrives whole.
    #[inline(always)]
    pub fn copy_from(self, source: Self) {
        assert!(self.len == source.len);
        if self.len <= 8 {
            return self.store(source.load());
        }
        // SAFETY: both are valid, and that long.
        unsafe { ptr::copy(source.start, self.start, self.len) }
    }

    /// Completes a mapped get.
    #[inline(always)]
    pub fn complete_get() {
        // Keeps its loads ahead of a later put, which may tell the owner that it can write again.
        // Its partner is the acquire with which the owner waits for that put.
        fence(Acquire);
    }

    /// Copies the elements of one walk to those of another, which has as many of the same size.
    pub fn copy_strided(self, to: Walk, source: Self, from: Walk) {
        assert!(to.span <= self.len && from.span <= source.len);
        assert!((to.count, to.size) == (from.count, from.size));
        let each = |size| {
            for at in 0..to.count {
                // SAFETY: each element of a walk is inside its span.
                unsafe { ptr::copy(source.start.add(from.at(at)), self.start.add(to.at(at)), size) }
            }
        };
        // With a constant size, the copy is a move.
        match to.size {
            1 => each(1),
            2 => each(2),
            4 => each(4),
            8 => each(8),
            16 => each(16),
            size => each(size),
        }
    }

    /// Its bytes, of which there are at most eight.
    #[inline(always)]
    #[allow(clippy::useless_conversion, reason = "the other widths need it")]
    pub fn load(self) -> u64 {
        // Acquires from a peer's fence, quiet or atomic.
        with_word!(self, word: AtomicU64, AtomicU32, AtomicU16, AtomicU8 => word.load(Acquire).into())
            .unwrap_or_else(|| self.load_bytewise())
    }

    #[inline(always)]
    pub fn store(self, bits: u64) {
        // Relaxed: the program orders it, with a fence or a quiet.
        with_word!(self, word: AtomicU64, AtomicU32, AtomicU16, AtomicU8 => word.store(bits as _, Relaxed))
            .unwrap_or_else(|| self.store_bytewise(bits))
    }

    #[inline(never)]
    fn load_bytewise(self) -> u64 {
        (0..self.len).rev().fold(0, |bits, at| bits << 8 | self.part(at, 1).load())
    }

    #[inline(never)]
    fn store_bytewise(self, bits: u64) {
        (0..self.len).for_each(|at| self.part(at, 1).store(bits >> (8 * at)));
    }

    /// Carries an atomic out, and gives the old value. `None` means that this is no aligned word.
    #[inline(always)]
    #[allow(clippy::useless_conversion, reason = "the other width needs it")]
    pub fn apply(self, op: Op, value: u64, expected: u64) -> Option<u64> {
        // Each releases this thread's earlier puts to the acquire in `load`, or to another of these.
        with_word!(self, word: AtomicU64, AtomicU32 => match op {
            Op::Add => word.fetch_add(value as _, SeqCst),
            Op::Set => word.swap(value as _, SeqCst),
            Op::CompareSwap => word
                .compare_exchange(expected as _, value as _, SeqCst, SeqCst)
                .unwrap_or_else(|found| found),
            Op::And => word.fetch_and(value as _, SeqCst),
            Op::Or => word.fetch_or(value as _, SeqCst),
            Op::Xor => word.fetch_xor(value as _, SeqCst),
            _ => word.load(SeqCst),
        }.into())
    }
}

/// The runtime borrows a buffer so. OpenSHMEM leaves it alone until the operation has completed.
impl<T: Pod> AsRef<[T]> for Bytes {
    fn as_ref(&self) -> &[T] {
        if self.len == 0 {
            return &[];
        }
        // SAFETY: it is valid, and nothing writes it meanwhile.
        bytemuck::cast_slice(unsafe { slice::from_raw_parts(self.start, self.len) })
    }
}

impl<T: Pod> AsMut<[T]> for Bytes {
    fn as_mut(&mut self) -> &mut [T] {
        if self.len == 0 {
            return &mut [];
        }
        // SAFETY: it is valid, and nothing else uses it meanwhile.
        bytemuck::cast_slice_mut(unsafe { slice::from_raw_parts_mut(self.start, self.len) })
    }
}

/// Runs `body` on zeroed memory that is aligned for any type. It completes what it starts there.
pub fn with_scratch<R>(len: usize, body: impl FnOnce(Bytes) -> R) -> R {
    let mut scratch = vec![0_u128; len.div_ceil(16)];
    body(Bytes { start: scratch.as_mut_ptr().cast(), len })
}
