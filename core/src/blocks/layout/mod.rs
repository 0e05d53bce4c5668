//! Non-contiguous bytes as streams: where each byte of the stream is, and copies between two.

mod list;
mod shape;
mod strided;
#[cfg(test)]
mod tests;

use core::ops::Range;

pub use self::list::{Bookmark, List, Pieces};
pub use self::shape::Normalised;
pub use self::strided::{Dimension, MAX_DIMENSIONS, StridedDescriptor};
use super::compact::div_rem;
use super::copy::{Block, Private, SharedBytes, Walk};
use crate::error::Result;

/// The sizes of a layout's pieces, and how far they reach, in elements. Empty pieces do not count,
/// and without any other all of these are zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Statistics {
    /// How many pieces there are.
    pub pieces: u64,
    /// The length of the shortest piece.
    pub least: u64,
    /// The length of the longest piece.
    pub greatest: u64,
    /// The sum of the pieces' lengths.
    pub total: u64,
    /// The first element of any piece.
    pub lowest: u64,
    /// The last element of any piece.
    pub highest: u64,
}

/// Runs of one length, at one distance from each other.
#[derive(Clone, Copy)]
pub struct Row {
    pub offset: u64,
    pub len: u64,
    pub stride: i64,
    pub count: u64,
}

impl Row {
    #[inline]
    const fn single(offset: u64, len: u64) -> Self {
        Self { offset, len, stride: 0, count: 1 }
    }

    #[inline]
    fn front(self, most: u64) -> Self {
        if self.len * self.count <= most {
            self
        } else if self.len >= most {
            Self::single(self.offset, most)
        } else {
            Self { count: div_rem(most, self.len).0, ..self }
        }
    }

    /// The row's front, as runs of `len` bytes. The row's own runs are at least that long.
    #[inline]
    fn in_runs_of(self, len: u64) -> Self {
        if self.len == len {
            return self;
        }
        Self { offset: self.offset, len, stride: len as i64, count: div_rem(self.len, len).0 }
    }

    #[inline]
    fn walk(self) -> Walk {
        Walk { start: self.offset, strides: [self.stride, 0] }
    }
}

/// One side of a transfer.
#[derive(Clone, Copy)]
pub enum Runs<'a> {
    Strided(StridedDescriptor),
    Listed(List<'a>),
}

impl Runs<'_> {
    pub fn contiguous(start: u64, len: u64) -> Self {
        Self::Strided(StridedDescriptor::run(start, len))
    }

    /// Measures the runs, and checks them for overflow. Every other method relies on this one
    /// having succeeded.
    pub fn statistics(&self) -> Result<Statistics> {
        match self {
            Self::Strided(descriptor) => descriptor.statistics(),
            Self::Listed(list) => list.statistics(),
        }
    }

    /// The row at the front of a part of the stream, which is not empty.
    #[inline]
    pub fn row(&self, mark: &mut Bookmark, part: Range<u64>) -> Row {
        let row = match self {
            Self::Strided(descriptor) => descriptor.row(part.start),
            Self::Listed(list) => list.row(mark, part.start),
        };
        row.front(part.end - part.start)
    }

    /// The offset and the length of each run in a part of the stream.
    pub fn each(
        &self,
        mark: &mut Bookmark,
        mut part: Range<u64>,
    ) -> impl Iterator<Item = [u64; 2]> {
        let mut row = Row { count: 0, ..Row::single(0, 0) };
        core::iter::from_fn(move || {
            if row.count == 0 {
                row = (!part.is_empty()).then(|| self.row(mark, part.clone()))?;
                part.start += row.len * row.count;
            }
            let run = [row.offset, row.len];
            (row.offset, row.count) = (row.offset.wrapping_add_signed(row.stride), row.count - 1);
            Some(run)
        })
    }

    /// Copies a part of the stream from its places in `buffer` to `packed`.
    pub fn pack(&self, mark: &mut Bookmark, at: u64, buffer: &[u8], packed: &mut [u8]) -> bool {
        let (len, packed) = (packed.len() as u64, SharedBytes::from(packed));
        let (dense, mut source) =
            (Runs::contiguous(at.wrapping_neg(), u64::MAX), Private::Source(buffer));
        copy((packed, &dense, &mut Bookmark::default()), (&mut source, self, mark), at..at + len)
    }

    /// Copies between a part of the stream, at its places in `memory`, and `packed`.
    pub fn exchange(
        &self,
        mark: &mut Bookmark,
        at: u64,
        memory: SharedBytes<'_>,
        mut packed: Private<'_>,
    ) -> bool {
        let (len, dense) = (packed.len() as u64, Runs::contiguous(at.wrapping_neg(), u64::MAX));
        copy((memory, self, mark), (&mut packed, &dense, &mut Bookmark::default()), at..at + len)
    }
}

/// Copies a part of one stream to the same part of another, and returns `true` if all of it was in
/// bounds.
fn copy(
    (memory, theirs, their_mark): (SharedBytes<'_>, &Runs<'_>, &mut Bookmark),
    (buffer, ours, our_mark): (&mut Private<'_>, &Runs<'_>, &mut Bookmark),
    mut part: Range<u64>,
) -> bool {
    while !part.is_empty() {
        let (theirs, ours) =
            (theirs.row(their_mark, part.clone()), ours.row(our_mark, part.clone()));
        let len = theirs.len.min(ours.len);
        let (theirs, ours) = (theirs.in_runs_of(len), ours.in_runs_of(len));
        let count = theirs.count.min(ours.count);
        let block = Block { len, counts: [count, 1], shared: theirs.walk(), private: ours.walk() };
        if !memory.copy_block(buffer, &block) {
            return false;
        }
        part.start += len * count;
    }
    true
}
