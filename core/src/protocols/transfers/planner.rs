//! Picks a transfer's path: a copy, else the back end, else messages, which always work.

use super::{
    Cursor, Flag, Path, Transfer, backend_for, chunker, cursor, order, release_if_unused,
    with_cursor,
};

use crate::counter::Counter;
use crate::engine::operations::{self, Complete, Lent, Ticket, with_loan};
use crate::error::{Error, Result};
use crate::protocols::Part;
use crate::protocols::Worker;
use crate::protocols::memory::Span;
use crate::protocols::operations::{Kind, assign};
use crate::transport::platform::Reach;

pub static TRANSFER: Kind = Kind { resume, close: Some(close) };

/// Checks a transfer, and carries it out if copies can, now. `false` leaves it for [`launch`].
pub fn try_copy(worker: &Worker<'_>, transfer: &Transfer, buffer: &mut Lent<'_>) -> Result<bool> {
    let Transfer { target, flag } = transfer;
    worker.table.require(Part::Transfers)?;
    let may_copy = worker.memory.resolve(worker, target)?.is_some() || target.is_exposed();
    let can_raise = !flag.is_set() || worker.memory.open_word(worker, &flag.word)?.is_some();
    if flag.is_set() && target.len != 0 && target.rank != flag.word.rank {
        return Err(Error::WrongRank { rank: flag.word.rank as usize });
    }
    if flag.is_set() && !flag.word.is_aligned() {
        return Err(Error::Misaligned);
    }
    let is_put = flag.is_set() || matches!(buffer, Lent::Source(data) if !data.is_empty());
    if !is_put {
        worker.memory.fences.before_get();
    }
    if !(may_copy && can_raise)
        || (is_put && order::is_fenced(worker, transfer.rank()))
        || !copy(worker, target, buffer)?
    {
        return Ok(false);
    }
    if flag.is_set() {
        worker.count(Counter::Signals);
        try_raise(worker, flag)?;
    }
    Ok(true)
}

/// Says whether a copy applied, and worked.
fn copy(worker: &Worker<'_>, target: &Span, buffer: &mut Lent<'_>) -> Result<bool> {
    if worker.memory.could_tear(*target) {
        return Ok(false);
    }
    let Some(memory) = worker.memory.open(worker, target, buffer.access())? else {
        return worker.memory.copy_attached(worker, target, buffer);
    };
    match buffer {
        Lent::Source(data) => worker.memory.fences.put(memory.bytes(), data),
        Lent::Sink(into) => worker.memory.fences.get(memory.bytes(), into),
        Lent::Nothing => {}
    }
    Ok(true)
}

fn try_raise(worker: &Worker<'_>, flag: &Flag) -> Result<bool> {
    let Some(word) = worker.memory.open_word(worker, &flag.word)? else { return Ok(false) };
    flag.raise(worker, word.bytes()).map(|()| true)
}

/// Starts a checked transfer of a record's loan, served by `peer`.
pub fn launch(worker: &mut Worker<'_>, ticket: Ticket, peer: usize, transfer: Transfer) {
    let Some(record) = worker.records.get(ticket) else { return };
    if record.len() as u64 != transfer.target.len {
        // An owned buffer showed another length when the transfer was checked.
        return worker.cancel(ticket, Error::OutOfBounds);
    }
    // The data of a long message to another context is no put.
    let is_ordered = !record.is_sink() && peer < worker.ranks;
    prepare(worker, ticket, &transfer, is_ordered, &TRANSFER);
    if transfer.flag.is_set() {
        worker.count(Counter::Signals);
    }
    operations::launch(worker, ticket, peer);
}

/// Gives a new record its cursor. Its kind's `close` is [`close`], or calls it.
#[inline]
pub fn prepare<'w>(
    worker: &'w mut Worker<'_>,
    ticket: Ticket,
    transfer: &Transfer,
    is_ordered: bool,
    kind: &'static Kind,
) -> Option<&'w mut Cursor> {
    assign(worker, ticket, kind);
    let cursor = Cursor {
        transfer: *transfer,
        issued: 0,
        path: None,
        fence_epoch: is_ordered.then(|| order::open_put(worker, transfer.rank())).flatten(),
        unanswered: 0,
        pieces: 0,
        borrowers: 0,
        must_bounce: false,
        land: chunker::land,
    };
    worker.engine.records.attach(worker.client.slots.cursors, ticket, cursor)
}

