//! Memory between two pages that fault.

use std::ops::Range;
use std::{ptr, slice};

/// A multiple of every page size.
const GUARD: usize = 64 << 10;
/// The bytes on each side of a range that a test watches: more than any kernel's step.
const MARGIN: usize = 160;

#[derive(Clone, Copy, Debug)]
pub enum End {
    Front,
    Back,
}

impl End {
    pub const BOTH: [Self; 2] = [Self::Front, Self::Back];
}

pub struct Guarded(&'static mut [u8]);

impl Guarded {
    /// At least `len` bytes, which are never freed.
    pub fn new(len: usize) -> Self {
        let (len, kind) = (len.next_multiple_of(GUARD), libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: the mapping is new, and the slice is the part of it that has been opened.
        unsafe {
            let all = libc::mmap(ptr::null_mut(), len + 2 * GUARD, libc::PROT_NONE, kind, -1, 0);
            assert_ne!(all, libc::MAP_FAILED);
            let open = all.byte_add(GUARD);
            assert_eq!(libc::mprotect(open, len, libc::PROT_READ | libc::PROT_WRITE), 0);
            Self(slice::from_raw_parts_mut(open.cast(), len))
        }
    }

    /// A range of `len` bytes that is `gap` from a guard page, inside the bytes to watch.
    pub fn near(&mut self, end: End, gap: usize, len: usize) -> (&mut [u8], Range<usize>) {
        let watched = gap + len + MARGIN;
        match end {
            End::Front => (&mut self.0[..watched], gap..gap + len),
            End::Back => (self.0.rchunks_mut(watched).next().unwrap(), MARGIN..MARGIN + len),
        }
    }
}
