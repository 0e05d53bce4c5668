//! Transfers by a card: cut into pieces, each with a remote pin, a descriptor, and for zero-copy a
//! local pin.
//!
//! A piece takes all that it needs or nothing, and never waits while it holds a part. One whose
//! remote pin is refused goes by messages, and one whose local pin is refused is bounced.

mod descriptor;
mod ending;
mod posting;
mod queue;
mod shape;

use core::ops::Range;

use self::descriptor::{Descriptor, Kind, Piece, Stage};
pub use self::queue::Queue;
use self::shape::Shape;
use super::transfers::{Backend, cursor, with_cursor};
use super::{Part, Protocol};
use crate::blocks::cache::{Access, Granting, Holds, Payer, Pinnable};
use crate::blocks::copy::Update;
use crate::blocks::generations;
use crate::counter::Counter;
use crate::engine::operations::Ticket;
use crate::error::{Error, Result};
use crate::fmt::warning;
use crate::protocol_set::Protocols;
use crate::protocols::Worker;
use crate::protocols::firehose;
use crate::protocols::memory::Span;
use crate::transport::card::{Action, Capabilities};
use crate::transport::platform::CardPort;

/// Attaches the card that the platform supplies, if there is one.
pub static FROM_NETWORK: Protocol = Protocol {
    open: Some(|worker, opening| {
        let port = opening.card.take().filter(|_| worker.pins.is_some());
        if port.is_some_and(|port| attach(worker, port).is_err()) {
            warning!(
                "context {} cannot pin its bounce buffers, so transfers go by messages",
                worker.context
            );
        }
        Some(())
    }),
    ..Protocol::new(Part::Card)
};

static HOOKS: Protocol = Protocol {
    poll: Some(|worker, _, _| posting::poll(worker)),
    cancel: Some(|worker, lost| match lost {
        Some(peer) => ending::fail_towards(worker, peer, worker.loss_of(peer)),
        None => ending::close(worker),
    }),
    ..Protocol::new(Part::Card)
};

static BACKEND: Backend = Backend {
    carries,
    issue,
    atomic: &super::atomics::BY_CARD,
    cancel: ending::cancel,
    knows_bounds,
};

/// Makes a card the back end of a context's transfers.
pub fn attach<'s>(worker: &mut Worker<'s>, port: CardPort<'s>) -> Result<()> {
    let setup = worker.shared.setup;
    let pins = worker.pins.as_deref_mut().ok_or(Error::NoPinner { rank: setup.rank })?;
    if worker.card.is_some() {
        return Err(Error::InvalidSetup("the context has a card already"));
    }
    let can =
        worker.card.insert(Queue::open(port, setup.ranks, &mut pins.holder)?).limits().capabilities;
    worker.table.install(&HOOKS);
    worker.memory.are_segments_pinnable = can.contains(Capabilities::SEGMENTS);
    worker.transfers.backend = Some(&BACKEND);
    worker.transfers.backend_has_atomics = can
        .contains(Capabilities::ATOMICS | Capabilities::SEGMENTS)
        && pins.remote.budget.loopback
        && pins.remote.share != 0
        && !setup.force_messages;
    Ok(())
}

fn queue<'w, 's>(worker: &'w mut Worker<'s>) -> Option<&'w mut Queue<'s>> {
    worker.card.as_deref_mut()
}

/// Whether pins or pieces are in flight to a rank, which will let go of its regions.
#[inline]
pub fn is_busy_with(worker: &Worker<'_>, rank: usize) -> bool {
    worker.pins.as_ref().is_some_and(|pins| pins.is_busy_with(rank))
        || worker.card.as_ref().is_some_and(|queue| queue.pieces[rank] != 0)
}

fn carries(worker: &Worker<'_>, target: Span) -> bool {
    let rank = target.rank as usize;
    target.len != 0
        && (target.is_exposed() || worker.memory.are_segments_pinnable)
        && rank != worker.rank()
        && !worker.shared.setup.force_messages
        && worker.pins.as_ref().is_some_and(|pins| pins.remote.share != 0)
        && worker.card.as_ref().is_some_and(|queue| queue.reaches(rank))
        && worker.wire.require(rank, Protocols::FIREHOSE).is_ok()
}

/// Any grant of an exposure that is still cached has its bounds.
fn knows_bounds(worker: &Worker<'_>, span: Span) -> bool {
    let Ok((remote, pages)) = firehose::check(worker, &span.part(0, 1)) else { return false };
    let Some(holds) = firehose::find(remote, pages, span.generation) else { return false };
    let found = remote.locate(holds, &span, Access::Read);
    remote.release(holds);
    matches!(found, Some(Ok(_)))
}

