//! [`SharedBytes`]: every access to memory that peers can write.
//!
//! A peer may write a segment while we read it. Through `&[u8]` or a plain `memcpy` that race is
//! undefined, so no reference to such memory is made here. The kernels use inline assembly, which
//! the compiler must treat as the relaxed atomic accesses that it amounts to, or else relaxed
//! atomics themselves. A race then yields a mix of old and new bytes, and every mix is a valid
//! value because only plain data lives in segments.
#![allow(unsafe_code)]

use core::marker::PhantomData;
use core::ptr::NonNull;

use bytemuck::Pod;

#[cfg(any(not(any(target_arch = "x86_64", aarch64_kernels)), loom))]
use self::portable as kernel;
#[cfg(aarch64_kernels)]
use super::aarch64 as kernel;
#[cfg(all(target_arch = "x86_64", not(loom)))]
use super::x86_64 as kernel;
use super::{Row, RowSums};
use crate::blocks::FAST_PATHS;
use crate::blocks::compact::checked_mul;
#[cfg(not(loom))]
use crate::blocks::sync::AtomicU32;
use crate::blocks::sync::data;

/// Whether a copy of one aligned 8-byte value is whole against interrupts and other threads.
pub const HAS_WHOLE_VALUES: bool =
    cfg!(any(target_has_atomic = "64", feature = "critical-section"));

/// Runs a copy of `len` bytes. One 8-byte value takes two accesses on this processor, so its copy
/// runs in a critical section.
#[inline(always)]
fn keeping_values_whole(len: usize, copy: impl FnOnce()) {
    #[cfg(all(not(target_has_atomic = "64"), feature = "critical-section"))]
    if len == 8 {
        return critical_section::with(|_| copy());
    }
    let _ = len;
    copy();
}

/// A checked range of memory that peers can write.
#[derive(Clone, Copy)]
#[cfg_attr(not(target_os = "none"), repr(C))]
pub struct SharedBytes<'m> {
    start: NonNull<u8>,
    len: usize,
    memory: PhantomData<&'m ()>,
}

// SAFETY: every access through the range tolerates races.
unsafe impl Send for SharedBytes<'_> {}
// SAFETY: as above.
unsafe impl Sync for SharedBytes<'_> {}

impl Default for SharedBytes<'_> {
    fn default() -> Self {
        Self { start: NonNull::dangling(), len: 0, memory: PhantomData }
    }
}

impl<'m> SharedBytes<'m> {
    /// # Safety
    /// The range holds initialised bytes for `'m`, and is writable if it is written from here. Any
    /// reference into it is never used at the same time as a conflicting access from here.
    pub unsafe fn new(start: NonNull<u8>, len: usize) -> Self {
        Self { start, len, memory: PhantomData }
    }

    pub(crate) fn len(self) -> usize {
        self.len
    }

    pub fn as_ptr(self) -> NonNull<u8> {
        self.start
    }

    /// The `len` bytes at `offset`, if all of them are inside.
    #[inline]
    pub fn part(self, offset: u64, len: u64) -> Option<Self> {
        (offset.checked_add(len)? <= self.len as u64).then(|| Self {
            // SAFETY: the offset is inside the range.
            start: unsafe { self.start.add(offset as usize) },
            len: len as usize,
            memory: PhantomData,
        })
    }

    /// Overwrites as much of the front as `source` has. An aligned word arrives whole.
    #[inline]
    pub fn write(self, source: &[u8]) {
        let (shared, len) = (self.start.as_ptr(), source.len().min(self.len));
        // SAFETY: both ranges are valid for the shorter length.
        keeping_values_whole(
            len,
            #[inline(always)]
            || unsafe { kernel::store(shared, source.as_ptr(), len) },
        );
    }

    /// As [`SharedBytes::write`], by stores that pass the caches by.
    #[cfg(all(target_arch = "x86_64", target_feature = "sse2", not(any(loom, miri))))]
    pub(crate) fn stream(self, source: &[u8]) {
        let len = source.len().min(self.len);
        // SAFETY: both ranges are valid for the shorter length.
        unsafe { kernel::stream(self.start.as_ptr(), source.as_ptr(), len) }
    }

