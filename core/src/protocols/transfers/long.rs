//! Long messages: data that lands in the target's memory, and a notice that names it.
//!
//! The data is copied ahead of the notice if the target is mapped. Otherwise it rides in the notice
//! if it fits, or else the caller puts it first: down the same lane, or to exposed memory by any path.

use bytemuck::bytes_of;

use super::{admit, order};
use crate::blocks::cache::Access;
use crate::blocks::gather::{gather, total_len};
use crate::counter::Counter;
use crate::engine::wire::Place;
use crate::error::{Error, Result};
use crate::protocols::Worker;
use crate::protocols::memory::Local;
use crate::protocols::memory::Span;
use crate::protocols::messages::Outgoing;
use crate::protocols::messages::Refusal;

/// Checks that `target` is valid memory of the peer's rank, and gives it if a copy can reach it.
pub fn resolve<'s>(worker: &Worker<'s>, peer: usize, target: &Span) -> Result<Option<Local<'s>>> {
    let rank = target.rank as usize;
    if target.len != 0 && rank != worker.rank_of(peer) {
        return Err(Error::WrongRank { rank });
    }
    worker.memory.open(worker, target, Access::Write)
}

/// Sends the notice together with what is in the message's payload: all of the data, or none if it
/// has been put already. If it fails, the target is untouched.
pub fn try_send(
    worker: &mut Worker<'_>,
    peer: usize,
    place: Place,
    message: Outgoing<'_>,
    target: &Span,
) -> Result<()> {
    let (mapped, data) = (resolve(worker, peer, target)?, message.payload);
    let payload = if mapped.is_some() { &[] } else { data };
    let notice = Outgoing { header: bytes_of(target), payload, ..message };
    notice.check(worker)?;
    if place == Place::Request {
        order::await_late_puts(worker, worker.rank_of(peer))?;
    }
    let len = total_len(&notice.parts());
    let mut room = worker.wire.reserve(peer, place, len)?;
    if let Some(memory) = &mapped {
        room.write_beside(memory.bytes(), data);
    }
    gather(room.bytes(), &notice.parts());
    room.commit(notice.tag(), len);
    worker.count(if mapped.is_some() { Counter::LongsMapped } else { Counter::LongsByMessage });
    Ok(())
}

/// Checks a notice, lands any data that rides in it, and says where the data is.
pub fn land(worker: &Worker<'_>, notice: &[u8], element: usize) -> Result<Span, Refusal> {
    let (span, data) = notice.split_at_checked(size_of::<Span>()).ok_or(Refusal::WrongPayload)?;
    let span: Span = bytemuck::pod_read_unaligned(span);
    if !span.len.is_multiple_of(element as u64) {
        return Err(Refusal::WrongPayload);
    }
    admit(worker, &span, Access::Write)?.bytes().write(data);
    Ok(span)
}
