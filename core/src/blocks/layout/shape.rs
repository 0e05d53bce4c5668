//! The two sides of a transfer together: checked, normalised, and copied directly.

use super::strided::{self, Dimension, StridedDescriptor};
use super::{Bookmark, Runs, Statistics, copy};
use crate::blocks::FAST_PATHS;
use crate::blocks::compact::{div_rem, swap};
use crate::blocks::copy::{Block, Private, SharedBytes, Walk};
use crate::error::{Error, Result};

/// Two streams of one length, each inside its memory.
#[derive(Clone, Copy)]
pub struct Normalised<'a> {
    /// The remote side, whose offsets count from the start of the bounding extent.
    pub remote: Runs<'a>,
    pub local: Runs<'a>,
    pub total: u64,
    /// The offset and the length of the bytes from the remote side's lowest to its highest.
    pub bounding_extent: [u64; 2],
    /// Both sides are strided, with the same counts.
    is_paired: bool,
}

impl<'a> Normalised<'a> {
    /// Takes both sides as they are. [`Normalised::check`] follows.
    #[inline]
    pub fn new(remote: Runs<'a>, local: Runs<'a>) -> Self {
        Self { remote, local, total: 0, bounding_extent: [0; 2], is_paired: false }
    }

    /// Checks both sides against the bytes that each has, and normalises them.
    pub fn check(&mut self, [theirs, ours]: [u64; 2], unit: u64, is_get: bool) -> Result<()> {
        let (Ok(remote), Ok(local)) = (&self.remote.statistics(), &self.local.statistics()) else {
            return Err(Error::OutOfBounds);
        };
        if remote.total != local.total {
            let elements = |bytes: u64| div_rem(bytes, unit).0.try_into().unwrap_or(usize::MAX);
            return Err(Error::TotalsDiffer {
                remote: elements(remote.total),
                local: elements(local.total),
            });
        }
        if remote.total == 0 {
            self.remote.trim(remote);
            self.local.trim(local);
            return Ok(());
        }
        if remote.highest >= theirs || local.highest >= ours {
            return Err(Error::OutOfBounds);
        }
        let reach = |side: &Statistics| side.highest - side.lowest + 1;
        // A destination with more bytes than it spans overlaps itself. The check also bounds the
        // work by the size of the memory.
        if remote.total > reach(if is_get { local } else { remote }) {
            return Err(Error::Overlap);
        }
        (self.total, self.bounding_extent) = (remote.total, [remote.lowest, reach(remote)]);
        self.remote.trim(remote);
        self.local.trim(local);
        match &mut self.remote {
            Runs::Strided(descriptor) => descriptor.start -= remote.lowest,
            Runs::Listed(list) => list.origin = remote.lowest,
        }
        if let (Runs::Strided(remote), Runs::Strided(local)) = (&mut self.remote, &mut self.local) {
            self.is_paired = pair(remote, local);
        }
        if !self.is_paired {
            self.separate();
        }
        Ok(())
    }

    /// Simplifies each side by itself, for paths that see one at a time.
    pub fn separate(&mut self) {
        self.is_paired = false;
        self.remote.simplify();
        self.local.simplify();
    }

    /// Whether each side is one run.
    pub fn is_degenerate(&self) -> bool {
        let is_run =
            |side: &Runs<'_>| matches!(side, Runs::Strided(it) if it.dimensions.is_empty());
        is_run(&self.remote) && is_run(&self.local)
    }

    /// Copies the whole stream. `memory` is the bounding extent.
    pub fn copy(&self, memory: SharedBytes<'_>, buffer: &mut Private<'_>) -> bool {
        match (&self.remote, &self.local) {
            (Runs::Strided(remote), Runs::Strided(local)) if FAST_PATHS && self.is_paired => {
                copy_planes(memory, remote, buffer, local)
            }
            (remote, local) => copy(
                (memory, remote, &mut Bookmark::default()),
                (buffer, local, &mut Bookmark::default()),
                0..self.total,
            ),
        }
    }
}

