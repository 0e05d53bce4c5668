//! Transfers by a card: cut into pieces, each with a remote pin, a descriptor, and for zero-copy a
//! local pin.
//!
//! A piece takes all that it needs or nothing, and never waits while it holds a part. One whose
//! remote pin is refused goes by messages, and one whose local pin is refused is bounced.

mod ending;
mod posting;
mod shape;

use core::ops::Range;

pub use self::ending::{cancel, close, fail_towards};
pub use self::posting::poll;
use self::shape::Shape;
use super::cursor::cursor;
use crate::blocks::cache::{Access, Granting, Holds, Payer, Pinnable};
use crate::blocks::copy::Update;
use crate::blocks::generations;
use crate::engine::Engine;
use crate::engine::counters::Counter;
use crate::engine::descriptors::Ticket;
use crate::engine::pins::Pins;
use crate::engine::pins::descriptor::{Descriptor, Kind, Piece, Stage};
use crate::engine::pins::queue::Queue;
use crate::engine::regions::Span;
use crate::error::{Error, Result};
use crate::protocols::moves;
use crate::transport::card::Action;

fn queue<'e, 's>(engine: &'e mut Engine<'s>) -> Option<&'e mut Queue<'s>> {
    engine.pins.as_deref_mut()?.queue.as_deref_mut()
}

/// Whether a card carries transfers to a span.
pub fn applies(engine: &Engine<'_>, target: Span) -> bool {
    let rank = target.rank as usize;
    let reaches = |pins: &Pins<'_>| {
        pins.remote.share != 0 && pins.queue.as_ref().is_some_and(|queue| queue.reaches(rank))
    };
    target.len != 0
        && (target.is_exposed() || engine.pinnable_segment().is_some())
        && rank != engine.rank()
        && !engine.shared.setup.force_messages
        && engine.pins.as_deref().is_some_and(reaches)
}

/// Hands the front of the rest of a transfer to the card, and says how many bytes that was. With
/// an update, it is an atomic, whose old value is the transfer's data.
pub fn issue(
    engine: &mut Engine<'_>,
    ticket: Ticket,
    target: Span,
    rest: Range<usize>,
    update: Option<Update>,
) -> Result<usize> {
    let (mut shape, local) =
        plan(engine, ticket, target, rest, update).ok_or(Error::OutOfBounds)?;
    let Piece { offset, len, .. } = shape.piece;
    let is_busy = |engine: &Engine<'_>| {
        engine.pins.as_ref().is_some_and(|it| it.is_busy_with(target.rank as usize))
    };
    if !has_descriptors(engine, &shape) {
        return Err(Error::WouldBlock);
    }
    let held =
        match moves::hold(engine, to_pin(engine, target).part(offset as u64, len as u64), None) {
            Err(Error::Exhausted { .. }) if is_busy(engine) => return Err(Error::WouldBlock),
            Err(Error::Exhausted { .. } | Error::OutOfBounds) if update.is_none() => {
                open(engine, shape, Holds::default(), Holds::default());
                return Ok(len);
            }
            held => held?,
        };
    let pinned = match local.map(|memory| pin_locally(engine, ticket, memory)) {
        None => Ok(Holds::default()),
        Some(Ok(Some(holds))) => Ok(holds),
        Some(Ok(None)) => {
            shape = shape.bounced();
            has_descriptors(engine, &shape).then(Holds::default).ok_or(Error::WouldBlock)
        }
        Some(Err(error)) => Err(error),
    };
    let release = |_: &Error| engine.pins.iter().for_each(|pins| pins.remote.release(held.holds));
    let local = pinned.inspect_err(release)?;
    if !held.sent_move {
        engine.count(Counter::RemoteHits);
    }
    open(engine, shape, held.holds, local);
    Ok(shape.piece.len)
}

/// The span by which a checked target is pinned. Pins are cached by generation, so symmetric
/// blocks, which their owner need not check again, go as the whole segment and share its pins.
fn to_pin(engine: &Engine<'_>, target: Span) -> Span {
    let is_shared = !target.is_exposed()
        && generations::Kind::of(target.generation) == generations::Kind::Symmetric
        && engine.shared.platform.generations(engine.rank()).is_some();
    if is_shared { Span { generation: 0, ..target } } else { target }
}

