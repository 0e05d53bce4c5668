//! Turns a window's address into checked views: headers, halves and the ends of lanes.
#![allow(unsafe_code)]

use core::cell::UnsafeCell;
use core::marker::PhantomData;
use core::ops::{Deref, DerefMut};
use core::ptr::NonNull;

use super::format::{HEADERS_BYTES, Header, LINE_BYTES, lanes_end};
use crate::blocks::sync::AtomicU32;
use crate::error::{Error, Limit, Result};
use crate::transport::ring::{CONTROL_WORDS, Consumer, Geometry, Line, Producer};

const MISALIGNED: Error = Error::InvalidSetup("a window must be aligned to 64 bytes");

/// The range of memory that the two sides of a window share.
#[derive(Clone, Copy)]
pub struct WindowMemory<'s> {
    range: NonNull<[u8]>,
    words: PhantomData<&'s [AtomicU32]>,
}

// SAFETY: it is shared memory that belongs to no thread, and is reached as atomics.
unsafe impl Send for WindowMemory<'_> {}
// SAFETY: as above.
unsafe impl Sync for WindowMemory<'_> {}

impl<'s> WindowMemory<'s> {
    /// The range can hold anything. Opening it fails unless it starts at a multiple of 64 bytes.
    ///
    /// # Safety
    /// The range is aligned for atomic words, stays mapped for `'s`, and no reference but to atomics
    /// points into it.
    pub const unsafe fn new(range: NonNull<[u8]>) -> Self {
        Self { range, words: PhantomData }
    }

    /// As [`WindowMemory::new`], for a range of any alignment.
    ///
    /// # Safety
    /// As for `new`, but for the alignment.
    pub(super) unsafe fn aligned(range: NonNull<[u8]>) -> Result<Self> {
        let memory = Self { range, words: PhantomData };
        memory.check_alignment().map(|()| memory)
    }

    /// A constant cannot look at an address, so this is apart from [`Layout::new`].
    #[inline(always)]
    fn check_alignment(self) -> Result<()> {
        if self.range.addr().get().is_multiple_of(LINE_BYTES) { Ok(()) } else { Err(MISALIGNED) }
    }

    #[inline(always)]
    const fn admit(self, needed: u64) -> Result<()> {
        let most = self.range.len();
        if needed <= most as u64 {
            return Ok(());
        }
        let asked = if needed > usize::MAX as u64 { usize::MAX } else { needed as usize };
        Err(Error::OverLimit { limit: Limit::Window, asked, most })
    }

    /// All of its whole words.
    #[inline(always)]
    pub(super) fn words(self) -> &'s [AtomicU32] {
        // SAFETY: the range is aligned for them, and is only reached as atomics.
        unsafe { NonNull::slice_from_raw_parts(self.range.cast(), self.range.len() / 4).as_ref() }
    }

    /// Where some of [`WindowMemory::words`] start.
    #[inline(always)]
    pub(super) fn index_of(self, words: &[AtomicU32]) -> u32 {
        (words.as_ptr().addr().wrapping_sub(self.range.addr().get()) / 4) as u32
    }

    /// The host's header and the agent's, whatever the lanes' geometry is.
    pub(super) fn headers(self) -> Result<&'s [Header; 2]> {
        self.admit(HEADERS_BYTES as u64)?;
        // SAFETY: the range is long enough, and is only reached as atomics.
        Ok(unsafe { self.range.cast().as_ref() })
    }
}

/// A zeroed window of `BYTES` in this side's own memory, for a [`PacketLink`](super::PacketLink).
#[repr(C, align(64))]
pub struct PrivateMemory<const BYTES: usize>(UnsafeCell<[u8; BYTES]>);

// SAFETY: the bytes are only reached as atomics.
unsafe impl<const BYTES: usize> Sync for PrivateMemory<BYTES> {}

impl<const BYTES: usize> PrivateMemory<BYTES> {
    /// It takes no flash as part of a `static`.
    #[allow(clippy::new_without_default, reason = "it is made in constants")]
    #[inline(always)]
    pub const fn new() -> Self {
        Self(UnsafeCell::new([0; BYTES]))
    }

    #[inline(always)]
    pub(super) const fn memory(&self) -> WindowMemory<'_> {
        let start = NonNull::from_ref(&self.0).cast();
        // SAFETY: the cell is aligned, lasts as long as it is borrowed, and lends nothing else.
        unsafe { WindowMemory::new(NonNull::slice_from_raw_parts(start, BYTES)) }
    }
}

/// A window that is long enough for its headers and halves.
#[derive(Clone, Copy)]
pub struct Layout<'s> {
    memory: WindowMemory<'s>,
    geometry: Geometry,
}

impl<'s> Layout<'s> {
    /// `needed` is the bytes of the whole window, for the error to name.
    #[inline(always)]
    pub const fn new(memory: WindowMemory<'s>, geometry: Geometry, needed: u64) -> Result<Self> {
        let least = lanes_end(1, geometry);
        match memory.admit(if needed < least { least } else { needed }) {
            Ok(()) => Ok(Self { memory, geometry }),
            Err(error) => Err(error),
        }
    }

