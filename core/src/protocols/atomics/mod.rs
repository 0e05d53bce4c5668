//! Remote atomics.
//!
//! A processor's atomics are coherent with every other's on the same memory, so an initiator that
//! maps a word and an owner that is sent a request serve it in one way. A card's are coherent only
//! with that card's, so a domain that uses the card uses it from every rank, the owner's too.

mod service;

use bytemuck::{Pod, Zeroable, bytes_of};

use super::operations::Kind;
use super::transfers::{Path, Transfer, chunker, cursor, order, planner};
use super::{Bytes, Part, Protocol};
use crate::blocks::copy::{Change, SharedBytes, Update};
use crate::blocks::number::Class;
use crate::counter::Counter;
use crate::engine::frame::Tag;
use crate::engine::operations::{self, Slots, Ticket};
use crate::engine::setup::Setup;
use crate::engine::wire::Place;
use crate::error::{Error, Result};
use crate::protocol_set::Protocols;
use crate::protocols::Worker;
use crate::protocols::memory::Span;
use crate::transport::ring::Geometry;

pub static HOOKS: Protocol = Protocol {
    bytes: Some(bytes),
    share: Some(|client, carver| {
        client.slots.updates = Slots::carve(client.descriptors?, carver)?;
        Some(())
    }),
    receive: Some(|worker, _, frame| service::receive(worker, frame)),
    ..Protocol::new(Part::Atomics)
};

static BY_PROCESSOR: Kind = Kind { resume, close: Some(planner::close) };
pub static BY_CARD: Kind = Kind { resume: resume_by_card, close: Some(planner::close) };

pub const fn bytes(setup: &Setup, _: Geometry) -> Bytes {
    Bytes { client: Slots::<Update>::room_for(setup), ..Bytes::NONE }
}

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

/// An update's change and class, as a request's tag has them.
fn encode(update: Update) -> u16 {
    update.change as u16 | (update.class as u16) << 8
}

fn decode(number: u16, operand: u64, expected: u64) -> Option<Update> {
    let [change, class] = number.to_le_bytes().map(usize::from);
    Some(Update {
        change: *Change::ALL.get(change)?,
        operand,
        expected,
        class: *Class::ALL.get(class)?,
    })
}

/// Whether a card could make that change to a number.
pub fn suits_a_card(change: Change, class: Class) -> bool {
    !matches!(
        (change, class),
        (Change::Multiply | Change::Min | Change::Max, _) | (Change::Add, Class::Float)
    )
}

/// Whether this context's card has atomics on every rank's memory, its own included.
pub fn has_card(worker: &Worker<'_>) -> bool {
    worker.transfers.backend_has_atomics
}

/// Whether some rank's segment is out of this processor's reach.
pub fn has_use_for_card(worker: &Worker<'_>) -> bool {
    (0..worker.ranks).any(|rank| worker.shared.platform.segment(rank).is_none())
}

/// The mapped path: a bounds check and an instruction. It gives the old bits if it applied.
#[cfg_attr(not(target_os = "none"), inline(always))]
pub fn apply_directly(worker: &Worker<'_>, word: Span, update: Update) -> Option<u64> {
    let (memory, watchers) = worker.memory.direct_word(word)?;
    let old = apply_and_wake(worker, memory, update, || {
        worker.memory.wake(word.rank as usize, watchers)
    })?;
    worker.count(Counter::AtomicsMapped);
    Some(old)
}

fn apply(worker: &Worker<'_>, word: &Span, memory: SharedBytes<'_>, update: Update) -> Option<u64> {
    apply_and_wake(worker, memory, update, || worker.memory.wake_watchers(word.rank as usize))
}

#[inline(always)]
fn apply_and_wake(
    worker: &Worker<'_>,
    memory: SharedBytes<'_>,
    update: Update,
    wake: impl FnOnce(),
) -> Option<u64> {
    let old = worker.memory.fences.update(memory.word()?, update);
    if update.change != Change::Get {
        wake();
    }
    Some(old)
}

