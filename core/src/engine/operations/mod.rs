//! Operations in flight: their descriptors, the buffers that they borrow, and how they end.
//!
//! An operation has a *record*, which counts what it waits for. Those counts and the loans are
//! private to this module, and no caller can break these rules:
//!
//! - A record keeps its loan while it has children, or while a device has a part of the loan.
//! - A record's children close before it does.
//! - A borrowed buffer is lent only through a [`Lender`], which takes it back before the borrow ends.

mod completion;
mod deadlines;
mod descriptors;
mod loans;
mod record;
mod retry;

use core::ops::DerefMut;

pub use self::completion::Complete;
pub use self::deadlines::expire_awaited;
pub use self::descriptors::{Completion, Descriptors, Records, Slots, Source};
pub use self::loans::{
    Buffers, DeviceLoan, Keepable, Lender, Lent, View, Views, lending, with_loan,
};
pub use self::record::{Record, Ticket};
pub use self::retry::{launch, retry};
use super::Engine;
use crate::error::Result;

/// An engine with the protocols whose operations it keeps.
pub trait Owner<'s>: DerefMut<Target = Engine<'s>> + Sized {
    /// Sends what is left of an operation's frames. After `WouldBlock` it is called again.
    fn resume(&mut self, ticket: Ticket, peer: usize) -> Result<()>;

    /// Runs once as a record ends, however it does, while its buffer is still lent. It has to take
    /// back whatever a device has of that buffer, or else the process aborts.
    fn close(&mut self, ticket: Ticket);
}