/// Sets a transfer on a path, unless it has one, or fails with `WouldBlock` while a fence holds it.
#[inline]
pub fn take_path(worker: &mut Worker<'_>, ticket: Ticket, peer: usize, path: Path) -> Result<()> {
    let Some(&mut Cursor { path: None, fence_epoch, .. }) = cursor(worker, ticket) else {
        return Ok(());
    };
    if fence_epoch
        .is_some_and(|epoch| !order::begin_put(worker, peer, epoch, path == Path::Messages))
    {
        return Err(Error::WouldBlock);
    }
    if let Some(cursor) = cursor(worker, ticket) {
        cursor.path = Some(path);
    }
    Ok(())
}

pub fn close(worker: &mut Worker<'_>, ticket: Ticket) {
    let Some(cursor) = cursor(worker, ticket) else { return };
    let (rank, is_ordered, borrowers) =
        (cursor.transfer.rank(), cursor.fence_epoch.is_some(), cursor.borrowers);
    if is_ordered {
        let has_begun = cursor.path.is_some();
        order::close_put(worker, rank, has_begun);
    }
    if let Some(backend) = worker.transfers.backend.filter(|_| borrowers != 0) {
        (backend.cancel)(worker, ticket, rank);
    }
    if let Some((record, cursor)) = with_cursor(worker, ticket) {
        let (orphans, writes) =
            (cursor.unanswered + cursor.pieces, is_ordered || !record.is_sink());
        order::add_orphans(worker, rank, orphans, writes);
    }
}

pub fn resume(worker: &mut Worker<'_>, ticket: Ticket, peer: usize) -> Result<()> {
    let Some((record, &mut Cursor { transfer, path, .. })) = with_cursor(worker, ticket) else {
        return Ok(());
    };
    let (target, is_get) = (transfer.target, record.is_sink());
    let path = path.map_or_else(|| begin(worker, ticket, peer, &target, is_get), Ok)?;
    while let Some((record, &mut Cursor { issued, .. })) = with_cursor(worker, ticket)
        && !record.has_failed()
    {
        let rest = issued..target.len as usize;
        if rest.is_empty() {
            let is_all_there = record.in_flight() == 0;
            release_if_unused(worker, ticket);
            return signal(worker, ticket, peer, &transfer, path, is_all_there);
        }
        let len = match worker.transfers.backend.filter(|_| path == Path::Backend) {
            Some(backend) => (backend.issue)(worker, ticket, target, rest, None)?,
            None => chunker::send_chunk(worker, ticket, peer, &target, rest)?,
        };
        if let Some(cursor) = cursor(worker, ticket) {
            cursor.issued += len;
        }
    }
    Ok(())
}

/// Picks the path, once fences allow. A copy is over at once.
fn begin(
    worker: &mut Worker<'_>,
    ticket: Ticket,
    peer: usize,
    target: &Span,
    is_get: bool,
) -> Result<Path> {
    let memory = &worker.memory;
    let can_copy = (memory.resolve(worker, target)?.is_some() && !memory.could_tear(*target))
        || (target.is_exposed() && memory.reach(target) != Reach::None);
    let (otherwise, counters) = match backend_for(worker, *target) {
        Some(_) => (Path::Backend, [Counter::PutsByCard, Counter::GetsByCard]),
        None => (Path::Messages, [Counter::PutsByMessage, Counter::GetsByMessage]),
    };
    take_path(worker, ticket, peer, if can_copy { Path::Copy } else { otherwise })?;
    let has_copied = can_copy
        && with_loan(worker, ticket, |worker, mut buffer| copy(worker, target, &mut buffer))?;
    let (path, issued) =
        if has_copied { (Path::Copy, target.len as usize) } else { (otherwise, 0) };
    if let Some(cursor) = cursor(worker, ticket) {
        (cursor.path, cursor.issued) = (Some(path), issued);
    }
    if !has_copied {
        worker.count(counters[usize::from(is_get)]);
    }
    Ok(path)
}

/// Updates a put's word behind its data: down the same lane, or else once the data is there.
fn signal(
    worker: &mut Worker<'_>,
    ticket: Ticket,
    peer: usize,
    transfer: &Transfer,
    path: Path,
    is_all_there: bool,
) -> Result<()> {
    match path {
        _ if !transfer.flag.is_set() => Ok(()),
        Path::Copy | Path::Backend if !is_all_there => Err(Error::WouldBlock),
        Path::Copy | Path::Backend if try_raise(worker, &transfer.flag)? => Ok(()),
        _ => chunker::send_signal(worker, ticket, peer, transfer),
    }
}
