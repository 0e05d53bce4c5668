//! The local buffers and values that records borrow, and the guard that takes them back in time.
#![allow(unsafe_code)]

use core::marker::{PhantomData, PhantomPinned};
use core::num::NonZeroUsize;
use core::ops::Range;
use core::ptr::{self, NonNull};

use super::{Complete, Completion, Descriptors, Owner, Record, Records, Slots, Source, Ticket};
use crate::blocks::cache::Access;
use crate::blocks::erased::InlineBox;
use crate::blocks::storage::Carver;
use crate::engine::Engine;
use crate::engine::setup::Setup;
use crate::engine::unwinding::abort_on_panic;
use crate::error::{Error, Result};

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

    /// What a transfer with this buffer does to the remote memory.
    #[inline]
    pub fn access(&self) -> Access {
        if matches!(self, Self::Sink(_)) { Access::Read } else { Access::Write }
    }
}

/// The buffers of a collective. Those that it has no use for are empty.
#[derive(Default)]
pub struct Buffers<'b> {
    pub from: &'b [u8],
    /// The output, or the one buffer of a collective that works in place.
    pub into: &'b mut [u8],
    /// Counts of elements, for each member and from each.
    pub sent: &'b [usize],
    pub received: &'b mut [usize],
}

impl<'b> Buffers<'b> {
    #[inline]
    pub fn new(from: &'b [u8], into: &'b mut [u8]) -> Self {
        Self { from, into, sent: &[], received: &mut [] }
    }
}

/// A collective's buffers, apart from `into`.
#[derive(Clone, Copy)]
struct OtherBuffers {
    from: NonNull<[u8]>,
    sent: NonNull<[usize]>,
    received: NonNull<[usize]>,
}

/// A record's buffer. Whoever makes one keeps the bytes valid until the record is released.
#[derive(Default)]
pub(super) struct Loan {
    bytes: Option<NonNull<[u8]>>,
    /// What a collective has beside `bytes`.
    others: Option<OtherBuffers>,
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
        self.others = None;
        (self.bytes, self.is_writable) = match buffer {
            Lent::Nothing => (None, false),
            Lent::Source(bytes) => (Some(bytes.into()), false),
            Lent::Sink(bytes) => (Some(bytes.into()), true),
        };
    }

    fn of_collective(Buffers { from, into, sent, received }: Buffers<'_>) -> Self {
        let others =
            OtherBuffers { from: from.into(), sent: sent.into(), received: received.into() };
        Self {
            bytes: Some(into.into()),
            others: Some(others),
            is_writable: true,
            ..Self::default()
        }
    }

    pub fn end(&mut self) {
        (self.bytes, self.others) = (None, None);
    }
}

/// Keeps a record from being released or closed, until [`Records::return_loan`].
#[must_use]
pub struct DeviceLoan {
    ticket: Ticket,
    /// The record's address, as another client may have the same ticket.
    record: NonZeroUsize,
}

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

impl<'s> Records<'s> {
    /// Opens a pooled record that owns `value`, and lends it the buffers that `lend` picks from there.
    pub fn open_with_buffers<B: Send + 'static>(
        &mut self,
        value: B,
        lend: fn(&mut B) -> Buffers<'_>,
    ) -> Result<(Ticket, Completion<'s, B>), B> {
        let mut loan = Loan::default();
        let (ticket, completion) = self.open(Source::Pool, value, |value| {
            loan = Loan::of_collective(lend(value));
            Lent::Nothing
        })?;
        // The value stays in the descriptor, and is the loan's alone until the record is released.
        if let Some(record) = self.get(ticket) {
            record.loan = loan;
        }
        Ok((ticket, completion))
    }

    /// A collective's buffers, unless its record has been released.
    #[inline]
    pub fn buffers(&mut self, ticket: Ticket) -> Option<Buffers<'_>> {
        let loan = &self.get(ticket)?.loan;
        let (mut into, OtherBuffers { from, sent, mut received }) = loan.bytes.zip(loan.others)?;
        // SAFETY: the four came from one `Buffers`, and are valid and ours until the loan ends. That
        // needs the records, which the result borrows.
        Some(unsafe {
            Buffers {
                from: from.as_ref(),
                into: into.as_mut(),
                sent: sent.as_ref(),
                received: received.as_mut(),
            }
        })
    }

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
    /// has one. `copy` gets that loan, the parent's state and view, and the buffer, and says whether it worked.
    pub fn bounce<V: View, S: 'static>(
        &mut self,
        (child, len): (Ticket, usize),
        views: &Views<'_, V, S>,
        copy: impl for<'v> FnOnce(Lent<'_>, &mut S, &V::At<'v>, &mut [u8]) -> bool,
    ) -> Option<()> {
        if self.get(child)?.loan.bytes.is_none() {
            self.lend_bounce_buffer(child, len)?;
        }
        let record = self.get(child).filter(|it| !it.loan.is_shared)?;
        let (parent, mut bounce) = (record.parent?, NonNull::from(record.sink(0..len)?));
        let (record, state, view) = views.get(self, parent)?;
        // SAFETY: the child's buffer is apart from all that its parent has.
        let has_copied = copy(record.lent(), state, view, unsafe { bounce.as_mut() });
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
        *loan = Loan { bytes, others: None, is_writable, is_shared: true, ..*loan };
        Some(())
    }

    /// Keeps a record's loan valid for a device, which goes on using it between calls.
    pub fn lend_to_device(&mut self, ticket: Ticket) -> Option<DeviceLoan> {
        let record = self.get(ticket)?;
        record.loan.on_device += 1;
        Some(DeviceLoan { ticket, record: NonNull::from(record).addr() })
    }

    pub fn return_loan(&mut self, loan: DeviceLoan) {
        if let Some(record) = self.get(loan.ticket)
            && NonNull::from(&*record).addr() == loan.record
        {
            record.loan.on_device -= 1;
        }
    }
}

