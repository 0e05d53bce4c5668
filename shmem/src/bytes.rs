//! Ranges of the program's memory and of a neighbour's, which the runtime's kernels copy.
//!
//! OpenSHMEM lets only words race, and those are atomic here. Any other race is the program's error.

use std::ffi::c_void;
use std::ptr::{self, NonNull};
use std::slice;

use bytemuck::Pod;
use standpipe::Mapped;

use crate::call::Call;

const FITS: &str = "both sides have the same length";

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

    #[inline(always)]
    pub fn mapped(self) -> Mapped<'static> {
        let start = NonNull::new(self.start).unwrap_or(NonNull::dangling());
        // SAFETY: it is valid, and null only if it is empty.
        unsafe { Mapped::new(NonNull::slice_from_raw_parts(start, self.len)) }
    }

    /// Copies the caller's bytes here. An aligned word arrives whole.
    #[inline(always)]
    pub fn put(self, source: Self) {
        if !self.move_within(source) {
            self.mapped().write(source.as_ref()).expect(FITS);
        }
    }

    /// Copies to the caller's bytes, ahead of all later accesses. An aligned word is read whole.
    #[inline(always)]
    pub fn get_into(self, mut into: Self) {
        if !into.move_within(self) {
            self.mapped().read(into.as_mut()).expect(FITS);
        }
    }

    #[inline(always)]
    pub fn overlaps(self, other: Self) -> bool {
        let starts_in =
            |one: Self, it: Self| one.start.addr().wrapping_sub(it.start.addr()) < it.len;
        starts_in(self, other) || starts_in(other, self)
    }

    /// Copies only if the two overlap, as they can within one PE, and says whether they do.
    #[inline(always)]
    fn move_within(self, source: Self) -> bool {
        assert!(self.len == source.len, "{FITS}");
        let overlaps = self.overlaps(source);
        if overlaps && self.start != source.start {
            // SAFETY: both are valid, and that long.
            unsafe { ptr::copy(source.start, self.start, self.len) }
        }
        overlaps
    }

    /// Its 1, 2, 4 or 8 bytes.
    #[inline(always)]
    pub fn load(self) -> u64 {
        // With a constant length, the copy is a move.
        macro_rules! as_type {
            ($type:ty) => {{
                let mut bytes = [0; size_of::<$type>()];
                self.mapped().read(&mut bytes).expect(FITS);
                <$type>::from_le_bytes(bytes)
            }};
        }
        match self.len {
            8 => as_type!(u64),
            4 => as_type!(u32).into(),
            2 => as_type!(u16).into(),
            _ => as_type!(u8).into(),
        }
    }

    #[inline(always)]
    pub fn store(self, bits: u64) {
        self.mapped().write(&bits.to_le_bytes()[..self.len]).expect(FITS);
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
