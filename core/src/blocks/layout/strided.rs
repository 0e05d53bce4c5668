//! The strided descriptor: runs of one length, at regular distances in several dimensions.

use bytemuck::{Pod, Zeroable};
use tinyvec::ArrayVec;

use super::{Row, Statistics};
use crate::blocks::compact::{checked_mul, div_rem, shift_out};
use crate::error::{Error, Result};

/// The most dimensions of a strided layout.
pub const MAX_DIMENSIONS: usize = 8;

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Dimension {
    pub count: u64,
    pub stride: i64,
}

#[derive(Clone, Copy)]
pub struct StridedDescriptor {
    pub start: u64,
    /// The bytes in each run.
    pub len: u64,
    /// The dimension that varies fastest is first.
    pub dimensions: ArrayVec<[Dimension; MAX_DIMENSIONS]>,
}

impl StridedDescriptor {
    #[inline]
    pub fn run(start: u64, len: u64) -> Self {
        Self { start, len, dimensions: ArrayVec::new() }
    }

    pub(super) fn statistics(&self) -> Result<Statistics> {
        if self.len == 0 || self.dimensions.iter().any(|it| it.count == 0) {
            return Ok(Statistics::default());
        }
        let measure = || {
            let (mut pieces, mut lowest) = (1_u64, self.start);
            let mut highest = self.start.checked_add(self.len - 1)?;
            for &Dimension { count, stride } in &self.dimensions {
                let reach = checked_mul(count - 1, stride.unsigned_abs())?;
                pieces = checked_mul(pieces, count)?;
                if stride < 0 {
                    lowest = lowest.checked_sub(reach)?;
                } else {
                    highest = highest.checked_add(reach)?;
                }
            }
            let (least, greatest, total) = (self.len, self.len, checked_mul(pieces, self.len)?);
            Some(Statistics { pieces, least, greatest, total, lowest, highest })
        };
        measure().filter(|it| it.highest < i64::MAX as u64).ok_or(Error::OutOfBounds)
    }

    /// What is left of the row that has byte `at` of the stream.
    #[inline]
    pub(super) fn row(&self, at: u64) -> Row {
        let Some((inner, outer)) = self.dimensions.split_first() else {
            return Row::single(self.start.wrapping_add(at), self.len - at);
        };
        let (run, skip) = div_rem(at, self.len);
        let (mut rest, place) = div_rem(run, inner.count);
        let mut offset = self.start.wrapping_add_signed(inner.stride * place as i64);
        for &Dimension { count, stride } in outer {
            let (above, index) = div_rem(rest, count);
            (offset, rest) = (offset.wrapping_add_signed(stride * index as i64), above);
        }
        if skip != 0 {
            return Row::single(offset + skip, self.len - skip);
        }
        Row { offset, len: self.len, stride: inner.stride, count: inner.count - place }
    }

    pub(super) fn drop_single_dimensions(&mut self) {
        // Not `retain`, which would link the code of a rotation.
        while let Some(at) = self.dimensions.iter().position(|it| it.count == 1) {
            self.remove(at);
        }
    }

    fn remove(&mut self, at: usize) {
        shift_out(&mut self.dimensions[at..]);
        self.dimensions.set_len(self.dimensions.len() - 1);
    }

    /// Reduces the descriptor to the fewest dimensions that give the same stream.
    pub(super) fn simplify(&mut self) {
        simplify(&mut [self]);
    }
}

/// Folds dimensions into the runs, and merges neighbours, where that works for each of several
/// descriptors that have the same counts.
#[cfg_attr(not(target_os = "none"), inline(always))]
pub(super) fn simplify(all: &mut [&mut StridedDescriptor]) {
    let mut at = 0;
    while at < all[0].dimensions.len() {
        let inner = |it: &StridedDescriptor| match at.checked_sub(1) {
            Some(below) => it.dimensions[below],
            None => Dimension { count: it.len, stride: 1 },
        };
        let follows_on = |it: &&mut StridedDescriptor| {
            let (Dimension { count, stride }, own) = (inner(it), it.dimensions[at]);
            own.count == 1 || stride.checked_mul(count as i64) == Some(own.stride)
        };
        if !all.iter().all(follows_on) {
            at += 1;
            continue;
        }
        for descriptor in &mut *all {
            let count = descriptor.dimensions[at].count;
            descriptor.remove(at);
            match at.checked_sub(1) {
                Some(below) => descriptor.dimensions[below].count *= count,
                None => descriptor.len *= count,
            }
        }
    }
}
