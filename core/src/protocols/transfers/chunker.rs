//! The initiator of a transfer by messages: sends its chunks, and counts their answers.

use core::ops::Range;

use bytemuck::bytes_of;

use super::{ANSWER, Chunk, GET, PROTOCOL, PUT, SIGNAL, Transfer, cursor, order, with_cursor};
use crate::engine::Engine;
use crate::engine::frame::{Frame, Outcome, Tag};
use crate::engine::operations::{Complete, Ticket};
use crate::engine::wire::{Place, Wire};
use crate::error::{Error, Result};
use crate::protocols::Worker;
use crate::protocols::memory::Span;
use crate::protocols::messages::error_of;
use crate::transport::Lane;

/// Sends the front of a part of a record's transfer, and says how many bytes that was.
pub fn send_chunk(
    worker: &mut Worker<'_>,
    ticket: Ticket,
    peer: usize,
    target: &Span,
    part: Range<usize>,
) -> Result<usize> {
    let Engine { records, wire, .. } = &mut worker.engine;
    let record = records.get(ticket).ok_or(Error::OutOfBounds)?;
    let lane = if record.is_sink() { Lane::Reply } else { Lane::Request };
    let len = wire.chunk_len(peer, lane, part.len());
    let chunk = Chunk { ticket, target: *target, offset: part.start as u64 };
    if record.is_sink() {
        send(wire, peer, GET, &chunk, bytes_of(&(len as u64)))?;
    } else {
        let data = record.source(part.start..part.start + len).ok_or(Error::OutOfBounds)?;
        let tag = Tag::new(PROTOCOL, PUT, 0, 0);
        if !wire.send_long_chunk((peer, Place::Retry), tag, bytes_of(&chunk), data.into())? {
            send(wire, peer, PUT, &chunk, data)?;
        }
    }
    expect_answer(worker, ticket);
    Ok(len)
}

pub(super) fn send_signal(
    worker: &mut Worker<'_>,
    ticket: Ticket,
    peer: usize,
    transfer: &Transfer,
) -> Result<()> {
    let chunk = Chunk { ticket, target: transfer.target, offset: 0 };
    send(&mut worker.wire, peer, SIGNAL, &chunk, bytes_of(&transfer.flag))?;
    expect_answer(worker, ticket);
    Ok(())
}

fn send(wire: &mut Wire<'_>, peer: usize, kind: u8, chunk: &Chunk, data: &[u8]) -> Result<()> {
    wire.send(peer, Place::Retry, Tag::new(PROTOCOL, kind, 0, 0), &[bytes_of(chunk), data])
}

#[inline]
pub fn expect_answer(worker: &mut Worker<'_>, ticket: Ticket) {
    if let Some((record, cursor)) = with_cursor(worker, ticket) {
        record.expect_one();
        cursor.unanswered += 1;
    }
}

/// Counts an answer off, and says whether its record is still open. `None` means that none was due.
pub fn take_expected(worker: &mut Worker<'_>, ticket: Ticket, peer: usize) -> Option<bool> {
    if worker.records.get(ticket).is_none() {
        order::end_orphans(worker, worker.rank_of(peer), 1);
        return Some(false);
    }
    let (record, cursor) = with_cursor(worker, ticket)?;
    cursor.unanswered = cursor.unanswered.checked_sub(1).filter(|_| record.peer() == Some(peer))?;
    Some(true)
}

pub(super) fn receive_answer(worker: &mut Worker<'_>, frame: &Frame<'_>) -> Outcome {
    take_answer(worker, frame).map_or(Outcome::Corrupt, |()| Outcome::Done)
}

fn take_answer(worker: &mut Worker<'_>, frame: &Frame<'_>) -> Option<()> {
    let (chunk, data) = Chunk::split(frame.bytes)?;
    if take_expected(worker, chunk.ticket, frame.from)? {
        if !data.is_empty() {
            (cursor(worker, chunk.ticket)?.land)(worker, &chunk, data)?;
        }
        // A refusal does not cancel: a card may have other parts of it, and those end by themselves.
        let result = match frame.tag.kind() {
            ANSWER => Ok(()),
            _ => Err(error_of(frame.tag.count(), worker.rank_of(frame.from), 0)),
        };
        worker.settle(chunk.ticket, result);
    }
    Some(())
}

/// Copies the data of a contiguous get to its place.
pub(super) fn land(worker: &mut Worker<'_>, chunk: &Chunk, data: &[u8]) -> Option<()> {
    let at = usize::try_from(chunk.offset).ok()?;
    worker.records.get(chunk.ticket)?.sink(at..at.checked_add(data.len())?)?.copy_from_slice(data);
    Some(())
}