    #[inline(always)]
    pub fn check_alignment(&self) -> Result<()> {
        self.memory.check_alignment()
    }

    #[inline(always)]
    pub fn geometry(&self) -> Geometry {
        self.geometry
    }

    #[inline(always)]
    pub fn header(&self, rank: usize) -> &'s Header {
        // SAFETY: the window starts with both headers.
        unsafe { self.memory.range.cast().add(rank % 2).as_ref() }
    }

    /// The half that a rank sends on, where each side has one context.
    #[inline(always)]
    pub fn only_half_from(&self, rank: usize) -> Half<'s> {
        // SAFETY: `new` has made sure of two halves.
        unsafe { self.half_at(rank % 2) }
    }

    /// The half from an endpoint to one of the peer's, or the last half if the window ends before it.
    pub fn half(&self, contexts: usize, from: usize, to: usize) -> Half<'s> {
        let halves = (self.memory.range.len() - HEADERS_BYTES) / self.geometry.half_bytes();
        // SAFETY: the index is below the number of halves that fit, which is at least two.
        unsafe { self.half_at(Half::index(contexts, from, to).min(halves - 1)) }
    }

    /// # Safety
    /// The window has room for more halves than `index`.
    #[inline(always)]
    unsafe fn half_at(&self, index: usize) -> Half<'s> {
        let offset = HEADERS_BYTES + index * self.geometry.half_bytes();
        // SAFETY: the halves follow the headers.
        let start = unsafe { self.memory.range.cast().byte_add(offset) };
        Half { start, geometry: self.geometry, words: PhantomData }
    }

    /// The whole lines in `len` bytes at `offset`, which is a multiple of 64.
    pub fn lines_at(&self, offset: u64, len: usize) -> Result<&'s [Line]> {
        self.memory.admit(offset.saturating_add(len as u64))?;
        // SAFETY: the lines are inside the range, which is aligned and only reached as atomics.
        Ok(unsafe {
            let first = self.memory.range.cast::<Line>().add(offset as usize / LINE_BYTES);
            NonNull::slice_from_raw_parts(first, len / LINE_BYTES).as_ref()
        })
    }

    /// The address of `len` bytes at `offset`, if the window has them.
    pub fn bytes_at(&self, offset: u64, len: u64) -> Option<NonNull<u8>> {
        self.memory.admit(offset.checked_add(len)?).ok()?;
        // SAFETY: the offset is inside the range.
        Some(unsafe { self.memory.range.cast::<u8>().add(offset as usize) })
    }
}

/// One direction between two endpoints: a control line, a lane of requests and a lane of replies.
#[derive(Clone, Copy)]
pub struct Half<'s> {
    start: NonNull<AtomicU32>,
    geometry: Geometry,
    words: PhantomData<&'s [AtomicU32]>,
}

impl<'s> Half<'s> {
    /// The place among the halves of the one from an endpoint to one of the peer's.
    #[inline(always)]
    pub fn index(contexts: usize, from: usize, to: usize) -> usize {
        from * contexts + to / 2
    }

    /// The half with this index, in ordinary words that hold nothing but halves.
    pub fn within(words: &'s [AtomicU32], geometry: Geometry, index: usize) -> Option<Self> {
        let half = words.chunks_exact(geometry.half_words()).nth(index)?;
        Some(Self { start: NonNull::from(half).cast(), geometry, words: PhantomData })
    }

    #[inline(always)]
    pub fn control(self) -> &'s Line {
        // SAFETY: a half starts with this line.
        unsafe { self.start.cast().as_ref() }
    }

    #[inline(always)]
    fn lane(self, lane: usize) -> NonNull<AtomicU32> {
        // SAFETY: both lanes are inside the half.
        unsafe { self.start.add(CONTROL_WORDS + lane % 2 * self.geometry.lane_words()) }
    }

    #[inline(always)]
    pub fn producer(self, lane: usize) -> LaneEnd<'s, Producer> {
        // SAFETY: the lane outlives the end. A window reaches lanes as atomic words alone, so
        // nothing relies on their alignment or on who else uses them.
        LaneEnd(unsafe { Producer::attach(self.lane(lane), self.geometry) }, PhantomData)
    }

    #[inline(always)]
    pub fn consumer(self, lane: usize) -> LaneEnd<'s, Consumer> {
        // SAFETY: as for `producer`.
        LaneEnd(unsafe { Consumer::attach(self.lane(lane), self.geometry) }, PhantomData)
    }
}

/// A producer or a consumer that cannot outlive its lane.
pub struct LaneEnd<'s, E>(E, PhantomData<&'s [AtomicU32]>);

impl<E> Deref for LaneEnd<'_, E> {
    type Target = E;

    #[inline(always)]
    fn deref(&self) -> &E {
        &self.0
    }
}

impl<E> DerefMut for LaneEnd<'_, E> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut E {
        &mut self.0
    }
}
