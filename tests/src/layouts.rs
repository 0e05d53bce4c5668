//! Random layouts, each with the elements that a plain loop would visit.

use std::ops::Range;

use fastrand::Rng;
use standpipe::{Indexed, Layout, MAX_DIMENSIONS, Strided, Vector};

/// A layout of any kind, which a handle can own.
pub type AnyLayout = &'static (dyn Layout + Sync);

#[derive(Clone, Debug)]
pub enum Side {
    /// `..`, over that many elements.
    All(usize),
    Range(Range<usize>),
    Vector(Vec<Range<usize>>),
    Indexed(Vec<usize>, usize),
    Strided(usize, Vec<(usize, isize)>),
}

/// The counts of nested loops: mostly a few small ones, and sometimes with rows of `long` elements.
pub fn random_counts(rng: &mut Rng, long: usize) -> Vec<usize> {
    match rng.u32(..16) {
        0 => vec![],
        1 => vec![rng.usize(..3), 0, rng.usize(..3)],
        2 => (0..MAX_DIMENSIONS).map(|_| rng.usize(1..3)).collect(),
        3 => vec![rng.usize(8..20), rng.usize(8..20)],
        4 => vec![2, long],
        _ => (0..rng.usize(1..4)).map(|_| rng.usize(1..6)).collect(),
    }
}

impl Side {
    /// As many elements as the loops have. Only a source repeats any.
    pub fn random(rng: &mut Rng, counts: &[usize], is_source: bool) -> Self {
        let (total, start) = (counts.iter().product(), rng.usize(..4));
        // Long rows stay whole, or nearly.
        let is_long = counts.last().is_some_and(|&count| count > 20);
        match rng.u32(..10) {
            0 => Self::All(total),
            1 => Self::Range(start..start + total),
            2 | 3 => {
                let (mut lens, mut left) = (Vec::new(), total);
                while left != 0 {
                    let len = if is_long { total / 2 + 1 } else { rng.usize(1..8) }.min(left);
                    lens.push(len);
                    left -= len;
                }
                let mut pieces = scatter(rng, lens, is_source);
                for garbage in [0, usize::MAX].into_iter().take(rng.usize(..3)) {
                    pieces.insert(rng.usize(..=pieces.len()), garbage..garbage);
                }
                Self::Vector(pieces)
            }
            4 | 5 if total == 0 => Self::Indexed(vec![usize::MAX; start], 0),
            4 | 5 => {
                let len = counts.iter().filter(|&&count| count > 20 || rng.bool()).product();
                let pieces = scatter(rng, vec![len; total / len], is_source);
                Self::Indexed(pieces.into_iter().map(|piece| piece.start).collect(), len)
            }
            kind => {
                let mut counts = counts.to_vec();
                if kind == 6 && !is_long {
                    rng.shuffle(&mut counts);
                }
                strided(rng, &counts, is_source, is_long)
            }
        }
    }

    pub fn elements(&self) -> Vec<usize> {
        match self {
            Self::All(total) => (0..*total).collect(),
            Self::Range(range) => range.clone().collect(),
            Self::Vector(pieces) => pieces.iter().cloned().flatten().collect(),
            Self::Indexed(starts, len) => starts.iter().flat_map(|&at| at..at + len).collect(),
            Self::Strided(start, dimensions) => {
                dimensions.iter().fold(vec![*start], |outer, &(count, stride)| {
                    let row = |first: usize| {
                        (0..count).map(move |at| first.wrapping_add_signed(at as isize * stride))
                    };
                    outer.into_iter().flat_map(row).collect()
                })
            }
        }
    }

    /// Leaked, so that one type serves every kind.
    pub fn layout(&self) -> AnyLayout {
        Box::leak(self.boxed())
    }

    pub fn boxed(&self) -> Box<dyn Layout + Sync> {
        match self.clone() {
            Self::All(_) => Box::new(..),
            Self::Range(range) => Box::new(range),
            Self::Vector(pieces) => Box::new(Vector(pieces)),
            Self::Indexed(starts, len) => Box::new(Indexed { starts, len }),
            Self::Strided(start, dimensions) => Box::new(Strided::new(start, &dimensions)),
        }
    }
}

/// Places pieces of those lengths, in a random order.
fn scatter(rng: &mut Rng, lens: Vec<usize>, may_overlap: bool) -> Vec<Range<usize>> {
    let (mut end, overlaps) = (0, may_overlap && rng.bool());
    let mut pieces = Vec::from_iter(lens.into_iter().map(|len| {
        let start = if overlaps { rng.usize(..=end) } else { end + rng.usize(..3) };
        end = end.max(start + len);
        start..start + len
    }));
    rng.shuffle(&mut pieces);
    pieces
}

fn strided(rng: &mut Rng, counts: &[usize], may_repeat: bool, keeps_rows: bool) -> Side {
    let mut fastest_first = Vec::from_iter((0..counts.len()).rev());
    if !keeps_rows && rng.bool() {
        rng.shuffle(&mut fastest_first);
    }
    let (mut start, mut reach, mut dimensions) = (rng.usize(..4), 1, vec![(0, 0); counts.len()]);
    for at in fastest_first {
        let (count, is_row) = (counts[at], keeps_rows && reach == 1);
        let (distance, steps) =
            (reach + usize::from(!is_row && rng.u32(..3) == 0), count.saturating_sub(1));
        let stride = match rng.u32(..8) {
            0 if count == 1 => isize::MIN,
            1 if may_repeat && !is_row => 0,
            2 | 3 if !is_row => {
                start += steps * distance;
                -(distance as isize)
            }
            _ => distance as isize,
        };
        dimensions[at] = (count, stride);
        reach += steps * stride.unsigned_abs();
    }
    Side::Strided(start, dimensions)
}
