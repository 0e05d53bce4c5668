//! The local buffers that records borrow, and the guard that takes them back in time.
#![allow(unsafe_code)]

use core::marker::PhantomData;
use core::ops::Range;
use core::ptr::NonNull;

use super::{Complete, Completion, Owner, Record, Records, Slots, Ticket};
use crate::engine::unwinding::abort_on_panic;
use crate::error::Error;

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

/// A record's buffer. Whoever makes one keeps the bytes valid until the record is released.
#[derive(Default)]
pub(super) struct Loan {
    bytes: Option<NonNull<[u8]>>,
    /// How many [`DeviceLoan`]s there are of it.
    pub on_device: u32,
    is_writable: bool,
    /// It is a part of the parent's loan.
    is_shared: bool,
}

impl Loan {
    /// # Safety
    /// The borrow could last until the record is released or closed.
    pub unsafe fn set(&mut self, buffer: Lent<'_>) {
        (self.bytes, self.is_writable) = match buffer {
            Lent::Nothing => (None, false),
            Lent::Source(bytes) => (Some(bytes.into()), false),
            Lent::Sink(bytes) => (Some(bytes.into()), true),
        };
    }

    pub fn end(&mut self) {
        self.bytes = None;
    }
}

/// Keeps a record from being released or closed, until [`Records::return_loan`].
#[must_use]
pub struct DeviceLoan(Ticket);

impl Record {
    /// The length of the loan, which is gone once it has been released.
    pub fn len(&self) -> usize {
        self.loan.bytes.map_or(0, |bytes| bytes.len())
    }

    pub fn is_sink(&self) -> bool {
        self.loan.is_writable
    }

    /// Where a part of the loan is. No reference to the rest is made, as a card may be using it.
    pub fn locate(&self, part: Range<usize>) -> Option<NonNull<[u8]>> {
        let all = self.loan.bytes.filter(|all| part.start <= part.end && part.end <= all.len())?;
        // SAFETY: the part is inside the loan.
        Some(NonNull::slice_from_raw_parts(unsafe { all.cast().add(part.start) }, part.len()))
    }

    pub fn source(&self, part: Range<usize>) -> Option<&[u8]> {
        // SAFETY: a loan is valid until it ends.
        self.locate(part).map(|part| unsafe { part.as_ref() })
    }

    pub fn sink(&mut self, part: Range<usize>) -> Option<&mut [u8]> {
        // SAFETY: as above, and a writable loan came from an exclusive borrow.
        self.locate(part).filter(|_| self.is_sink()).map(|mut part| unsafe { part.as_mut() })
    }

    /// The whole loan.
    pub fn lent(&mut self) -> Lent<'_> {
        let all = 0..self.len();
        let lent = match self.is_sink() {
            true => self.sink(all).map(Lent::Sink),
            false => self.source(all).map(Lent::Source),
        };
        lent.unwrap_or(Lent::Nothing)
    }
}

impl Records<'_> {
    /// Lends a pooled record `len` zeroed bytes of its own, up to the length of a frame.
    pub fn lend_bounce_buffer(&mut self, ticket: Ticket, len: usize) -> Option<&mut [u8]> {
        let bytes = self.bounce_buffer(ticket, len)?;
        let record = self.get(ticket).filter(|it| it.children == 0 && it.loan.on_device == 0)?;
        // SAFETY: the buffer is this record's while it is open, and nothing else has a part of it.
        // It is initialised before the reference is made.
        unsafe {
            bytes.cast::<u8>().write_bytes(0, len);
            record.loan.set(Lent::Sink(&mut *bytes.as_ptr()));
        }
        record.sink(0..len)
    }

    /// Lends a child a bounce buffer of `len` bytes in the direction of its parent's loan, unless it
    /// has one. `copy` gets that loan, the parent's state and the buffer, and says whether it worked.
    pub fn bounce<T>(
        &mut self,
        (child, len): (Ticket, usize),
        slots: Slots<'_, T>,
        copy: impl FnOnce(Lent<'_>, &mut T, &mut [u8]) -> bool,
    ) -> Option<()> {
        if self.get(child)?.loan.bytes.is_none() {
            self.lend_bounce_buffer(child, len)?;
        }
        let record = self.get(child).filter(|it| !it.loan.is_shared)?;
        let (parent, mut bounce) = (record.parent?, NonNull::from(record.sink(0..len)?));
        let (record, state) = self.with_state(slots, parent)?;
        // SAFETY: the child's buffer is apart from all that its parent has.
        let has_copied = copy(record.lent(), state, unsafe { bounce.as_mut() });
        let is_sink = record.is_sink();
        self.get(child)?.loan.is_writable = is_sink;
        has_copied.then_some(())
    }

    /// Lends a child a part of its parent's loan, if that has it.
    pub fn share_loan(&mut self, child: Ticket, part: Range<usize>) -> Option<()> {
        let parent = self.get(child)?.parent?;
        let parent = self.get(parent)?;
        let (bytes, is_writable) = (Some(parent.locate(part)?), parent.is_sink());
        // The parent keeps its loan while it has children.
        let loan = &mut self.get(child)?.loan;
        *loan = Loan { bytes, is_writable, is_shared: true, ..*loan };
        Some(())
    }

    /// Keeps a record's loan valid for a device, which goes on using it between calls.
    pub fn lend_to_device(&mut self, ticket: Ticket) -> Option<DeviceLoan> {
        self.get(ticket)?.loan.on_device += 1;
        Some(DeviceLoan(ticket))
    }

    pub fn return_loan(&mut self, DeviceLoan(ticket): DeviceLoan) {
        if let Some(record) = self.get(ticket) {
            record.loan.on_device -= 1;
        }
    }
}

