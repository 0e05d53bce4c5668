//! Picks a transfer's path: a copy, else a card, else messages, which always work.

use bytemuck::Zeroable;

use super::cursor::{Cursor, Path, cursor, release_if_unused};
use super::{Flag, Transfer, chunker, native};
use crate::blocks::cache::Access;
use crate::engine::Engine;
use crate::engine::counters::Counter;
use crate::engine::descriptors::{Lent, Ticket};
use crate::engine::regions::Span;
use crate::error::{Error, Result};
use crate::transport::neighbours::Reach;

/// Checks a transfer, and carries it out if copies can, now. `false` leaves it for [`launch`].
pub fn try_copy(engine: &Engine<'_>, transfer: &Transfer, buffer: &mut Lent<'_>) -> Result<bool> {
    let Transfer { target, flag } = transfer;
    engine.resolve(*target)?;
    let can_raise = engine.open_word(flag.word)?.is_some();
    if flag.is_set() && target.len != 0 && target.rank != flag.word.rank {
        return Err(Error::WrongRank { rank: flag.word.rank as usize });
    }
    if flag.is_set() && !flag.word.address.is_multiple_of(flag.word.len) {
        return Err(Error::Misaligned);
    }
    let is_put = flag.is_set() || matches!(buffer, Lent::Source(data) if !data.is_empty());
    if !is_put {
        engine.fences.before_get();
    }
    if !can_raise
        || (is_put && engine.is_fenced(transfer.rank()))
        || !copy(engine, *target, buffer)?
    {
        return Ok(false);
    }
    if flag.is_set() {
        engine.count(Counter::Signals);
        try_raise(engine, flag)?;
    }
    Ok(true)
}

/// Says whether a copy applied, and worked.
fn copy(engine: &Engine<'_>, target: Span, buffer: &mut Lent<'_>) -> Result<bool> {
    if engine.could_tear(target) {
        return Ok(false);
    }
    let access = if matches!(buffer, Lent::Sink(_)) { Access::Read } else { Access::Write };
    let counter = match (engine.open(target, access)?, buffer) {
        (Some(memory), Lent::Source(data)) => {
            engine.fences.put(memory.bytes(), data);
            return Ok(true);
        }
        (Some(memory), Lent::Sink(into)) => {
            engine.fences.get(memory.bytes(), into);
            return Ok(true);
        }
        (Some(_), Lent::Nothing) => return Ok(true),
        (None, Lent::Source(data)) if engine.write_attached(target, data)? => Counter::PutsAttached,
        (None, Lent::Sink(into)) => match engine.read_attached(target, into)? {
            true => Counter::GetsAttached,
            false => return Ok(false),
        },
        (None, _) => return Ok(false),
    };
    engine.count(counter);
    Ok(true)
}

fn try_raise(engine: &Engine<'_>, flag: &Flag) -> Result<bool> {
    let Some(word) = engine.open_word(flag.word)? else { return Ok(false) };
    flag.raise(engine, word.bytes()).map(|()| true)
}

/// Starts a checked transfer of a record's loan, served by `peer`.
pub fn launch(engine: &mut Engine<'_>, ticket: Ticket, peer: usize, transfer: Transfer) {
    let Some(record) = engine.records.get(ticket) else { return };
    if record.len() as u64 != transfer.target.len {
        // An owned buffer showed another length when the transfer was checked.
        return engine.cancel(ticket, Error::OutOfBounds);
    }
    // The data of a long message to another context is no put.
    let is_ordered = !record.is_sink() && peer < engine.ranks;
    prepare(engine, ticket, transfer, is_ordered, close);
    if transfer.flag.is_set() {
        engine.count(Counter::Signals);
    }
    engine.launch(ticket, peer, resume);
}

