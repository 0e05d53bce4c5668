//! How pieces end: completed by the card, or cut short with their link.

use core::mem;

use super::super::cursor::{cursor, release_if_unused};
use super::queue;
use super::shape::{Shape, unpack};
use crate::blocks::cache::Granting;
use crate::engine::Engine;
use crate::engine::descriptors::Ticket;
use crate::engine::pins::Pins;
use crate::engine::pins::descriptor::{Callbacks, Descriptor, Id, Kind, Stage};
use crate::error::{Error, Result};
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

fn complete(engine: &mut Engine<'_>, id: Id) {
    let Some(&mut Descriptor { has_failed, piece, .. }) = queue(engine).map(|it| it.at(id)) else {
        return;
    };
    let result = if has_failed { Err(failure(engine, piece.target.rank as usize)) } else { Ok(()) };
    conclude(engine, id, result);
}

/// The halves of a composed get end in either order, and the bounced one speaks for both.
fn complete_half(engine: &mut Engine<'_>, id: Id) {
    let Some(queue) = queue(engine) else { return };
    let Some(other) =
        queue.at(id).other_half.filter(|&other| queue.at(other).stage == Stage::Ended)
    else {
        return;
    };
    let (head, direct) = if id.kind == Kind::DirectHalf { (other, id) } else { (id, other) };
    queue.at(head).has_failed |= queue.at(direct).has_failed;
    complete(engine, head);
}

/// A card may hear of a peer's death before the context does.
fn failure(engine: &Engine<'_>, rank: usize) -> Error {
    let now = engine.shared.presence_of(rank);
    let is_lost = now.life == Life::Lost || now.epoch != engine.presence(rank).epoch;
    if is_lost { Error::PeerLost { rank } } else { Error::CardFailed { rank } }
}

/// Ends a piece that the card does not have. Its pins end before its buffer goes back.
pub(super) fn conclude(engine: &mut Engine<'_>, id: Id, result: Result<()>) -> Option<()> {
    let queue = engine.pins.as_deref_mut()?.queue.as_deref_mut()?;
    let Descriptor { callbacks, piece, stage, .. } = *queue.at(id);
    let record =
        engine.records.get(piece.ticket).filter(|_| result.is_ok() && stage == Stage::Ended);
    if let Some((unpack, record)) = callbacks?.unpack.zip(record) {
        unpack(record, &piece, queue.buffer(id));
    }
    engine.fences.after_get();
    (callbacks?.free)(engine, id);
    match engine.records.get(piece.ticket) {
        Some(record) => cursor(record).pieces -= 1,
        None => engine.end_orphans(piece.target.rank as usize, 1),
    }
    engine.settle(piece.ticket, result);
    Some(())
}

fn free_both(engine: &mut Engine<'_>, id: Id) {
    queue(engine).into_iter().for_each(|queue| queue.give_back_other_half(id));
    free(engine, id);
}

fn free(engine: &mut Engine<'_>, id: Id) {
    release_pins(engine, id);
    stop_borrowing(engine, id);
    let Some(queue) = queue(engine) else { return };
    queue.stop_waiting(id);
    let rank = queue.give_back(id).piece.target.rank;
    queue.pieces[rank as usize] -= 1;
    engine.ledger.end(1);
}

pub(super) fn release_pins(engine: &mut Engine<'_>, id: Id) {
    let Some(Pins { queue: Some(queue), remote, holder, .. }) = engine.pins.as_deref_mut() else {
        return;
    };
    let descriptor = queue.at(id);
    remote.release(mem::take(&mut descriptor.remote));
    holder.release_holds(mem::take(&mut descriptor.local));
}

pub(super) fn stop_borrowing(engine: &mut Engine<'_>, id: Id) {
    let Some(descriptor) = queue(engine).map(|queue| queue.at(id)) else { return };
    let ticket = descriptor.piece.ticket;
    if mem::take(&mut descriptor.borrows) {
        engine.records.get(ticket).into_iter().for_each(|record| cursor(record).borrowers -= 1);
        release_if_unused(engine, ticket);
    }
}

/// Ends each piece that `wanted` accepts, none of which the card has.
fn fail_where(engine: &mut Engine<'_>, error: Error, wanted: impl Fn(&Descriptor) -> bool) {
    let is_piece = |id: Id, it: &Descriptor| id.kind != Kind::DirectHalf && wanted(it);
    while let Some(id) = queue(engine).and_then(|queue| queue.find(is_piece)) {
        conclude(engine, id, Err(error));
    }
}

/// Closes the link to a rank, if anything is in flight on it, and fails all of that.
pub fn fail_towards(engine: &mut Engine<'_>, rank: usize, error: Error) {
    if let Some(queue) =
        queue(engine).filter(|it| it.pieces.get(rank).is_some_and(|&pieces| pieces != 0))
    {
        queue.abort(rank);
        fail_where(engine, error, |it| it.piece.target.rank as usize == rank);
    }
}

/// Frees the buffer of a record that is ending early. If the card is using it, that takes closing
/// the link.
pub fn cancel(engine: &mut Engine<'_>, ticket: Ticket, rank: usize) {
    let borrows = |it: &Descriptor| it.piece.ticket == ticket && it.borrows;
    let is_in_use = |_, it: &Descriptor| borrows(it) && it.stage == Stage::Posted;
    let error = failure(engine, rank);
    if queue(engine).is_some_and(|queue| queue.find(is_in_use).is_some()) {
        fail_towards(engine, rank, error);
    } else {
        fail_where(engine, error, borrows);
    }
}

/// Stops a closing context's card, and unpins its buffers.
pub fn close(engine: &mut Engine<'_>) {
    let loss = Error::PeerLost { rank: engine.rank() };
    (0..engine.ranks).for_each(|rank| fail_towards(engine, rank, loss));
    if let Some(Pins { queue: Some(queue), holder, .. }) = engine.pins.as_deref_mut() {
        queue.close(holder);
    }
}