    /// Fills as much of `into` as the range has. An aligned word is read whole.
    #[inline]
    pub fn read(self, into: &mut [u8]) {
        let (shared, len) = (self.start.as_ptr(), into.len().min(self.len));
        // SAFETY: both ranges are valid for the shorter length.
        keeping_values_whole(
            len,
            #[inline(always)]
            || unsafe { kernel::load(into.as_mut_ptr(), shared, len) },
        );
    }

    /// Overwrites the front with as many of the rows as fit, and adds those to the sums.
    #[inline]
    pub fn write_rows(self, rows: &[Row], sums: &mut RowSums) {
        let rows = &rows[..rows.len().min(self.len / size_of::<Row>())];
        #[cfg(vector_kernels)]
        // SAFETY: both ranges have that many rows.
        if unsafe {
            kernel::rows::copy(self.start.as_ptr().cast(), rows.as_ptr(), rows.len(), sums)
        } {
            return;
        }
        self.write(rows.as_flattened());
        sums.add(rows);
    }

    /// Fills as many of the rows as the range has. The sums are of the very bytes that were copied.
    #[inline]
    pub fn read_rows(self, rows: &mut [Row], sums: &mut RowSums) {
        let count = rows.len().min(self.len / size_of::<Row>());
        #[cfg(vector_kernels)]
        // SAFETY: both ranges have that many rows.
        if unsafe { kernel::rows::copy(rows.as_mut_ptr(), self.start.as_ptr().cast(), count, sums) }
        {
            return;
        }
        self.read(rows[..count].as_flattened_mut());
        sums.add(&rows[..count]);
    }

    pub fn zero(self) {
        // SAFETY: the range is valid.
        unsafe { kernel::zero(self.start.as_ptr(), self.len) }
    }
}

impl<'m> From<&'m mut [u8]> for SharedBytes<'m> {
    #[inline]
    fn from(bytes: &'m mut [u8]) -> Self {
        Self { len: bytes.len(), start: NonNull::from(bytes).cast(), memory: PhantomData }
    }
}

#[cfg(not(loom))]
impl<'m> From<&'m [AtomicU32]> for SharedBytes<'m> {
    #[inline]
    fn from(words: &'m [AtomicU32]) -> Self {
        Self { len: size_of_val(words), start: NonNull::from(words).cast(), memory: PhantomData }
    }
}

/// An aligned 32- or 64-bit word that peers can write.
#[derive(Clone, Copy)]
pub struct SharedWord<'m>(SharedBytes<'m>);

impl<'m> SharedBytes<'m> {
    /// The range as one atomic word, if it has the size and alignment of one.
    #[inline]
    pub fn word(self) -> Option<SharedWord<'m>> {
        let supported = self.len == 4
            || (self.len == 8 && cfg!(any(target_has_atomic = "64", feature = "critical-section")));
        (supported && self.start.addr().get() & (self.len - 1) == 0).then_some(SharedWord(self))
    }
}

impl<'m> SharedWord<'m> {
    #[cfg(any(test, all(not(target_has_atomic = "64"), feature = "critical-section")))]
    pub(super) fn bytes(self) -> SharedBytes<'m> {
        self.0
    }

    /// The word's first 32 bits.
    #[inline(always)]
    pub(super) fn narrow(self) -> &'m data::AtomicU32 {
        // SAFETY: `SharedBytes::word` checked the size and the alignment.
        unsafe { self.0.start.cast().as_ref() }
    }

    #[cfg(target_has_atomic = "64")]
    #[inline(always)]
    pub(super) fn wide(self) -> Option<&'m data::AtomicU64> {
        // SAFETY: `SharedBytes::word` checked that the word is aligned to its size.
        (self.0.len == 8).then(|| unsafe { self.0.start.cast().as_ref() })
    }

    /// Updates the word as a `T` and returns the old value, if the processor has compare-and-swap
    /// for that type.
    #[inline(always)]
    pub(super) fn update_as<T: Pod>(self, next: impl Fn(T) -> T) -> Option<T> {
        #[cfg(all(target_has_atomic = "32", not(loom)))]
        if atomic::Atomic::<T>::is_lock_free()
            && (size_of::<T>() == 4 || size_of::<T>() == self.0.len)
        {
            use crate::blocks::sync::RELAXED;
            // SAFETY: `Atomic` is transparent, and the word is at least as long and as aligned.
            let word = unsafe { self.0.start.cast::<atomic::Atomic<T>>().as_ref() };
            return word.fetch_update(RELAXED, RELAXED, |old| Some(next(old))).ok();
        }
        let _ = next;
        None
    }
}

