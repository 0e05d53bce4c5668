//! The initiator of a transfer by messages: sends its chunks, and counts their answers.

use core::ops::Range;

use bytemuck::bytes_of;

use super::cursor::cursor;
use super::{ANSWER, Chunk, GET, PROTOCOL, PUT, SIGNAL, Transfer};
use crate::engine::Engine;
use crate::engine::descriptors::{Record, Ticket};
use crate::engine::frame::{Frame, Outcome, Tag};
use crate::engine::regions::Span;
use crate::engine::wire::{Place, Wire};
use crate::error::{Error, Result};
use crate::protocols::messages::error_of;

/// Sends the front of a part of a record's transfer, and says how many bytes that was.
pub(super) fn send_chunk(
    engine: &mut Engine<'_>,
    ticket: Ticket,
    peer: usize,
    target: Span,
    part: Range<usize>,
) -> Result<usize> {
    let len = part.len().min(engine.shared.setup.limits.medium);
    let record = engine.records.get(ticket).ok_or(Error::OutOfBounds)?;
    let chunk = Chunk { ticket, target, offset: part.start as u64 };
    if record.is_sink() {
        send(&mut engine.wire, peer, GET, &chunk, bytes_of(&(len as u64)))?;
    } else {
        let data = record.source(part.start..part.start + len).ok_or(Error::OutOfBounds)?;
        send(&mut engine.wire, peer, PUT, &chunk, data)?;
    }
    expect_answer(record);
    Ok(len)
}

pub(super) fn send_signal(
    engine: &mut Engine<'_>,
    ticket: Ticket,
    peer: usize,
    transfer: &Transfer,
) -> Result<()> {
    let chunk = Chunk { ticket, target: transfer.target, offset: 0 };
    send(&mut engine.wire, peer, SIGNAL, &chunk, bytes_of(&transfer.flag))?;
    engine.records.get(ticket).into_iter().for_each(expect_answer);
    Ok(())
}

pub fn expect_answer(record: &mut Record) {
    record.outstanding += 1;
    cursor(record).unanswered += 1;
}

fn send(wire: &mut Wire<'_>, peer: usize, kind: u8, chunk: &Chunk, data: &[u8]) -> Result<()> {
    wire.send(peer, Place::Retry, Tag::new(PROTOCOL, kind, 0, 0), &[bytes_of(chunk), data])
}

/// Counts an answer off, and says whether its record is still open. `None` means that none was due.
pub fn take_expected(engine: &mut Engine<'_>, ticket: Ticket, peer: usize) -> Option<bool> {
    let Some(record) = engine.records.get(ticket) else {
        engine.end_orphans(engine.rank_of(peer), 1);
        return Some(false);
    };
    cursor(record).unanswered =
        cursor(record).unanswered.checked_sub(1).filter(|_| record.peer == Some(peer))?;
    Some(true)
}

/// `land_shaped` takes the data of a non-contiguous get, and says whether it fitted.
pub(super) fn take_answer(
    engine: &mut Engine<'_>,
    frame: &Frame<'_>,
    chunk: &Chunk,
    data: &[u8],
    land_shaped: impl FnOnce(&mut Engine<'_>, &Chunk, &[u8]) -> Option<bool>,
) -> Outcome {
    let rank = engine.rank_of(frame.from);
    match take_expected(engine, chunk.ticket, frame.from) {
        Some(true) => {}
        Some(false) => return Outcome::Done,
        None => return Outcome::Corrupt,
    }
    let land = |engine: &mut Engine<'_>| {
        let at = usize::try_from(chunk.offset).ok()?;
        let into = engine.records.get(chunk.ticket)?.sink(at..at.saturating_add(data.len()))?;
        into.copy_from_slice(data);
        Some(true)
    };
    if !data.is_empty() && land_shaped(engine, chunk, data).or_else(|| land(engine)) != Some(true) {
        return Outcome::Corrupt;
    }
    // A refusal does not cancel: a card may have other parts of it, and those end by themselves.
    let is_refused = frame.tag.kind() != ANSWER;
    let result = if is_refused { Err(error_of(frame.tag.count(), rank, 0)) } else { Ok(()) };
    engine.settle(chunk.ticket, result);
    Outcome::Done
}
