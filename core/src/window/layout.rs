//! Where everything is in a window: two headers, the halves between the sides, and perhaps two segments.
#![allow(unsafe_code)]

use core::ptr::NonNull;
use core::slice;

use super::hooks::WindowHooks;
use crate::blocks::sync::AtomicU32;
use crate::engine::setup::{Limits, Setup};
use crate::engine::wait::LACKS_CLOCK;
use crate::error::{Error, Result};
use crate::transport::platform::NO_CLOCK;
use crate::transport::ring::Geometry;

/// The rank of the side that takes its limits from the other.
pub const HOST: usize = 0;
/// The rank of the side whose limits shape the window.
pub const AGENT: usize = 1;
/// The version of a window's layout, and of the frames in it.
pub const WINDOW_FORMAT: u32 = 1;

pub(super) const HEADER_WORDS: usize = 32;
/// The longest cache line. Each line of the headers and the halves has one writer.
const LINE_BYTES: usize = 64;
/// The limits that both sides have to have, as words.
pub(super) type Terms = [u32; 9];

/// One side of a window.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct WindowSetup {
    /// The client's, as rank [`HOST`] or [`AGENT`] of two.
    pub setup: Setup,
    /// Both segments are in the window, where puts and gets are plain copies. It then has to be
    /// ordinary memory that both sides see coherently. Otherwise each is in its side's storage.
    pub maps_segments: bool,
    /// Unless it is zero, the other side is lost once it has not polled for this many milliseconds.
    /// A `DirectWindow` refuses it.
    pub heartbeat: u32,
}

impl WindowSetup {
    /// Rank [`HOST`] or [`AGENT`], with private segments and no heartbeat. An agent's waits hardly
    /// spin before they sleep.
    pub const fn new(rank: usize, limits: Limits) -> Self {
        let mut setup = Setup::new(rank, 2, limits);
        (setup.crowded, setup.shares_atomics) = (rank == AGENT, false);
        Self { setup, maps_segments: false, heartbeat: 0 }
    }

    /// The bytes of the window that it uses, or zero if it would be refused.
    #[inline(always)]
    pub const fn window_bytes(&self) -> usize {
        match self.check() {
            Ok(geometry) => {
                let bytes = self.segment_offset(geometry, if self.maps_segments { 2 } else { 0 });
                if bytes > isize::MAX as u64 { 0 } else { bytes as usize }
            }
            Err(_) => 0,
        }
    }

    #[inline(always)]
    pub(super) const fn check(&self) -> Result<Geometry> {
        if self.setup.ranks != 2 || self.setup.shares_atomics {
            return Err(Error::InvalidSetup("a window has two ranks, which share no atomics"));
        }
        if self.setup.limits.segment > 1 << 30 {
            return Err(Error::InvalidSetup("a window's segments have at most 1 GiB"));
        }
        self.setup.check()
    }

    /// Refuses what would never expire.
    #[inline(always)]
    pub(super) fn check_clock(&self, hooks: &(impl WindowHooks + ?Sized)) -> Result<()> {
        if (self.heartbeat != 0 || self.setup.timeout.is_some()) && hooks.now() == NO_CLOCK {
            return Err(LACKS_CLOCK);
        }
        Ok(())
    }

    #[inline(always)]
    const fn segment_offset(&self, geometry: Geometry, rank: usize) -> u64 {
        let halves = 2 * (self.setup.limits.contexts as u64).pow(2) * geometry.half_bytes() as u64;
        8 * HEADER_WORDS as u64
            + halves
            + rank as u64 * self.setup.limits.segment.next_multiple_of(64)
    }

    #[cfg_attr(target_os = "none", inline(never))]
    pub(super) const fn terms(&self) -> Terms {
        let Limits {
            contexts,
            ring_slots,
            ring_bytes,
            medium,
            segment,
            exposures,
            teams,
            scratch,
            ..
        } = self.setup.limits;
        [
            contexts as u32,
            ring_slots as u32,
            ring_bytes as u32,
            medium as u32,
            segment as u32,
            self.maps_segments as u32 * (1 + self.setup.splits_values as u32),
            exposures as u32,
            teams as u32,
            scratch as u32,
        ]
    }