/// A range with a companion, where one comparison finds both a short part and the companion.
#[cfg_attr(not(target_os = "none"), repr(C))]
pub struct WordRange<'m, C> {
    bytes: SharedBytes<'m>,
    companion: Option<&'m C>,
    /// A word that starts below this is inside `bytes`. It is zero without a companion.
    limit: u64,
}

impl<C> Copy for WordRange<'_, C> {}

impl<C> Clone for WordRange<'_, C> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<C> Default for WordRange<'_, C> {
    fn default() -> Self {
        Self::new(SharedBytes::default(), None)
    }
}

impl<'m, C> WordRange<'m, C> {
    pub const WORD_BYTES: u64 = 8;
    /// Where inline C finds the start, the companion and the limit.
    pub const OFFSETS: [usize; 3] = [
        core::mem::offset_of!(Self, bytes.start),
        core::mem::offset_of!(Self, companion),
        core::mem::offset_of!(Self, limit),
    ];

    pub fn new(bytes: SharedBytes<'m>, companion: Option<&'m C>) -> Self {
        let limit =
            companion.map_or(0, |_| (bytes.len as u64).saturating_sub(Self::WORD_BYTES - 1));
        Self { bytes, companion, limit }
    }

    #[inline(always)]
    pub fn parts(&self) -> (SharedBytes<'m>, Option<&'m C>) {
        (self.bytes, self.companion)
    }

    /// Up to a word at `offset`. `None` also stands for a part in the range's last word.
    #[inline(always)]
    pub fn word(&self, offset: u64, len: u64) -> Option<(SharedBytes<'m>, &'m C)> {
        // SAFETY: by what `limit` promises.
        (len <= Self::WORD_BYTES && offset < self.limit).then(|| unsafe {
            let start = self.bytes.start.add(offset as usize);
            (SharedBytes::new(start, len as usize), self.companion.unwrap_unchecked())
        })
    }
}

/// Where the runs of a [`Block`] are on one side.
#[derive(Clone, Copy)]
pub struct Walk {
    pub start: u64,
    pub strides: [i64; 2],
}

/// The first run of one side, and the distances to the next ones.
#[derive(Clone, Copy)]
pub(super) struct Side {
    pub start: *mut u8,
    pub strides: [isize; 2],
}

impl Side {
    #[inline]
    pub fn new(memory: *const u8, walk: &Walk) -> Self {
        let start = memory.cast_mut().wrapping_add(walk.start as usize);
        Self { start, strides: walk.strides.map(|stride| stride as isize) }
    }

