//! Descriptors: one for each operation in flight, shared by its context and whoever waits for it.
//!
//! | Part | Who may touch it |
//! |---|---|
//! | Record | The context named in `owner`, through [`Records`]. |
//! | Parcel | The record's loan until `RELEASED`; then the [`Completion`]; last, whoever frees. |
//! | Outcome | The context until `DONE`; then the [`Completion`]. |
//!
//! Whichever of `DONE` and `ABANDONED` is set second frees the descriptor.
#![allow(unsafe_code)]

use core::any::TypeId;
use core::cell::UnsafeCell;
use core::marker::PhantomData;
use core::mem::{self, MaybeUninit};
use core::ops::Range;
use core::ptr::{self, NonNull};
use core::slice;
use core::task::Waker;

use atomic_waker::AtomicWaker;

use super::Engine;
pub use super::record::{Lent, Record, Ticket};
use super::setup::Setup;
use crate::blocks::FAVOUR_SIZE;
use crate::blocks::erased::Parcel;
use crate::blocks::pool::Pool;
use crate::blocks::storage::{Carver, room_for};
use crate::blocks::sync::{ACQ_REL, ACQUIRE, AtomicU32, RELAXED, RELEASE};
use crate::error::{Error, Limit, Result};
use crate::transport::bell::Reasons;
use crate::transport::platform::{Platform, ring};
use crate::transport::ring::Geometry;

const OPEN: u32 = 1;
/// The local buffer will not be touched again.
const RELEASED: u32 = 1 << 1;
const DONE: u32 = 1 << 2;
/// Nobody waits any more.
const ABANDONED: u32 = 1 << 3;
/// Its handle has been polled as a future, under a timeout.
const AWAITED: u32 = 1 << 4;

/// Each context has two descriptors beside the pool, so that blocking calls never run out.
const RESERVED: usize = 2;
const STOCK: usize = if FAVOUR_SIZE { 1 } else { 16 };

/// Room for the state of an operation that its record's scratch area is too small for.
type Annex = MaybeUninit<[u64; 120]>;

pub const fn usable_by_one_context(setup: &Setup) -> usize {
    setup.limits.descriptors + RESERVED
}

/// Where to take a descriptor from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    Pool,
    /// The pool, or else the context's spare one.
    PoolOrSpare,
    /// The one that is kept for the context's scope.
    Scope,
}

#[derive(Default)]
struct Descriptor {
    progress: AtomicU32,
    /// The context's index plus one while the record is open, else zero. Only that context writes
    /// the value that it then looks for, so it needs no ordering.
    owner: AtomicU32,
    waker: AtomicWaker,
    record: UnsafeCell<Record>,
    parcel: UnsafeCell<Parcel>,
    outcome: UnsafeCell<Option<Error>>,
}

// SAFETY: each cell has one user at a time, as the module's table says, and parcels are `Send`.
unsafe impl Sync for Descriptor {}

/// A rank's descriptors: the pool's, then each context's reserved ones.
pub struct Descriptors<'s> {
    table: &'s [Descriptor],
    pool: Pool<'s>,
    /// An annex for each descriptor, then a frame's worth of bytes for each pooled one. They stay
    /// untouched until an operation needs them.
    spill: Option<NonNull<Annex>>,
    spill_stride: usize,
    /// Together the contexts' stocks hold at most half of the pool.
    stock_limit: usize,
    spill_borrow: PhantomData<&'s mut [MaybeUninit<u8>]>,
    awaits: Option<&'s Awaits<'s>>,
}

/// How a future tells its context to start the clock.
struct Awaits<'s> {
    /// Non-zero once any context of the rank has had a timeout.
    are_timed: AtomicU32,
    count: AtomicU32,
    setup: &'s Setup,
    platform: &'s dyn Platform,
}

// SAFETY: a spill buffer is used only by the owner of its descriptor.
unsafe impl Send for Descriptors<'_> {}
// SAFETY: as above.
unsafe impl Sync for Descriptors<'_> {}

/// Those of a messages-only client.
pub static NO_DESCRIPTORS: Descriptors<'static> = Descriptors {
    table: &[],
    pool: Pool::new(&[], 0),
    spill: None,
    spill_stride: 0,
    stock_limit: 0,
    spill_borrow: PhantomData,
    awaits: None,
};

