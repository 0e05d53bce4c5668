//! A collective's signature: what the ranks compare and combine in a round.

use bytemuck::{Pod, Zeroable};

use crate::engine::setup::Limits;
use crate::error::{Error, Limit};

/// Which collective a rank is in. A window's format fixes the numbers, so new kinds come last.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CollectiveKind {
    Barrier,
    Quiesce,
    Finish,
    Allocate,
    Free,
    Rebase,
    Domain,
    Split,
    List,
    AgreeOnSlot,
    Confirm,
    Broadcast,
    Reduce,
    AllReduce,
    AllGather,
    AllToAll,
    Gather,
    Scatter,
    AllGatherInto,
    AllToAllInto,
    ReduceScatter,
    Scan,
    ExclusiveScan,
    GatherUneven,
    ScatterUneven,
    AllGatherUneven,
    AllToAllUneven,
}

/// Why a collective fails everywhere. Of several codes, the last listed wins.
#[derive(Clone, Copy)]
pub enum ErrorCode {
    NotAllocated = 1,
    TooManyAllocations,
    SegmentFull,
    OutOfMemory,
    ContextNotOpen,
    Mismatch,
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Signature {
    collective_kind: u32,
    /// Zero, or an [`ErrorCode`] above the 24 bits of the rank that raised the error.
    error_code: u32,
    /// The collective's arguments, which must be the same on every rank.
    arguments: [u64; 2],
}

impl Signature {
    #[inline]
    pub fn new(collective_kind: CollectiveKind, arguments: [u64; 2]) -> Self {
        Self { collective_kind: collective_kind as u32, arguments, ..Self::default() }
    }

    /// For members that have to agree on a length in bytes, an element's size, a root and an operator.
    #[inline]
    pub fn with_data(
        collective_kind: CollectiveKind,
        len: usize,
        element: usize,
        root: usize,
        operator: u8,
    ) -> Self {
        let details = (element as u64) << 32 | (root as u64) << 8 | u64::from(operator);
        Self::new(collective_kind, [details, len as u64])
    }

    #[inline]
    pub fn is_for(&self, collective_kind: CollectiveKind) -> bool {
        self.collective_kind == collective_kind as u32
    }

    pub fn raise(&mut self, error_code: ErrorCode, rank: usize) {
        self.error_code = self.error_code.max((error_code as u32) << 24 | rank as u32);
    }

    /// As an assignment, but one that links no `memmove`.
    #[inline]
    pub fn adopt(&mut self, other: &Self) {
        let Self { collective_kind, error_code, arguments: [first, second] } = *other;
        *self = Self { collective_kind, error_code, arguments: [first, second] };
    }

    #[inline]
    pub fn merge(&mut self, other: &Self) {
        let call = |it: &Self| (it.collective_kind, it.arguments[0], it.arguments[1]);
        if call(self) != call(other) {
            self.raise(ErrorCode::Mismatch, 0);
        }
        self.error_code = self.error_code.max(other.error_code);
    }

    /// Whether the collective waits for all activity to end.
    #[inline]
    pub fn counts_activity(&self) -> bool {
        self.is_for(CollectiveKind::Quiesce) || self.is_for(CollectiveKind::Finish)
    }

    #[inline]
    pub fn has_error(&self) -> bool {
        self.error_code != 0
    }

    /// The error of the highest code that any rank has raised, if there is one.
    #[inline]
    pub fn error(&self, limits: &Limits) -> Option<Error> {
        self.has_error().then(|| self.explain(limits.allocations))
    }

    #[cold]
    fn explain(&self, allocations: usize) -> Error {
        let rank = (self.error_code & 0xFF_FFFF) as usize;
        let bytes = self.arguments[1].try_into().unwrap_or(usize::MAX);
        let is = |error_code: ErrorCode| self.error_code >> 24 == error_code as u32;
        match () {
            _ if is(ErrorCode::NotAllocated) => Error::NotAllocated,
            _ if is(ErrorCode::TooManyAllocations) => Limit::Allocations.exhausted(allocations),
            _ if is(ErrorCode::SegmentFull) => Error::SegmentFull { rank, bytes },
            _ if is(ErrorCode::OutOfMemory) => Error::OutOfMemory { bytes },
            _ if is(ErrorCode::ContextNotOpen) => Error::ContextNotOpen { rank },
            _ => Error::CollectiveMismatch,
        }
    }
}