/// Shows a record's buffer to `act`, which can reach no record through the owner that it gets.
pub fn with_loan<'s, O: Owner<'s>, R>(
    owner: &mut O,
    ticket: Ticket,
    act: impl FnOnce(&O, Lent<'_>) -> R,
) -> R {
    let record = owner.records.get(ticket).map(NonNull::from);
    // SAFETY: the record is ours, and every other way to it needs `&mut O`.
    act(owner, record.map_or(Lent::Nothing, |mut record| unsafe { record.as_mut() }.lent()))
}

/// Lends buffers that live for `'env` to one record, its *root*, and to the root's children.
pub struct Lender<'s, 'env> {
    root: Option<(Ticket, Completion<'s, ()>)>,
    buffers: PhantomData<&'env mut &'env ()>,
}

impl<'s, 'env> Lender<'s, 'env> {
    #[inline]
    pub fn root(&self) -> Option<(Ticket, &Completion<'s, ()>)> {
        self.root.as_ref().map(|(ticket, completion)| (*ticket, completion))
    }

    /// Only the first call counts.
    pub fn set_root(&mut self, records: &Records<'_>, completion: Completion<'s, ()>) {
        if self.root.is_none() {
            self.root = records.ticket_of(&completion).map(|ticket| (ticket, completion));
        }
    }

    /// Does nothing unless the record is the root or a child of it, and the root is not released.
    pub fn lend(&self, records: &mut Records<'_>, ticket: Ticket, buffer: Lent<'env>) {
        let Some((root, completion)) = self.root() else { return };
        let is_held = records.ticket_of(completion).is_some() && !completion.is_released();
        if let Some(record) = records.get(ticket)
            && is_held
            && (ticket == root || record.parent == Some(root))
        {
            // SAFETY: `lending` sees the root released within `'env`, which closes its children first.
            unsafe { record.loan.set(buffer) };
        }
    }
}

/// Runs `act` with a lender. Its root is then cancelled unless it has been released, and after a
/// panic in any case.
#[inline(always)]
pub fn lending<'s, 'env, O: Owner<'s>, R>(
    owner: &mut O,
    act: impl FnOnce(&mut O, &mut Lender<'s, 'env>) -> R,
) -> R {
    let lender = Lender { root: None, buffers: PhantomData };
    let mut guard = TakesBack { owner, lender, has_returned: false };
    let result = act(guard.owner, &mut guard.lender);
    guard.has_returned = true;
    result
}

struct TakesBack<'o, 's, 'env, O: Owner<'s>> {
    owner: &'o mut O,
    lender: Lender<'s, 'env>,
    has_returned: bool,
}

impl<'s, O: Owner<'s>> Drop for TakesBack<'_, 's, '_, O> {
    #[inline]
    fn drop(&mut self) {
        if let Some((ticket, completion)) = self.lender.root.take() {
            take_back(self.owner, ticket, completion, self.has_returned);
        }
    }
}

fn take_back<'s>(
    owner: &mut impl Owner<'s>,
    root: Ticket,
    completion: Completion<'_, ()>,
    may_stay: bool,
) {
    if !(may_stay && completion.is_released()) {
        abort_on_panic(|| {
            owner.cancel(root, Error::TimedOut);
            assert!(completion.is_released());
        });
    }
    owner.records.retire(completion);
}
