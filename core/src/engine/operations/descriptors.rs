//! Descriptors: one for each operation in flight, shared by its context and whoever waits for it.
//!
//! | Part | Who may touch it |
//! |---|---|
//! | Record, slots and bounce buffer | The context named in `owner`, through [`Records`]. |
//! | Owned value | The record's loan until `RELEASED`; then the [`Completion`]; last, whoever frees. |
//! | Outcome | The context until `DONE`; then the [`Completion`]. |
//!
//! Whichever of `DONE` and `ABANDONED` is set second frees the descriptor.
#![allow(unsafe_code)]

use core::marker::PhantomData;
use core::mem;
use core::ptr::{self, NonNull};
use core::task::{Poll, Waker};

use tinyvec::SliceVec;

use super::deadlines::Deadlines;
use super::retry::{RetryList, Stalled};
use super::{Lent, Record, Ticket};
use crate::blocks::FAST_PATHS;
use crate::blocks::erased::{HANDLE_WORDS, InlineBox};
use crate::blocks::pool::Pool;
use crate::blocks::storage::{Carver, room_for};
use crate::blocks::sync::{ACQ_REL, ACQUIRE, AtomicU32, AtomicWaker, RELAXED, RELEASE, UnsafeCell};
use crate::engine::Engine;
use crate::engine::setup::Setup;
use crate::engine::shared::Shared;
use crate::error::{Error, Limit, Result};
use crate::transport::bell::Reasons;
use crate::transport::platform::{Platform, ring};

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
const STOCK: usize = if FAST_PATHS { 16 } else { 1 };

const fn count(setup: &Setup) -> usize {
    setup.limits.descriptors + RESERVED * setup.limits.contexts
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
    record: UnsafeCell<Record<[(); 0]>>,
    owned: UnsafeCell<InlineBox<HANDLE_WORDS>>,
    outcome: UnsafeCell<Option<Error>>,
}

// SAFETY: each cell has one user at a time, as the module's table says, and owned values are `Send`.
unsafe impl Sync for Descriptor {}

/// A rank's descriptors: the pool's, then each context's reserved ones.
pub struct Descriptors<'s> {
    table: &'s [Descriptor],
    pool: Pool<'s>,
    /// `bounce_bytes` for each pooled descriptor, which stay untouched until an operation needs them.
    bounce_buffers: NonNull<u8>,
    bounce_bytes: usize,
    /// Together the contexts' stocks hold at most half of the pool.
    stock_limit: usize,
    /// A bit for each context that has its [`Records`].
    owners: [AtomicU32; 2],
    /// How many tables of [`Slots`] there are.
    slot_tables: AtomicU32,
    /// Non-zero once any context of the rank has had a timeout.
    are_awaits_timed: AtomicU32,
    awaits: AtomicU32,
    /// How a future rings its context, to start the clock.
    rank: (&'s Setup, &'s dyn Platform),
}

// SAFETY: a bounce buffer is used only by the owner of its descriptor.
unsafe impl Send for Descriptors<'_> {}
// SAFETY: as above.
unsafe impl Sync for Descriptors<'_> {}

/// A value of one protocol's for each descriptor, which is there from [`Records::attach`] until the
/// record closes. The values are never dropped, and take no memory until they are used.
pub struct Slots<'s, T> {
    values: NonNull<T>,
    /// The first descriptor, which tells this client's slots from another's.
    table: *const Descriptor,
    /// Its bit in [`Record::slots`].
    bit: u16,
    /// Covariant in `'s`, and invariant in `T`.
    borrow: PhantomData<(&'s (), *mut T)>,
}

// SAFETY: a value is used only by the context that attached it.
unsafe impl<T: Send> Send for Slots<'_, T> {}
// SAFETY: as above.
unsafe impl<T: Send> Sync for Slots<'_, T> {}

impl<T> Copy for Slots<'_, T> {}

impl<T> Clone for Slots<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Default for Slots<'_, T> {
    /// Those of a protocol that the client lacks, in which no record has a value.
    fn default() -> Self {
        Self { values: NonNull::dangling(), table: ptr::null(), bit: 0, borrow: PhantomData }
    }
}

