//! Contiguous put and get: one planner, which copies where it can, and else hands the transfer to a
//! back end or to the chunker. The target's side, `service`, links apart from the initiator's.

pub mod chunker;
mod cursor;
pub mod flush;
pub mod long;
pub mod order;
pub mod planner;
pub mod service;

use core::ops::Range;

use bytemuck::{Pod, Zeroable};

pub use self::cursor::{Cursor, Path, cursor, release_if_unused, with_cursor};
use self::order::Order;
pub use self::planner::{launch, try_copy};
use super::memory::{Local, Span};
use super::messages::Refusal;
use super::operations::Kind;
use super::{Bytes, Part, Protocol, Worker};
use crate::blocks::cache::Access;
use crate::blocks::copy::{Change, SharedBytes, Update};
use crate::blocks::sparse::SparseTable;
use crate::counter::Counter;
use crate::engine::frame::Tag;
use crate::engine::operations::{Slots, Ticket};
use crate::engine::setup::Setup;
use crate::error::{Error, Result};
use crate::transport::Lane;
use crate::transport::link::Envelope;
use crate::transport::long_chunks::{LONGEST_CHUNK, LONGEST_FRAME};
use crate::transport::ring::Geometry;

pub static HOOKS: Protocol = Protocol {
    bytes: Some(bytes),
    share: Some(|client, carver| {
        client.slots.cursors = Slots::carve(client.descriptors?, carver)?;
        client.slots.flush_marks = Slots::carve(client.descriptors?, carver)?;
        Some(())
    }),
    open: Some(|worker, opening| {
        worker.transfers.orders =
            SparseTable::carve(worker.ranks, worker.rank(), &mut opening.storage)?;
        Some(())
    }),
    receive: Some(|worker, _, frame| chunker::receive_answer(worker, frame)),
    cancel: Some(|worker, lost| {
        if let Some(peer) = lost {
            order::end_orphans(worker, worker.rank_of(peer), u32::MAX);
        }
    }),
    ..Protocol::new(Part::Transfers)
};

pub const fn bytes(setup: &Setup, _: Geometry) -> Bytes {
    let client = Slots::<Cursor>::room_for(setup) + Slots::<u32>::room_for(setup);
    Bytes { client, each_context: SparseTable::<Order>::room_for(setup.ranks), ..Bytes::NONE }
}

/// An initiator's state, beside each transfer's [`Cursor`].
#[derive(Default)]
pub struct Transfers<'s> {
    /// For each rank.
    orders: SparseTable<'s, Order>,
    /// How many fences there have been.
    fence_epoch: u32,
    pub backend: Option<&'static Backend>,
    /// The back end has atomics on every rank's memory, this one's included.
    pub backend_has_atomics: bool,
}