impl<'s> Descriptors<'s> {
    pub const fn room_for(setup: &Setup, geometry: Geometry) -> usize {
        let pooled = setup.limits.descriptors;
        room_for::<Self>(1)
            + room_for::<Awaits<'_>>(1)
            + room_for::<Descriptor>(pooled + RESERVED * setup.limits.contexts)
            + Pool::room_for(pooled)
            + room_for::<Annex>(Self::spill_annexes(setup, geometry))
    }

    /// The size of the annexes and the spill buffers together, in annexes.
    const fn spill_annexes(setup: &Setup, geometry: Geometry) -> usize {
        let pooled = setup.limits.descriptors;
        pooled
            + RESERVED * setup.limits.contexts
            + pooled.saturating_mul(geometry.max_frame()).div_ceil(size_of::<Annex>())
    }

    pub fn new(
        setup: &'s Setup,
        geometry: Geometry,
        platform: &'s dyn Platform,
        carver: &mut Carver<'s>,
    ) -> Option<Self> {
        let (are_timed, count): (AtomicU32, _) = Default::default();
        are_timed.store(setup.timeout.is_some().into(), RELAXED);
        let (pooled, contexts) = (setup.limits.descriptors, setup.limits.contexts);
        Some(Self {
            table: carver.table(pooled + RESERVED * contexts)?,
            pool: Pool::carve(pooled, carver)?,
            spill: Some(
                NonNull::from(carver.uninit::<Annex>(Self::spill_annexes(setup, geometry))?).cast(),
            ),
            spill_stride: geometry.max_frame(),
            stock_limit: STOCK.min(pooled / (2 * contexts)),
            spill_borrow: PhantomData,
            awaits: Some(carver.place(Awaits { are_timed, count, setup, platform })?),
        })
    }

    /// Has handles that are awaited from now on tell their contexts.
    pub fn time_awaits(&self) {
        // Relaxed: a handle that is made later reaches its awaiter behind this.
        self.awaits.inspect(|it| it.are_timed.store(1, RELAXED));
    }

    /// A wrapping count of the handles that have been awaited under a timeout.
    pub(super) fn awaits(&self) -> u32 {
        // Acquires their marks from `Completion::mark_awaited`.
        self.awaits.map_or(0, |it| it.count.load(ACQUIRE))
    }

    fn capacity(&self) -> usize {
        self.pool.capacity()
    }

    /// Descriptors of operations in flight, and of handles that have yet to be taken.
    pub fn in_use(&self) -> usize {
        self.table.iter().filter(|descriptor| descriptor.progress.load(RELAXED) != 0).count()
    }

    /// Drops the parcel of a descriptor that is done and abandoned, and says whether it is pooled.
    fn clear(&self, index: usize) -> bool {
        let descriptor = &self.table[index];
        // SAFETY: both sides have let go, and the caller was the second.
        unsafe { &mut *descriptor.parcel.get() }.clear();
        descriptor.waker.take();
        // Releases a reserved descriptor to the acquire in `Records::take`.
        descriptor.progress.store(0, RELEASE);
        index < self.pool.capacity()
    }
}

/// What is left of a record once it has closed.
pub struct Closed {
    pub error: Option<Error>,
    pub parent: Option<Ticket>,
    pub group: Option<Ticket>,
    pub peer: Option<usize>,
    pub abandoned: bool,
}

/// One context's access to descriptors, with its private stock of free ones.
pub struct Records<'s> {
    all: &'s Descriptors<'s>,
    owner: u32,
    stock: heapless::Vec<u16, STOCK, u8>,
}

impl<'s> Records<'s> {
    /// There is one for each context.
    pub(super) fn new(all: &'s Descriptors<'s>, context: usize) -> Self {
        Self { all, owner: context as u32 + 1, stock: heapless::Vec::new() }
    }

