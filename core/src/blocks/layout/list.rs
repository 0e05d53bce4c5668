//! Runs that a user has listed.

use core::ops::Range;

use super::{Row, Statistics};
use crate::blocks::compact::checked_mul;
use crate::error::{Error, Result};

/// A user's list of pieces, in elements.
#[derive(Clone, Copy)]
pub enum Pieces<'a> {
    Vector(&'a [Range<usize>]),
    Indexed { starts: &'a [usize], len: usize },
}

#[derive(Clone, Copy)]
pub struct List<'a> {
    pub pieces: Pieces<'a>,
    /// The bytes in an element.
    pub unit: u64,
    /// The byte that the list's rows' offsets count from.
    pub origin: u64,
}

/// The piece of a list that was looked at last, and where it starts in the stream.
#[derive(Clone, Copy, Default)]
pub struct Bookmark {
    index: usize,
    at: u64,
}

impl List<'_> {
    pub(super) fn statistics(&self) -> Result<Statistics> {
        let in_bytes = |it: Statistics| {
            let highest = checked_mul(it.highest, self.unit)?.checked_add(self.unit - 1)?;
            let total = checked_mul(it.total, self.unit)?;
            // The other fields are no greater than `highest` or `total`, so they cannot overflow.
            Some(Statistics {
                pieces: it.pieces,
                least: it.least * self.unit,
                greatest: it.greatest * self.unit,
                total,
                lowest: it.lowest * self.unit,
                highest: if it.total == 0 { 0 } else { highest },
            })
        };
        let all = self.pieces.measure().and_then(in_bytes);
        all.filter(|it| it.highest < i64::MAX as u64).ok_or(Error::OutOfBounds)
    }

    /// What is left of the piece that has byte `at` of the stream.
    #[inline]
    pub(super) fn row(&self, mark: &mut Bookmark, at: u64) -> Row {
        let piece = |index: usize| match self.pieces {
            Pieces::Vector(all) => (all[index].start as u64, all[index].len() as u64 * self.unit),
            Pieces::Indexed { starts, len } => (starts[index] as u64, len as u64 * self.unit),
        };
        while at < mark.at {
            mark.index -= 1;
            mark.at -= piece(mark.index).1;
        }
        loop {
            let ((start, len), skip) = (piece(mark.index), at - mark.at);
            if skip < len {
                return Row::single(start * self.unit - self.origin + skip, len - skip);
            }
            (mark.index, mark.at) = (mark.index + 1, mark.at + len);
        }
    }
}

impl Pieces<'_> {
    /// The statistics of the pieces, or `None` if a sum overflows or a piece ends before it starts.
    fn measure(self) -> Option<Statistics> {
        let count = match self {
            Self::Vector(all) => all.len(),
            Self::Indexed { starts, .. } => starts.len(),
        };
        let (mut least, mut greatest, mut lowest) = (usize::MAX, 0, usize::MAX);
        let (mut pieces, mut total, mut highest) = (0_usize, 0_u64, 0);
        for index in 0..count {
            let (start, len) = match self {
                Self::Vector(all) => {
                    (all[index].start, all[index].end.checked_sub(all[index].start)?)
                }
                Self::Indexed { starts, len } => (starts[index], len),
            };
            if len != 0 {
                (least, greatest, lowest) = (least.min(len), greatest.max(len), lowest.min(start));
                (pieces, total) = (pieces + 1, total.checked_add(len as u64)?);
                highest = highest.max((start as u64).checked_add(len as u64 - 1)?);
            }
        }
        let (least, lowest) = if pieces == 0 { (0, 0) } else { (least as u64, lowest as u64) };
        let (pieces, greatest) = (pieces as u64, greatest as u64);
        Some(Statistics { pieces, least, greatest, total, lowest, highest })
    }
}
