//! Posts pieces once their remote pins are there, and reaps them.
#![allow(unsafe_code)]

use super::super::chunker;
use super::{ending, queue};
use crate::blocks::cache::Access;
use crate::engine::Engine;
use crate::engine::counters::Counter;
use crate::engine::pins::Pins;
use crate::engine::pins::descriptor::{Descriptor, Id, Kind, Stage};
use crate::engine::pins::queue::Queue;
use crate::error::Error;
use crate::transport::card::Action;

/// Says how many pieces were posted or have ended.
pub fn poll(engine: &mut Engine<'_>) -> usize {
    if queue(engine).is_none_or(|queue| queue.in_use() == 0) {
        return 0;
    }
    let (mut done, mut at) = (0, 0);
    while let Some(queue) = queue(engine)
        && let Some(id) = queue.reap()
    {
        if let Some(callbacks) = queue.at(id).callbacks {
            (callbacks.complete)(engine, id);
        }
        done += 1;
    }
    while let Some(&id) = queue(engine).and_then(|queue| queue.waiting.get(at)) {
        if advance(engine, id) == Some(true) { done += 1 } else { at += 1 }
    }
    engine.keep_looking();
    done
}

/// Takes a waiting piece further, and says whether it has left the waiting list.
pub(super) fn advance(engine: &mut Engine<'_>, id: Id) -> Option<bool> {
    let Pins { queue: Some(queue), remote, holder, .. } = engine.pins.as_deref_mut()? else {
        return None;
    };
    let descriptor = *queue.at(id);
    if descriptor.stage == Stage::Rerouted {
        return send_rest(engine, id);
    }
    let (piece, action) = (descriptor.piece, descriptor.action?);
    let access = if action == Action::Get { Access::Read } else { Access::Write };
    // The whole transfer is checked, so that a bad one is refused before any byte moves.
    let found = match remote.locate(descriptor.remote, piece.target, access)? {
        Ok(found) => found,
        Err(error) if id.kind == Kind::Fetch => {
            return ending::conclude(engine, id, Err(error)).map(|()| true);
        }
        Err(_) => {
            queue.at(id).stage = Stage::Rerouted;
            queue.give_back_other_half(id);
            ending::release_pins(engine, id);
            engine.count(Counter::CardRerouted);
            return send_rest(engine, id);
        }
    };
    let record = engine.records.get(piece.ticket)?;
    for half in descriptor.other_half.into_iter().chain([id]) {
        let (at, firehose) = ((found.address, found.key), holder.firehose());
        // SAFETY: the piece is among its record's borrowers, so the record is not released, and
        // `cancel` runs before it closes.
        let post = |queue: &mut Queue<'_>| unsafe { queue.post(half, record, at, firehose) };
        if queue.at(half).stage == Stage::Waiting && !post(queue) {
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
        ending::stop_borrowing(engine, id);
    }
    engine.count(counter);
    Some(true)
}

/// Sends a piece by messages, as far as there is room. Their answers say what was wrong, if anything.
fn send_rest(engine: &mut Engine<'_>, id: Id) -> Option<bool> {
    loop {
        let piece = queue(engine)?.at(id).piece;
        let (rank, rest) = (piece.target.rank as usize, piece.offset..piece.offset + piece.len);
        if rest.is_empty() {
            return ending::conclude(engine, id, Ok(())).map(|()| true);
        }
        match chunker::send_chunk(engine, piece.ticket, rank, piece.target, rest) {
            Ok(sent) => {
                let piece = &mut queue(engine)?.at(id).piece;
                (piece.offset, piece.len) = (piece.offset + sent, piece.len - sent);
            }
            Err(Error::WouldBlock) => return Some(false),
            Err(error) => return ending::conclude(engine, id, Err(error)).map(|()| true),
        }
    }
}
