//! The region table, and the one way from a remote pointer to usable memory.
#![allow(unsafe_code)]

use bytemuck::{Pod, Zeroable};

use super::Engine;
use super::setup::Setup;
use crate::blocks::FAVOUR_SIZE;
use crate::blocks::copy::SharedBytes;
use crate::blocks::storage::{Carver, room_for};
use crate::error::{Error, Result};
use crate::transport::platform::Life;

/// Bytes in some rank's memory, as they travel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct Span {
    pub rank: u32,
    /// At least the rank's epoch when the memory was allocated. A later epoch makes it stale.
    pub generation: u32,
    /// The region in the top 16 bits, then the offset. The segment is region 0.
    pub address: u64,
    pub len: u64,
}

/// A rank's segment, as far as this context can copy to it: empty if it cannot.
#[derive(Clone, Copy, Default)]
struct Region<'s> {
    bytes: SharedBytes<'s>,
    epoch: u32,
}

impl<'s> Region<'s> {
    #[inline]
    fn open(&self, span: Span) -> Option<SharedBytes<'s>> {
        self.bytes.part(span.address, span.len).filter(|_| span.generation >= self.epoch)
    }
}

/// The first ranks' regions are in the context itself, a pointer's load nearer to the copy.
const NEAR: usize = if FAVOUR_SIZE { 0 } else { 32 };

#[derive(Default)]
pub struct Regions<'s> {
    near: [Region<'s>; NEAR],
    far: &'s mut [Region<'s>],
    /// This rank's segment, which is reachable even when transfers are forced through messages.
    own: Region<'s>,
}

impl<'s> Regions<'s> {
    pub const fn room_for(setup: &Setup) -> usize {
        room_for::<Region<'_>>(setup.ranks.saturating_sub(NEAR))
    }

    /// The fast path: the memory of a valid span that a plain copy can reach.
    #[inline]
    pub fn direct(&self, span: Span) -> Option<SharedBytes<'s>> {
        match self.near.get(span.rank as usize) {
            Some(region) => region.open(span),
            None => self.far.get(span.rank as usize - NEAR)?.open(span),
        }
    }
}

impl<'s> Engine<'s> {
    pub fn map_regions(&mut self, carver: &mut Carver<'s>) -> Option<()> {
        self.regions.far = carver.table(self.ranks.saturating_sub(NEAR))?;
        self.regions.own = self.region(self.rank());
        (0..self.ranks).for_each(|rank| self.refresh_region(rank));
        Some(())
    }

    /// Follows a change of the rank's presence.
    pub fn refresh_region(&mut self, rank: usize) {
        let is_direct =
            !self.shared.setup.force_messages && self.presence(rank).life == Life::Alive;
        let region = if is_direct { self.region(rank) } else { Region::default() };
        match self.regions.near.get_mut(rank) {
            Some(near) => *near = region,
            None => self.regions.far[rank - NEAR] = region,
        }
    }

    fn region(&self, rank: usize) -> Region<'s> {
        let len = self.shared.setup.limits.segment as usize;
        // SAFETY: `Platform` promises a segment of this size that outlives it, without references.
        let mapped =
            self.shared.platform.segment(rank).map(|at| unsafe { SharedBytes::new(at, len) });
        Region { bytes: mapped.unwrap_or_default(), epoch: self.presence(rank).epoch }
    }

    /// Checks a span's rank, generation and bounds. It gives the memory if a copy can reach it, and
    /// `None` if messages have to. An empty span is always valid.
    pub fn resolve(&self, span: Span) -> Result<Option<SharedBytes<'s>>> {
        if span.len == 0 {
            return Ok(Some(SharedBytes::default()));
        }
        let rank = self.peer(span.rank as usize, 0)?;
        if self.is_gone(rank) {
            return Err(self.loss_of(rank));
        }
        if span.generation < self.presence(rank).epoch {
            return Err(Error::StalePointer { rank });
        }
        let end = span.address.checked_add(span.len);
        if end.is_none_or(|end| end > self.shared.setup.limits.segment) {
            return Err(Error::OutOfBounds);
        }
        Ok(self.regions.direct(span))
    }

    /// The memory of a span in this rank's own segment.
    #[inline]
    pub fn resolve_own(&self, span: Span) -> Result<SharedBytes<'s>> {
        let rank = span.rank as usize;
        if let Some(bytes) = self.regions.own.open(span).filter(|_| rank == self.rank()) {
            return Ok(bytes);
        }
        self.resolve(span)?.filter(|_| span.len == 0).ok_or(Error::WrongRank { rank })
    }
}
