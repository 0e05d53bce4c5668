//! Pointers into segments and exposed memory. They are plain data, and are checked each time that they are used.

use core::marker::PhantomData;
use core::ops::{Bound, RangeBounds};

use bytemuck::{Pod, Zeroable};

use crate::error::{Error, Result};
use crate::protocols::memory::Span;

/// An address in no region, far enough from both ends that no slice of it comes back.
const NOWHERE: u64 = 1 << 63;

/// A remote pointer: a run of `T` in some rank's memory. The pointer can travel in a message.
#[doc(alias("global pointer", "rkey"))]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct Remote<T> {
    pub(super) span: Span,
    element: PhantomData<T>,
}

impl<T: Pod> Default for Remote<T> {
    /// An empty run.
    fn default() -> Self {
        Self::zeroed()
    }
}

impl<T: Pod> Remote<T> {
    const ELEMENT: u64 = {
        assert!(size_of::<T>() > 0, "elements of a segment have a size");
        size_of::<T>() as u64
    };

    #[inline]
    pub(super) fn new(span: Span) -> Self {
        Self { span, element: PhantomData }
    }

    /// The rank that has the memory.
    #[inline]
    pub fn rank(&self) -> usize {
        self.span.rank as usize
    }

    /// The number of elements.
    #[inline]
    pub fn len(&self) -> usize {
        (self.span.len / Self::ELEMENT).try_into().unwrap_or(usize::MAX)
    }

    /// Whether the run has no elements.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The element at `index`. If there is none, using the result is [`Error::OutOfBounds`].
    #[inline]
    #[must_use]
    pub fn at(self, index: usize) -> Self {
        let address = self.span.address.wrapping_add((index as u64).wrapping_mul(Self::ELEMENT));
        let len = if index < self.len() { Self::ELEMENT } else { 0 };
        Self::new(Span { address, len, ..self.span })
    }

    /// A range of the elements. If the range leaves the run, using the result is
    /// [`Error::OutOfBounds`].
    #[inline]
    #[must_use]
    pub fn slice(self, range: impl RangeBounds<usize>) -> Self {
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&start) => start.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&end) => end.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => self.len(),
        };
        let bytes = |count: usize| (count as u64).saturating_mul(Self::ELEMENT);
        let (address, len) = if start <= end && end <= self.len() {
            (self.span.address.wrapping_add(bytes(start)), bytes(end - start))
        } else {
            (NOWHERE, bytes(end.saturating_sub(start).max(1)).min(NOWHERE / 2))
        };
        Self::new(Span { address, len, ..self.span })
    }

    /// The same bytes, as elements of another type.
    #[inline]
    pub fn cast<U: Pod>(self) -> Remote<U> {
        Remote::new(self.span)
    }

    /// The front, as long as `buffer`.
    #[inline]
    pub(super) fn front(self, buffer: &[T]) -> Result<Span> {
        let len = size_of_val(buffer) as u64;
        if len <= self.span.len { Ok(Span { len, ..self.span }) } else { Err(Error::OutOfBounds) }
    }
}

/// A symmetric allocation, which has the same place and size on every rank. This pointer can travel
/// in a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct Symmetric<T>(pub(super) Remote<T>);

impl<T: Pod> Symmetric<T> {
    /// The copy on `rank`.
    #[inline]
    pub fn on(self, rank: usize) -> Remote<T> {
        Remote::new(Span { rank: rank.try_into().unwrap_or(u32::MAX), ..self.0.span })
    }

    /// The number of elements on each rank.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether the allocation has no elements.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
