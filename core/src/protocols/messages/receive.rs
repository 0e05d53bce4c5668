//! Finds a message's handler, or tells the sender why there is none.

use super::{PROTOCOL, REFUSAL, padded_args};
use crate::blocks::FAVOUR_SIZE;
use crate::blocks::erased::AnyState;
use crate::engine::Engine;
use crate::engine::counters::{Counter, Stage};
use crate::engine::frame::{Frame, Outcome, Refusal, Tag};
use crate::engine::wire::Place;
use crate::error::Error;
use crate::transport::Lane;

/// `may_override` says whether a context can have handlers of its own.
#[inline(always)]
pub fn receive(
    engine: &mut Engine<'_>,
    state: &mut AnyState<'_>,
    frame: &Frame<'_>,
    may_override: bool,
) -> Outcome {
    let handler = match engine.recent_handler.get() {
        Some((tag, handler)) if tag == frame.tag.0 => handler,
        _ => {
            let (handlers, number) = (&engine.shared.handlers, frame.tag.number());
            let found = if may_override {
                handlers.find(engine.context, number)
            } else {
                handlers.find_common(number)
            };
            let Some(handler) = found.filter(|_| frame.tag.kind() != REFUSAL) else {
                return refuse(engine, frame, Refusal::Unknown);
            };
            engine.recent_handler.set(Some((frame.tag.0, handler)));
            handler
        }
    };
    if !frame.has_reply_room && frame.lane == Lane::Request && handler.may_reply {
        return Outcome::NeedsReplyRoom;
    }
    (handler.call)(state, engine, frame).unwrap_or_else(|refusal| refuse(engine, frame, refusal))
}

/// A frame's arguments, and all that follows them.
#[inline]
pub fn split<'a>(frame: &Frame<'a>) -> Option<(&'a [u32], &'a [u8])> {
    let count = frame.tag.count().into();
    if count == 0 && !FAVOUR_SIZE {
        return Some((&[], frame.bytes));
    }
    let (args, rest) = frame.bytes.split_at_checked(padded_args(count))?;
    Some((bytemuck::try_cast_slice(args).ok()?.get(..count)?, rest))
}

/// The error that a [`Refusal`] by `rank` stands for.
pub fn error_of(refusal: u8, rank: usize, number: u16) -> Error {
    match refusal {
        code if code == Refusal::Unknown as u8 => Error::UnknownHandler { rank, number },
        code if code == Refusal::WrongState as u8 => Error::WrongState { rank, number },
        code if code == Refusal::WrongPayload as u8 => Error::WrongPayload { rank, number },
        code if code == Refusal::Stale as u8 => Error::StalePointer { rank },
        code if code == Refusal::ReadOnly as u8 => Error::ReadOnly { rank },
        code if code == Refusal::NoReply as u8 => Error::ReplyFailed { rank, number },
        code if code == Refusal::NotOpen as u8 => Error::ContextNotOpen { rank },
        _ => Error::OutOfBounds,
    }
}

/// The error always ends up with whoever sent the request.
#[cold]
#[inline(never)]
fn refuse(engine: &mut Engine<'_>, frame: &Frame<'_>, refusal: Refusal) -> Outcome {
    let (tag, number) = (frame.tag, frame.tag.number());
    if frame.lane == Lane::Reply {
        let (code, rank) = if tag.kind() == REFUSAL {
            (tag.count(), engine.rank_of(frame.from))
        } else {
            engine.count(Counter::MessagesRefused);
            (refusal as u8, engine.rank())
        };
        engine.notice(error_of(code, rank, number));
        return Outcome::Done;
    }
    if !frame.has_reply_room {
        return Outcome::NeedsReplyRoom;
    }
    engine.count(Counter::MessagesRefused);
    let refusal = if engine.ledger.is_in(Stage::Refusing) { Refusal::NotOpen } else { refusal };
    let rank = engine.rank();
    if matches!(refusal, Refusal::WrongState)
        && frame.from != engine.shared.setup.endpoint(rank, engine.context)
    {
        // The mistake is this rank's, so it hears too.
        engine.notice(Error::WrongState { rank, number });
    }
    send_refusal(engine, frame, refusal);
    Outcome::Done
}

/// Answers a request that has room for its reply, and has had none, with an error.
#[cold]
#[inline(never)]
pub fn send_refusal(engine: &mut Engine<'_>, request: &Frame<'_>, refusal: Refusal) {
    let tag = Tag::new(PROTOCOL, REFUSAL, refusal as u8, request.tag.number());
    // This fails only if the sender is gone.
    let _ = engine.wire.send_in_slot(request.from, Place::Reply, tag, &[]);
}