    /// Opens a record that owns `value`, and lends it the bytes that `lend` picks from there.
    pub fn open<B: Send + 'static>(
        &mut self,
        source: Source,
        value: B,
        lend: impl FnOnce(&mut B) -> Lent<'_>,
    ) -> Result<(Ticket, Completion<'s, B>), B> {
        let Some((ticket, descriptor)) = self.take_blank(source) else { return Err(value) };
        // SAFETY: the descriptor was free, so nobody else uses its cells.
        let (record, parcel) =
            unsafe { (&mut *descriptor.record.get(), &mut *descriptor.parcel.get()) };
        // SAFETY: the value stays in the parcel, untouched, until the record is released.
        unsafe { record.lend(lend(parcel.put(value))) };
        descriptor.owner.store(self.owner, RELAXED);
        Ok((ticket, Completion { all: self.all, ticket, owner: self.owner, value: PhantomData }))
    }

    /// The part of [`Records::open`] that is the same for every type of value.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    #[cfg_attr(target_os = "none", inline(never))]
    fn take_blank(&mut self, source: Source) -> Option<(Ticket, &'s Descriptor)> {
        let index = self.take(source)?;
        let descriptor = &self.all.table[index];
        descriptor.progress.store(OPEN, RELAXED);
        // SAFETY: the descriptor was free, so nobody else uses its record.
        let record = unsafe { &mut *descriptor.record.get() };
        let generation = record.generation.wrapping_add(1);
        *record = Record { generation, outstanding: 1, ..Record::default() };
        Some((Ticket { index: index as u32, generation }, descriptor))
    }

    /// Why [`Records::open`] found nothing in the pool.
    pub fn exhausted(&self) -> Error {
        Limit::Descriptors.exhausted(self.all.capacity())
    }

    fn take(&mut self, source: Source) -> Option<usize> {
        if source != Source::Scope {
            let pooled = self.stock.pop().map(usize::from).or_else(|| self.all.pool.take());
            if pooled.is_some() || source == Source::Pool {
                return pooled;
            }
        }
        let first = self.all.capacity() + RESERVED * (self.owner as usize - 1);
        let index = first + usize::from(source == Source::Scope);
        // Acquires from `Descriptors::clear`.
        (self.all.table.get(index)?.progress.load(ACQUIRE) == 0).then_some(index)
    }

    /// The record, if it is this context's and still open. A ticket from a peer is checked here.
    #[cfg_attr(target_os = "none", inline(never))]
    pub fn get(&mut self, ticket: Ticket) -> Option<&mut Record> {
        self.at(ticket.index as usize).filter(|record| record.generation == ticket.generation)
    }

    fn at(&mut self, index: usize) -> Option<&mut Record> {
        let descriptor = self.all.table.get(index)?;
        // SAFETY: we are the owner, and `&mut self` makes the borrow the only one.
        (descriptor.owner.load(RELAXED) == self.owner)
            .then(|| unsafe { &mut *descriptor.record.get() })
    }

    /// The first open record after `after` that `wanted` accepts.
    pub fn find(
        &mut self,
        after: Option<Ticket>,
        wanted: impl Fn(&Record) -> bool,
    ) -> Option<Ticket> {
        let first = after.map_or(0, |ticket| ticket.index as usize + 1);
        (first..self.all.table.len()).find_map(|index| {
            let generation = self.at(index).filter(|record| wanted(record))?.generation;
            Some(Ticket { index: index as u32, generation })
        })
    }

    /// Whether a future is waiting for a record, under a timeout.
    pub(super) fn is_awaited(&self, ticket: Ticket) -> bool {
        let descriptor = self.all.table.get(ticket.index as usize);
        descriptor.is_some_and(|it| it.progress.load(RELAXED) & (AWAITED | ABANDONED) == AWAITED)
    }

    /// Ends a future's timeout, as a blocking wait with one of its own takes over.
    pub fn stop_awaiting(&mut self, ticket: Ticket) {
        if self.is_awaited(ticket) {
            self.all.table[ticket.index as usize].progress.fetch_and(!AWAITED, RELAXED);
        }
    }

    /// Lends a pooled record `len` zeroed bytes of its own, up to the length of a frame.
    pub fn spill(&mut self, ticket: Ticket, len: usize) -> Option<&mut [u8]> {
        let (all, index) = (self.all, ticket.index as usize);
        let record =
            self.get(ticket).filter(|_| index < all.capacity() && len <= all.spill_stride)?;
        // SAFETY: the range is inside this descriptor's buffer, which is ours while the record is
        // open, and it is initialised before the slice is made.
        unsafe {
            let start =
                all.spill?.add(all.table.len()).cast::<u8>().add(index * all.spill_stride).as_ptr();
            start.write_bytes(0, len);
            record.lend(Lent::Sink(slice::from_raw_parts_mut(start, len)));
        }
        record.sink(0..len)
    }

    /// Lends `child` a spill buffer of `len` bytes in the direction of `parent`'s loan, unless it has
    /// one. `fill` gets that loan, the parent's annex and the buffer, and says whether it worked.
    pub fn bounce<T: 'static>(
        &mut self,
        child: Ticket,
        len: usize,
        parent: Ticket,
        fill: impl FnOnce(Lent<'_>, &mut T, &mut [u8]) -> bool,
    ) -> Option<()> {
        if self.get(child)?.loan.is_none() {
            self.spill(child, len)?;
        }
        let mut bounce = NonNull::from(self.get(child).filter(|_| child != parent)?.sink(0..len)?);
        let (record, annex) = self.with_annex(parent)?;
        // SAFETY: the child's buffer is apart from all that its parent has.
        let is_filled = fill(record.lent(), annex, unsafe { bounce.as_mut() });
        let is_sink = record.writable;
        self.get(child)?.writable = is_sink;
        is_filled.then_some(())
    }

    /// Lends `child` a part of `parent`'s loan, if that has it.
    ///
    /// # Safety
    /// The child is closed before the parent is released or closed.
    pub unsafe fn share_loan(&mut self, parent: Ticket, part: Range<usize>, child: Ticket) -> bool {
        let lent = self.get(parent).and_then(|it| Some((Some(it.locate(part)?), it.writable)));
        lent.zip(self.get(child)).map(|(lent, it)| (it.loan, it.writable) = lent).is_some()
    }

    /// Moves a value into a record's annex, where it is never dropped.
    pub fn attach<T: 'static>(&mut self, ticket: Ticket, value: T) -> Option<&mut T> {
        const { assert!(size_of::<T>() <= size_of::<Annex>() && align_of::<T>() <= align_of::<Annex>()) };
        let annexes = self.all.spill?;
        self.get(ticket)?.annex = Some(const { &TypeId::of::<T>() });
        // SAFETY: the annex is ours while the record is open, and `T` fits it.
        unsafe { annexes.add(ticket.index as usize).cast().write(value) };
        Some(self.with_annex(ticket)?.1)
    }

    /// A record and its annex, if that holds a `T`.
    pub fn with_annex<T: 'static>(&mut self, ticket: Ticket) -> Option<(&mut Record, &mut T)> {
        let annexes = self.all.spill?;
        let record = self.get(ticket).filter(|it| it.annex == Some(&TypeId::of::<T>()))?;
        // SAFETY: `attach` wrote a `T` there, and the borrow of the record covers it.
        Some((record, unsafe { annexes.add(ticket.index as usize).cast().as_mut() }))
    }

    /// Ends the loan: the operation is locally complete.
    pub fn release(&mut self, ticket: Ticket) {
        if let Some(record) = self.get(ticket) {
            record.loan = None;
            // Releases our use of the buffer to the acquire in `Completion::progress`.
            self.all.table[ticket.index as usize].progress.fetch_or(RELEASED, RELEASE);
        }
    }

    /// Closes a record, and tells whoever waits.
    pub(super) fn close(&mut self, ticket: Ticket) -> Option<Closed> {
        let record = self.get(ticket)?;
        record.loan = None;
        let Record { first_error: error, parent, group, peer, .. } = *record;
        let descriptor = &self.all.table[ticket.index as usize];
        // SAFETY: the completion reads the outcome only after `DONE`.
        unsafe { *descriptor.outcome.get() = error };
        descriptor.owner.store(0, RELAXED);
        // Releases to `Completion::progress`; partners `Completion::abandon` both ways.
        let abandoned = descriptor.progress.fetch_or(DONE | RELEASED, ACQ_REL) & ABANDONED != 0;
        if abandoned {
            self.restock(ticket.index as usize);
        } else {
            // The descriptor may be in new hands by now, to which this is a spurious wake.
            descriptor.waker.wake();
        }
        Some(Closed { error, parent, group, peer, abandoned })
    }

    /// The ticket of a completion, if it is one of this context's.
    pub fn ticket_of<B>(&self, completion: &Completion<'_, B>) -> Option<Ticket> {
        let is_ours = ptr::addr_eq(completion.all, self.all) && completion.owner == self.owner;
        is_ours.then_some(completion.ticket)
    }

    /// Drops a completion, and keeps its descriptor in stock if that frees it.
    pub fn retire<B>(&mut self, completion: Completion<'_, B>) {
        if let Some(ticket) = self.ticket_of(&completion)
            && mem::ManuallyDrop::new(completion).abandon()
        {
            self.restock(ticket.index as usize);
        }
    }

    fn restock(&mut self, index: usize) {
        if self.all.clear(index)
            && (self.stock.len() >= self.all.stock_limit || self.stock.push(index as u16).is_err())
        {
            self.all.pool.give_back(index);
        }
    }
}

