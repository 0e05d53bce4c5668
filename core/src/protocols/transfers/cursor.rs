//! The state of a transfer that has a record.

use super::{Chunk, Transfer};
use crate::engine::operations::{Record, Ticket};
use crate::protocols::Worker;

/// How far a transfer has come.
#[derive(Clone, Copy)]
pub struct Cursor {
    pub transfer: Transfer,
    /// Bytes that have been copied, sent or handed to the back end.
    pub issued: usize,
    /// `None` until fences have let it begin.
    pub path: Option<Path>,
    /// The fence epoch in which it was started, if fences order it.
    pub fence_epoch: Option<u32>,
    /// Frames that have been sent and not answered.
    pub unanswered: u32,
    /// Its pieces on the back end, and those of them that still need the buffer.
    pub pieces: u32,
    pub borrowers: u32,
    /// Pinning its buffer has failed.
    pub must_bounce: bool,
    /// Puts the data of a get's answer in the buffer. `None` means that it does not fit.
    pub land: fn(&mut Worker<'_>, &Chunk, &[u8]) -> Option<()>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub enum Path {
    Copy,
    Backend,
    Messages,
}

pub fn with_cursor<'w>(
    worker: &'w mut Worker<'_>,
    ticket: Ticket,
) -> Option<(&'w mut Record, &'w mut Cursor)> {
    worker.engine.records.with_state(worker.client.slots.cursors, ticket)
}

#[inline]
pub fn cursor<'w>(worker: &'w mut Worker<'_>, ticket: Ticket) -> Option<&'w mut Cursor> {
    Some(with_cursor(worker, ticket)?.1)
}

/// Makes a put locally complete, once all of it has been issued and no piece needs its buffer.
pub fn release_if_unused(worker: &mut Worker<'_>, ticket: Ticket) {
    if let Some((record, cursor)) = with_cursor(worker, ticket)
        && !record.is_sink()
        && (cursor.issued as u64, cursor.borrowers) == (cursor.transfer.target.len, 0)
    {
        worker.records.release(ticket);
    }
}
