//! Atomics by messages: the owner's side, which needs no descriptor, and its answers.

use bytemuck::{bytes_of, try_pod_read_unaligned};

use super::{ANSWER, Answer, PROTOCOL, REFUSAL, Request, apply, decode, land};
use crate::blocks::cache::Access;
use crate::engine::Engine;
use crate::engine::counters::Counter;
use crate::engine::frame::{Frame, Outcome, Refusal, Tag};
use crate::engine::wire::Place;
use crate::error::Error;
use crate::protocols::messages::error_of;
use crate::protocols::transfers::{admit, take_expected};
use crate::transport::Lane;

pub fn receive(engine: &mut Engine<'_>, frame: &Frame<'_>) -> Outcome {
    let taken = match frame.lane {
        Lane::Reply => take_answer(engine, frame),
        Lane::Request if frame.has_reply_room => serve(engine, frame),
        Lane::Request => return Outcome::NeedsReplyRoom,
    };
    taken.map_or(Outcome::Corrupt, |()| Outcome::Done)
}

fn serve(engine: &mut Engine<'_>, frame: &Frame<'_>) -> Option<()> {
    let Request { ticket, word, operand, expected } = try_pod_read_unaligned(frame.bytes).ok()?;
    let update = decode([frame.tag.number().into(), operand, expected])?;
    let served = admit(engine, word, Access::Write).and_then(|memory| {
        // It stands in for the initiator's own, which cannot order what this core does.
        engine.fences.release();
        apply(engine, word, memory.bytes(), update).ok_or(Refusal::NoWord)
    });
    let (tag, old) = match served {
        Ok(old) => (Tag::new(PROTOCOL, ANSWER, 0, 0), old),
        Err(refusal) => (Tag::new(PROTOCOL, REFUSAL, refusal as u8, 0), 0),
    };
    engine.count(Counter::AtomicsServed);
    // There is room, so this fails only if the initiator is gone.
    let _ = engine.wire.send(frame.from, Place::Reply, tag, &[bytes_of(&Answer { ticket, old })]);
    Some(())
}

fn take_answer(engine: &mut Engine<'_>, frame: &Frame<'_>) -> Option<()> {
    let Answer { ticket, old } = try_pod_read_unaligned(frame.bytes).ok()?;
    if take_expected(engine, ticket, frame.from)? {
        let result = match frame.tag.kind() {
            ANSWER => Ok(land(engine, ticket, old)?),
            _ if frame.tag.count() == Refusal::NoWord as u8 => Err(Error::Misaligned),
            _ => Err(error_of(frame.tag.count(), engine.rank_of(frame.from), 0)),
        };
        engine.settle(ticket, result);
    }
    Some(())
}