impl Engine<'_> {
    /// Lends a record's buffer to `act`, which can reach no record through the engine that it gets.
    pub fn with_loan<R>(&mut self, ticket: Ticket, act: impl FnOnce(&Self, Lent<'_>) -> R) -> R {
        let record = self.records.get(ticket).map(NonNull::from);
        // SAFETY: the record is ours, and every other way to it needs `&mut self`.
        act(self, record.map_or(Lent::Nothing, |mut record| unsafe { record.as_mut() }.lent()))
    }
}

/// The waiting side of a record. It can be on any thread, and holds no context.
pub struct Completion<'s, B> {
    all: &'s Descriptors<'s>,
    ticket: Ticket,
    owner: u32,
    value: PhantomData<B>,
}

impl<'s, B> Completion<'s, B> {
    fn descriptor(&self) -> &Descriptor {
        &self.all.table[self.ticket.index as usize]
    }

    fn progress(&self) -> u32 {
        // Acquires from `Records::release` and `Records::close`.
        self.descriptor().progress.load(ACQUIRE)
    }

    pub fn is_released(&self) -> bool {
        self.progress() & RELEASED != 0
    }

    pub fn outcome(&self) -> Option<Result<()>> {
        // SAFETY: the outcome is not written again until we have abandoned the descriptor.
        let read = || unsafe { *self.descriptor().outcome.get() };
        (self.progress() & DONE != 0).then(|| read().map_or(Ok(()), Err))
    }

