//! Copies and atomics on memory that is mapped here, for a library that finds the addresses itself.

use super::domain::{AtomicWord, Domain, Op, from_bits};
use crate::blocks::copy::{Block, Fences, Private, SharedBytes, Walk};
use crate::error::{Error, Result};

/// Bytes that other ranks or threads can write at any time, with the copies and atomics that a
/// context uses on a mapped segment.
///
/// It needs no context, so any number of threads can use it. Its accesses check only its own
/// bounds, wake nobody, and are not held back by [`Context::fence`](crate::Context::fence).
#[derive(Clone, Copy)]
pub struct Mapped<'m>(pub(super) SharedBytes<'m>);

/// Runs of bytes at regular distances, on the two sides of a copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Runs {
    /// How many runs there are.
    pub count: usize,
    /// The bytes in each.
    pub len: usize,
    /// In the mapped memory: the offset of the first run, and the bytes from each to the next.
    pub mapped: (usize, isize),
    /// The same in the caller's buffer.
    pub private: (usize, isize),
}

impl<'m> From<&'m mut [u8]> for Mapped<'m> {
    fn from(bytes: &'m mut [u8]) -> Self {
        Self(bytes.into())
    }
}

impl Mapped<'_> {
    /// Overwrites the front with `data`. An aligned value of 1, 2, 4 or 8 bytes arrives whole.
    #[inline(always)]
    pub fn write(self, data: &[u8]) -> Result<()> {
        self.0.part(0, data.len() as u64).ok_or(Error::OutOfBounds)?.write(data);
        Ok(())
    }

    /// Fills `into` from the front, ahead of all later accesses. An aligned value of 1, 2, 4 or 8
    /// bytes is read whole.
    #[inline(always)]
    pub fn read(self, into: &mut [u8]) -> Result<()> {
        Fences::default().read(self.0.part(0, into.len() as u64).ok_or(Error::OutOfBounds)?, into);
        Ok(())
    }

    /// As [`Mapped::write`], for each run. Nothing is copied if a run leaves either side.
    pub fn write_runs(self, data: &[u8], runs: Runs) -> Result<()> {
        self.copy(Private::Source(data), runs)
    }

    /// As [`Mapped::read`], for each run. Nothing is copied if a run leaves either side.
    pub fn read_runs(self, into: &mut [u8], runs: Runs) -> Result<()> {
        self.copy(Private::Sink(into), runs).inspect(|()| Fences::default().after_get())
    }

    /// Carries an atomic out on the first word, between earlier and later accesses, and gives the
    /// word's old value. It is atomic against every domain that is not served by cards.
    #[inline(always)]
    pub fn fetch<T: AtomicWord>(self, op: Op<T>) -> Result<T> {
        let (update, fences) = (Domain::OF_PROCESSORS.update(op)?, Fences::default());
        let word = self.0.part(0, size_of::<T>() as u64).ok_or(Error::OutOfBounds)?;
        let word = word.word().ok_or(Error::Misaligned)?;
        fences.release();
        Ok(from_bits(fences.update(word, update)))
    }

    #[inline]
    fn copy(self, mut buffer: Private<'_>, runs: Runs) -> Result<()> {
        let [shared, private] = [runs.mapped, runs.private]
            .map(|(start, stride)| Walk { start: start as u64, strides: [stride as i64, 0] });
        let block = Block { len: runs.len as u64, counts: [runs.count as u64, 1], shared, private };
        let fits = runs.count == 0 || self.0.copy_block(&mut buffer, &block);
        fits.then_some(()).ok_or(Error::OutOfBounds)
    }
}
