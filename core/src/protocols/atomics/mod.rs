//! Remote atomics.
//!
//! A processor's atomics are coherent with every other's on the same memory, so an initiator that
//! maps a word and an owner that is sent a request serve it in one way. A card's are coherent only
//! with that card's, so a domain that uses the card uses it from every rank, the owner's too.

mod service;

use bytemuck::{Pod, Zeroable, bytes_of};

pub use self::service::receive;
use super::transfers::cursor::{Path, cursor};
use super::transfers::{Transfer, expect_answer, native, planner};
use crate::blocks::copy::{Change, SharedBytes, Update};
use crate::blocks::number::Class;
use crate::engine::Engine;
use crate::engine::counters::Counter;
use crate::engine::descriptors::Ticket;
use crate::engine::frame::Tag;
use crate::engine::regions::Span;
use crate::engine::wire::Place;
use crate::error::{Error, Result};
use crate::transport::card::Capabilities;

pub const PROTOCOL: u8 = 4;

/// A [`Request`]. The tag's number is the rest of its update.
const REQUEST: u8 = 0;
/// An [`Answer`].
const ANSWER: u8 = 1;
/// An [`Answer`]. The tag's count is a refusal.
const REFUSAL: u8 = 2;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Request {
    ticket: Ticket,
    word: Span,
    operand: u64,
    expected: u64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Answer {
    ticket: Ticket,
    old: u64,
}

/// An update as three words, the first of which has 16 bits.
fn encode(update: Update) -> [u64; 3] {
    [update.change as u64 | (update.class as u64) << 8, update.operand, update.expected]
}

fn decode([kind, operand, expected]: [u64; 3]) -> Option<Update> {
    let (change, class) =
        (*Change::ALL.get(kind as usize & 0xFF)?, *Class::ALL.get(kind as usize >> 8)?);
    Some(Update { change, operand, expected, class })
}

/// Whether a card could make that change to a number.
pub fn suits_a_card(change: Change, class: Class) -> bool {
    !matches!(
        (change, class),
        (Change::Multiply | Change::Min | Change::Max, _) | (Change::Add, Class::Float)
    )
}

/// Whether this context's card has atomics on every rank's memory, its own included.
pub fn has_card(engine: &Engine<'_>) -> bool {
    let Some(pins) = engine.pins.as_deref() else { return false };
    let needs = Capabilities::ATOMICS | Capabilities::SEGMENTS;
    pins.queue.as_ref().is_some_and(|queue| queue.limits.capabilities.contains(needs))
        && pins.remote.budget.loopback
        && pins.remote.share != 0
        && !engine.shared.setup.force_messages
}

/// Whether some rank's segment is out of this processor's reach.
pub fn has_use_for_card(engine: &Engine<'_>) -> bool {
    (0..engine.ranks).any(|rank| engine.shared.platform.segment(rank).is_none())
}

/// The mapped path: a bounds check and an instruction. It gives the old bits if it applied.
#[inline(always)]
pub fn apply_directly(engine: &Engine<'_>, word: Span, update: Update) -> Option<u64> {
    let (memory, watchers) = engine.regions.direct_word(word)?;
    let old = apply_and_wake(engine, memory, update, || engine.wake(word.rank as usize, watchers))?;
    engine.count(Counter::AtomicsMapped);
    Some(old)
}

fn apply(engine: &Engine<'_>, word: Span, memory: SharedBytes<'_>, update: Update) -> Option<u64> {
    apply_and_wake(engine, memory, update, || engine.wake_watchers(word.rank as usize))
}

#[inline(always)]
fn apply_and_wake(
    engine: &Engine<'_>,
    memory: SharedBytes<'_>,
    update: Update,
    wake: impl FnOnce(),
) -> Option<u64> {
    let old = engine.fences.update(memory.word()?, update);
    if update.change != Change::Get {
        wake();
    }
    Some(old)
}

/// Checks an operation, and carries it out if this processor can, now. `None` leaves it for
/// [`launch`].
pub fn try_apply(
    engine: &Engine<'_>,
    word: Span,
    update: Update,
    by_card: bool,
) -> Result<Option<u64>> {
    engine.resolve(word)?;
    if !word.address.is_multiple_of(word.len) {
        return Err(Error::Misaligned);
    }
    if by_card && !has_card(engine) {
        return Err(Error::CardFailed { rank: word.rank as usize });
    }
    engine.fences.before_get();
    if by_card || engine.is_fenced(word.rank as usize) {
        return Ok(None);
    }
    apply_if_mapped(engine, word, update)
}

fn apply_if_mapped(engine: &Engine<'_>, word: Span, update: Update) -> Result<Option<u64>> {
    let Some(memory) = engine.open_word(word)? else { return Ok(None) };
    let old = apply(engine, word, memory.bytes(), update).ok_or(Error::Misaligned)?;
    engine.count(Counter::AtomicsMapped);
    Ok(Some(old))
}

/// Starts a checked operation, whose old value goes to the record's loan. Fences order it as a put.
pub fn launch(engine: &mut Engine<'_>, ticket: Ticket, word: Span, update: Update, by_card: bool) {
    planner::prepare(engine, ticket, Transfer::plain(word), true, planner::close);
    engine.records.get(ticket).into_iter().for_each(|it| cursor(it).note = encode(update));
    engine.launch(ticket, word.rank as usize, if by_card { resume_by_card } else { resume });
}

fn noted(engine: &mut Engine<'_>, ticket: Ticket) -> Option<(Span, Update)> {
    let state = cursor(engine.records.get(ticket)?);
    Some((state.transfer.target, decode(state.note)?))
}

fn resume_by_card(engine: &mut Engine<'_>, ticket: Ticket, peer: usize) -> Result<()> {
    let Some((word, update)) = noted(engine, ticket) else { return Ok(()) };
    planner::take_path(engine, ticket, peer, Path::CARD)?;
    native::issue(engine, ticket, word, 0..word.len as usize, Some(update))?;
    engine.count(Counter::AtomicsByCard);
    Ok(())
}

fn resume(engine: &mut Engine<'_>, ticket: Ticket, peer: usize) -> Result<()> {
    let Some((word, update)) = noted(engine, ticket) else { return Ok(()) };
    let path = if engine.open_word(word)?.is_some() { Path::COPY } else { Path::MESSAGES };
    planner::take_path(engine, ticket, peer, path)?;
    if let Some(old) = apply_if_mapped(engine, word, update)? {
        return land(engine, ticket, old).ok_or(Error::OutOfBounds);
    }
    let [kind, operand, expected] = encode(update);
    let (tag, request) =
        (Tag::new(PROTOCOL, REQUEST, 0, kind as u16), Request { ticket, word, operand, expected });
    let mut send = |place| engine.wire.send(peer, place, tag, &[bytes_of(&request)]);
    // A new request may share its packet with others.
    send(Place::Request).or_else(|_| send(Place::Retry))?;
    engine.records.get(ticket).into_iter().for_each(expect_answer);
    engine.count(Counter::AtomicsByMessage);
    Ok(())
}

fn land(engine: &mut Engine<'_>, ticket: Ticket, old: u64) -> Option<()> {
    let record = engine.records.get(ticket)?;
    let into = record.sink(0..record.len())?;
    into.copy_from_slice(old.to_le_bytes().get(..into.len())?);
    Some(())
}
