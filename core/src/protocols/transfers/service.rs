//! The target of a transfer by messages. Serving a chunk needs no descriptor.

use bytemuck::bytes_of;

use super::{ANSWER, Chunk, Flag, GET, PROTOCOL, PUT, REFUSAL, SIGNAL, admit, chunker};
use crate::blocks::cache::Access;
use crate::blocks::copy::{self, SharedBytes};
use crate::blocks::gather::gather;
use crate::engine::Engine;
use crate::engine::access::Local;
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
    let access = if frame.tag.kind() == GET { Access::Read } else { Access::Write };
    let served = match frame.tag.kind() {
        SIGNAL => signal(engine, &chunk, rest).map(|()| Local::Segment(SharedBytes::default())),
        _ => admit(engine, chunk.target, access),
    };
    let data = served.as_ref().map_err(|&refusal| refusal);
    let (tag, data) =
        match data.and_then(|all| serve(engine, frame.tag.kind(), all.bytes(), &chunk, rest)) {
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

/// Carries out a request on its whole target, and gives the memory that its answer carries.
fn serve<'m>(
    engine: &Engine<'_>,
    kind: u8,
    target: SharedBytes<'m>,
    chunk: &Chunk,
    rest: &[u8],
) -> Result<SharedBytes<'m>, Refusal> {
    let part = |len: u64| target.part(chunk.offset, len).ok_or(Refusal::OutOfBounds);
    match kind {
        GET => {
            let most = engine.shared.setup.limits.medium as u64;
            let len = bytemuck::try_pod_read_unaligned(rest).ok().filter(|&len| len <= most);
            return part(len.ok_or(Refusal::OutOfBounds)?);
        }
        PUT => {
            // The initiator may have fenced between the last put and this one.
            copy::release();
            part(rest.len() as u64)?.write(rest);
        }
        SIGNAL => {}
        _ => return Err(Refusal::OutOfBounds),
    }
    Ok(SharedBytes::default())
}

/// Updates the word, unless the data before it was refused.
fn signal(engine: &Engine<'_>, chunk: &Chunk, rest: &[u8]) -> Result<(), Refusal> {
    let flag: Flag = bytemuck::try_pod_read_unaligned(rest).map_err(|_| Refusal::OutOfBounds)?;
    drop(admit(engine, chunk.target, Access::Write)?);
    let word = admit(engine, flag.word, Access::Write)?;
    flag.raise(engine, word.bytes()).map_err(|_| Refusal::OutOfBounds)
}
