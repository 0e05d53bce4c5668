//! The target of a transfer by messages. Serving a chunk needs no descriptor.

use bytemuck::{bytes_of, try_pod_read_unaligned};

use super::shaped::{self, Sketch};
use super::{
    ANSWER, Chunk, Flag, GET, PROTOCOL, PUT, REFUSAL, SHAPED_GET, SHAPED_PUT, SIGNAL, admit,
    chunker,
};
use crate::blocks::cache::Access;
use crate::blocks::copy::Private;
use crate::blocks::gather::gather;
use crate::engine::Engine;
use crate::engine::counters::Counter;
use crate::engine::frame::{Frame, Outcome, Refusal, Tag};
use crate::engine::wire::{Place, Wire};
use crate::transport::Lane;

pub fn receive(engine: &mut Engine<'_>, frame: &Frame<'_>) -> Outcome {
    let Some((chunk, rest)) = frame.bytes.split_at_checked(size_of::<Chunk>()) else {
        return Outcome::Corrupt;
    };
    let chunk: Chunk = bytemuck::pod_read_unaligned(chunk);
    if frame.lane == Lane::Reply {
        return chunker::take_answer(engine, frame, &chunk, rest, shaped::land);
    }
    if !frame.has_reply_room {
        return Outcome::NeedsReplyRoom;
    }
    engine.count(Counter::ChunksServed);
    if let Err(refusal) = serve(engine, frame, &chunk, rest) {
        let tag = Tag::new(PROTOCOL, REFUSAL, refusal as u8, 0);
        // There is room, so this fails only if the initiator is gone.
        let _ = engine.wire.send(frame.from, Place::Reply, tag, &[bytes_of(&chunk)]);
    }
    Outcome::Done
}

/// Carries a request out on its whole target, and answers it.
fn serve(
    engine: &mut Engine<'_>,
    frame: &Frame<'_>,
    chunk: &Chunk,
    rest: &[u8],
) -> Result<(), Refusal> {
    let (kind, most) = (frame.tag.kind(), engine.shared.setup.limits.medium);
    let access = if matches!(kind, GET | SHAPED_GET) { Access::Read } else { Access::Write };
    let opened = admit(engine, chunk.target, access)?;
    let (target, to) = (opened.bytes(), (frame.from, chunk));
    let sketch = || Sketch::read(frame.tag.count(), rest, chunk.offset, chunk.target.len);
    if access == Access::Write {
        // The initiator may have fenced between the last put and this one.
        engine.fences.release();
    }
    let is_done = match kind {
        PUT => target.part(chunk.offset, rest.len() as u64).map(|part| part.write(rest)),
        SHAPED_PUT => (sketch().filter(|it| it.data.len() == it.len()))
            .and_then(|it| it.exchange(target, Private::Source(it.data))),
        GET => {
            let len = try_pod_read_unaligned(rest).ok().filter(|&len| len <= most as u64);
            let part =
                len.and_then(|len| target.part(chunk.offset, len)).ok_or(Refusal::OutOfBounds)?;
            answer(&mut engine.wire, to, part.len(), |into| part.read(into));
            engine.fences.after_get();
            return Ok(());
        }
        SHAPED_GET => {
            let sketch = sketch().filter(|it| it.len() <= most).ok_or(Refusal::OutOfBounds)?;
            answer(&mut engine.wire, to, sketch.len(), |into| {
                sketch.exchange(target, Private::Sink(into))
            });
            engine.fences.after_get();
            return Ok(());
        }
        SIGNAL => {
            // The data before it was not refused. A context is in one visit at a time.
            drop(opened);
            let flag: Flag = try_pod_read_unaligned(rest).map_err(|_| Refusal::OutOfBounds)?;
            flag.raise(engine, admit(engine, flag.word, Access::Write)?.bytes()).ok()
        }
        _ => None,
    };
    is_done.map(|()| answer(&mut engine.wire, to, 0, |_| ())).ok_or(Refusal::OutOfBounds)
}

fn answer<R>(
    wire: &mut Wire<'_>,
    (peer, chunk): (usize, &Chunk),
    len: usize,
    fill: impl FnOnce(&mut [u8]) -> R,
) {
    let len = size_of::<Chunk>() + len;
    // There is room, so this fails only if the initiator is gone.
    if let Ok(mut room) = wire.reserve(peer, Place::Reply, len) {
        fill(gather(room.bytes(), &[bytes_of(chunk)]));
        room.commit(Tag::new(PROTOCOL, ANSWER, 0, 0), len);
    }
}