impl<'s, T: 'static> Slots<'s, T> {
    pub const fn room_for(setup: &Setup) -> usize {
        room_for::<T>(count(setup))
    }

    pub fn carve(all: &Descriptors<'s>, carver: &mut Carver<'s>) -> Option<Self> {
        let bit = 1_u16.checked_shl(all.slot_tables.fetch_add(1, RELAXED))?;
        let values = NonNull::from(carver.uninit::<T>(all.table.len())?).cast();
        Some(Self { values, table: all.table.as_ptr(), bit, borrow: PhantomData })
    }
}

impl<'s> Descriptors<'s> {
    pub const fn room_for(setup: &Setup) -> usize {
        room_for::<Self>(1)
            + room_for::<Descriptor>(count(setup))
            + Pool::room_for(setup.limits.descriptors)
            + room_for::<u64>(0)
    }

    /// The further room for a bounce buffer of `bytes` for each pooled descriptor.
    pub const fn room_for_bounce_buffers(setup: &Setup, bytes: usize) -> usize {
        setup.limits.descriptors * bytes.next_multiple_of(8)
    }

    pub fn carve(
        shared: &Shared<'s>,
        bounce_bytes: usize,
        carver: &mut Carver<'s>,
    ) -> Option<&'s Self> {
        let (setup, words) = (shared.setup, bounce_bytes.div_ceil(8));
        let (pooled, [slot_tables, are_awaits_timed, awaits]) =
            (setup.limits.descriptors, <[AtomicU32; 3]>::default());
        are_awaits_timed.store(setup.timeout.is_some().into(), RELAXED);
        let all = Self {
            table: carver.table(count(setup))?,
            pool: Pool::carve(pooled, carver)?,
            bounce_buffers: NonNull::from(carver.uninit::<u64>(pooled * words)?).cast(),
            bounce_bytes: 8 * words,
            stock_limit: STOCK.min(pooled / (2 * setup.limits.contexts)),
            owners: Default::default(),
            slot_tables,
            are_awaits_timed,
            awaits,
            rank: (setup, shared.platform),
        };
        Some(carver.place(all)?)
    }

    /// Has handles that are awaited from now on tell their contexts.
    pub fn time_awaits(&self) {
        // Relaxed: a handle that is made later reaches its awaiter behind this.
        self.are_awaits_timed.store(1, RELAXED);
    }

    /// Descriptors of operations in flight, and of handles that have yet to be taken.
    pub fn in_use(&self) -> usize {
        self.table.iter().filter(|descriptor| descriptor.progress.load(RELAXED) != 0).count()
    }

    /// Drops the owned value of a descriptor that is done and abandoned, and says whether it is pooled.
    fn clear(&self, index: usize) -> bool {
        let descriptor = &self.table[index];
        // SAFETY: both sides have let go, and the caller was the second.
        unsafe { &mut *descriptor.owned.get() }.clear();
        descriptor.waker.take();
        // Releases a reserved descriptor to the acquire in `Records::take`.
        descriptor.progress.store(0, RELEASE);
        index < self.pool.capacity()
    }
}

/// What is left of a record once it has closed.
pub(super) struct Closed {
    pub error: Option<Error>,
    pub parent: Option<Ticket>,
    pub group: Option<Ticket>,
    is_abandoned: bool,
}

impl Closed {
    /// An error that nobody else will see. The loss of a peer is reported by itself.
    pub fn unawaited_error(&self) -> Option<Error> {
        self.error.filter(|error| self.is_abandoned && !matches!(error, Error::PeerLost { .. }))
    }
}

/// One context's records, with its private stock of free descriptors. By default it can open none.
#[derive(Default)]
pub struct Records<'s> {
    all: Option<&'s Descriptors<'s>>,
    table: &'s [Descriptor],
    owner: u32,
    stock: heapless::Vec<u16, STOCK, u8>,
    in_flight: usize,
    /// A bit for each descriptor whose record is open here, so that a search passes over the others.
    open: [&'s mut [u32]; FAST_PATHS as usize],
    pub(super) retry: RetryList<'s>,
    pub(super) deadlines: Deadlines,
}

impl<'s> Records<'s> {
    pub const fn room_for(setup: &Setup) -> usize {
        let open = if FAST_PATHS { room_for::<u32>(count(setup).div_ceil(32)) } else { 0 };
        room_for::<Stalled>(setup.limits.descriptors + RESERVED) + open
    }

