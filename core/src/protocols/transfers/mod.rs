//! Put and get: one planner, which copies where it can, and else hands the transfer to the chunker.

mod chunker;
pub mod long;
mod service;

use bytemuck::{Pod, Zeroable};

pub use self::chunker::launch;
pub use self::service::receive;
use crate::blocks::copy::{self, SharedBytes};
use crate::blocks::sync::full_fence;
use crate::engine::Engine;
use crate::engine::counters::Counter;
use crate::engine::descriptors::{Lent, Ticket};
use crate::engine::frame::Refusal;
use crate::engine::regions::Span;
use crate::error::{Error, Result};

pub const PROTOCOL: u8 = 1;

/// A [`Chunk`] and its data.
const PUT: u8 = 0;
/// A [`Chunk`], whose answer carries the data.
const GET: u8 = 1;
/// A [`Chunk`] that names the data before it, and a [`Flag`].
const SIGNAL: u8 = 2;
/// The request's [`Chunk`], and the data of a get.
const ANSWER: u8 = 3;
/// The request's [`Chunk`]. The tag's count is a [`Refusal`].
const REFUSAL: u8 = 4;

/// Up to a medium message's worth of a transfer. It names the whole target, so that a bad range is
/// refused before any byte moves.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Chunk {
    ticket: Ticket,
    target: Span,
    offset: u64,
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
        word.word().ok_or(Error::Misaligned)?.update(self.value, self.adds != 0);
        // Its partner is the fence in `Bell::doze`.
        full_fence();
        engine.shared.platform.nudge(self.word.rank as usize);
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
    engine.count(Counter::PutsMapped);
    memory.write(data);
    true
}

/// As [`put_directly`].
#[inline(always)]
pub fn get_directly(engine: &Engine<'_>, target: Span, into: &mut [u8]) -> bool {
    let Some(memory) = engine.regions.direct(target) else { return false };
    engine.count(Counter::GetsMapped);
    memory.read(into);
    true
}

/// Checks a transfer, and carries it out if a copy can. `false` leaves it for [`launch`].
pub fn try_copy(engine: &Engine<'_>, transfer: &Transfer, buffer: &mut Lent<'_>) -> Result<bool> {
    let Transfer { target, flag } = transfer;
    let (memory, word) = (engine.resolve(*target)?, engine.resolve(flag.word)?);
    if flag.is_set() && target.len != 0 && target.rank != flag.word.rank {
        return Err(Error::WrongRank { rank: flag.word.rank as usize });
    }
    if flag.is_set() && !flag.word.address.is_multiple_of(flag.word.len) {
        return Err(Error::Misaligned);
    }
    let Some((memory, word)) = memory.zip(word) else { return Ok(false) };
    match buffer {
        Lent::Source(data) => {
            engine.count(Counter::PutsMapped);
            memory.write(data);
        }
        Lent::Sink(into) => {
            engine.count(Counter::GetsMapped);
            memory.read(into);
        }
        Lent::Nothing => {}
    }
    if flag.is_set() {
        engine.count(Counter::Signals);
        flag.raise(engine, word)?;
    }
    Ok(true)
}

/// Orders the puts before it ahead of those after it, at each target. Those that go by messages
/// share one ordered lane and the retry list, so only copies need anything.
#[inline]
pub fn fence() {
    copy::release();
}

/// The memory that a peer's span names here.
fn admit<'s>(engine: &Engine<'s>, span: Span) -> Result<SharedBytes<'s>, Refusal> {
    engine.resolve_own(span).map_err(|error| match error {
        Error::StalePointer { .. } => Refusal::Stale,
        _ => Refusal::OutOfBounds,
    })
}