/// An owner's record, for use beside a `&O`. Every other way to the record needs `&mut O`.
#[inline(always)]
fn beside<'s, O: Owner<'s>, P>(
    owner: &mut O,
    find: impl FnOnce(&mut Records<'s>) -> Option<P>,
) -> Option<P> {
    let engine: &mut Engine<'s> = owner;
    let (address, found) = (ptr::from_ref(engine), find(&mut engine.records));
    // An owner that lends its engine through `&O` cannot also have it in a cell.
    found.filter(|_| ptr::eq(address, &**owner))
}

/// Shows a record's buffer to `act`, which can reach no record through the owner that it gets.
pub fn with_loan<'s, O: Owner<'s>, R>(
    owner: &mut O,
    ticket: Ticket,
    act: impl FnOnce(&O, Lent<'_>) -> R,
) -> R {
    let record = beside(owner, |records| records.get(ticket).map(NonNull::from));
    // SAFETY: by what `beside` promises.
    act(owner, record.map_or(Lent::Nothing, |mut record| unsafe { record.as_mut() }.lent()))
}

/// Names a type that borrows from a value which a record keeps.
pub trait View: 'static {
    type At<'v>: Copy;

    /// Shows that the type is covariant.
    fn shorten<'a, 'v: 'a>(view: &'a Self::At<'v>) -> &'a Self::At<'a>;
}

/// A user's value that a record may keep until it closes.
pub struct Keepable<'l, T> {
    value: T,
    /// The root of the lender that vouches for the value's borrows, if it has any.
    lender: Option<Option<(Ticket, &'l Completion<'l, ()>)>>,
}

impl<T: Send + 'static> Keepable<'_, T> {
    pub fn owned(value: T) -> Self {
        Self { value, lender: None }
    }
}

struct Kept<V: View, S> {
    /// It lasts only as long as the value does, and is never shown with this lifetime.
    view: Option<V::At<'static>>,
    value: InlineBox<38>,
    state: S,
    /// The view may point into the value, so a `&mut Kept` must not claim to be unique.
    _pinned: PhantomPinned,
}

type Places<V, S> = (NonNull<Record>, NonNull<Kept<V, S>>);

/// As [`Slots`] of an `S`, each with a user's value and a view of that value.
pub struct Views<'s, V: View, S>(Slots<'s, Kept<V, S>>);

impl<V: View, S> Default for Views<'_, V, S> {
    fn default() -> Self {
        Self(Slots::default())
    }
}

