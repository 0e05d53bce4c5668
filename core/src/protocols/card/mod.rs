//! Transfers by a card: cut into pieces, each with a block's key or a remote pin, a descriptor, and
//! for zero-copy a local pin.
//!
//! A piece takes all that it needs or nothing, and never waits while it holds a part. One whose
//! remote pin is refused goes by messages, and one whose local pin is refused is bounced.

mod descriptor;
mod ending;
mod posting;
mod queue;
mod shape;

use core::ops::Range;

use self::descriptor::{Descriptor, Held, Kind, Piece, Stage};
pub use self::queue::Queue;
use self::shape::Shape;
use super::transfers::{Backend, cursor, with_cursor};
use super::{Part, Protocol};
use crate::blocks::cache::{Access, Granting, Holds, Payer, Pinnable};
use crate::blocks::copy::Update;
use crate::counter::Counter;
use crate::engine::operations::Ticket;
use crate::error::{Error, Result};
use crate::fmt::warning;
use crate::protocol_set::Protocols;
use crate::protocols::Worker;
use crate::protocols::firehose::{self, remote::RemotePins};
use crate::protocols::keys::{self, Route};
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
    poll: Some(|worker, _, _| posting::poll(worker) + keys::poll(worker)),
    cancel: Some(|worker, lost| match lost {
        Some(peer) => ending::fail_towards(worker, peer, worker.loss_of(peer)),
        None => ending::close(worker),
    }),
    peer_lost: Some(|worker, _| keys::peer_lost(worker)),
    close: Some(keys::close),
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
    let has_own_share = pins.remote.budget.loopback && pins.remote.share != 0;
    worker.table.install(&HOOKS);
    let generations = worker.shared.platform.generations(setup.rank);
    worker.memory.are_segments_pinnable = can.contains(Capabilities::SEGMENTS)
        && generations.is_none_or(|generations| keys::open(worker, generations).is_some());
    worker.transfers.backend = Some(&BACKEND);
    worker.transfers.backend_has_atomics = can.contains(Capabilities::ATOMICS)
        && worker.memory.are_segments_pinnable
        && has_own_share
        && !setup.force_messages;
    Ok(())
}

fn queue<'w, 's>(worker: &'w mut Worker<'s>) -> Option<&'w mut Queue<'s>> {
    worker.card.as_deref_mut()
}

/// Whether pins or pieces are in flight that will make room for a rank's regions: its own or, if it
/// has no shelf, any rank's.
#[inline]
pub fn is_busy_with(worker: &Worker<'_>, rank: usize) -> bool {
    let Some(pins) = worker.pins.as_deref().filter(|it| it.remote.share != 0) else { return false };
    let rank = Some(rank).filter(|&rank| !pins.remote.shelf(rank).is_empty());
    pins.is_busy_with(rank) || worker.card.as_ref().is_some_and(|it| it.busy_rank(rank).is_some())
}

fn carries(worker: &Worker<'_>, target: Span) -> bool {
    let rank = target.rank as usize;
    let has_keys = !target.is_exposed() && worker.keys.is_some();
    let has_room = |it: &RemotePins<'_>| it.share != 0 || (has_keys && it.budget.blocks.bytes != 0);
    target.len != 0
        && (target.is_exposed() || worker.memory.are_segments_pinnable)
        && rank != worker.rank()
        && !worker.shared.setup.force_messages
        && worker.pins.as_ref().is_some_and(|pins| has_room(&pins.remote))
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
    let (target, route) = keys::find(worker, target)?;
    let mut held = Held { key: route.key(), ..Held::default() };
    let piece = Piece { ticket, target, offset: rest.start, len: rest.len(), ..Piece::default() };
    let shape = prepare(worker, piece, route, update, &mut held);
    let shape = shape.inspect_err(|_| ending::release(worker, held))?;
    open(worker, shape, held);
    Ok(shape.piece.len)
}

