//! Copies of runs at regular distances, in up to two dimensions.

use super::side::{Side, Walk};
use super::{SharedBytes, kernel};
use crate::blocks::FAST_PATHS;

/// A transpose goes in squares of this many runs a side, whose lines stay in the nearest cache.
const SQUARE: usize = 16;
/// Longer runs fill cache lines by themselves.
const LINE: usize = 64;

/// The side of a copy that is ours, which gives its direction.
pub enum Private<'b> {
    Source(&'b [u8]),
    Sink(&'b mut [u8]),
}

impl Private<'_> {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Source(bytes) => bytes.len(),
            Self::Sink(bytes) => bytes.len(),
        }
    }
}

/// `counts[0]` by `counts[1]` runs of `len` bytes.
pub struct Block {
    pub len: u64,
    pub counts: [u64; 2],
    pub shared: Walk,
    pub private: Walk,
}

impl Block {
    /// Whether the block has runs, all of them inside `room` bytes.
    #[inline]
    fn fits(&self, walk: &Walk, room: usize) -> Option<()> {
        let (mut lowest, mut end) = (walk.start, walk.start.checked_add(self.len)?);
        for (count, stride) in self.counts.into_iter().zip(walk.strides) {
            usize::try_from(count).ok()?;
            let reach = count.checked_sub(1)?.checked_mul(stride.unsigned_abs())?;
            if stride < 0 {
                lowest = lowest.checked_sub(reach)?;
            } else {
                end = end.checked_add(reach)?;
            }
        }
        (end <= room as u64).then_some(())
    }
}

impl SharedBytes<'_> {
    /// Copies a block to or from `buffer`, unless the block leaves either range. An aligned run of
    /// 1, 2, 4 or 8 bytes moves whole.
    #[inline]
    pub fn copy_block(self, buffer: &mut Private<'_>, block: &Block) -> bool {
        if block
            .fits(&block.shared, self.len)
            .and(block.fits(&block.private, buffer.len()))
            .is_none()
        {
            return false;
        }
        let shared = Side::new(self.start.as_ptr(), &block.shared);
        let (len, counts) = (block.len as usize, block.counts.map(|count| count as usize));
        // SAFETY: every run is inside both ranges, and the buffer is written only if it is a sink.
        unsafe {
            match buffer {
                Private::Source(data) => {
                    copy::<true>(shared, Side::new(data.as_ptr(), &block.private), len, counts);
                }
                Private::Sink(into) => {
                    copy::<false>(
                        shared,
                        Side::new(into.as_mut_ptr(), &block.private),
                        len,
                        counts,
                    );
                }
            }
        }
        true
    }
}

// Each function below needs every run to be valid on both sides, and the private ones to be ours.

#[inline]
unsafe fn copy<const IS_PUT: bool>(shared: Side, private: Side, len: usize, counts: [usize; 2]) {
    // SAFETY: each call covers a part of the runs.
    unsafe {
        if counts == [1, 1] {
            return one::<IS_PUT>(shared.start, private.start, len);
        }
        let turns = private.strides[1].unsigned_abs() < private.strides[0].unsigned_abs();
        if !FAST_PATHS || !turns || counts[1] == 1 || len >= LINE {
            return rows::<IS_PUT>(shared, private, len, counts);
        }
        transpose::<IS_PUT>(shared, private, len, counts);
    }
}

/// The two sides are dense in different dimensions.
#[inline(never)]
unsafe fn transpose<const IS_PUT: bool>(
    shared: Side,
    private: Side,
    len: usize,
    counts: [usize; 2],
) {
    #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
    // SAFETY: the same runs.
    let done = unsafe {
        let [to, from] = if IS_PUT { [shared, private] } else { [private, shared] };
        super::tiles::transpose(to, from, len, counts)
    };
    #[cfg(not(all(target_arch = "x86_64", target_feature = "sse2")))]
    let done = [0, 0];
    for (first, end) in [([done[0], 0], [counts[0], done[1]]), ([0, done[1]], counts)] {
        for outer in (first[1]..end[1]).step_by(SQUARE) {
            for inner in (first[0]..end[0]).step_by(SQUARE) {
                let square = [SQUARE.min(end[0] - inner), SQUARE.min(end[1] - outer)];
                // SAFETY: the square is a part of the runs.
                unsafe {
                    rows::<IS_PUT>(
                        shared.at([inner, outer]),
                        private.at([inner, outer]),
                        len,
                        square,
                    )
                };
            }
        }
    }
}

#[inline(never)]
unsafe fn rows<const IS_PUT: bool>(shared: Side, private: Side, len: usize, counts: [usize; 2]) {
    // SAFETY: the same runs, with a length that the compiler knows if it is a common one.
    unsafe {
        match len {
            _ if !FAST_PATHS => each::<IS_PUT>(shared, private, len, counts),
            1 => each::<IS_PUT>(shared, private, 1, counts),
            2 => each::<IS_PUT>(shared, private, 2, counts),
            4 => each::<IS_PUT>(shared, private, 4, counts),
            8 => each::<IS_PUT>(shared, private, 8, counts),
            16 => each::<IS_PUT>(shared, private, 16, counts),
            _ => each::<IS_PUT>(shared, private, len, counts),
        }
    }
}

#[inline(always)]
unsafe fn each<const IS_PUT: bool>(shared: Side, private: Side, len: usize, counts: [usize; 2]) {
    let (their_stride, our_stride) = (shared.strides[0], private.strides[0]);
    // The compiler unrolls no loop that has assembly in it.
    let fours = if !FAST_PATHS || len > 16 { 0 } else { counts[0] / 4 };
    for outer in 0..counts[1] {
        let (mut theirs, mut ours) = (shared.at([0, outer]).start, private.at([0, outer]).start);
        macro_rules! step {
            () => {
                // SAFETY: this is one of the runs.
                unsafe { one::<IS_PUT>(theirs, ours, len) };
                (theirs, ours) =
                    (theirs.wrapping_offset(their_stride), ours.wrapping_offset(our_stride));
            };
        }
        for _ in 0..fours {
            step!();
            step!();
            step!();
            step!();
        }
        for _ in 4 * fours..counts[0] {
            step!();
        }
    }
}

#[inline(always)]
unsafe fn one<const IS_PUT: bool>(shared: *mut u8, private: *mut u8, len: usize) {
    // SAFETY: each part is inside the run.
    unsafe {
        // Two words that may overlap are quicker than a call.
        if (9..=16).contains(&len) && FAST_PATHS {
            whole::<IS_PUT>(shared, private, 8);
            whole::<IS_PUT>(shared.add(len - 8), private.add(len - 8), 8);
        } else {
            whole::<IS_PUT>(shared, private, len);
        }
    }
}

#[inline(always)]
unsafe fn whole<const IS_PUT: bool>(shared: *mut u8, private: *mut u8, len: usize) {
    // SAFETY: the same bytes.
    unsafe {
        if IS_PUT {
            kernel::store(shared, private, len)
        } else {
            kernel::load(private, shared, len)
        }
    }
}