/// Hands the front of the rest of a transfer to the card, and says how many bytes that was. With
/// an update, it is an atomic, whose old value is the transfer's data.
fn issue(
    worker: &mut Worker<'_>,
    ticket: Ticket,
    target: Span,
    rest: Range<usize>,
    update: Option<Update>,
) -> Result<usize> {
    let (mut shape, local) =
        plan(worker, ticket, target, rest, update).ok_or(Error::OutOfBounds)?;
    let Piece { offset, len, .. } = shape.piece;
    if !has_descriptors(worker, &shape) {
        return Err(Error::WouldBlock);
    }
    let held =
        match firehose::hold(worker, &to_pin(worker, target).part(offset as u64, len as u64), None)
        {
            Err(Error::Exhausted { .. }) if is_busy_with(worker, target.rank as usize) => {
                return Err(Error::WouldBlock);
            }
            Err(Error::Exhausted { .. } | Error::OutOfBounds) if update.is_none() => {
                open(worker, shape, Holds::default(), Holds::default());
                return Ok(len);
            }
            held => held?,
        };
    let pinned = match local.map(|memory| pin_locally(worker, ticket, memory)) {
        None => Ok(Holds::default()),
        Some(Ok(Some(holds))) => Ok(holds),
        Some(Ok(None)) => {
            shape = shape.bounced();
            has_descriptors(worker, &shape).then(Holds::default).ok_or(Error::WouldBlock)
        }
        Some(Err(error)) => Err(error),
    };
    let release = |_: &Error| worker.pins.iter().for_each(|pins| pins.remote.release(held.holds));
    let local = pinned.inspect_err(release)?;
    if !held.sent_move {
        worker.count(Counter::RemoteHits);
    }
    open(worker, shape, held.holds, local);
    Ok(shape.piece.len)
}

/// The span by which a checked target is pinned. Pins are cached by generation, so symmetric
/// blocks, which their owner need not check again, go as the whole segment and share its pins.
fn to_pin(worker: &Worker<'_>, target: Span) -> Span {
    let is_shared = !target.is_exposed()
        && generations::Kind::of(target.generation) == generations::Kind::Symmetric
        && worker.shared.platform.generations(worker.rank()).is_some();
    if is_shared { Span { generation: 0, ..target } } else { target }
}

/// The next piece, and the local memory that it needs pinned.
fn plan(
    worker: &mut Worker<'_>,
    ticket: Ticket,
    target: Span,
    rest: Range<usize>,
    update: Option<Update>,
) -> Option<(Shape, Option<Pinnable<'static>>)> {
    let (pins, frame) = (worker.pins.as_deref()?, worker.shared.geometry.max_frame());
    let (record, cursor) = worker.engine.records.with_state(worker.client.slots.cursors, ticket)?;
    let (budget, limits) = (pins.remote.budget, worker.card.as_ref()?.limits());
    let offset = rest.start;
    let local = record.locate(rest.clone())?.cast::<u8>().as_ptr().expose_provenance();
    // Cuts fall at the same places whatever the transfer, so that its regions serve others too.
    let window = firehose::most_pages(&pins.remote, frame) * budget.page;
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
    let shape = if cursor.must_bounce { shape.bounced() } else { shape };
    let memory = || pins.holder.firehose().recognise(local, shape.piece.len, access);
    Some((shape, shape.is_zero_copy().then(memory)))
}

fn has_descriptors(worker: &mut Worker<'_>, shape: &Shape) -> bool {
    queue(worker).is_some_and(|it| {
        it.has(shape.kind) && (shape.direct.is_none() || it.has(Kind::DirectHalf))
    })
}

/// `None` means that the rest of the transfer has to be bounced.
fn pin_locally(
    worker: &mut Worker<'_>,
    ticket: Ticket,
    memory: Pinnable<'_>,
) -> Result<Option<Holds>> {
    let pins = worker.pins.as_deref_mut().ok_or(Error::OutOfBounds)?;
    match pins.holder.acquire(memory, Payer::Victim) {
        Ok(holds) => Ok(Some(holds)),
        // Our own pieces have the room, and will give it back.
        Err(Error::Exhausted { .. }) if worker.card.as_ref().is_some_and(|it| it.in_use() != 0) => {
            Err(Error::WouldBlock)
        }
        Err(_) => {
            cursor(worker, ticket).ok_or(Error::OutOfBounds)?.must_bounce = true;
            Ok(None)
        }
    }
}

/// Takes the descriptors, which are there, and posts the piece if it can.
fn open(worker: &mut Worker<'_>, shape: Shape, remote: Holds, local: Holds) -> Option<()> {
    let Shape { kind, action, piece, run, direct, .. } = shape;
    let common = Descriptor {
        stage: Stage::Waiting,
        callbacks: Some(ending::callbacks(&shape)),
        action: Some(action),
        piece,
        borrows: true,
        ..Descriptor::default()
    };
    let queue = queue(worker)?;
    let id = queue.take(kind, Descriptor { run, remote, local, ..common })?;
    if let Some(run) = direct {
        let half = Descriptor { run, local, other_half: Some(id), ..common };
        queue.at(id).other_half = queue.take(Kind::DirectHalf, half);
    }
    queue.pieces[piece.target.rank as usize] += 1;
    queue.waiting.push(id);
    let (record, cursor) = with_cursor(worker, piece.ticket)?;
    record.expect_one();
    (cursor.pieces, cursor.borrowers) = (cursor.pieces + 1, cursor.borrowers + 1);
    worker.ledger.begin(1);
    worker.keep_polling();
    posting::advance(worker, id).map(drop)
}
