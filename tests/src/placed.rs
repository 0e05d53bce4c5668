//! Bytes at a chosen alignment, between guard bytes.

use std::ops::Range;

const GUARD_BYTE: u8 = 0xA5;
/// More than any card widens a get by.
const GUARD_LEN: usize = 128;

pub struct Placed {
    all: Vec<u8>,
    range: Range<usize>,
}

impl Placed {
    /// A copy of `bytes` that starts `skew` bytes after a multiple of `boundary`.
    pub fn new(bytes: &[u8], boundary: usize, skew: usize) -> Self {
        let mut all = vec![GUARD_BYTE; GUARD_LEN + boundary + skew + bytes.len() + GUARD_LEN];
        let base = all.as_ptr().addr();
        let start = (base + GUARD_LEN).next_multiple_of(boundary) + skew - base;
        let range = start..start + bytes.len();
        all[range.clone()].copy_from_slice(bytes);
        Self { all, range }
    }

    pub fn addresses(&self) -> Range<usize> {
        let bytes = self.as_ref().as_ptr_range();
        bytes.start.addr()..bytes.end.addr()
    }

    #[track_caller]
    pub fn assert_guards(&self) {
        let (before, after) = (&self.all[..self.range.start], &self.all[self.range.end..]);
        assert_eq!(before[before.len() - GUARD_LEN..], [GUARD_BYTE; GUARD_LEN], "before it");
        assert_eq!(after[..GUARD_LEN], [GUARD_BYTE; GUARD_LEN], "after it");
    }
}

impl AsRef<[u8]> for Placed {
    fn as_ref(&self) -> &[u8] {
        &self.all[self.range.clone()]
    }
}

impl AsMut<[u8]> for Placed {
    fn as_mut(&mut self) -> &mut [u8] {
        &mut self.all[self.range.clone()]
    }
}
