//! Put and get: one planner, which copies where it can, and else hands the transfer to a card or
//! to the chunker.

mod chunker;
pub mod cursor;
pub mod long;
pub mod native;
pub mod planner;
mod service;
pub mod shaped;

use bytemuck::{Pod, Zeroable};

pub use self::chunker::{expect_answer, take_expected};
pub use self::planner::{launch, try_copy};
pub use self::service::receive;
use crate::blocks::cache::Access;
use crate::blocks::copy::{Change, SharedBytes, Update};
use crate::engine::Engine;
use crate::engine::access::Local;
use crate::engine::counters::Counter;
use crate::engine::descriptors::Ticket;
use crate::engine::frame::Refusal;
use crate::engine::regions::Span;
use crate::error::{Error, Result};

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
/// A [`Chunk`] that names the hull, a [`shaped::Sketch`], and the data.
const SHAPED_PUT: u8 = 5;
/// The same without data, which its answer carries.
const SHAPED_GET: u8 = 6;

/// Up to a medium message's worth of a transfer. It names the whole target, so that a bad range is
/// refused before any byte moves.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Chunk {
    pub ticket: Ticket,
    pub target: Span,
    pub offset: u64,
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

    fn raise(&self, engine: &Engine<'_>, word: SharedBytes<'_>) -> Result<()> {
        let change = if self.adds != 0 { Change::Add } else { Change::Swap };
        let word = word.word().ok_or(Error::Misaligned)?;
        engine.fences.signal(word, Update::unsigned(change, self.value));
        engine.wake_watchers(self.word.rank as usize);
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
#[inline(always)]
pub fn put_directly(engine: &Engine<'_>, target: Span, data: &[u8]) -> bool {
    let Some(memory) = engine.regions.direct(target) else { return false };
    engine.fences.put(memory, data);
    true
}

/// As [`put_directly`], for a put that a flush or the end of a scope will complete.
#[inline(always)]
pub fn start_put_directly(engine: &Engine<'_>, target: Span, data: &[u8]) -> bool {
    let Some(memory) = engine.regions.direct(target) else { return false };
    engine.count(Counter::PutsMapped);
    memory.write(data);
    true
}

/// As [`put_directly`].
#[inline(always)]
pub fn get_directly(engine: &Engine<'_>, target: Span, into: &mut [u8]) -> bool {
    let Some(memory) = engine.regions.direct(target) else { return false };
    engine.fences.get(memory, into);
    true
}

/// The memory that a peer's span names here.
pub fn admit<'s>(engine: &Engine<'s>, span: Span, access: Access) -> Result<Local<'s>, Refusal> {
    engine.open_own(span, access).map_err(|error| match error {
        Error::StalePointer { .. } => Refusal::Stale,
        Error::ReadOnly { .. } => Refusal::ReadOnly,
        _ => Refusal::OutOfBounds,
    })
}