    /// Lets a context's engine open records, unless another engine has that context's.
    pub fn install(
        engine: &mut Engine<'s>,
        all: &'s Descriptors<'s>,
        carver: &mut Carver<'s>,
    ) -> Option<()> {
        let bit = 1 << (engine.context % 32);
        // Relaxed: a context's records are never handed on, so there is nothing to publish.
        if all.owners.get(engine.context / 32)?.fetch_or(bit, RELAXED) & bit != 0 {
            return None;
        }
        let stalled = SliceVec::from_slice_len(carver.table(all.pool.capacity() + RESERVED)?, 0);
        let records = &mut engine.records;
        for open in &mut records.open {
            *open = carver.table(all.table.len().div_ceil(32))?;
        }
        // A stock is of one table's descriptors.
        records.stock.clear();
        (records.all, records.table, records.owner) =
            (Some(all), all.table, engine.context as u32 + 1);
        records.retry.stalled = stalled;
        Some(())
    }

    /// The records that involve a peer and have not completed, with the work of [`Records::hold_flush`].
    #[inline]
    pub fn in_flight(&self) -> usize {
        self.in_flight
    }

    /// Has flushes wait for work that has no record, until [`Records::release_flush`].
    pub fn hold_flush(&mut self) {
        self.in_flight += 1;
    }

    pub fn release_flush(&mut self) {
        self.in_flight -= 1;
    }

    /// Notes that a record involves `peer`, and says whether it is open and new. Whoever calls this
    /// in place of [`launch`](super::launch) sends its frames, from the head of that peer's stalled work.
    pub fn set_peer(&mut self, ticket: Ticket, peer: usize) -> bool {
        let is_new = self.get(ticket).is_some_and(|record| record.peer.replace(peer).is_none());
        self.in_flight += usize::from(is_new);
        is_new
    }

