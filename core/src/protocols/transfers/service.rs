//! The target of a transfer by messages. Serving a chunk needs no descriptor.

use bytemuck::bytes_of;

use super::{ANSWER, Chunk, Flag, GET, PROTOCOL, PUT, REFUSAL, SIGNAL, admit, chunker};
use crate::blocks::copy::{self, SharedBytes};
use crate::blocks::gather::gather;
use crate::engine::Engine;
use crate::engine::counters::Counter;
use crate::engine::frame::{Frame, Outcome, Refusal, Tag};
use crate::engine::wire::Place;
use crate::transport::Lane;

pub fn receive(engine: &mut Engine<'_>, frame: &Frame<'_>) -> Outcome {
    let Some((chunk, rest)) = frame.bytes.split_at_checked(size_of::<Chunk>()) else {
        return Outcome::Corrupt;
    };
    let chunk: Chunk = bytemuck::pod_read_unaligned(chunk);
    if frame.lane == Lane::Reply {
        return chunker::take_answer(engine, frame, chunk, rest);
    }
    if !frame.has_reply_room {
        return Outcome::NeedsReplyRoom;
    }
    engine.count(Counter::ChunksServed);
    let (tag, data) = match serve(engine, frame.tag.kind(), &chunk, rest) {
        Ok(data) => (Tag::new(PROTOCOL, ANSWER, 0, 0), data),
        Err(refusal) => (Tag::new(PROTOCOL, REFUSAL, refusal as u8, 0), SharedBytes::default()),
    };
    let len = size_of::<Chunk>() + data.len();
    // There is room, so this fails only if the initiator is gone.
    if let Ok(mut room) = engine.wire.reserve(frame.from, Place::Reply, len) {
        data.read(gather(room.bytes(), &[bytes_of(&chunk)]));
        room.commit(tag, len);
    }
    Outcome::Done
}

/// Carries out a request, and gives the memory that its answer carries.
fn serve<'s>(
    engine: &Engine<'s>,
    kind: u8,
    chunk: &Chunk,
    rest: &[u8],
) -> Result<SharedBytes<'s>, Refusal> {
    let target = admit(engine, chunk.target)?;
    let part = |len: u64| target.part(chunk.offset, len).ok_or(Refusal::OutOfBounds);
    match kind {
        GET => {
            let most = engine.shared.setup.limits.medium as u64;
            return part(most.min(chunk.target.len.saturating_sub(chunk.offset)));
        }
        PUT => {
            // The initiator may have fenced between the last put and this one.
            copy::release();
            part(rest.len() as u64)?.write(rest);
        }
        SIGNAL => {
            let flag: Flag =
                bytemuck::try_pod_read_unaligned(rest).map_err(|_| Refusal::OutOfBounds)?;
            flag.raise(engine, admit(engine, flag.word)?).map_err(|_| Refusal::OutOfBounds)?;
        }
        _ => return Err(Refusal::OutOfBounds),
    }
    Ok(SharedBytes::default())
}
