//! A collective's signature: what the ranks compare and combine in a round.

use bytemuck::{Pod, Zeroable};

use crate::engine::setup::Limits;
use crate::error::{Error, Limit};

/// Which collective a rank is in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Barrier,
    Quiesce,
    Finish,
    Allocate,
    Free,
    Rebase,
    Domain,
    Split,
    List,
    Seat,
    Confirm,
    Broadcast,
    Reduce,
    AllReduce,
    AllGather,
    AllToAll,
}

/// Why a collective fails everywhere. Of several codes, the last listed wins.
#[derive(Clone, Copy)]
pub enum Objection {
    NotAllocated = 1,
    TooManyAllocations,
    SegmentFull,
    OutOfMemory,
    ContextNotOpen,
    Mismatch,
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Vote {
    purpose: u32,
    /// Zero, or an [`Objection`] above the 24 bits of the rank that raised the error.
    objection: u32,
    /// The collective's arguments, which must be the same on every rank.
    claim: [u64; 2],
}

impl Vote {
    #[inline]
    pub fn new(purpose: Purpose, claim: [u64; 2]) -> Self {
        Self { purpose: purpose as u32, claim, ..Self::default() }
    }

    #[inline]
    pub fn is_for(&self, purpose: Purpose) -> bool {
        self.purpose == purpose as u32
    }

    pub fn object(&mut self, objection: Objection, rank: usize) {
        self.objection = self.objection.max((objection as u32) << 24 | rank as u32);
    }

    #[inline]
    pub fn merge(&mut self, other: &Self) {
        if (self.purpose, self.claim) != (other.purpose, other.claim) {
            self.object(Objection::Mismatch, 0);
        }
        self.objection = self.objection.max(other.objection);
    }

    /// Whether the collective waits for all activity to end.
    #[inline]
    pub fn counts_activity(&self) -> bool {
        self.is_for(Purpose::Quiesce) || self.is_for(Purpose::Finish)
    }

    #[inline]
    pub fn has_objection(&self) -> bool {
        self.objection != 0
    }

    /// The error of the highest code that any rank has raised, if there is one.
    #[inline]
    pub fn objection(&self, limits: &Limits) -> Option<Error> {
        self.has_objection().then(|| self.explain(limits.allocations))
    }

    #[cold]
    fn explain(&self, allocations: usize) -> Error {
        let rank = (self.objection & 0xFF_FFFF) as usize;
        let bytes = self.claim[1].try_into().unwrap_or(usize::MAX);
        let is = |objection: Objection| self.objection >> 24 == objection as u32;
        match () {
            _ if is(Objection::NotAllocated) => Error::NotAllocated,
            _ if is(Objection::TooManyAllocations) => Limit::Allocations.exhausted(allocations),
            _ if is(Objection::SegmentFull) => Error::SegmentFull { rank, bytes },
            _ if is(Objection::OutOfMemory) => Error::OutOfMemory { bytes },
            _ if is(Objection::ContextNotOpen) => Error::ContextNotOpen { rank },
            _ => Error::CollectiveMismatch,
        }
    }
}
