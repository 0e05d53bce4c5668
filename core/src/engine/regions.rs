//! The region table, and the one way from a remote pointer into a segment.
#![allow(unsafe_code)]

use core::hint::cold_path;

use bytemuck::{Pod, Zeroable};

use super::Engine;
use super::setup::Setup;
use crate::blocks::FAVOUR_SIZE;
use crate::blocks::board::{Extent, Watchers};
use crate::blocks::cache::Access;
use crate::blocks::copy::{HAS_WHOLE_VALUES, SharedBytes};
use crate::blocks::generations::{Generations, Kind};
use crate::blocks::storage::{Carver, room_for};
use crate::error::{Error, Result};
use crate::protocol_set::Protocols;
use crate::transport::card::Capabilities;
use crate::transport::presence::Life;

/// Bytes in some rank's memory, as they travel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct Span {
    pub rank: u32,
    /// In a segment it names one block, where the platform has [`Generations`]. Elsewhere it is at
    /// least the rank's epoch at the allocation, and a later epoch makes it stale. In any other
    /// region it names one exposure.
    pub generation: u32,
    /// The region in the top 16 bits, then the offset. The segment is region 0.
    pub address: u64,
    pub len: u64,
}

const OFFSET_BITS: u32 = 48;

impl Span {
    pub const fn address_in(region: u16, offset: u64) -> u64 {
        (region as u64) << OFFSET_BITS | offset
    }

    #[inline]
    pub const fn region(self) -> u16 {
        (self.address >> OFFSET_BITS) as u16
    }

    #[inline]
    pub const fn offset(self) -> u64 {
        self.address % (1 << OFFSET_BITS)
    }

    /// The offset after it, unless that is past any region's end.
    pub fn end(self) -> Option<u64> {
        self.offset().checked_add(self.len).filter(|&end| end < 1 << OFFSET_BITS)
    }

    /// Whether it has bytes, and names exposed memory.
    #[inline]
    pub const fn is_exposed(self) -> bool {
        self.region() != 0 && self.len != 0
    }

    /// The `len` bytes at `offset`, which are inside it.
    pub const fn part(self, offset: u64, len: u64) -> Self {
        Self { address: self.address + offset, len, ..self }
    }

    /// Checks its bounds and rights in an exposure, and gives its address in the owner's memory.
    pub fn locate(self, extent: Extent, access: Access) -> Result<u64> {
        let skip = self.offset().checked_sub(extent.offset);
        let fits = |skip: &u64| skip.checked_add(self.len).is_some_and(|end| end <= extent.len);
        let skip = skip.filter(fits).ok_or(Error::OutOfBounds)?;
        if (access, extent.access) == (Access::Write, Access::Read) {
            return Err(Error::ReadOnly { rank: self.rank as usize });
        }
        Ok(extent.start.wrapping_add(skip))
    }
}

/// A rank's segment, as far as this context can copy to it: empty if it cannot.
#[derive(Clone, Copy, Default)]
struct Region<'s> {
    bytes: SharedBytes<'s>,
    generations: Option<&'s Generations>,
    epoch: u32,
    /// A word that starts below this is inside `bytes`. It is zero without `generations`.
    word_limit: u64,
}

const WORD_BYTES: u64 = 8;

impl<'s> Region<'s> {
    fn new(bytes: SharedBytes<'s>, generations: Option<&'s Generations>, epoch: u32) -> Self {
        let word_limit =
            generations.map_or(0, |_| (bytes.len() as u64).saturating_sub(WORD_BYTES - 1));
        Self { bytes, generations, epoch, word_limit }
    }

    /// The memory of a span whose block is live, on a rank that shows no sign of being dead.
    #[inline(always)]
    fn open(&self, span: Span) -> Option<SharedBytes<'s>> {
        // The time of a word's put is that of its branches, and here one stands for three.
        if !FAVOUR_SIZE && span.len <= WORD_BYTES {
            if span.address < self.word_limit {
                // SAFETY: by what `word_limit` promises.
                let (generations, word) = unsafe {
                    let start = self.bytes.as_ptr().add(span.address as usize);
                    (
                        self.generations.unwrap_unchecked(),
                        SharedBytes::new(start, span.len as usize),
                    )
                };
                return generations.admits(span.generation).then_some(word);
            }
            cold_path();
        }
        let is_live = match self.generations {
            Some(generations) => generations.admits(span.generation),
            None => {
                cold_path();
                span.generation >= self.epoch
            }
        };
        self.bytes.part(span.address, span.len).filter(|_| is_live)
    }
}