impl<'s, V: View, S: 'static> Views<'s, V, S> {
    pub const fn room_for(setup: &Setup) -> usize {
        Slots::<Kept<V, S>>::room_for(setup)
    }

    pub fn carve(all: &Descriptors<'s>, carver: &mut Carver<'s>) -> Option<Self> {
        Slots::carve(all, carver).map(Self)
    }

    /// Gives a record a state and a value, and the view that `look` takes of the value where it
    /// stays. The value is dropped by [`Views::clear`], and otherwise forgotten.
    pub fn attach<'e, O: Owner<'e>, T>(
        &self,
        owner: &mut O,
        ticket: Ticket,
        (state, Keepable { value, lender }): (S, Keepable<'_, T>),
        look: impl for<'v> FnOnce(&O, Lent<'_>, &'v T) -> Result<V::At<'v>>,
    ) -> Result<()> {
        let found = beside(owner, |records| {
            lender.is_none_or(|root| is_under(root, records, ticket)).then_some(())?;
            let blank =
                Kept { view: None, value: InlineBox::default(), state, _pinned: PhantomPinned };
            records.attach(self.0, ticket, blank)?;
            self.locate(records, ticket)
        });
        let (mut record, mut kept) = found.ok_or(Error::OutOfBounds)?;
        // SAFETY: both are ours by what `beside` promises. The value is `Send` and borrows nothing, or
        // else its lender sees the record closed on this thread before the borrows end. The value
        // stays untouched until `clear` ends the view, which is stored with another lifetime.
        unsafe {
            let value = &*ptr::from_ref(kept.as_mut().value.put_borrowing(value));
            let view = look(owner, record.as_mut().lent(), value)?;
            (&raw mut (*kept.as_ptr()).view).cast::<Option<V::At<'_>>>().write(Some(view));
        }
        Ok(())
    }

    fn locate(&self, records: &mut Records<'_>, ticket: Ticket) -> Option<Places<V, S>> {
        records.with_state(self.0, ticket).map(|(record, kept)| (record.into(), kept.into()))
    }

    /// A record with its state and its view.
    #[inline]
    pub fn get<'r>(
        &'r self,
        records: &'r mut Records<'_>,
        ticket: Ticket,
    ) -> Option<(&'r mut Record, &'r mut S, &'r V::At<'r>)> {
        let (record, Kept { view, state, .. }) = records.with_state(self.0, ticket)?;
        Some((record, state, V::shorten(view.as_ref()?)))
    }

    pub fn update(
        &self,
        records: &mut Records<'_>,
        ticket: Ticket,
        change: impl for<'v> FnOnce(&mut V::At<'v>),
    ) {
        if let Some(Kept { view: Some(view), .. }) = records.state(self.0, ticket) {
            change(view);
        }
    }

    /// As [`with_loan`], with the record's view too.
    pub fn with_loan<'e, O: Owner<'e>, R>(
        &self,
        owner: &mut O,
        ticket: Ticket,
        act: impl for<'v> FnOnce(&O, Lent<'_>, &V::At<'v>) -> R,
    ) -> Option<R> {
        let (mut record, kept) = beside(owner, |records| self.locate(records, ticket))?;
        // SAFETY: by what `beside` promises.
        let (record, kept) = unsafe { (record.as_mut(), kept.as_ref()) };
        Some(act(owner, record.lent(), kept.view.as_ref()?))
    }

    /// Ends a record's view, and drops its value.
    pub fn clear(&self, records: &mut Records<'_>, ticket: Ticket) {
        if let Some(kept) = records.state(self.0, ticket) {
            kept.view = None;
            kept.value.clear();
        }
    }
}

/// Whether a record is a lender's root or a child of it, and the root is not released.
fn is_under(
    root: Option<(Ticket, &Completion<'_, ()>)>,
    records: &mut Records<'_>,
    ticket: Ticket,
) -> bool {
    root.is_some_and(|(root, completion)| {
        records.ticket_of(completion).is_some()
            && !completion.is_released()
            && records.get(ticket).is_some_and(|it| ticket == root || it.parent == Some(root))
    })
}

/// Lends buffers that live for `'env` to one record, its *root*, and to the root's children.
pub struct Lender<'s, 'env> {
    root: Option<(Ticket, Completion<'s, ()>)>,
    must_close: bool,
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
        if is_under(self.root(), records, ticket)
            && let Some(record) = records.get(ticket)
        {
            // SAFETY: `lending` sees the root released within `'env`, which closes its children first.
            unsafe { record.loan.set(buffer) };
        }
    }

    /// As [`Lender::lend`], for a collective.
    pub fn lend_buffers(&self, records: &mut Records<'_>, ticket: Ticket, buffers: Buffers<'env>) {
        if is_under(self.root(), records, ticket)
            && let Some(record) = records.get(ticket)
        {
            // `lending` sees the root released within `'env`, which closes its children first.
            record.loan = Loan { on_device: record.loan.on_device, ..Loan::of_collective(buffers) };
        }
    }

    /// Lets the root or a child of it keep a value. The root then has to close within `'env`.
    pub fn keepable<T: 'env>(&mut self, value: T) -> Keepable<'_, T> {
        self.must_close = true;
        Keepable { value, lender: Some(self.root()) }
    }
}

/// Runs `act` with a lender. Its root is then cancelled, unless it has been released, keeps no
/// value, and `act` has not panicked.
#[inline(always)]
pub fn lending<'s, 'env, O: Owner<'s>, R>(
    owner: &mut O,
    act: impl FnOnce(&mut O, &mut Lender<'s, 'env>) -> R,
) -> R {
    let lender = Lender { root: None, must_close: false, buffers: PhantomData };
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
            let may_stay = self.has_returned && !self.lender.must_close;
            take_back(self.owner, ticket, completion, may_stay);
        }
    }
}

fn take_back<'s>(
    owner: &mut impl Owner<'s>,
    root: Ticket,
    completion: Completion<'_, ()>,
    may_stay: bool,
) {
    if !(may_stay && completion.is_released()) && completion.outcome().is_none() {
        abort_on_panic(|| {
            owner.cancel(root, Error::TimedOut);
            assert!(completion.outcome().is_some());
        });
    }
    owner.records.retire(completion);
}
