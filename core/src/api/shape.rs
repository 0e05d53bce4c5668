//! Where the elements of a non-contiguous transfer are, on each of its sides.

use core::ops::{Range, RangeFull};

use super::message::{Data, Message};
use crate::blocks::compact::checked_mul;
use crate::blocks::layout::{
    Dimension, List, MAX_DIMENSIONS, Pieces, Runs, Statistics, StridedDescriptor,
};
use crate::error::{Error, Limit, Result};
use crate::protocols::messages::Outgoing;
use crate::protocols::shapes::Algorithm;

/// Some of the elements of a buffer or of a remote range, in an order. The crate has all of its
/// implementations.
///
/// | Type | The elements |
/// |---|---|
/// | `..` | All of a buffer. Of a remote range, as much of the front as the local layout has. |
/// | `Range<usize>` | That range. |
/// | [`Vector`] | Those of each range in a list. |
/// | [`Indexed`] | Pieces of one length, from each start in a list. |
/// | [`Strided`] | Those at regular distances, in up to eight dimensions. |
pub trait Layout {
    /// In bytes, where an element has `unit` of them. `None` is `..`.
    #[doc(hidden)]
    fn runs(&self, unit: u64) -> Result<Option<Runs<'_>>>;
}

impl Layout for RangeFull {
    #[inline]
    fn runs(&self, _unit: u64) -> Result<Option<Runs<'_>>> {
        Ok(None)
    }
}

impl Layout for Range<usize> {
    #[inline]
    fn runs(&self, unit: u64) -> Result<Option<Runs<'_>>> {
        let len = self.end.checked_sub(self.start).ok_or(Error::OutOfBounds)?;
        Ok(Some(Runs::contiguous(bytes(self.start, unit), bytes(len, unit))))
    }
}

impl<L: Layout + ?Sized> Layout for &L {
    #[inline]
    fn runs(&self, unit: u64) -> Result<Option<Runs<'_>>> {
        L::runs(self, unit)
    }
}

/// Converts elements to bytes. A result that saturates is refused later, if it is used at all.
#[inline]
fn bytes(elements: usize, unit: u64) -> u64 {
    checked_mul(elements as u64, unit).unwrap_or(u64::MAX)
}

/// A list of ranges, such as a slice, a `Vec` or an `Arc`. Empty ones are passed over.
#[derive(Clone, Copy, Debug)]
pub struct Vector<L>(pub L);

impl<L: AsRef<[Range<usize>]>> Layout for Vector<L> {
    #[inline]
    fn runs(&self, unit: u64) -> Result<Option<Runs<'_>>> {
        Ok(Some(Runs::Listed(List { pieces: Pieces::Vector(self.0.as_ref()), unit, origin: 0 })))
    }
}

/// Pieces of one length.
#[derive(Clone, Copy, Debug)]
pub struct Indexed<L> {
    /// The first element of each piece: a slice, a `Vec` or an `Arc`, for example.
    pub starts: L,
    /// The elements in each piece.
    pub len: usize,
}

impl<L: AsRef<[usize]>> Layout for Indexed<L> {
    #[inline]
    fn runs(&self, unit: u64) -> Result<Option<Runs<'_>>> {
        let pieces = Pieces::Indexed { starts: self.starts.as_ref(), len: self.len };
        Ok(Some(Runs::Listed(List { pieces, unit, origin: 0 })))
    }
}

/// Elements at regular distances.
#[derive(Clone, Copy, Debug)]
pub struct Strided {
    start: usize,
    /// How many dimensions were given, which may be too many.
    given: usize,
    dimensions: [(usize, isize); MAX_DIMENSIONS],
}

impl Strided {
    /// The element at `start`, and those that each count and stride reach from there. The last
    /// dimension varies fastest, as in nested loops. Without any dimension, the layout is one
    /// element.
    ///
    /// Strides are in elements. They can be negative, and for a source zero.
    #[inline]
    pub fn new(start: usize, dimensions: &[(usize, isize)]) -> Self {
        let kept = core::array::from_fn(|at| dimensions.get(at).copied().unwrap_or_default());
        Self { start, given: dimensions.len(), dimensions: kept }
    }
}

impl Layout for Strided {
    #[inline]
    fn runs(&self, unit: u64) -> Result<Option<Runs<'_>>> {
        Limit::Dimensions.admit(self.given, MAX_DIMENSIONS)?;
        let mut descriptor = StridedDescriptor::run(bytes(self.start, unit), unit);
        descriptor.dimensions.extend(self.dimensions[..self.given].iter().rev().map(
            |&(count, stride)| Dimension {
                count: count as u64,
                stride: (stride as i64).saturating_mul(unit as i64),
            },
        ));
        Ok(Some(Runs::Strided(descriptor)))
    }
}

macro_rules! statistics {
    ($([$($generics:tt)*] $type:ty),*) => {$(
        impl<$($generics)*> $type {
            /// The sizes of the layout's pieces, and how far they reach. The call fails if those
            /// overflow.
            pub fn statistics(&self) -> Result<Statistics> {
                self.runs(1)?.ok_or(Error::OutOfBounds)?.statistics()
            }
        }
    )*};
}

statistics!([L: AsRef<[Range<usize>]>] Vector<L>, [L: AsRef<[usize]>] Indexed<L>, [] Strided);

/// The two sides of a non-contiguous put or get. The nth element of one goes to the nth of the other.
///
/// A source's pieces may overlap. Where a destination's pieces do, the transfer is refused or each
/// byte gets one of its values.
#[derive(Clone, Copy)]
#[must_use]
pub struct Shape<'a, R, L> {
    pub(super) layouts: (R, L),
    pub(super) algorithm: Option<Algorithm>,
    pub(super) completion: Option<Outgoing<'a>>,
}

impl<'a, R: Layout, L: Layout> Shape<'a, R, L> {
    /// The layout in the remote range, and the one in the local buffer.
    #[inline]
    pub fn new(remote: R, local: L) -> Self {
        Self { layouts: (remote, local), algorithm: None, completion: None }
    }

    /// Forces an algorithm. If that cannot serve, the transfer is refused.
    pub fn by(mut self, algorithm: Algorithm) -> Self {
        self.algorithm = Some(algorithm);
        self
    }

    /// Adds peer completion: once all of the data has moved, even if there is none, the message
    /// runs on context 0 of the target, as a reply. The message's payload has up to 128 bytes, and
    /// is copied.
    pub fn then<T: Data + ?Sized>(mut self, message: Message<T>, payload: &'a T) -> Self {
        let (number, payload) = (message.number(), payload.as_payload());
        self.completion = Some(Outgoing { kind: T::KIND, number, args: &[], header: &[], payload });
        self
    }

    #[inline]
    pub(super) fn borrow(&self) -> (&dyn Layout, &dyn Layout) {
        (&self.layouts.0, &self.layouts.1)
    }
}