#[derive(Clone, Copy, Default)]
struct Remote<'s> {
    /// Its bytes are empty while the fast path is shut.
    region: Region<'s>,
    /// The segment, shut or not.
    mapped: SharedBytes<'s>,
    watchers: Option<&'s Watchers>,
    has_atomics: bool,
}

/// The first ranks' regions are in the context itself, a pointer's load nearer to the copy.
const NEAR: usize = if FAVOUR_SIZE { 0 } else { 32 };

#[derive(Default)]
pub struct Regions<'s> {
    near: [Remote<'s>; NEAR],
    far: &'s mut [Remote<'s>],
}

impl<'s> Regions<'s> {
    pub const fn room_for(setup: &Setup) -> usize {
        room_for::<Remote<'_>>(setup.ranks.saturating_sub(NEAR))
    }

    fn of(&mut self, rank: usize) -> &mut Remote<'s> {
        match self.near.get_mut(rank) {
            Some(near) => near,
            None => &mut self.far[rank - NEAR],
        }
    }

    /// Sends every transfer to a rank down the slow path, until [`Engine::refresh_region`].
    pub(super) fn shut(&mut self, rank: usize) {
        let region = &mut self.of(rank).region;
        *region = Region::new(SharedBytes::default(), region.generations, region.epoch);
    }

    /// The fast path: the memory of a valid span that a plain copy can reach.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn direct(&self, span: Span) -> Option<SharedBytes<'s>> {
        match self.near.get(span.rank as usize) {
            Some(near) => near.region.open(span),
            None => self.far.get(span.rank as usize - NEAR)?.region.open(span),
        }
    }

    /// Whether this processor's atomics work on a span's rank, where it is mapped.
    #[inline]
    pub fn has_atomics(&self, span: Span) -> bool {
        self.get(span.rank as usize).is_some_and(|it| it.has_atomics)
    }

    /// The fast path of an atomic: its memory, and who may be waiting for it to change.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn direct_word(&self, span: Span) -> Option<(SharedBytes<'s>, Option<&'s Watchers>)> {
        let remote = self.get(span.rank as usize).filter(|it| it.has_atomics)?;
        Some((remote.region.open(span)?, remote.watchers))
    }

    #[inline]
    fn get(&self, rank: usize) -> Option<&Remote<'s>> {
        self.near.get(rank).or_else(|| self.far.get(rank - NEAR))
    }
}

impl<'s> Engine<'s> {
    pub fn map_regions(&mut self, carver: &mut Carver<'s>) -> Option<()> {
        self.regions.far = carver.table(self.ranks.saturating_sub(NEAR))?;
        (0..self.ranks).for_each(|rank| self.refresh_region(rank));
        Some(())
    }

    /// Follows a change of the rank's presence, or the end of the last put in flight to it.
    pub fn refresh_region(&mut self, rank: usize) {
        let is_direct =
            !self.shared.setup.force_messages && self.presence(rank).life == Life::Alive;
        let has_atomics = self.shared.setup.shares_atomics || rank == self.rank();
        let mapped = if is_direct { self.segment(rank) } else { SharedBytes::default() };
        let (generations, watchers) =
            (self.shared.platform.generations(rank), self.shared.watchers(rank));
        // The fast path does not ask `Engine::could_tear`.
        let bytes = if self.has_whole_values(rank) { mapped } else { SharedBytes::default() };
        let region = Region::new(bytes, generations, self.presence(rank).epoch);
        *self.regions.of(rank) = Remote { region, mapped, watchers, has_atomics };
    }

    /// Whether a copy of one aligned 8-byte value is whole against its owner's own accesses.
    fn has_whole_values(&self, rank: usize) -> bool {
        let Setup { shares_atomics, splits_values, .. } = *self.shared.setup;
        let are_all_wide = cfg!(target_has_atomic = "64") && !splits_values;
        // Ranks that share atomics share the critical section too.
        rank == self.rank() || are_all_wide || (shares_atomics && HAS_WHOLE_VALUES)
    }

    /// Whether a span is one value that only its owner can read or write whole.
    pub fn could_tear(&self, span: Span) -> bool {
        span.len == 8
            && span.address.is_multiple_of(8)
            && !self.has_whole_values(span.rank as usize)
    }

