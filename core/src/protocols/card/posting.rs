//! Posts pieces once their remote pins are there, and reaps them.

use super::descriptor::{Descriptor, Id, Kind, Stage};
use super::{ending, queue};
use crate::blocks::cache::Access;
use crate::counter::Counter;
use crate::error::{Error, Limit};
use crate::protocols::firehose::pins::Pins;
use crate::protocols::transfers::chunker;
use crate::protocols::{Worker, firehose, keys};
use crate::transport::card::Action;

/// Says how many pieces were posted or have ended.
pub fn poll(worker: &mut Worker<'_>) -> usize {
    if queue(worker).is_none_or(|queue| queue.in_use() == 0) {
        return 0;
    }
    let (mut done, mut at) = (0, 0);
    while let Some(queue) = worker.card.as_deref_mut()
        && let Some(id) = queue.reap(&mut worker.engine.records)
    {
        if let Some(callbacks) = queue.at(id).callbacks {
            (callbacks.complete)(worker, id);
        }
        done += 1;
    }
    while let Some(&id) = queue(worker).and_then(|queue| queue.waiting.get(at)) {
        if advance(worker, id) == Some(true) { done += 1 } else { at += 1 }
    }
    worker.keep_polling();
    done
}

/// Takes a waiting piece further, and says whether it has left the waiting list.
pub(super) fn advance(worker: &mut Worker<'_>, id: Id) -> Option<bool> {
    let (queue, Pins { remote, holder, .. }) =
        worker.card.as_deref_mut().zip(worker.pins.as_deref_mut())?;
    let descriptor = *queue.at(id);
    match descriptor.stage {
        Stage::Rerouted => return send_rest(worker, id),
        Stage::Unseated => return ask_again(worker, id),
        _ => {}
    }
    let (piece, action) = (descriptor.piece, descriptor.action?);
    let access = if action == Action::Get { Access::Read } else { Access::Write };
    let found = match descriptor.held.key.zip(worker.keys.as_deref()) {
        Some((key, keys)) => keys::locate(keys, key, &piece.target),
        // The whole transfer is checked, so that a bad one is refused before any byte moves.
        None => remote.locate(descriptor.held.remote, &piece.target, access)?,
    };
    let is_half_posted =
        descriptor.other_half.is_some_and(|it| queue.at(it).stage == Stage::Posted);
    let found = match found {
        Ok(found) => found,
        // The block was freed between a get's halves, and the card still has the key and the buffer.
        Err(_) if is_half_posted => return Some(false),
        Err(Error::PeerExhausted { limit: Limit::Sharers, .. }) if id.kind == Kind::Fetch => {
            queue.at(id).stage = Stage::Unseated;
            ending::release_pins(worker, id);
            return ask_again(worker, id);
        }
        Err(error) if id.kind == Kind::Fetch => {
            return ending::conclude(worker, id, Err(error)).map(|()| true);
        }
        Err(_) => {
            queue.at(id).stage = Stage::Rerouted;
            queue.give_back_other_half(id);
            ending::release_pins(worker, id);
            worker.count(Counter::CardRerouted);
            return send_rest(worker, id);
        }
    };
    let (records, at) = (&mut worker.engine.records, (found.address, found.key));
    for half in descriptor.other_half.into_iter().chain([id]) {
        if queue.at(half).stage == Stage::Waiting
            && !queue.post(half, records, at, (holder.firehose(), &worker.memory))
        {
            return Some(false);
        }
    }
    queue.stop_waiting(id);
    let counter = match (id.kind, descriptor) {
        (_, Descriptor { other_half: Some(_), .. }) => Counter::CardComposed,
        (Kind::Plain, _) if action == Action::PutInline => Counter::CardInline,
        (Kind::Plain, _) => Counter::CardZeroCopy,
        _ => Counter::CardBounced,
    };
    if matches!(counter, Counter::CardInline | Counter::CardBounced) {
        ending::stop_borrowing(worker, id);
    }
    worker.count(counter);
    Some(true)
}

/// A card's atomic cannot go by messages, so it asks until its owner has got a share back.
fn ask_again(worker: &mut Worker<'_>, id: Id) -> Option<bool> {
    let word = queue(worker)?.at(id).piece.target;
    match firehose::hold(worker, &word, None) {
        Ok(held) => {
            let descriptor = queue(worker)?.at(id);
            (descriptor.stage, descriptor.held.remote) = (Stage::Waiting, held.holds);
            Some(false)
        }
        Err(Error::WouldBlock | Error::Exhausted { .. }) => Some(false),
        Err(error) => ending::conclude(worker, id, Err(error)).map(|()| true),
    }
}

/// Sends a piece by messages, as far as there is room. Their answers say what was wrong, if anything.
fn send_rest(worker: &mut Worker<'_>, id: Id) -> Option<bool> {
    loop {
        let piece = queue(worker)?.at(id).piece;
        let (rank, rest) = (piece.target.rank as usize, piece.offset..piece.offset + piece.len);
        if rest.is_empty() {
            return ending::conclude(worker, id, Ok(())).map(|()| true);
        }
        match chunker::send_chunk(worker, piece.ticket, rank, &piece.target, rest) {
            Ok(sent) => {
                let piece = &mut queue(worker)?.at(id).piece;
                (piece.offset, piece.len) = (piece.offset + sent, piece.len - sent);
            }
            Err(Error::WouldBlock) => return Some(false),
            Err(error) => return ending::conclude(worker, id, Err(error)).map(|()| true),
        }
    }
}
