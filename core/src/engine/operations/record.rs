//! What a context keeps of an operation in flight.

use bytemuck::{Pod, Zeroable};

use super::loans::Loan;
use crate::error::Error;

/// Names a record for as long as it is open. The generation wraps after 2^32 uses.
#[derive(Clone, Copy, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Ticket {
    pub(super) index: u32,
    pub(super) generation: u32,
}

/// A completion record. A protocol keeps its own state beside it, in [`Slots`](super::Slots).
///
/// A record is unsized, so that no caller can move or swap its counts and its loan through a `&mut`.
#[derive(Default)]
pub struct Record<Tail: ?Sized = [()]> {
    pub(super) generation: u32,
    /// Answers and the like that have yet to come. Issuing the operation is one of them.
    pub(super) pending: u32,
    pub(super) children: u32,
    pub(super) first_error: Option<Error>,
    pub(super) parent: Option<Ticket>,
    /// The flush group that waits for it too.
    pub(super) group: Option<Ticket>,
    pub(super) peer: Option<usize>,
    /// When it times out, once its handle is awaited.
    pub(super) deadline: Option<u64>,
    pub(super) loan: Loan,
    /// A bit for each table of slots in which it has a value.
    pub(super) slots: u16,
    pub(super) is_group: bool,
    pub(super) is_closing: bool,
    pub(super) _tail: Tail,
}

impl Record {
    /// Has the record wait for one more [`settle`](super::Complete::settle).
    pub fn expect_one(&mut self) {
        self.pending += 1;
    }

    /// How many answers, pieces and children it waits for, while it is still being issued.
    pub fn in_flight(&self) -> u32 {
        (self.pending + self.children).saturating_sub(1)
    }

    pub(super) fn is_releasable(&self) -> bool {
        self.children == 0 && self.loan.on_device == 0
    }

    pub fn has_failed(&self) -> bool {
        self.first_error.is_some()
    }

    pub fn parent(&self) -> Option<Ticket> {
        self.parent
    }

    /// The endpoint that serves it, once it has been launched.
    pub fn peer(&self) -> Option<usize> {
        self.peer
    }
}
