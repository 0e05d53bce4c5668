//! A card's descriptor: one piece of a transfer, and the pool that it comes from.

use crate::blocks::cache::Holds;
use crate::engine::operations::{Record, Ticket};
use crate::protocols::Worker;
use crate::protocols::memory::Span;
use crate::transport::card::{Action, CardLimits};

/// A pool.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Kind {
    /// Inline puts, zero-copy puts, and aligned zero-copy gets.
    #[default]
    Plain,
    /// The zero-copy half of a composed get.
    DirectHalf,
    /// Bounced puts.
    Bounce,
    /// Atomics, with 8 bytes for what they fetch.
    Fetch,
    /// Bounced gets, and the other half of a composed one.
    BouncedGet,
}

impl Kind {
    pub(super) const ALL: [Self; 5] =
        [Self::Plain, Self::DirectHalf, Self::Bounce, Self::Fetch, Self::BouncedGet];

    pub(super) const fn buffer_bytes(self, limits: &CardLimits) -> usize {
        match self {
            Self::Plain | Self::DirectHalf => 0,
            Self::Bounce | Self::BouncedGet => limits.bounce,
            Self::Fetch => size_of::<u64>(),
        }
    }

    /// Where its buffers start. Those of atomics come last, as they would misalign the others.
    pub(super) const fn first_buffer(self, limits: &CardLimits) -> usize {
        match self {
            Self::Plain | Self::DirectHalf | Self::BouncedGet => 0,
            Self::Bounce => limits.depth * limits.bounce,
            Self::Fetch => 2 * limits.depth * limits.bounce,
        }
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Id {
    pub kind: Kind,
    pub(super) index: u16,
}

pub type Unpack = fn(&mut Record, &Piece, &[u8]) -> Option<()>;

/// How a descriptor ends.
pub struct Callbacks {
    /// The card has ended its operation.
    pub complete: fn(&mut Worker<'_>, Id),
    /// Brings what was fetched into the record's buffer, from the descriptor's.
    pub unpack: Option<Unpack>,
    /// Gives it back, with all that it holds.
    pub free: fn(&mut Worker<'_>, Id),
}

/// The part of a transfer that a descriptor stands for.
#[derive(Clone, Copy, Default)]
pub struct Piece {
    pub ticket: Ticket,
    /// The whole transfer's.
    pub target: Span,
    pub offset: usize,
    pub len: usize,
    /// Bytes at the front that a direct half fetches, and how far too late they land.
    pub direct: usize,
    pub shift: usize,
    /// Unwanted bytes at the front of the descriptor's buffer.
    pub padding: usize,
}

/// What the card is asked to move, in offsets from the transfer's start. A widened get can begin
/// before that.
#[derive(Clone, Copy, Default)]
pub struct Run {
    pub remote: i64,
    /// In the record's buffer, unless the descriptor has its own.
    pub local: usize,
    pub len: usize,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Stage {
    #[default]
    Free,
    /// For its remote pin, or for room in the card's queue.
    Waiting,
    /// An atomic, for room to ask again for a share of its owner's budget.
    Unseated,
    /// For room in the ring, as it goes by messages after all.
    Rerouted,
    Posted,
    /// For the other half.
    Ended,
}

/// The registrations that a piece holds.
#[derive(Clone, Copy, Default)]
pub struct Held {
    pub remote: Holds,
    /// The place of its target's key, instead of a remote pin.
    pub key: Option<u32>,
    pub local: Holds,
    /// The local pin is that of a whole block, at its address in the segment.
    pub is_own_block: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Descriptor {
    pub stage: Stage,
    pub callbacks: Option<&'static Callbacks>,
    pub action: Option<Action>,
    pub piece: Piece,
    pub run: Run,
    /// A direct half has a copy, which it does not release.
    pub held: Held,
    pub other_half: Option<Id>,
    /// It keeps its record from being locally complete.
    pub borrows: bool,
    pub has_failed: bool,
}
