//! Finds a message's handler in the dispatch table, or tells the sender why there is none.

use super::handlers::{Handler, Run};
use super::{PIECE, PROTOCOL, REFUSAL, padded_args};
use crate::blocks::FAST_PATHS;
use crate::blocks::erased::AnyState;
use crate::counter::Counter;
use crate::engine::frame::{Frame, Outcome, Tag};
use crate::engine::ledger::Stage;
use crate::engine::wire::Place;
use crate::error::Error;
use crate::protocols::Worker;
use crate::transport::Lane;
use crate::transport::rings::Incoming;

/// Why a request did not run, as its refusal's tag says.
#[derive(Clone, Copy)]
pub enum Refusal {
    Unknown = 0,
    WrongState = 1,
    WrongPayload = 2,
    Stale = 3,
    OutOfBounds = 4,
    ReadOnly = 5,
    NoWord = 6,
    /// It ran, and its reply could not be sent.
    NoReply = 7,
    NotOpen = 8,
}

/// The last tag that was dispatched, and its handler.
pub type RecentHandler<'s> = Option<(u32, Handler<'s>)>;

#[inline(always)]
pub fn receive(worker: &mut Worker<'_>, state: &mut AnyState<'_>, frame: &Frame<'_>) -> Outcome {
    let handler = match worker.recent_handler {
        Some((tag, handler)) if FAST_PATHS && tag == frame.tag.0 => handler,
        _ => {
            let found = worker.client.handlers.find(worker.context, frame.tag.number());
            let Some(handler) = found.filter(|_| frame.tag.kind() != REFUSAL) else {
                return refuse(worker, frame, Refusal::Unknown);
            };
            worker.recent_handler = Some((frame.tag.0, handler));
            handler
        }
    };
    if !frame.has_reply_room && frame.lane == Lane::Request && handler.may_reply() {
        return Outcome::NeedsReplyRoom;
    }
    handler.call(state, worker, frame).unwrap_or_else(|refusal| refuse(worker, frame, refusal))
}

/// Hands a peer's next requests to the last handler's own loop.
#[inline]
pub fn repeat(
    worker: &mut Worker<'_>,
    state: &mut AnyState<'_>,
    from: Incoming,
    budget: usize,
) -> (usize, bool) {
    match worker.recent_handler {
        Some((tag, handler)) => handler.repeat(state, worker, Run { from, tag: Tag(tag), budget }),
        None => (0, false),
    }
}

/// A frame's arguments, and all that follows them.
#[inline]
pub fn split<'a>(frame: &Frame<'a>) -> Option<(&'a [u32], &'a [u8])> {
    let count = frame.tag.count().into();
    if FAST_PATHS && count == 0 {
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

/// Whether a frame continues a stream, given what follows its arguments. A stream is refused once,
/// at its first piece.
#[inline]
pub fn is_later_piece(tag: Tag, rest: &[u8]) -> bool {
    tag.kind() == PIECE && rest.first_chunk().is_some_and(|&offset| u64::from_le_bytes(offset) != 0)
}

/// The error always ends up with whoever sent the request.
#[cold]
#[inline(never)]
fn refuse(worker: &mut Worker<'_>, frame: &Frame<'_>, refusal: Refusal) -> Outcome {
    let (tag, number) = (frame.tag, frame.tag.number());
    if frame.lane == Lane::Reply {
        let (code, rank) = if tag.kind() == REFUSAL {
            (tag.count(), worker.rank_of(frame.from))
        } else {
            worker.count(Counter::MessagesRefused);
            (refusal as u8, worker.rank())
        };
        worker.report_later(error_of(code, rank, number));
        return Outcome::Done;
    }
    if split(frame).is_some_and(|(_, rest)| is_later_piece(tag, rest)) {
        return Outcome::Done;
    }
    if !frame.has_reply_room {
        return Outcome::NeedsReplyRoom;
    }
    worker.count(Counter::MessagesRefused);
    let refusal = if worker.ledger.is_in(Stage::Refusing) { Refusal::NotOpen } else { refusal };
    let rank = worker.rank();
    if matches!(refusal, Refusal::WrongState)
        && frame.from != worker.shared.setup.endpoint(rank, worker.context)
    {
        // The mistake is this rank's, so it hears too.
        worker.report_later(Error::WrongState { rank, number });
    }
    send_refusal(worker, frame, refusal);
    Outcome::Done
}

/// Answers a request that has room for its reply, and has had none, with an error.
#[cold]
#[inline(never)]
pub fn send_refusal(worker: &mut Worker<'_>, request: &Frame<'_>, refusal: Refusal) {
    let tag = Tag::new(PROTOCOL, REFUSAL, refusal as u8, request.tag.number());
    // This fails only if the sender is gone.
    let _ = worker.wire.send(request.from, Place::Reply, tag, &[]);
}