/// Gives a record its cursor. `on_close` is [`close`], or calls it.
pub fn prepare(
    engine: &mut Engine<'_>,
    ticket: Ticket,
    transfer: Transfer,
    is_ordered: bool,
    on_close: fn(&mut Engine<'_>, Ticket),
) {
    let era = if is_ordered { engine.open_put(transfer.rank()) } else { 0 };
    if let Some(record) = engine.records.get(ticket) {
        *cursor(record) =
            Cursor { transfer, is_ordered: is_ordered.into(), era, ..Cursor::zeroed() };
        record.on_close = Some(on_close);
    }
}

/// Sets a transfer on a path, unless it has one, or fails with `WouldBlock` while a fence holds it.
pub fn take_path(engine: &mut Engine<'_>, ticket: Ticket, peer: usize, path: Path) -> Result<()> {
    let Some(&mut state) = engine.records.get(ticket).map(cursor) else { return Ok(()) };
    if state.path != Path::UNDECIDED {
        return Ok(());
    }
    if state.is_ordered != 0 && !engine.begin_put(peer, state.era, path == Path::MESSAGES) {
        return Err(Error::WouldBlock);
    }
    engine.records.get(ticket).into_iter().for_each(|record| cursor(record).path = path);
    Ok(())
}

pub fn close(engine: &mut Engine<'_>, ticket: Ticket) {
    let Some(&mut state) = engine.records.get(ticket).map(cursor) else { return };
    if state.is_ordered != 0 {
        engine.close_put(state.transfer.rank(), state.path != Path::UNDECIDED);
    }
    if state.borrowers != 0 {
        native::cancel(engine, ticket, state.transfer.rank());
    }
    if let Some(record) = engine.records.get(ticket) {
        let writes = state.is_ordered != 0 || !record.is_sink();
        let Cursor { unanswered, pieces, .. } = *cursor(record);
        engine.add_orphans(state.transfer.rank(), unanswered + pieces, writes);
    }
}

pub(super) fn resume(engine: &mut Engine<'_>, ticket: Ticket, peer: usize) -> Result<()> {
    if engine.records.get(ticket).is_some_and(|record| cursor(record).path == Path::UNDECIDED) {
        begin(engine, ticket, peer)?;
    }
    while let Some(record) = engine.records.get(ticket)
        && record.first_error.is_none()
    {
        let Cursor { transfer, issued, path, .. } = *cursor(record);
        let rest = issued as usize..transfer.target.len as usize;
        if rest.is_empty() {
            release_if_unused(engine, ticket);
            return signal(engine, ticket, peer, &transfer, path);
        }
        let len = match path {
            Path::CARD => native::issue(engine, ticket, transfer.target, rest, None)?,
            _ => chunker::send_chunk(engine, ticket, peer, transfer.target, rest)?,
        };
        engine.records.get(ticket).into_iter().for_each(|it| cursor(it).issued += len as u64);
    }
    Ok(())
}

/// Picks the path, once fences allow. A copy is over at once.
fn begin(engine: &mut Engine<'_>, ticket: Ticket, peer: usize) -> Result<()> {
    let Some(&mut state) = engine.records.get(ticket).map(cursor) else { return Ok(()) };
    let target = state.transfer.target;
    let can_copy = (engine.resolve(target)?.is_some() && !engine.could_tear(target))
        || (target.is_exposed() && engine.reach(target) != Reach::None);
    let otherwise = if native::applies(engine, target) { Path::CARD } else { Path::MESSAGES };
    let path = if can_copy { Path::COPY } else { otherwise };
    take_path(engine, ticket, peer, path)?;
    let is_get = engine.records.get(ticket).is_some_and(|record| record.is_sink());
    if path == Path::COPY
        && engine.with_loan(ticket, |engine, mut buffer| copy(engine, target, &mut buffer))?
    {
        engine.records.get(ticket).into_iter().for_each(|it| cursor(it).issued = target.len);
        return Ok(());
    }
    engine.records.get(ticket).into_iter().for_each(|it| cursor(it).path = otherwise);
    engine.count(match (otherwise, is_get) {
        (Path::CARD, true) => Counter::GetsByCard,
        (Path::CARD, false) => Counter::PutsByCard,
        (_, true) => Counter::GetsByMessage,
        (_, false) => Counter::PutsByMessage,
    });
    Ok(())
}

/// Updates a put's word behind its data: down the same lane, or else once the data is there.
fn signal(
    engine: &mut Engine<'_>,
    ticket: Ticket,
    peer: usize,
    transfer: &Transfer,
    path: Path,
) -> Result<()> {
    if !transfer.flag.is_set() {
        return Ok(());
    }
    if path != Path::MESSAGES {
        if engine.records.get(ticket).is_some_and(|record| record.outstanding > 1) {
            return Err(Error::WouldBlock);
        }
        if try_raise(engine, &transfer.flag)? {
            return Ok(());
        }
    }
    chunker::send_signal(engine, ticket, peer, transfer)
}
