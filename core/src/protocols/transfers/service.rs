//! The target of a transfer by messages. Serving a chunk needs no descriptor.

use bytemuck::{bytes_of, try_pod_read_unaligned};

use super::{ANSWER, Chunk, Flag, GET, PROTOCOL, PUT, REFUSAL, SIGNAL, admit};
use crate::blocks::cache::Access;
use crate::blocks::gather::gather;
use crate::counter::Counter;
use crate::engine::frame::{Frame, Outcome, Tag};
use crate::engine::wire::Place;
use crate::protocols::messages::Refusal;
use crate::protocols::{Part, Protocol, Worker};

pub static HOOKS: Protocol = Protocol {
    receive: Some(|worker, _, frame| receive(worker, frame, serve)),
    ..Protocol::new(Part::TransferService)
};

/// Carries a request out on its whole target, and answers it. It gets what follows the chunk.
type Serve = fn(&mut Worker<'_>, &Frame<'_>, &Chunk, &[u8]) -> Result<(), Refusal>;

#[inline]
pub fn receive(worker: &mut Worker<'_>, frame: &Frame<'_>, serve: Serve) -> Outcome {
    let Some((chunk, rest)) = Chunk::split(frame.bytes) else { return Outcome::Corrupt };
    if !frame.has_reply_room {
        return Outcome::NeedsReplyRoom;
    }
    worker.count(Counter::ChunksServed);
    if let Err(refusal) = serve(worker, frame, &chunk, rest) {
        let tag = Tag::new(PROTOCOL, REFUSAL, refusal as u8, 0);
        // There is room, so this fails only if the initiator is gone.
        let _ = worker.wire.send(frame.from, Place::Reply, tag, &[bytes_of(&chunk)]);
    }
    Outcome::Done
}

fn serve(
    worker: &mut Worker<'_>,
    frame: &Frame<'_>,
    chunk: &Chunk,
    rest: &[u8],
) -> Result<(), Refusal> {
    let kind = frame.tag.kind();
    let opened =
        admit(worker, &chunk.target, if kind == GET { Access::Read } else { Access::Write })?;
    let part = |len| opened.bytes().part(chunk.offset, len).ok_or(Refusal::OutOfBounds);
    if kind == GET {
        let (peer, wire) = (frame.from, &mut worker.engine.wire);
        let len = try_pod_read_unaligned(rest).ok().filter(|&len| wire.allows_chunk(peer, len));
        let part = part(len.ok_or(Refusal::OutOfBounds)?)?;
        let tag = Tag::new(PROTOCOL, ANSWER, 0, 0);
        match wire.send_long_chunk((peer, Place::Reply), tag, bytes_of(chunk), part.into()) {
            Ok(false) => answer(worker, (peer, chunk), part.len(), &mut |into| part.read(into)),
            // There is room, so it has failed only if the initiator is gone.
            _ => worker.memory.fences.after_get(),
        }
        return Ok(());
    }
    // The initiator may have fenced between the last put and this one.
    worker.memory.fences.release();
    match kind {
        PUT => {
            part(rest.len() as u64)?.write(rest);
            worker.memory.wake_watchers(worker.rank());
        }
        SIGNAL => {
            // The data before it was not refused. A context protects one exposure at a time.
            drop(opened);
            let flag: Flag = try_pod_read_unaligned(rest).map_err(|_| Refusal::OutOfBounds)?;
            let word = admit(worker, &flag.word, Access::Write)?;
            flag.raise(worker, word.bytes()).map_err(|_| Refusal::OutOfBounds)?;
        }
        _ => return Err(Refusal::OutOfBounds),
    }
    answer(worker, (frame.from, chunk), 0, &mut |_| ());
    Ok(())
}

/// Answers a request with the `len` bytes that `read` gives.
pub fn answer(
    worker: &mut Worker<'_>,
    (peer, chunk): (usize, &Chunk),
    len: usize,
    read: &mut dyn FnMut(&mut [u8]),
) {
    let len = size_of::<Chunk>() + len;
    // There is room, so this fails only if the initiator is gone.
    if let Ok(mut room) = worker.engine.wire.reserve(peer, Place::Reply, len) {
        read(gather(room.bytes(), &[bytes_of(chunk)]));
        room.commit(Tag::new(PROTOCOL, ANSWER, 0, 0), len);
    }
    worker.memory.fences.after_get();
}