/// Hardware that moves data by itself. A card installs one as it is attached.
pub struct Backend {
    /// Whether it carries transfers to a span.
    pub carries: fn(&Worker<'_>, Span) -> bool,
    /// Starts the front of the rest of a transfer, and says how many bytes that was. With an update,
    /// it is an atomic, whose old value is the transfer's data.
    pub issue: Issue,
    /// The kind of its atomics' records.
    pub atomic: &'static Kind,
    /// Gives up the buffer of a transfer to this rank, which is ending early.
    pub cancel: fn(&mut Worker<'_>, Ticket, usize),
    /// Whether it knows, without asking, that a span is inside its exposure.
    pub knows_bounds: fn(&Worker<'_>, Span) -> bool,
}

type Issue = fn(&mut Worker<'_>, Ticket, Span, Range<usize>, Option<Update>) -> Result<usize>;

/// The back end that carries transfers to a span, if one does.
pub fn backend_for(worker: &Worker<'_>, target: Span) -> Option<&'static Backend> {
    worker.transfers.backend.filter(|backend| (backend.carries)(worker, target))
}

pub const PROTOCOL: u8 = 1;

/// A [`Chunk`] and its data.
pub const PUT: u8 = 0;
/// A [`Chunk`] and a 64-bit length. Its answer carries the data.
pub const GET: u8 = 1;
/// A [`Chunk`] that names the data before it, and a [`Flag`].
pub const SIGNAL: u8 = 2;
/// The request's [`Chunk`], and the data of a get.
pub const ANSWER: u8 = 3;
/// The request's [`Chunk`]. The tag's count is a [`Refusal`].
pub const REFUSAL: u8 = 4;
/// A [`Chunk`] that names the bounding extent, a packed layout, and the data.
pub const SHAPED_PUT: u8 = 5;
/// The same without data, which its answer carries.
pub const SHAPED_GET: u8 = 6;

#[inline]
pub fn is_shaped(tag: Tag) -> bool {
    matches!(tag.kind(), SHAPED_PUT | SHAPED_GET)
}

// A link's envelope knows the two kinds that can be long.
const _: () = {
    const fn is_chunk(lane: Lane, kind: u8) -> bool {
        let tag = Tag::new(PROTOCOL, kind, 0, 0).0;
        Envelope { peer: 0, lane, epochs: [0; 2], tag, len: 0 }.is_chunk()
    }
    assert!(is_chunk(Lane::Request, PUT) && is_chunk(Lane::Reply, ANSWER));
    assert!(size_of::<Chunk>() + LONGEST_CHUNK <= LONGEST_FRAME);
};

/// Up to a medium message's worth of a transfer, or more on a link that has long chunks. It names the
/// whole target, so that a bad range is refused before any byte moves.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Chunk {
    pub ticket: Ticket,
    pub target: Span,
    pub offset: u64,
}

impl Chunk {
    /// The chunk at the front of a frame, and what follows it.
    #[inline]
    fn split(frame: &[u8]) -> Option<(Self, &[u8])> {
        let (chunk, rest) = frame.split_first_chunk::<{ size_of::<Chunk>() }>()?;
        Some((bytemuck::must_cast(*chunk), rest))
    }
}

/// The word that a put updates after its data. An empty word means none.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Flag {
    pub word: Span,
    pub value: u64,
    /// Non-zero adds the value, zero stores it.
    pub adds: u64,
}

impl Flag {
    fn is_set(&self) -> bool {
        self.word.len != 0
    }

    fn raise(&self, worker: &Worker<'_>, word: SharedBytes<'_>) -> Result<()> {
        let change = if self.adds != 0 { Change::Add } else { Change::Swap };
        let word = word.word().ok_or(Error::Misaligned)?;
        worker.memory.fences.signal(word, Update::unsigned(change, self.value));
        worker.memory.wake_watchers(self.word.rank as usize);
        Ok(())
    }
}

/// The remote side of a put or a get. The local buffer gives the direction.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Transfer {
    pub target: Span,
    pub flag: Flag,
}

impl Transfer {
    #[inline]
    pub fn plain(target: Span) -> Self {
        Self { target, flag: Flag::default() }
    }

    /// The rank that serves it.
    pub fn rank(&self) -> usize {
        (if self.flag.is_set() { self.flag.word.rank } else { self.target.rank }) as usize
    }
}

/// The mapped contiguous path: a bounds check and a copy. Says whether it applied.
#[cfg_attr(not(target_os = "none"), inline(always))]
pub fn put_directly(worker: &Worker<'_>, target: Span, data: &[u8]) -> bool {
    let Some(memory) = worker.memory.direct(target) else { return false };
    worker.memory.fences.put(memory, data);
    true
}

/// As [`put_directly`], for a put that a flush or the end of a scope will complete.
#[cfg_attr(not(target_os = "none"), inline(always))]
pub fn start_put_directly(worker: &Worker<'_>, target: Span, data: &[u8]) -> bool {
    let Some(memory) = worker.memory.direct(target) else { return false };
    worker.count(Counter::PutsMapped);
    memory.write(data);
    true
}

/// As [`put_directly`].
#[cfg_attr(not(target_os = "none"), inline(always))]
pub fn get_directly(worker: &Worker<'_>, target: Span, into: &mut [u8]) -> bool {
    let Some(memory) = worker.memory.direct(target) else { return false };
    worker.memory.fences.get(memory, into);
    true
}

/// The memory that a peer's span names here.
pub fn admit<'s>(worker: &Worker<'s>, span: &Span, access: Access) -> Result<Local<'s>, Refusal> {
    worker.memory.open_own(worker, span, access).map_err(|error| match error {
        Error::StalePointer { .. } => Refusal::Stale,
        Error::ReadOnly { .. } => Refusal::ReadOnly,
        _ => Refusal::OutOfBounds,
    })
}
