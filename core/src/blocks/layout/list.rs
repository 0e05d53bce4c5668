//! Runs that a user has listed.

use core::ops::Range;

use super::{Row, Statistics};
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
        let in_elements = match self.pieces {
            Pieces::Vector(all) => {
                measure(all.iter().map(|it| (it.start, it.end.checked_sub(it.start))))
            }
            Pieces::Indexed { starts, len } => {
                measure(starts.iter().map(|&start| (start, Some(len))))
            }
        };
        let in_bytes = |it: Statistics| {
            let highest = it.highest.checked_mul(self.unit)?.checked_add(self.unit - 1)?;
            let total = it.total.checked_mul(self.unit)?;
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
        let all = in_elements.and_then(in_bytes);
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

/// The statistics of these pieces, or `None` if a sum overflows. A piece without a length ends
/// before it starts, which gives `None` too.
fn measure(pieces: impl Iterator<Item = (usize, Option<usize>)>) -> Option<Statistics> {
    let mut all = Statistics { least: u64::MAX, lowest: u64::MAX, ..Statistics::default() };
    for (start, len) in pieces.filter(|piece| piece.1 != Some(0)) {
        let (start, len) = (start as u64, len? as u64);
        all = Statistics {
            pieces: all.pieces + 1,
            least: all.least.min(len),
            greatest: all.greatest.max(len),
            total: all.total.checked_add(len)?,
            lowest: all.lowest.min(start),
            highest: all.highest.max(start.checked_add(len - 1)?),
        };
    }
    Some(if all.pieces == 0 { Statistics::default() } else { all })
}
