//! How pieces end: completed by the card, or cut short with their link.

use core::mem;

use super::descriptor::{Callbacks, Descriptor, Held, Id, Kind, Stage};
use super::queue;
use super::shape::{Shape, unpack};
use crate::blocks::cache::Granting;
use crate::engine::operations::{Complete, Ticket};
use crate::error::{Error, Result};
use crate::protocols::Worker;
use crate::protocols::firehose::pins::Pins;
use crate::protocols::keys;
use crate::protocols::transfers::{cursor, order, release_if_unused};
use crate::transport::presence::Life;

pub(super) fn callbacks(shape: &Shape) -> &'static Callbacks {
    match shape.kind {
        _ if shape.direct.is_some() => {
            &Callbacks { complete: complete_half, unpack: Some(unpack), free: free_both }
        }
        Kind::BouncedGet | Kind::Fetch => &Callbacks { complete, unpack: Some(unpack), free },
        _ => &Callbacks { complete, unpack: None, free },
    }
}

fn complete(worker: &mut Worker<'_>, id: Id) {
    let Some(&mut Descriptor { has_failed, piece, .. }) = queue(worker).map(|it| it.at(id)) else {
        return;
    };
    let result = if has_failed { Err(failure(worker, piece.target.rank as usize)) } else { Ok(()) };
    conclude(worker, id, result);
}

/// The halves of a composed get end in either order, and the bounced one speaks for both.
fn complete_half(worker: &mut Worker<'_>, id: Id) {
    let Some(queue) = queue(worker) else { return };
    let Some(other) =
        queue.at(id).other_half.filter(|&other| queue.at(other).stage == Stage::Ended)
    else {
        return;
    };
    let (head, direct) = if id.kind == Kind::DirectHalf { (other, id) } else { (id, other) };
    queue.at(head).has_failed |= queue.at(direct).has_failed;
    complete(worker, head);
}

/// A card may hear of a peer's death before the context does.
fn failure(worker: &Worker<'_>, rank: usize) -> Error {
    let now = worker.shared.presence_of(rank);
    let is_lost = now.life == Life::Lost || now.epoch != worker.presence(rank).epoch;
    if is_lost { Error::PeerLost { rank } } else { Error::CardFailed { rank } }
}

/// Ends a piece that the card does not have. Its pins end before its buffer goes back.
pub(super) fn conclude(worker: &mut Worker<'_>, id: Id, result: Result<()>) -> Option<()> {
    let queue = worker.card.as_deref_mut()?;
    let Descriptor { callbacks, piece, stage, .. } = *queue.at(id);
    let record =
        worker.engine.records.get(piece.ticket).filter(|_| result.is_ok() && stage == Stage::Ended);
    if let Some((unpack, record)) = callbacks?.unpack.zip(record) {
        unpack(record, &piece, queue.buffer(id));
    }
    worker.memory.fences.after_get();
    (callbacks?.free)(worker, id);
    match cursor(worker, piece.ticket) {
        Some(cursor) => cursor.pieces -= 1,
        None => order::end_orphans(worker, piece.target.rank as usize, 1),
    }
    worker.settle(piece.ticket, result);
    Some(())
}

fn free_both(worker: &mut Worker<'_>, id: Id) {
    queue(worker).into_iter().for_each(|queue| queue.give_back_other_half(id));
    free(worker, id);
}

fn free(worker: &mut Worker<'_>, id: Id) {
    release_pins(worker, id);
    stop_borrowing(worker, id);
    let Some(queue) = queue(worker) else { return };
    queue.stop_waiting(id);
    queue.give_back(id);
    worker.ledger.end(1);
}

pub(super) fn release_pins(worker: &mut Worker<'_>, id: Id) {
    if let Some(held) = queue(worker).map(|queue| mem::take(&mut queue.at(id).held)) {
        release(worker, held);
    }
}

pub(super) fn release(worker: &mut Worker<'_>, held: Held) {
    if let Some(Pins { remote, holder, .. }) = worker.pins.as_deref_mut() {
        remote.release(held.remote);
        holder.release_holds(held.local);
    }
    if let Some(key) = held.key {
        keys::release(worker, key);
    }
}

pub(super) fn stop_borrowing(worker: &mut Worker<'_>, id: Id) {
    let Some(descriptor) = queue(worker).map(|queue| queue.at(id)) else { return };
    let ticket = descriptor.piece.ticket;
    if mem::take(&mut descriptor.borrows)
        && let Some(cursor) = cursor(worker, ticket)
    {
        cursor.borrowers -= 1;
        release_if_unused(worker, ticket);
    }
}

/// Ends each piece that `wanted` accepts, none of which the card has.
fn fail_where(worker: &mut Worker<'_>, error: Error, wanted: impl Fn(&Descriptor) -> bool) {
    let is_piece = |id: Id, it: &Descriptor| id.kind != Kind::DirectHalf && wanted(it);
    while let Some(id) = queue(worker).and_then(|queue| queue.find(is_piece)) {
        conclude(worker, id, Err(error));
    }
}

/// Closes the link to a rank, if anything is in flight on it, and fails all of that.
pub fn fail_towards(worker: &mut Worker<'_>, rank: usize, error: Error) {
    if let Some(queue) = worker.card.as_deref_mut().filter(|it| it.busy_rank(Some(rank)).is_some())
    {
        queue.abort(rank, &mut worker.engine.records);
        fail_where(worker, error, |it| it.piece.target.rank as usize == rank);
    }
}

/// Frees the buffer of a record that is ending early. If the card is using it, that takes closing
/// the link.
pub fn cancel(worker: &mut Worker<'_>, ticket: Ticket, rank: usize) {
    let borrows = |it: &Descriptor| it.piece.ticket == ticket && it.borrows;
    let is_in_use = |_, it: &Descriptor| borrows(it) && it.stage == Stage::Posted;
    let error = failure(worker, rank);
    if queue(worker).is_some_and(|queue| queue.find(is_in_use).is_some()) {
        fail_towards(worker, rank, error);
    } else {
        fail_where(worker, error, borrows);
    }
}

/// Stops a closing context's card, and unpins its buffers.
pub fn close(worker: &mut Worker<'_>) {
    let loss = Error::PeerLost { rank: worker.rank() };
    while let Some(rank) = queue(worker).and_then(|queue| queue.busy_rank(None)) {
        fail_towards(worker, rank, loss);
    }
    if let Some((queue, pins)) = worker.card.as_deref_mut().zip(worker.pins.as_deref_mut()) {
        queue.close(&mut pins.holder);
    }
}
