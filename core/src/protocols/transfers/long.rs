//! Long messages: data that lands in the target's memory, and a notice that names it.
//!
//! The data is copied ahead of the notice if the target is mapped. Otherwise it rides in the notice
//! if it fits, or else the caller puts it first: down the same lane, or to exposed memory by any path.

use bytemuck::bytes_of;

use super::admit;
use crate::blocks::cache::Access;
use crate::blocks::gather::{gather, total_len};
use crate::engine::Engine;
use crate::engine::access::Local;
use crate::engine::counters::Counter;
use crate::engine::frame::Refusal;
use crate::engine::regions::Span;
use crate::engine::wire::Place;
use crate::error::{Error, Result};
use crate::protocols::messages::Outgoing;

/// Checks that `target` is valid memory of the peer's rank, and gives it if a copy can reach it.
pub fn resolve<'s>(engine: &Engine<'s>, peer: usize, target: Span) -> Result<Option<Local<'s>>> {
    let rank = target.rank as usize;
    if target.len != 0 && rank != engine.rank_of(peer) {
        return Err(Error::WrongRank { rank });
    }
    engine.open(target, Access::Write)
}

/// Sends the notice together with what is in the message's payload: all of the data, or none if it
/// has been put already. If it fails, the target is untouched.
pub fn try_send(
    engine: &mut Engine<'_>,
    peer: usize,
    place: Place,
    message: Outgoing<'_>,
    target: Span,
) -> Result<()> {
    let (mapped, data) = (resolve(engine, peer, target)?, message.payload);
    let payload = if mapped.is_some() { &[] } else { data };
    let notice = Outgoing { header: bytes_of(&target), payload, ..message };
    notice.check(engine)?;
    if place == Place::Request {
        engine.await_late_puts(engine.rank_of(peer))?;
    }
    let len = total_len(&notice.parts());
    let mut room = engine.wire.reserve(peer, place, len)?;
    if let Some(memory) = &mapped {
        memory.bytes().write(data);
    }
    gather(room.bytes(), &notice.parts());
    room.commit(notice.tag(), len);
    engine.count(if mapped.is_some() { Counter::LongsMapped } else { Counter::LongsByMessage });
    Ok(())
}

/// Checks a notice, lands any data that rides in it, and says where the data is.
pub fn land(engine: &Engine<'_>, notice: &[u8], element: usize) -> Result<Span, Refusal> {
    let (span, data) = notice.split_at_checked(size_of::<Span>()).ok_or(Refusal::WrongPayload)?;
    let span: Span = bytemuck::pod_read_unaligned(span);
    if !span.len.is_multiple_of(element as u64) {
        return Err(Refusal::WrongPayload);
    }
    admit(engine, span, Access::Write)?.bytes().write(data);
    Ok(span)
}