    /// Follows `Fences::update` on a rank's memory, and wakes whoever may be waiting for one.
    #[inline(always)]
    pub fn wake_watchers(&self, rank: usize) {
        self.wake(rank, self.regions.get(rank).and_then(|it| it.watchers));
    }

    /// The same, where they have been looked up. Without a count of them, anyone may be waiting.
    #[inline(always)]
    pub fn wake(&self, rank: usize, watchers: Option<&Watchers>) {
        if watchers.is_none_or(Watchers::any) {
            self.shared.platform.nudge(rank);
        }
    }

    /// A rank's segment, which is empty if it is not mapped here.
    pub(super) fn segment(&self, rank: usize) -> SharedBytes<'s> {
        let len = self.shared.setup.limits.segment as usize;
        // SAFETY: `Platform` promises a segment of this size that outlives it, without references.
        let mapped =
            self.shared.platform.segment(rank).map(|at| unsafe { SharedBytes::new(at, len) });
        mapped.unwrap_or_default()
    }

    fn generations(&self, rank: usize) -> Option<&'s Generations> {
        self.regions.get(rank)?.region.generations
    }

    /// Refuses a rank that is gone, even if no poll has heard of that yet.
    pub fn admit_rank(&self, rank: usize) -> Result<()> {
        if self.is_gone(rank) {
            return Err(self.loss_of(rank));
        }
        if self.generations(rank).is_some_and(Generations::is_alarmed) {
            self.shared.platform.check_life(rank);
        } else if !self.has_news_of_peers() {
            return Ok(());
        }
        match self.shared.presence_of(rank).life {
            Life::Lost => Err(Error::PeerLost { rank }),
            _ => Ok(()),
        }
    }

    /// Whether a span's block is known to have been freed, or to be from before a restart.
    fn is_stale(&self, span: Span) -> bool {
        // All ranks free a symmetric block together, so our own table speaks for a distant one.
        let own = || {
            self.generations(self.rank()).filter(|_| Kind::of(span.generation) == Kind::Symmetric)
        };
        match self.generations(span.rank as usize).or_else(own) {
            Some(generations) => !generations.has(span.generation),
            None => span.generation < self.presence(span.rank as usize).epoch,
        }
    }

    /// Checks a span's rank, generation and bounds. It gives the memory if it is in a mapped
    /// segment. Only its owner knows the bounds of exposed memory. An empty span is always valid.
    pub fn resolve(&self, span: Span) -> Result<Option<SharedBytes<'s>>> {
        if span.len == 0 {
            return Ok(Some(SharedBytes::default()));
        }
        let rank = self.peer(span.rank as usize, 0)?;
        self.admit_rank(rank)?;
        if self.protocols_of(rank).is_some_and(|it| !it.contains(Protocols::TRANSFERS)) {
            return Err(Error::PeerLacksProtocol { protocol: Protocols::TRANSFERS, rank });
        }
        if span.is_exposed() {
            return self.check_exposed(span).map(|()| None);
        }
        let end = span.address.checked_add(span.len);
        let theirs = self.shared.platform.segment_bytes(rank);
        if end.is_none_or(|end| end > theirs.unwrap_or(self.shared.setup.limits.segment)) {
            return Err(Error::OutOfBounds);
        }
        if self.is_stale(span) {
            return Err(Error::StalePointer { rank });
        }
        Ok(self.regions.get(rank).and_then(|it| it.mapped.part(span.address, span.len)))
    }

    /// This rank's segment, if a card may have it pinned.
    pub fn pinnable_segment(&self) -> Option<Extent> {
        let (bytes, queue) =
            (self.upkeep.as_ref()?.own_segment, self.pins.as_ref()?.queue.as_ref()?);
        let (start, len) = (bytes.as_ptr().as_ptr().expose_provenance() as u64, bytes.len() as u64);
        let extent = Extent { start, len, access: Access::Write, offset: 0 };
        queue.limits.capabilities.contains(Capabilities::SEGMENTS).then_some(extent)
    }

    /// The memory of a span in this rank's own segment.
    #[inline]
    pub fn resolve_own(&self, span: Span) -> Result<SharedBytes<'s>> {
        let rank = span.rank as usize;
        let own = self.upkeep.as_ref().and_then(|it| it.own_segment.part(span.address, span.len));
        if let Some(bytes) = own.filter(|_| rank == self.rank() && !self.is_stale(span)) {
            return Ok(bytes);
        }
        self.resolve(span)?.filter(|_| span.len == 0).ok_or(Error::WrongRank { rank })
    }
}