/// Checks an operation, and carries it out if this processor can, now. `None` leaves it for
/// [`launch`].
pub fn try_apply(
    worker: &Worker<'_>,
    word: &Span,
    update: Update,
    by_card: bool,
) -> Result<Option<u64>> {
    worker.table.require(Part::Atomics)?;
    let may_be_mapped = worker.memory.resolve(worker, word)?.is_some() || word.is_exposed();
    worker.wire.require(word.rank as usize, Protocols::ATOMICS)?;
    if !word.is_aligned() {
        return Err(Error::Misaligned);
    }
    if by_card && !has_card(worker) {
        return Err(Error::CardFailed { rank: word.rank as usize });
    }
    worker.memory.fences.before_get();
    if by_card || !may_be_mapped || order::is_fenced(worker, word.rank as usize) {
        return Ok(None);
    }
    apply_if_mapped(worker, word, update)
}

fn apply_if_mapped(worker: &Worker<'_>, word: &Span, update: Update) -> Result<Option<u64>> {
    let Some(memory) = worker.memory.open_word(worker, word)? else { return Ok(None) };
    let old = apply(worker, word, memory.bytes(), update).ok_or(Error::Misaligned)?;
    worker.count(Counter::AtomicsMapped);
    Ok(Some(old))
}

/// Starts a checked operation, whose old value goes to the record's loan. Fences order it as a put.
pub fn launch(worker: &mut Worker<'_>, ticket: Ticket, word: &Span, update: Update, by_card: bool) {
    let kind =
        worker.transfers.backend.filter(|_| by_card).map_or(&BY_PROCESSOR, |card| card.atomic);
    planner::prepare(worker, ticket, &Transfer::plain(*word), true, kind);
    worker.engine.records.attach(worker.client.slots.updates, ticket, update);
    operations::launch(worker, ticket, word.rank as usize);
}

fn operation_of(worker: &mut Worker<'_>, ticket: Ticket) -> Option<(Span, Update)> {
    let update = *worker.engine.records.state(worker.client.slots.updates, ticket)?;
    Some((cursor(worker, ticket)?.transfer.target, update))
}

fn resume_by_card(worker: &mut Worker<'_>, ticket: Ticket, peer: usize) -> Result<()> {
    let Some(((word, update), backend)) =
        operation_of(worker, ticket).zip(worker.transfers.backend)
    else {
        return Ok(());
    };
    planner::take_path(worker, ticket, peer, Path::Backend)?;
    (backend.issue)(worker, ticket, word, 0..word.len as usize, Some(update))?;
    worker.count(Counter::AtomicsByCard);
    Ok(())
}

fn resume(worker: &mut Worker<'_>, ticket: Ticket, peer: usize) -> Result<()> {
    let Some((word, update)) = operation_of(worker, ticket) else { return Ok(()) };
    let path =
        if worker.memory.open_word(worker, &word)?.is_some() { Path::Copy } else { Path::Messages };
    planner::take_path(worker, ticket, peer, path)?;
    if path == Path::Copy
        && let Some(old) = apply_if_mapped(worker, &word, update)?
    {
        return land(worker, ticket, old).ok_or(Error::OutOfBounds);
    }
    let Update { operand, expected, .. } = update;
    let (tag, request) = (
        Tag::new(PROTOCOL, REQUEST, 0, encode(update)),
        Request { ticket, word, operand, expected },
    );
    let mut send = |place| worker.wire.send(peer, place, tag, &[bytes_of(&request)]);
    // A new request may share its packet with others.
    send(Place::Request).or_else(|_| send(Place::Retry))?;
    chunker::expect_answer(worker, ticket);
    worker.count(Counter::AtomicsByMessage);
    Ok(())
}

fn land(worker: &mut Worker<'_>, ticket: Ticket, old: u64) -> Option<()> {
    let record = worker.records.get(ticket)?;
    let into = record.sink(0..record.len())?;
    into.copy_from_slice(old.to_le_bytes().get(..into.len())?);
    Some(())
}
