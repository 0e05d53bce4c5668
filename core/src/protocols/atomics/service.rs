//! Atomics by messages: the owner's side, which needs no descriptor, and its answers.

use bytemuck::{bytes_of, try_pod_read_unaligned};

use super::{ANSWER, Answer, PROTOCOL, REFUSAL, Request, apply, decode, land};
use crate::blocks::cache::Access;
use crate::counter::Counter;
use crate::engine::frame::{Frame, Outcome, Tag};
use crate::engine::operations::Complete;
use crate::engine::wire::Place;
use crate::error::Error;
use crate::protocols::Worker;
use crate::protocols::messages::Refusal;
use crate::protocols::messages::error_of;
use crate::protocols::transfers::admit;
use crate::protocols::transfers::chunker::take_expected;
use crate::transport::Lane;

pub fn receive(worker: &mut Worker<'_>, frame: &Frame<'_>) -> Outcome {
    let taken = match frame.lane {
        Lane::Reply => take_answer(worker, frame),
        Lane::Request if frame.has_reply_room => serve(worker, frame),
        Lane::Request => return Outcome::NeedsReplyRoom,
    };
    taken.map_or(Outcome::Corrupt, |()| Outcome::Done)
}

fn serve(worker: &mut Worker<'_>, frame: &Frame<'_>) -> Option<()> {
    let Request { ticket, word, operand, expected } = try_pod_read_unaligned(frame.bytes).ok()?;
    let update = decode(frame.tag.number(), operand, expected)?;
    let served = admit(worker, &word, Access::Write).and_then(|memory| {
        // It stands in for the initiator's own, which cannot order what this core does.
        worker.memory.fences.release();
        apply(worker, &word, memory.bytes(), update).ok_or(Refusal::NoWord)
    });
    let (tag, old) = match served {
        Ok(old) => (Tag::new(PROTOCOL, ANSWER, 0, 0), old),
        Err(refusal) => (Tag::new(PROTOCOL, REFUSAL, refusal as u8, 0), 0),
    };
    worker.count(Counter::AtomicsServed);
    // There is room, so this fails only if the initiator is gone.
    let _ = worker.wire.send(frame.from, Place::Reply, tag, &[bytes_of(&Answer { ticket, old })]);
    Some(())
}

fn take_answer(worker: &mut Worker<'_>, frame: &Frame<'_>) -> Option<()> {
    let Answer { ticket, old } = try_pod_read_unaligned(frame.bytes).ok()?;
    if take_expected(worker, ticket, frame.from)? {
        let result = match frame.tag.kind() {
            ANSWER => Ok(land(worker, ticket, old)?),
            _ if frame.tag.count() == Refusal::NoWord as u8 => Err(Error::Misaligned),
            _ => Err(error_of(frame.tag.count(), worker.rank_of(frame.from), 0)),
        };
        worker.settle(ticket, result);
    }
    Some(())
}