/// The next piece, and the local memory that it needs pinned.
fn plan(
    engine: &mut Engine<'_>,
    ticket: Ticket,
    target: Span,
    rest: Range<usize>,
    update: Option<Update>,
) -> Option<(Shape, Option<Pinnable<'static>>)> {
    let (pins, record) = (engine.pins.as_deref()?, engine.records.get(ticket)?);
    let (budget, limits) = (pins.remote.budget, pins.queue.as_ref()?.limits);
    let offset = rest.start;
    let local = record.locate(rest.clone())?.cast::<u8>().as_ptr().expose_provenance();
    // Cuts fall at the same places whatever the transfer, so that its regions serve others too.
    let window = moves::most_pages(&pins.remote, engine.shared.geometry.max_frame()) * budget.page;
    let to_cut = window - ((target.offset() + offset as u64) % window as u64) as usize;
    let len = rest.len().min(to_cut).min(limits.longest);
    let piece = Piece { ticket, target, offset, len, ..Piece::default() };
    let (action, access) = match update {
        Some(update) => (Action::Atomic(update), Access::Write),
        None if record.is_sink() => (Action::Get, Access::Write),
        None => (Action::Put, Access::Read),
    };
    let most_local = budget.region_bytes - local % budget.page;
    let shape = Shape::new(limits, action, piece, local, most_local);
    let shape = if cursor(record).must_bounce != 0 { shape.bounced() } else { shape };
    let memory = || pins.holder.firehose().recognise(local, shape.piece.len, access);
    Some((shape, shape.is_zero_copy().then(memory)))
}

fn has_descriptors(engine: &mut Engine<'_>, shape: &Shape) -> bool {
    queue(engine).is_some_and(|it| {
        it.has(shape.kind) && (shape.direct.is_none() || it.has(Kind::DirectHalf))
    })
}

/// `None` means that the rest of the transfer has to be bounced.
fn pin_locally(
    engine: &mut Engine<'_>,
    ticket: Ticket,
    memory: Pinnable<'_>,
) -> Result<Option<Holds>> {
    let pins = engine.pins.as_deref_mut().ok_or(Error::OutOfBounds)?;
    match pins.holder.acquire(memory, Payer::Victim) {
        Ok(holds) => Ok(Some(holds)),
        // Our own pieces have the room, and will give it back.
        Err(Error::Exhausted { .. }) if pins.queue.as_ref().is_some_and(|it| it.in_use() != 0) => {
            Err(Error::WouldBlock)
        }
        Err(_) => {
            engine.records.get(ticket).into_iter().for_each(|it| cursor(it).must_bounce = 1);
            Ok(None)
        }
    }
}

/// Takes the descriptors, which are there, and posts the piece if it can.
fn open(engine: &mut Engine<'_>, shape: Shape, remote: Holds, local: Holds) -> Option<()> {
    let Shape { kind, action, piece, run, direct, .. } = shape;
    let common = Descriptor {
        stage: Stage::Waiting,
        callbacks: Some(ending::callbacks(&shape)),
        action: Some(action),
        piece,
        borrows: true,
        ..Descriptor::default()
    };
    let queue = queue(engine)?;
    let id = queue.take(kind, Descriptor { run, remote, local, ..common })?;
    if let Some(run) = direct {
        let half = Descriptor { run, local, other_half: Some(id), ..common };
        queue.at(id).other_half = queue.take(Kind::DirectHalf, half);
    }
    queue.pieces[piece.target.rank as usize] += 1;
    queue.waiting.push(id);
    let record = engine.records.get(piece.ticket)?;
    record.outstanding += 1;
    cursor(record).pieces += 1;
    cursor(record).borrowers += 1;
    engine.ledger.begin(1);
    engine.keep_looking();
    posting::advance(engine, id).map(drop)
}
