//! The state of a transfer that has a record.

use bytemuck::{Pod, Zeroable};

use super::Transfer;
use crate::engine::Engine;
use crate::engine::descriptors::{Record, Ticket};

/// How far a transfer has come. It is kept in its record's scratch area.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Cursor {
    pub transfer: Transfer,
    /// Bytes that have been copied, sent or handed to a card.
    pub issued: u64,
    pub path: Path,
    /// Non-zero once pinning the buffer has failed.
    pub must_bounce: u16,
    /// Non-zero if fences order it, and then its era.
    pub is_ordered: u16,
    pub era: u32,
    /// Its pieces on a card, and those of them that still need the buffer.
    pub pieces: u32,
    pub borrowers: u32,
    /// Frames that have been sent and not answered.
    pub unanswered: u32,
    /// For whatever drives the transfer, if that is not the planner alone.
    pub note: [u64; 3],
}

/// The one that a transfer has taken.
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Path(u32);

impl Path {
    pub const UNDECIDED: Self = Self(0);
    pub const COPY: Self = Self(1);
    pub const CARD: Self = Self(2);
    pub const MESSAGES: Self = Self(3);
}

pub fn cursor(record: &mut Record) -> &mut Cursor {
    bytemuck::must_cast_mut(&mut record.scratch)
}

/// Makes a put locally complete, once all of it has been issued and no card needs its buffer.
pub(super) fn release_if_unused(engine: &mut Engine<'_>, ticket: Ticket) {
    let Some(record) = engine.records.get(ticket).filter(|record| !record.is_sink()) else {
        return;
    };
    let Cursor { transfer, issued, borrowers, .. } = *cursor(record);
    if issued == transfer.target.len && borrowers == 0 {
        engine.records.release(ticket);
    }
}
