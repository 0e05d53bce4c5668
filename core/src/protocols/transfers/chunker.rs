//! The initiator of a transfer by messages: cuts it into chunks, and counts their answers.

use bytemuck::{Pod, Zeroable, bytes_of};

use super::{ANSWER, Chunk, GET, PROTOCOL, PUT, SIGNAL, Transfer};
use crate::engine::Engine;
use crate::engine::counters::Counter;
use crate::engine::descriptors::{Record, Ticket};
use crate::engine::frame::{Frame, Outcome, Tag};
use crate::engine::wire::{Place, Wire};
use crate::error::{Error, Result};
use crate::protocols::messages::error_of;

/// Kept in the record's scratch area.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Cursor {
    transfer: Transfer,
    sent: u64,
    kind: u64,
}

fn cursor(record: &mut Record) -> &mut Cursor {
    let scratch = bytemuck::bytes_of_mut(&mut record.scratch);
    bytemuck::from_bytes_mut(&mut scratch[..size_of::<Cursor>()])
}

/// Starts a checked transfer of a record's loan, served by `peer`.
pub fn launch(engine: &mut Engine<'_>, ticket: Ticket, peer: usize, transfer: Transfer) {
    let Some(record) = engine.records.get(ticket) else { return };
    if record.source().len() as u64 != transfer.target.len {
        // An owned buffer showed another length when the transfer was checked.
        return engine.cancel(ticket, Error::OutOfBounds);
    }
    let is_get = !record.sink().is_empty();
    *cursor(record) = Cursor { transfer, sent: 0, kind: if is_get { GET } else { PUT }.into() };
    engine.count(if is_get { Counter::GetsByMessage } else { Counter::PutsByMessage });
    if transfer.flag.is_set() {
        engine.count(Counter::Signals);
    }
    engine.launch(ticket, peer, resume);
}

fn resume(engine: &mut Engine<'_>, ticket: Ticket, peer: usize) -> Result<()> {
    let most = engine.shared.setup.limits.medium as u64;
    let Some(record) = engine.records.get(ticket) else { return Ok(()) };
    let Cursor { transfer: Transfer { target, flag }, sent, kind } = *cursor(record);
    let mut chunk = Chunk { ticket, target, offset: sent };
    while chunk.offset < target.len {
        let end = target.len.min(chunk.offset + most);
        let range = if kind == PUT.into() { chunk.offset as usize..end as usize } else { 0..0 };
        send(&mut engine.wire, peer, kind as u8, &chunk, &record.source()[range])?;
        record.outstanding += 1;
        (chunk.offset, cursor(record).sent) = (end, end);
    }
    if flag.is_set() {
        send(&mut engine.wire, peer, SIGNAL, &chunk, bytes_of(&flag))?;
        record.outstanding += 1;
    }
    if kind == PUT.into() {
        engine.records.release(ticket);
    }
    Ok(())
}

fn send(wire: &mut Wire<'_>, peer: usize, kind: u8, chunk: &Chunk, data: &[u8]) -> Result<()> {
    wire.send(peer, Place::Retry, Tag::new(PROTOCOL, kind, 0, 0), &[bytes_of(chunk), data])
}

pub(super) fn take_answer(
    engine: &mut Engine<'_>,
    frame: &Frame<'_>,
    chunk: Chunk,
    data: &[u8],
) -> Outcome {
    let Some(record) = engine.records.get(chunk.ticket) else {
        // The transfer was cancelled.
        return Outcome::Done;
    };
    if record.peer != Some(frame.from) {
        return Outcome::Corrupt;
    }
    if frame.tag.kind() != ANSWER {
        let rank = engine.rank_of(frame.from);
        engine.cancel(chunk.ticket, error_of(frame.tag.count(), rank, 0));
        return Outcome::Done;
    }
    if !data.is_empty() {
        let rest = usize::try_from(chunk.offset).ok().and_then(|at| record.sink().get_mut(at..));
        let Some(into) = rest.and_then(|rest| rest.get_mut(..data.len())) else {
            return Outcome::Corrupt;
        };
        into.copy_from_slice(data);
    }
    engine.settle(chunk.ticket, Ok(()));
    Outcome::Done
}