    pub(super) fn adopt_terms(&mut self, terms: Terms) {
        let limits = &mut self.setup.limits;
        let [contexts, ring_slots, ring_bytes, medium, segment, maps, exposures, teams, scratch] =
            terms.map(|word| word as usize);
        *limits = Limits {
            contexts,
            ring_slots,
            ring_bytes,
            medium,
            segment: segment as u64,
            exposures,
            teams,
            scratch,
            ..*limits
        };
        (self.maps_segments, self.setup.splits_values) = (maps != 0, maps == 2);
    }
}

/// A window's memory, which is long enough for its set-up.
#[derive(Clone, Copy)]
pub(super) struct Memory<'s> {
    start: NonNull<AtomicU32>,
    pub setup: &'s WindowSetup,
    pub geometry: Geometry,
}

// SAFETY: it is shared memory that belongs to no thread, and is reached as atomics.
unsafe impl Send for Memory<'_> {}
// SAFETY: as above.
unsafe impl Sync for Memory<'_> {}

impl<'s> Memory<'s> {
    /// # Safety
    /// The range stays mapped for `'s`, and no reference but to atomics points into it.
    #[inline(always)]
    pub unsafe fn new(setup: &'s WindowSetup, range: NonNull<[u8]>) -> Result<Self> {
        let geometry = setup.check()?;
        let needed = setup.window_bytes();
        admit(range, if needed == 0 { usize::MAX } else { needed })?;
        Ok(Self { start: range.cast(), setup, geometry })
    }

    #[inline]
    pub fn header(&self, rank: usize) -> &'s [AtomicU32; HEADER_WORDS] {
        // SAFETY: the window starts with both.
        unsafe { self.start.cast().add(rank % 2).as_ref() }
    }

    /// The lanes from an endpoint to one of the other side's.
    pub fn half(&self, from: usize, to: usize) -> &'s [AtomicU32] {
        let contexts = self.setup.setup.limits.contexts;
        // SAFETY: the index is at most that of the last half.
        unsafe { self.half_at((from * contexts + to / 2).min(2 * contexts * contexts - 1)) }
    }

    /// The same where each side has one context, so that the sender's rank says which.
    #[inline(always)]
    pub fn only_half_from(&self, rank: usize) -> &'s [AtomicU32] {
        // SAFETY: every window has at least two.
        unsafe { self.half_at(rank % 2) }
    }

    /// # Safety
    /// The window has more halves than `index`.
    #[inline(always)]
    unsafe fn half_at(&self, index: usize) -> &'s [AtomicU32] {
        let words = self.geometry.half_words();
        // SAFETY: the halves follow the headers.
        unsafe {
            slice::from_raw_parts(self.start.add(2 * HEADER_WORDS + index * words).as_ptr(), words)
        }
    }

    /// The whole lines that have these words, unless there are none or they are not in the window.
    #[inline]
    pub fn lines_of(&self, words: &[AtomicU32]) -> Option<&'s [AtomicU32]> {
        let offset = words.as_ptr().addr().wrapping_sub(self.start.addr().get());
        let end = offset.checked_add(size_of_val(words))?.checked_next_multiple_of(LINE_BYTES)?;
        let first = offset - offset % LINE_BYTES;
        let is_inside = end as u64 <= self.setup.segment_offset(self.geometry, 0);
        // SAFETY: the range is within the headers and the halves, which are only used as atomics.
        (is_inside && !words.is_empty()).then(|| unsafe {
            slice::from_raw_parts(self.start.byte_add(first).as_ptr(), (end - first) / 4)
        })
    }

    pub fn segment(&self, rank: usize) -> Option<NonNull<u8>> {
        let offset = self.setup.segment_offset(self.geometry, rank % 2) as usize;
        // SAFETY: both are behind the halves, if they are mapped.
        self.setup.maps_segments.then(|| unsafe { self.start.cast::<u8>().add(offset) })
    }
}

#[inline(always)]
pub(super) fn admit(range: NonNull<[u8]>, needed: usize) -> Result<()> {
    if !range.addr().get().is_multiple_of(LINE_BYTES) {
        return Err(Error::InvalidSetup("a window starts at a multiple of 64 bytes"));
    }
    crate::error::Limit::Window.admit(needed, range.len())
}
