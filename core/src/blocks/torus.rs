//! Ranks as points of a torus or a mesh.

use core::fmt;
use core::str::FromStr;

use tinyvec::ArrayVec;

use crate::error::{Error, Limit, Result};

const MAX_AXES: usize = 6;

/// A place in a [`Torus`], with zero in the dimensions that it lacks.
pub type Coordinates = [usize; MAX_AXES];

/// A grid of up to six dimensions, each of which may wrap. Ranks count up fastest in the first.
///
/// As text it is the sizes with `x` between them, and `m` behind one that does not wrap: `4x4x2m`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Torus {
    sizes: ArrayVec<[usize; MAX_AXES]>,
    wraps: [bool; MAX_AXES],
}

impl Torus {
    /// One with these sizes, all of which wrap.
    pub fn new(sizes: &[usize]) -> Result<Self> {
        Limit::Axes.admit(sizes.len(), MAX_AXES)?;
        let ranks = sizes.iter().try_fold(1, |ranks: usize, &size| ranks.checked_mul(size));
        if sizes.is_empty() || ranks.is_none_or(|ranks| ranks == 0 || ranks > u32::MAX as usize) {
            return Err(Error::InvalidSetup("a torus has a dimension, and 1 to 2^32 - 1 ranks"));
        }
        let wraps = core::array::from_fn(|axis| axis < sizes.len());
        Ok(Self { sizes: sizes.iter().copied().collect(), wraps })
    }

    /// One of `ranks` ranks whose largest size is as small as can be, and so on. Larger sizes come
    /// first, and all wrap.
    pub fn factor(ranks: usize, dimensions: usize) -> Result<Self> {
        Limit::Axes.admit(dimensions, MAX_AXES)?;
        Self::new(&[ranks])?;
        let sizes = &mut [0; MAX_AXES][..dimensions];
        factor(ranks, ranks, sizes);
        Self::new(sizes)
    }

    /// The same, with a flag for each dimension that says whether it wraps.
    pub fn wrapping(mut self, wraps: &[bool]) -> Result<Self> {
        if wraps.len() != self.sizes.len() {
            return Err(Error::InvalidSetup("a torus takes one wrap flag for each dimension"));
        }
        self.wraps[..wraps.len()].copy_from_slice(wraps);
        Ok(self)
    }

    /// The size of each dimension.
    pub fn sizes(&self) -> &[usize] {
        &self.sizes
    }

    /// Whether each dimension wraps.
    pub fn wraps(&self) -> &[bool] {
        &self.wraps[..self.sizes.len()]
    }

    /// How many ranks it has.
    pub fn ranks(&self) -> usize {
        self.sizes.iter().product()
    }

    /// Where a rank is.
    pub fn coordinates(&self, rank: usize) -> Result<Coordinates> {
        let (mut place, mut rest) = (Coordinates::default(), rank);
        for (coordinate, size) in place.iter_mut().zip(&self.sizes) {
            (*coordinate, rest) = (rest % size, rest / size);
        }
        if rest == 0 { Ok(place) } else { Err(Error::NoSuchRank { rank, ranks: self.ranks() }) }
    }

    /// The rank at a place, if that is inside. Coordinates that are left out are zero.
    pub fn rank(&self, coordinates: &[usize]) -> Option<usize> {
        coordinates.iter().enumerate().rev().try_fold(0, |rank, (axis, &coordinate)| {
            let size = self.sizes.get(axis).copied().unwrap_or(1);
            (coordinate < size).then(|| rank * size + coordinate)
        })
    }

    /// The rank that is `steps` from another along a dimension, unless that leaves the grid.
    pub fn neighbour(&self, rank: usize, dimension: usize, steps: isize) -> Option<usize> {
        let (mut place, size) = (self.coordinates(rank).ok()?, *self.sizes.get(dimension)?);
        place[dimension] = match self.wraps[dimension] {
            true => (place[dimension] as u64 + (steps as i64).rem_euclid(size as i64) as u64)
                .rem_euclid(size as u64) as usize,
            false => place[dimension].checked_add_signed(steps)?,
        };
        self.rank(&place)
    }

    /// The fewest steps between two ranks.
    pub fn distance(&self, one: usize, other: usize) -> Result<usize> {
        let (one, other) = (self.coordinates(one)?, self.coordinates(other)?);
        let steps = self.sizes.iter().enumerate().map(|(axis, size)| {
            let apart = one[axis].abs_diff(other[axis]);
            if self.wraps[axis] { apart.min(size - apart) } else { apart }
        });
        Ok(steps.sum())
    }
}

/// Fills in the first falling sizes of at most `most`, in dictionary order, that make `ranks`.
fn factor(ranks: usize, most: usize, sizes: &mut [usize]) -> bool {
    let dimensions = sizes.len() as u32;
    let Some((first, rest)) = sizes.split_first_mut() else { return ranks == 1 };
    let small = (1..=ranks.isqrt()).filter(|&size| ranks.is_multiple_of(size));
    let divisors = small.clone().chain(small.rev().map(|size| ranks / size));
    divisors.take_while(|&size| size <= most).any(|size| {
        *first = size;
        size.saturating_pow(dimensions) >= ranks && factor(ranks / size, size, rest)
    })
}

impl FromStr for Torus {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parts = text.split(['x', 'X', '×']).map(str::trim);
        Limit::Axes.admit(parts.clone().count(), MAX_AXES)?;
        let (mut sizes, mut wraps) = (ArrayVec::<[usize; MAX_AXES]>::new(), [true; MAX_AXES]);
        for (part, wraps) in parts.zip(&mut wraps) {
            let mesh = part.strip_suffix(['m', 'M']);
            let size = mesh.unwrap_or(part).trim_end().parse();
            let unclear = "expected sizes such as 4x4x2, with m behind one that does not wrap";
            sizes.push(size.map_err(|_| Error::InvalidSetup(unclear))?);
            *wraps = mesh.is_none();
        }
        Self::new(&sizes)?.wrapping(&wraps[..sizes.len()])
    }
}

impl fmt::Display for Torus {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.sizes.iter().zip(self.wraps).enumerate().try_for_each(|(axis, (size, wraps))| {
            let (between, mesh) = (if axis == 0 { "" } else { "x" }, if wraps { "" } else { "m" });
            write!(formatter, "{between}{size}{mesh}")
        })
    }
}
