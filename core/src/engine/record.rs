//! What a context keeps of an operation in flight: its counts, its state and its buffer.
#![allow(unsafe_code)]

use core::any::TypeId;
use core::ops::Range;
use core::ptr::NonNull;

use bytemuck::{Pod, Zeroable};

use super::Engine;
use crate::error::Error;

/// Names a record for as long as it is open. The generation wraps after 2^32 uses.
#[derive(Clone, Copy, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Ticket {
    pub(super) index: u32,
    pub(super) generation: u32,
}

/// A local buffer for an operation to use.
pub enum Lent<'b> {
    Nothing,
    Source(&'b [u8]),
    Sink(&'b mut [u8]),
}

impl Lent<'_> {
    pub fn as_slice(&self) -> &[u8] {
        match self {
            Self::Nothing => &[],
            Self::Source(bytes) => bytes,
            Self::Sink(bytes) => bytes,
        }
    }
}

/// A completion record, with the state of its operation.
#[derive(Default)]
pub struct Record {
    pub(super) generation: u32,
    /// Things that have to end first. Issuing the operation is one of them.
    pub outstanding: usize,
    pub first_error: Option<Error>,
    pub parent: Option<Ticket>,
    /// The flush group that waits for it too.
    pub group: Option<Ticket>,
    pub is_group: bool,
    pub peer: Option<usize>,
    /// When it times out, once its handle is awaited.
    pub(super) deadline: Option<u64>,
    /// Runs once as it ends, however it does, while its buffer is still lent.
    pub on_close: Option<fn(&mut Engine<'_>, Ticket)>,
    /// For the protocol's own use.
    pub scratch: [u64; 15],
    /// The type of the value in its annex.
    pub(super) annex: Option<&'static TypeId>,
    pub(super) loan: Option<NonNull<[u8]>>,
    pub(super) writable: bool,
}

impl Record {
    /// The length of the loan, which is gone once it has been released.
    pub fn len(&self) -> usize {
        self.loan.map_or(0, |loan| loan.len())
    }

    pub fn is_sink(&self) -> bool {
        self.writable
    }

    /// Where a part of the loan is. No reference to the rest is made, as a card may be using it.
    pub fn locate(&self, part: Range<usize>) -> Option<NonNull<[u8]>> {
        let loan = self.loan.filter(|loan| part.start <= part.end && part.end <= loan.len())?;
        // SAFETY: the part is inside the loan.
        Some(NonNull::slice_from_raw_parts(unsafe { loan.cast().add(part.start) }, part.len()))
    }

    pub fn source(&self, part: Range<usize>) -> Option<&[u8]> {
        // SAFETY: whoever set the loan keeps it valid until it is cleared.
        self.locate(part).map(|part| unsafe { part.as_ref() })
    }

    pub fn sink(&mut self, part: Range<usize>) -> Option<&mut [u8]> {
        // SAFETY: as above, and a writable loan came from an exclusive borrow.
        self.locate(part).filter(|_| self.writable).map(|mut part| unsafe { part.as_mut() })
    }

    /// The whole loan.
    pub fn lent(&mut self) -> Lent<'_> {
        let all = 0..self.len();
        let lent = if self.writable {
            self.sink(all).map(Lent::Sink)
        } else {
            self.source(all).map(Lent::Source)
        };
        lent.unwrap_or(Lent::Nothing)
    }

    /// # Safety
    /// The borrow could last until the record is released or closed.
    pub unsafe fn lend(&mut self, buffer: Lent<'_>) {
        (self.loan, self.writable) = match buffer {
            Lent::Nothing => (None, false),
            Lent::Source(bytes) => (Some(bytes.into()), false),
            Lent::Sink(bytes) => (Some(bytes.into()), true),
        };
    }
}