    /// Opens a record that owns `value`, and lends it the bytes that `lend` picks from there.
    pub fn open<B: Send + 'static>(
        &mut self,
        source: Source,
        value: B,
        lend: impl FnOnce(&mut B) -> Lent<'_>,
    ) -> Result<(Ticket, Completion<'s, B>), B> {
        let Some((all, ticket)) = self.take_blank(source) else { return Err(value) };
        let descriptor = &all.table[ticket.index as usize];
        // SAFETY: the descriptor was free, so nobody else uses its cells.
        let (record, owned) =
            unsafe { (&mut *descriptor.record.get(), &mut *descriptor.owned.get()) };
        // SAFETY: the value stays in the descriptor, untouched, until the record is released.
        unsafe { record.loan.set(lend(owned.put(value))) };
        descriptor.owner.store(self.owner, RELAXED);
        Ok((ticket, Completion { all, ticket, owner: self.owner, value: PhantomData }))
    }

    /// Opens a record that has no buffer yet.
    pub fn open_empty(&mut self, source: Source) -> Option<(Ticket, Completion<'s, ()>)> {
        self.open(source, (), |()| Lent::Nothing).ok()
    }

    /// The part of [`Records::open`] that is the same for every type of value.
    #[inline]
    fn take_blank(&mut self, source: Source) -> Option<(&'s Descriptors<'s>, Ticket)> {
        let all = self.all?;
        let index = self.take(all, source)?;
        let descriptor = all.table.get(index)?;
        descriptor.progress.store(OPEN, RELAXED);
        // SAFETY: the descriptor was free, so nobody else uses its record.
        let record = unsafe { &mut *descriptor.record.get() };
        let generation = record.generation.wrapping_add(1);
        *record = Record { generation, pending: 1, ..Record::default() };
        self.mark_open(index, true);
        Some((all, Ticket { index: index as u32, generation }))
    }

    /// Why [`Records::open`] found nothing in the pool.
    pub fn exhausted(&self) -> Error {
        Limit::Descriptors.exhausted(self.all.map_or(0, |all| all.pool.capacity()))
    }

    fn take(&mut self, all: &Descriptors<'_>, source: Source) -> Option<usize> {
        if source != Source::Scope {
            let pooled = self.stock.pop().map(usize::from).or_else(|| all.pool.take());
            if pooled.is_some() || source == Source::Pool {
                return pooled;
            }
        }
        self.free_reserved(all, source)
    }

    #[inline]
    fn free_reserved(&self, all: &Descriptors<'_>, source: Source) -> Option<usize> {
        let first = all.pool.capacity() + RESERVED * (self.owner as usize - 1);
        let index = first + usize::from(source == Source::Scope);
        // Acquires from `Descriptors::clear`.
        (all.table.get(index)?.progress.load(ACQUIRE) == 0).then_some(index)
    }

    /// Whether a blocking call is sure to get a descriptor without a poll.
    #[inline]
    pub fn has_spare(&self) -> bool {
        self.all.is_some_and(|all| self.free_reserved(all, Source::PoolOrSpare).is_some())
    }

    /// The record, if it is this context's and still open. A ticket from a peer is checked here.
    #[inline]
    pub fn get(&mut self, ticket: Ticket) -> Option<&mut Record> {
        self.at(ticket.index as usize).filter(|record| record.generation == ticket.generation)
    }

    #[inline]
    fn at(&mut self, index: usize) -> Option<&mut Record> {
        let descriptor = self.table.get(index)?;
        // SAFETY: we are the owner, and `&mut self` makes the borrow the only one.
        (descriptor.owner.load(RELAXED) == self.owner)
            .then(|| unsafe { &mut *descriptor.record.get() } as &mut Record)
    }

    /// The first open record after `after` that `wanted` accepts.
    pub fn find(
        &mut self,
        after: Option<Ticket>,
        wanted: &dyn Fn(&Record) -> bool,
    ) -> Option<Ticket> {
        let mut index = after.map_or(0, |ticket| ticket.index as usize + 1);
        loop {
            index = self.next_open(index)?;
            if let Some(record) = self.at(index).filter(|record| wanted(record)) {
                return Some(Ticket { index: index as u32, generation: record.generation });
            }
            index += 1;
        }
    }

    /// The first descriptor from `index` on whose record may be open here.
    #[inline]
    fn next_open(&self, mut index: usize) -> Option<usize> {
        let Some(open) = self.open.first() else {
            return (index < self.table.len()).then_some(index);
        };
        loop {
            match open.get(index / 32)? >> (index % 32) {
                0 => index = (index + 1).next_multiple_of(32),
                bits => return Some(index + bits.trailing_zeros() as usize),
            }
        }
    }

    #[inline]
    fn mark_open(&mut self, index: usize, is_open: bool) {
        if let Some(word) = self.open.first_mut().and_then(|open| open.get_mut(index / 32)) {
            *word = *word & !(1 << (index % 32)) | u32::from(is_open) << (index % 32);
        }
    }

    /// Whether a future is waiting for a record, under a timeout.
    pub(super) fn is_awaited(&self, ticket: Ticket) -> bool {
        let descriptor = self.table.get(ticket.index as usize);
        descriptor.is_some_and(|it| it.progress.load(RELAXED) & (AWAITED | ABANDONED) == AWAITED)
    }

    /// Ends a future's timeout, as a blocking wait with one of its own takes over.
    pub fn stop_awaiting(&mut self, ticket: Ticket) {
        if self.is_awaited(ticket) {
            self.table[ticket.index as usize].progress.fetch_and(!AWAITED, RELAXED);
        }
    }

    /// A wrapping count of the handles that have been awaited under a timeout.
    pub(super) fn awaits(&self) -> u32 {
        // Acquires their marks from `Completion::mark_awaited`.
        self.all.map_or(0, |all| all.awaits.load(ACQUIRE))
    }

    /// Where the first `len` bytes of a pooled record's bounce buffer are, if it has that many.
    pub(super) fn bounce_buffer(&self, ticket: Ticket, len: usize) -> Option<NonNull<[u8]>> {
        let index = ticket.index as usize;
        let all = self.all.filter(|all| index < all.pool.capacity() && len <= all.bounce_bytes)?;
        // SAFETY: each pooled descriptor has a buffer.
        let start = unsafe { all.bounce_buffers.add(index * all.bounce_bytes) };
        Some(NonNull::slice_from_raw_parts(start, len))
    }

    /// Gives a record its state in one protocol, unless it has that already.
    #[inline]
    pub fn attach<'r, T>(
        &'r mut self,
        slots: Slots<'r, T>,
        ticket: Ticket,
        value: T,
    ) -> Option<&'r mut T> {
        let is_ours = slots.table == self.table.as_ptr();
        self.get(ticket).filter(|it| is_ours && it.slots & slots.bit == 0)?.slots |= slots.bit;
        // SAFETY: the table has a slot for each descriptor, which is ours while the record is open.
        Some(
            unsafe {
                slots.values.add(ticket.index as usize).cast::<mem::MaybeUninit<T>>().as_mut()
            }
            .write(value),
        )
    }

    /// A record, and the state that it was given in these slots.
    #[inline]
    pub fn with_state<'r, T>(
        &'r mut self,
        slots: Slots<'r, T>,
        ticket: Ticket,
    ) -> Option<(&'r mut Record, &'r mut T)> {
        let is_ours = slots.table == self.table.as_ptr();
        let record = self.get(ticket).filter(|it| is_ours && it.slots & slots.bit != 0)?;
        // SAFETY: the bit says that `attach` has written the slot, and the record's borrow covers it.
        Some((record, unsafe { slots.values.add(ticket.index as usize).as_mut() }))
    }

    #[inline]
    pub fn state<'r, T>(&'r mut self, slots: Slots<'r, T>, ticket: Ticket) -> Option<&'r mut T> {
        Some(self.with_state(slots, ticket)?.1)
    }

    /// Ends the loan, unless a child or a device has it: the operation is locally complete.
    pub fn release(&mut self, ticket: Ticket) {
        if let Some(record) = self.get(ticket).filter(|record| record.is_releasable()) {
            record.loan.end();
            // Releases our use of the buffer to the acquire in `Completion::progress`.
            self.table[ticket.index as usize].progress.fetch_or(RELEASED, RELEASE);
        }
    }

    /// Closes a record, unless a child or a device has its loan, and tells whoever waits.
    pub(super) fn close(&mut self, ticket: Ticket) -> Option<Closed> {
        let record = self.get(ticket).filter(|record| record.is_releasable())?;
        record.loan.end();
        let error = record.first_error.take();
        let Record { parent, group, peer, .. } = *record;
        self.in_flight -= usize::from(peer.is_some());
        let descriptor = &self.table[ticket.index as usize];
        // SAFETY: the completion reads the outcome only after `DONE`.
        unsafe { *descriptor.outcome.get() = error };
        descriptor.owner.store(0, RELAXED);
        self.mark_open(ticket.index as usize, false);
        // Releases to `Completion::progress`; partners `Completion::abandon` both ways.
        let is_abandoned = descriptor.progress.fetch_or(DONE | RELEASED, ACQ_REL) & ABANDONED != 0;
        if is_abandoned {
            self.restock(ticket.index as usize);
        } else {
            // The descriptor may be in new hands by now, to which this is a spurious wake.
            descriptor.waker.wake();
        }
        Some(Closed { error, parent, group, is_abandoned })
    }

    /// The ticket of a completion, if it is one of this context's.
    pub fn ticket_of<B>(&self, completion: &Completion<'_, B>) -> Option<Ticket> {
        let is_ours = ptr::eq(completion.all.table, self.table) && completion.owner == self.owner;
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
        if let Some(all) = self.all
            && all.clear(index)
            && (self.stock.len() >= all.stock_limit || self.stock.push(index as u16).is_err())
        {
            all.pool.give_back(index);
        }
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

    /// The outcome if the record has closed. Otherwise `waker` is woken when it does.
    pub fn poll(&self, waker: &Waker) -> Poll<Result<()>> {
        // Before the look at the outcome, or a close in between would wake nobody.
        self.descriptor().waker.register(waker);
        self.mark_awaited();
        self.outcome().map_or(Poll::Pending, Poll::Ready)
    }

    /// Starts the timeout, if there is one, at the first call.
    fn mark_awaited(&self) {
        let (progress, (setup, platform)) = (&self.descriptor().progress, self.all.rank);
        if self.all.are_awaits_timed.load(RELAXED) != 0
            && progress.fetch_or(AWAITED, RELAXED) & (AWAITED | DONE) == 0
        {
            // Releases the mark to the acquire in `Records::awaits`.
            self.all.awaits.fetch_add(1, RELEASE);
            ring(platform, setup.endpoint(setup.rank, self.owner as usize - 1), Reasons::WORK);
        }
    }

    /// Takes back the value that the record was opened with, once, after its release.
    pub fn take(&mut self) -> Option<B> {
        // SAFETY: after `RELEASED` the box is ours, and holds the `B` from `open` or nothing.
        self.is_released().then(|| unsafe { (*self.descriptor().owned.get()).take() })?
    }

    /// Takes back the value after its release, and goes on waiting with an empty one.
    pub fn split(mut self) -> Result<(B, Completion<'s, ()>), Self> {
        let Some(value) = self.take() else { return Err(self) };
        // SAFETY: after `RELEASED` the box is ours.
        unsafe { &mut *self.descriptor().owned.get() }.put(());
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