    /// Has `waker` woken when the record closes. Look at the outcome afterwards.
    pub fn wake_on_close(&self, waker: &Waker) {
        self.descriptor().waker.register(waker);
        self.mark_awaited();
    }

    /// Starts the timeout, if there is one, at the first call.
    fn mark_awaited(&self) {
        let progress = &self.descriptor().progress;
        if let Some(Awaits { are_timed, count, setup, platform }) = self.all.awaits
            && are_timed.load(RELAXED) != 0
            && progress.fetch_or(AWAITED, RELAXED) & (AWAITED | DONE) == 0
        {
            // Releases the mark to the acquire in `Descriptors::awaits`.
            count.fetch_add(1, RELEASE);
            ring(*platform, setup.endpoint(setup.rank, self.owner as usize - 1), Reasons::WORK);
        }
    }

    /// Takes back the value that the record was opened with, once, after its release.
    pub fn take(&mut self) -> Option<B> {
        // SAFETY: after `RELEASED` the parcel is ours, and holds the `B` from `open` or nothing.
        self.is_released().then(|| unsafe { (*self.descriptor().parcel.get()).take() })?
    }

    /// Takes back the value after its release, and goes on waiting with an empty one.
    pub fn split(mut self) -> Result<(B, Completion<'s, ()>), Self> {
        let Some(value) = self.take() else { return Err(self) };
        // SAFETY: after `RELEASED` the parcel is ours.
        unsafe { &mut *self.descriptor().parcel.get() }.put(());
        let Self { all, ticket, owner, .. } = *mem::ManuallyDrop::new(self);
        Ok((value, Completion { all, ticket, owner, value: PhantomData }))
    }

    /// Says whether the caller has to free the descriptor.
    fn abandon(&self) -> bool {
        // Partners `Records::close` both ways.
        self.descriptor().progress.fetch_or(ABANDONED, ACQ_REL) & DONE != 0
    }
}

impl<B> Drop for Completion<'_, B> {
    fn drop(&mut self) {
        let index = self.ticket.index as usize;
        if self.abandon() && self.all.clear(index) {
            self.all.pool.give_back(index);
        }
    }
}