/// Shapes the front of a piece, and takes the pins that it needs. With no remote one, it goes by
/// messages.
fn prepare(
    worker: &mut Worker<'_>,
    piece: Piece,
    route: Route,
    update: Option<Update>,
    held: &mut Held,
) -> Result<Shape> {
    if let (Route::Refused(error), Some(_)) = (route, update) {
        return Err(error);
    }
    let (mut shape, local) = plan(worker, piece, route, update, held).ok_or(Error::OutOfBounds)?;
    if !has_descriptors(worker, &shape) {
        return Err(Error::WouldBlock);
    }
    let Piece { ticket, target, offset, len, .. } = shape.piece;
    let mut is_hit = held.key.is_some();
    if matches!(route, Route::Firehose) {
        match firehose::hold(worker, &target.part(offset as u64, len as u64), None) {
            Ok(found) => (held.remote, is_hit) = (found.holds, !found.sent_move),
            Err(Error::Exhausted { .. }) if is_busy_with(worker, target.rank as usize) => {
                return Err(Error::WouldBlock);
            }
            Err(Error::Exhausted { .. } | Error::OutOfBounds) if update.is_none() => {
                return Ok(shape);
            }
            Err(error) => return Err(error),
        }
    }
    if let Some(memory) = local {
        match pin_locally(worker, ticket, memory)? {
            Some(holds) => held.local = holds,
            None => shape = shape.bounced(),
        }
        if !has_descriptors(worker, &shape) {
            return Err(Error::WouldBlock);
        }
    }
    if is_hit {
        worker.count(Counter::RemoteHits);
    }
    Ok(shape)
}

/// The front of a piece, and the local memory that has yet to be pinned for it.
fn plan(
    worker: &mut Worker<'_>,
    mut piece: Piece,
    route: Route,
    update: Option<Update>,
    held: &mut Held,
) -> Option<(Shape, Option<Pinnable<'static>>)> {
    let (pins, frame) = (worker.pins.as_deref()?, worker.shared.geometry.max_frame());
    let (record, cursor) =
        worker.engine.records.with_state(worker.client.slots.cursors, piece.ticket)?;
    let (budget, limits) = (pins.remote.budget, worker.card.as_ref()?.limits());
    let local = record.locate(piece.offset..piece.offset + piece.len)?;
    let (local, must_bounce) =
        (local.cast::<u8>().as_ptr().expose_provenance(), cursor.must_bounce);
    let (action, access) = match update {
        Some(update) => (Action::Atomic(update), Access::Write),
        None if record.is_sink() => (Action::Get, Access::Write),
        None => (Action::Put, Access::Read),
    };
    match route {
        Route::Refused(_) => return Some((Shape::plain(limits, action, piece), None)),
        Route::Key(_) => {}
        Route::Firehose => {
            // Cuts fall at the same places whatever the transfer, so that its regions serve others.
            let window = firehose::most_pages(&pins.remote, frame) * budget.page;
            let start = piece.target.offset() + piece.offset as u64;
            piece.len = piece.len.min(window - (start % window as u64) as usize);
        }
    }
    piece.len = piece.len.min(limits.longest);
    let (firehose, whole) =
        (pins.holder.firehose(), Shape::new(limits, action, piece, local, usize::MAX));
    if whole.is_zero_copy()
        && let Some(holds) = keys::hold_own(worker, local, piece.len)
    {
        (held.local, held.is_own_block) = (holds, true);
        return Some((whole, None));
    }
    let shape = Shape::new(limits, action, piece, local, budget.region_bytes - local % budget.page);
    let shape = if must_bounce { shape.bounced() } else { shape };
    Some((shape, shape.is_zero_copy().then(|| firehose.recognise(local, shape.piece.len, access))))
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
fn open(worker: &mut Worker<'_>, shape: Shape, held: Held) -> Option<()> {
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
    let id = queue.take(kind, Descriptor { run, held, ..common })?;
    if let Some(run) = direct {
        let half = Descriptor { run, held, other_half: Some(id), ..common };
        queue.at(id).other_half = queue.take(Kind::DirectHalf, half);
    }
    queue.waiting.push(id);
    let (record, cursor) = with_cursor(worker, piece.ticket)?;
    record.expect_one();
    (cursor.pieces, cursor.borrowers) = (cursor.pieces + 1, cursor.borrowers + 1);
    worker.ledger.begin(1);
    worker.keep_polling();
    posting::advance(worker, id).map(drop)
}