impl Runs<'_> {
    /// Drops what adds nothing to runs that have these statistics.
    fn trim(&mut self, all: &Statistics) {
        match self {
            _ if all.pieces <= 1 => *self = Self::contiguous(all.lowest, all.total),
            Self::Strided(descriptor) => descriptor.drop_single_dimensions(),
            Self::Listed(_) => {}
        }
    }

    fn simplify(&mut self) {
        if let Self::Strided(descriptor) = self {
            descriptor.simplify();
        }
    }
}

impl Dimension {
    /// Walks the dimension from its other end, to which `start` moves.
    fn reverse(&mut self, start: &mut u64) {
        *start = start.wrapping_add_signed(self.stride * (self.count - 1) as i64);
        self.stride = -self.stride;
    }
}

/// Gives two descriptors the same counts, and then orders their dimensions by the remote strides.
/// Returns `false` if the counts cannot be made the same.
fn pair(remote: &mut StridedDescriptor, local: &mut StridedDescriptor) -> bool {
    let have_same_counts = remote.len == local.len
        && remote.dimensions.len() == local.dimensions.len()
        && remote
            .dimensions
            .iter()
            .zip(&local.dimensions)
            .all(|(theirs, ours)| theirs.count == ours.count);
    if !(have_same_counts || imitate(local, remote) || imitate(remote, local)) {
        return false;
    }
    for (theirs, ours) in remote.dimensions.iter_mut().zip(&mut local.dimensions) {
        if theirs.stride < 0 {
            theirs.reverse(&mut remote.start);
            ours.reverse(&mut local.start);
        }
    }
    for last in 1..remote.dimensions.len() {
        for at in (0..last).rev() {
            if remote.dimensions[at].stride > remote.dimensions[at + 1].stride {
                swap(&mut remote.dimensions, at, at + 1);
                swap(&mut local.dimensions, at, at + 1);
            }
        }
    }
    strided::simplify(&mut [remote, local]);
    true
}

/// Gives a contiguous descriptor the counts of `model`. Returns `false` if the descriptor is not
/// contiguous.
fn imitate(descriptor: &mut StridedDescriptor, model: &StridedDescriptor) -> bool {
    descriptor.simplify();
    if !descriptor.dimensions.is_empty() {
        return false;
    }
    let mut stride = model.len;
    (descriptor.len, descriptor.dimensions) = (model.len, model.dimensions);
    for dimension in &mut descriptor.dimensions {
        dimension.stride = stride as i64;
        stride *= dimension.count;
    }
    true
}

/// Copies the planes of the fastest remote dimension and the fastest other local one.
fn copy_planes(
    memory: SharedBytes<'_>,
    remote: &StridedDescriptor,
    buffer: &mut Private<'_>,
    local: &StridedDescriptor,
) -> bool {
    let dimensions = remote.dimensions.len();
    let second = (1..dimensions).min_by_key(|&at| local.dimensions[at].stride.unsigned_abs());
    let (plane, absent) = ([0, second.unwrap_or(1)], Dimension { count: 1, stride: 0 });
    let of = |descriptor: &StridedDescriptor| {
        plane.map(|at| *descriptor.dimensions.get(at).unwrap_or(&absent))
    };
    let others = || (1..dimensions).filter(|&at| at != plane[1]);
    let planes: u64 = others().map(|at| remote.dimensions[at].count).product();
    (0..planes).all(|number| {
        let walk = |descriptor: &StridedDescriptor| {
            let (mut start, mut rest) = (descriptor.start, number);
            for Dimension { count, stride } in others().map(|at| descriptor.dimensions[at]) {
                start = start.wrapping_add_signed(stride * (rest % count) as i64);
                rest /= count;
            }
            Walk { start, strides: of(descriptor).map(|it| it.stride) }
        };
        let (len, counts) = (remote.len, of(remote).map(|it| it.count));
        memory
            .copy_block(buffer, &Block { len, counts, shared: walk(remote), private: walk(local) })
    })
}