    #[inline]
    pub fn at(self, [inner, outer]: [usize; 2]) -> Self {
        let skip = inner as isize * self.strides[0] + outer as isize * self.strides[1];
        Self { start: self.start.wrapping_offset(skip), ..self }
    }
}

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
        for (&count, &stride) in self.counts.iter().zip(&walk.strides) {
            usize::try_from(count).ok()?;
            let reach = checked_mul(count.checked_sub(1)?, stride.unsigned_abs())?;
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
        let (len, counts) =
            (block.len as usize, [block.counts[0] as usize, block.counts[1] as usize]);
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
    #[cfg(vector_kernels)]
    // SAFETY: the same runs.
    let done = unsafe {
        let [to, from] = if IS_PUT { [shared, private] } else { [private, shared] };
        kernel::tiles::transpose(to, from, len, counts)
    };
    #[cfg(not(vector_kernels))]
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
            #[cfg(aarch64_kernels)]
            {
                let sides = [(theirs, their_stride), (ours, our_stride)];
                let [to, from] = if IS_PUT { sides } else { [sides[1], sides[0]] };
                // SAFETY: these are four of the runs.
                if unsafe { kernel::four_runs(to, from, len) } {
                    [theirs, ours] = sides.map(|(at, by)| at.wrapping_offset(by.wrapping_mul(4)));
                    continue;
                }
            }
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

/// Copy kernels made of relaxed atomics, each as wide as the shared side's alignment allows.
///
/// Rust's memory model leaves a race between atomics of different widths undefined, as when a put
/// of one byte meets a put of the word around it. The compiler and the processors define it, byte
/// by byte, and this module relies on them.
///
/// Each function needs both ranges to be valid for `len` bytes, and the private one to be ours.
#[cfg(any(test, not(any(target_arch = "x86_64", aarch64_kernels)), loom))]
mod portable {
    use core::sync::atomic::Ordering::Relaxed;

    use crate::blocks::sync::data::{AtomicU8, AtomicU16, AtomicU32};

    /// Runs `$step` for each piece of the shared range, with the piece's offset and its atomic.
    macro_rules! each_piece {
        ($shared:expr, $len:expr, |$at:ident, $atomic:ident| $step:expr) => {{
            let mut $at = 0;
            macro_rules! try_piece {
                ($type:ty) => {
                    let piece = $shared.add($at).cast::<$type>();
                    if piece.is_aligned() && $len - $at >= size_of::<$type>() {
                        let $atomic = &*piece;
                        $step;
                        $at += size_of::<$type>();
                        continue;
                    }
                };
            }
            while $at < $len {
                #[cfg(target_has_atomic = "64")]
                try_piece!(crate::blocks::sync::data::AtomicU64);
                try_piece!(AtomicU32);
                try_piece!(AtomicU16);
                try_piece!(AtomicU8);
            }
        }};
    }

    #[inline]
    pub unsafe fn store(shared: *mut u8, private: *const u8, len: usize) {
        // SAFETY: each piece is aligned and inside both ranges.
        unsafe {
            each_piece!(shared, len, |at, atomic| {
                atomic.store(core::ptr::read_unaligned(private.add(at).cast()), Relaxed)
            });
        }
    }

    #[inline]
    pub unsafe fn load(private: *mut u8, shared: *const u8, len: usize) {
        // SAFETY: each piece is aligned and inside both ranges.
        unsafe {
            each_piece!(shared, len, |at, atomic| {
                core::ptr::write_unaligned(private.add(at).cast(), atomic.load(Relaxed))
            });
        }
    }

    pub unsafe fn zero(shared: *mut u8, len: usize) {
        // SAFETY: each piece is aligned and inside the range.
        unsafe { each_piece!(shared, len, |at, atomic| atomic.store(0, Relaxed)) }
    }
}

#[cfg(test)]
mod tests {
    /// Checks a set of kernels against slice copies, at every small length and alignment.
    macro_rules! check_kernels {
        ($name:ident, $kernel:ident) => {
            #[test]
            fn $name() {
                use super::$kernel::{load, store, zero};
                let source: [u8; 96] = core::array::from_fn(|index| index as u8 + 1);
                for (at, len) in (0..16).flat_map(|at| (0..=72).map(move |len| (at, len))) {
                    let mut expected = [0xEE; 96];
                    expected[at..at + len].copy_from_slice(&source[3..3 + len]);
                    let (mut shared, mut back) = ([0xEE; 96], [0xEE; 96]);
                    // SAFETY: all ranges are inside the arrays.
                    unsafe {
                        store(shared.as_mut_ptr().add(at), source.as_ptr().add(3), len);
                        load(back.as_mut_ptr().add(at), shared.as_ptr().add(at), len);
                    }
                    assert_eq!((shared, back), (expected, expected), "{len} bytes at {at}");
                    // SAFETY: as above.
                    unsafe { zero(shared.as_mut_ptr().add(at), len) };
                    expected[at..at + len].fill(0);
                    assert_eq!(shared, expected, "zeroing {len} bytes at {at}");
                }
            }
        };
    }

    check_kernels!(native_kernels_touch_exactly_their_range, kernel);
    #[cfg(all(any(target_arch = "x86_64", aarch64_kernels), not(loom)))]
    check_kernels!(portable_kernels_touch_exactly_their_range, portable);
}
