//! The ordinary memory that a rank has opened to its peers, and the one way into it: generation,
//! bounds and rights, under a hazard pointer.
//!
//! An exposure's slot owns its memory. That is given back, or dropped, only once the entry is
//! closed, no hazard pointer names it, and none of it is pinned any more.
#![allow(unsafe_code)]

use core::cell::UnsafeCell;
use core::marker::PhantomData;
use core::mem::{self, ManuallyDrop};
use core::ptr::{self, NonNull};
use core::slice;

use super::{EPOCH_SHIFT, Memory, Span};
use crate::blocks::cache::{Access, Space};
use crate::blocks::copy::SharedBytes;
use crate::blocks::erased::InlineBox;
use crate::blocks::pool::Pool;
use crate::blocks::registration_table::{
    Extent, HazardPointer, Protected, Protection, RegistrationEntry, Watchers,
};
use crate::blocks::storage::{Carver, room_for};
use crate::blocks::sync::{ACQUIRE, AtomicU32, RELAXED, RELEASE};
use crate::counter::Counter;
use crate::engine::Engine;
use crate::engine::operations::Lent;
use crate::engine::setup::{Limits, Setup};
use crate::engine::shared::Shared;
use crate::error::{Error, Limit, Result};
use crate::protocols::{ClientState, Part};
use crate::transport::bell::Reasons;
use crate::transport::platform::{Neighbours, Reach};

/// Whatever may keep exposed memory pinned.
pub trait PinCache: Sync {
    /// Unpins what nobody holds of a space, and says whether that was all of it.
    fn unpin(&self, space: Space) -> bool;

    fn unpin_all(&self);
}

#[derive(Clone, Copy)]
struct RegistrationTable<'s> {
    watchers: &'s Watchers,
    hazards: &'s [HazardPointer],
    entries: &'s [RegistrationEntry],
}

impl Limits {
    /// The size of a rank's registration table: see [`Neighbours`].
    pub const fn registration_table_bytes(&self) -> usize {
        size_of::<Watchers>()
            + self.contexts * size_of::<HazardPointer>()
            + self.exposures * size_of::<RegistrationEntry>()
    }
}

#[derive(Default)]
struct Slot {
    memory: UnsafeCell<InlineBox>,
    /// Non-zero once its owner has dropped it too early, which hands it to context 0.
    is_quarantined: AtomicU32,
}

// SAFETY: the box is used by the one holder of the slot, and holds a value that is `Send`.
unsafe impl Sync for Slot {}

pub struct Exposures<'s> {
    setup: &'s Setup,
    neighbours: Option<&'s dyn Neighbours>,
    table: RegistrationTable<'s>,
    slots: &'s [Slot],
    pool: Pool<'s>,
    quarantined: AtomicU32,
    /// Non-zero if an entry has closed since context 0 last looked at its peers' grants.
    has_closed: AtomicU32,
}

impl<'s> Exposures<'s> {
    pub const fn room_for(limits: &Limits) -> usize {
        room_for::<Self>(1)
            + room_for::<Watchers>(1)
            + room_for::<HazardPointer>(limits.contexts)
            + room_for::<RegistrationEntry>(limits.exposures)
            + room_for::<Slot>(limits.exposures)
            + Pool::room_for(limits.exposures)
    }

    pub fn carve(shared: &Shared<'s>, carver: &mut Carver<'s>) -> Option<&'s Self> {
        let (limits, neighbours) = (&shared.setup.limits, shared.platform.neighbours());
        let table = match neighbours.and_then(|all| table_of(all, shared.setup.rank, limits)) {
            Some(table) => table,
            None => RegistrationTable {
                watchers: carver.place(Watchers::default())?,
                hazards: carver.table(limits.contexts)?,
                entries: carver.table(limits.exposures)?,
            },
        };
        let (slots, pool) =
            (carver.table(limits.exposures)?, Pool::carve(limits.exposures, carver)?);
        let (quarantined, has_closed) = Default::default();
        Some(carver.place(Self {
            setup: shared.setup,
            neighbours,
            table,
            slots,
            pool,
            quarantined,
            has_closed,
        })?)
    }

    /// A rank's registration table, if it is mapped here.
    fn table_of(&self, rank: usize) -> Option<RegistrationTable<'s>> {
        if rank == self.setup.rank {
            Some(self.table)
        } else {
            table_of(self.neighbours?, rank, &self.setup.limits)
        }
    }

    /// Whether an entry has closed since the last call.
    pub fn take_news(&self) -> bool {
        // Acquires the closing from `Claim::close`.
        self.has_closed.load(RELAXED) != 0 && self.has_closed.swap(0, ACQUIRE) != 0
    }

    fn has_quarantined(&self) -> bool {
        self.quarantined.load(RELAXED) != 0
    }

    /// Whether a pointer to this rank's memory is to an exposure that is still open.
    pub fn is_open(&self, region: u16, generation: u32) -> bool {
        let entry = self.table.entries.get(usize::from(region).wrapping_sub(1));
        entry.is_some_and(|entry| entry.is_open(generation % (1 << EPOCH_SHIFT)))
    }
}

fn table_of<'s>(
    all: &'s dyn Neighbours,
    rank: usize,
    limits: &Limits,
) -> Option<RegistrationTable<'s>> {
    let watchers = all.registration_table(rank)?.cast::<Watchers>();
    // SAFETY: `Neighbours` promises `registration_table_bytes` of aligned memory, which is all atomics.
    Some(unsafe {
        let hazards = watchers.add(1).cast::<HazardPointer>().as_ptr();
        RegistrationTable {
            watchers: watchers.as_ref(),
            hazards: slice::from_raw_parts(hazards, limits.contexts),
            entries: slice::from_raw_parts(hazards.add(limits.contexts).cast(), limits.exposures),
        }
    })
}

/// What a hazard pointer holds while it protects this region of this rank.
fn name_of(rank: usize, region: u16) -> usize {
    rank << 16 | usize::from(region)
}

/// An open slot that owns a `B`. Dropping it closes the slot, and drops the memory now or, from
/// context 0, once nothing reaches it.
pub struct Exposure<'s, B> {
    claim: Claim<'s>,
    is_closed: bool,
    /// An accessor that is being refused shows in its hazard pointer too, so vacancy is remembered.
    is_vacant: bool,
    memory: PhantomData<fn() -> B>,
}

impl<'s, B> Exposure<'s, B> {
    /// Moves `memory` into a free slot, and opens the bytes that `lend` picks from there: a sink
    /// for puts and gets, or a source for gets alone.
    pub fn open(
        client: &'s ClientState<'s>,
        memory: B,
        lend: impl FnOnce(&mut B) -> Lent<'_>,
    ) -> Result<(Self, Span, Extent), (Error, Option<B>)>
    where
        B: Send + 'static,
    {
        let Some(all) = client.exposures else {
            return Err((client.table.missing(Part::Memory), Some(memory)));
        };
        let Some(index) = all.pool.take() else {
            return Err((Limit::Exposures.exhausted(all.pool.capacity()), Some(memory)));
        };
        let mut claim = Claim { client, all, index };
        let memory = claim.memory_box().put(memory);
        let home = ptr::from_mut(memory).addr();
        let (bytes, access) = match lend(memory) {
            Lent::Sink(bytes) => (NonNull::from(bytes), Access::Write),
            Lent::Source(bytes) => (NonNull::from(bytes), Access::Read),
            Lent::Nothing => (NonNull::from(&[][..]), Access::Read),
        };
        let start = bytes.cast::<u8>().as_ptr().expose_provenance();
        // Such bytes would be in the client's storage, which a forgotten client does not outlive.
        if !bytes.is_empty() && (home..home + size_of::<B>()).contains(&start) {
            // SAFETY: the box holds the `B` from above, and nobody has seen it.
            return Err((Error::InlineMemory, unsafe { claim.take() }));
        }
        let extent = Extent::exposed(start as u64, bytes.len() as u64, access);
        let serial = all.table.entries[index].open(extent);
        let span = Span {
            rank: client.shared.setup.rank as u32,
            generation: client.shared.epoch << EPOCH_SHIFT | serial,
            address: Span::address_in(claim.region(), extent.offset),
            len: extent.len,
        };
        Ok((Self { claim, is_closed: false, is_vacant: false, memory: PhantomData }, span, extent))
    }

    pub fn client(&self) -> &'s ClientState<'s> {
        self.claim.client
    }

    /// Closes the slot, and says whether nothing can reach the memory any more.
    pub fn vacate(&mut self) -> bool {
        if !mem::replace(&mut self.is_closed, true) {
            self.claim.close();
        }
        self.is_vacant = self.is_vacant || self.claim.is_vacant();
        self.is_vacant
    }

    /// Gives the memory back and frees the slot, if [`Exposure::vacate`] succeeds.
    pub fn withdraw(mut self) -> Result<Option<B>, Self> {
        if !self.vacate() {
            return Err(self);
        }
        // SAFETY: the slot was opened with a `B` and is vacant, and this claim is not used again.
        Ok(unsafe { ManuallyDrop::new(self).claim.take() })
    }
}

impl<B> Drop for Exposure<'_, B> {
    fn drop(&mut self) {
        self.claim.discard();
    }
}

/// The one claim on a slot, whatever it holds. Dropping it leaves the slot as it is.
struct Claim<'s> {
    client: &'s ClientState<'s>,
    all: &'s Exposures<'s>,
    index: usize,
}

impl Claim<'_> {
    fn memory_box(&mut self) -> &mut InlineBox {
        // SAFETY: `self` is the one claim on the slot.
        unsafe { &mut *self.all.slots[self.index].memory.get() }
    }

    fn region(&self) -> u16 {
        self.index as u16 + 1
    }

    /// Refuses new accesses, and has context 0 revoke the grants that peers have cached.
    fn close(&self) {
        self.all.table.entries[self.index].close();
        if self.client.pin_cache.is_some() {
            // Releases the closing to `take_news`.
            self.all.has_closed.store(1, RELEASE);
            self.client.shared.ring(0, Reasons::WORK);
        }
    }

    /// After [`Claim::close`]: whether nothing can reach the memory any more.
    fn is_vacant(&self) -> bool {
        // A move pins under a hazard pointer, so the hazard pointers come first.
        let is_unpinned = |access| {
            let space = Space::exposure(self.region(), access);
            self.client.pin_cache.is_none_or(|cache| cache.unpin(space))
        };
        !self.has_visitors() && is_unpinned(Access::Read) && is_unpinned(Access::Write)
    }

    fn has_visitors(&self) -> bool {
        let shared = &self.client.shared;
        let name = name_of(shared.setup.rank, self.region());
        let protects =
            |table: RegistrationTable<'_>| table.hazards.iter().any(|hazard| hazard.protects(name));
        let is_protected_by = |rank| self.all.table_of(rank).is_some_and(protects);
        protects(self.all.table)
            || self.all.neighbours.is_some_and(|all| {
                shared.mapped_ranks().any(|rank| is_protected_by(rank) && !all.has_ended(rank))
            })
    }

    /// Gives the memory back, and frees the slot.
    ///
    /// # Safety
    /// The exposure was opened with a `B`, and is vacant. The claim is not used again.
    unsafe fn take<B>(&mut self) -> Option<B> {
        // SAFETY: by the caller's promise.
        let memory = unsafe { self.memory_box().take() };
        self.all.pool.give_back(self.index);
        memory
    }

    /// Closes it, and drops the memory now or, from context 0, once that is safe.
    fn discard(&mut self) {
        let shared = &self.client.shared;
        self.close();
        if !self.drop_or_quarantine() {
            shared.ring(0, Reasons::WORK);
        }
    }

    /// Ends the claim, and says whether it dropped the memory.
    fn drop_or_quarantine(&mut self) -> bool {
        if self.is_vacant() {
            self.memory_box().clear();
            self.all.pool.give_back(self.index);
            return true;
        }
        // Releases the slot to the acquire in `review_quarantine`.
        self.all.slots[self.index].is_quarantined.store(1, RELEASE);
        self.all.quarantined.fetch_add(1, RELAXED);
        false
    }
}

/// Unpins everything, and drops all exposed memory, except what a neighbour is still copying.
pub(super) fn discard_all(client: &mut ClientState<'_>) {
    let (client, Some(all)) = (&*client, client.exposures) else { return };
    let taken = || (0..all.slots.len()).filter(|&index| all.pool.is_taken(index));
    taken().for_each(|index| all.table.entries[index].close());
    if let Some(cache) = client.pin_cache {
        cache.unpin_all();
    }
    for index in taken() {
        // `&mut ClientState` excludes every other claim on the slot.
        let mut exposure = Claim { client, all, index };
        if !exposure.has_visitors() {
            exposure.memory_box().clear();
        }
    }
}

/// Drops the quarantined memory that nothing reaches any more, and says whether any is left.
pub(super) fn review_quarantine<'s>(client: &'s ClientState<'s>) -> bool {
    let Some(all) = client.exposures.filter(|all| all.has_quarantined()) else { return false };
    for (index, Slot { is_quarantined, .. }) in all.slots.iter().enumerate() {
        if is_quarantined.load(RELAXED) != 0 && is_quarantined.swap(0, ACQUIRE) != 0 {
            all.quarantined.fetch_sub(1, RELAXED);
            Claim { client, all, index }.drop_or_quarantine();
        }
    }
    all.has_quarantined()
}

/// Checked bytes of this address space. Exposed ones cannot be withdrawn while this exists.
pub struct Local<'s> {
    bytes: SharedBytes<'s>,
    _protection: Option<Protection<'s>>,
}

impl<'s> Local<'s> {
    #[inline]
    pub fn segment(bytes: SharedBytes<'s>) -> Self {
        Self { bytes, _protection: None }
    }

    /// Write them only if they were opened for writing.
    #[inline]
    pub fn bytes(&self) -> SharedBytes<'_> {
        self.bytes
    }
}

impl<'s> Memory<'s> {
    /// Those of a rank whose registration table is mapped here.
    pub fn watchers(&self, rank: usize) -> Option<&'s Watchers> {
        Some(self.exposures?.table_of(rank)?.watchers)
    }

    /// How a copy gets at a span of exposed memory.
    pub fn reach(&self, span: &Span) -> Reach {
        let (rank, setup) = (span.rank as usize, self.shared.setup);
        match self.exposures.and_then(|it| it.neighbours) {
            _ if setup.force_messages => Reach::None,
            _ if rank == setup.rank => Reach::Pointers,
            neighbours => neighbours.map_or(Reach::None, |all| all.reach(rank, span.len)),
        }
    }

    /// Protects the exposure that a span names, whatever its range. The context protects no other
    /// exposure.
    pub fn protect(&self, engine: &Engine<'_>, span: &Span) -> Result<Protected<'s>> {
        let (rank, all) = (span.rank as usize, self.exposures.ok_or(Error::OutOfBounds)?);
        let epoch = engine.presence(rank).epoch;
        span.check_exposed(self.shared.setup.limits.exposures, epoch)?;
        // A new life's serial numbers start again, and this context may not have heard of it.
        if rank != engine.rank() && self.shared.presence_of(rank).epoch != epoch {
            return Err(Error::StalePointer { rank });
        }
        let index = usize::from(span.region()).wrapping_sub(1);
        let entry =
            all.table_of(rank).and_then(|it| it.entries.get(index)).ok_or(Error::OutOfBounds)?;
        let protected = all.table.hazards[engine.context].protect(
            name_of(rank, span.region()),
            entry,
            span.serial(),
        );
        protected.ok_or(Error::StalePointer { rank })
    }

    /// Opens a span of memory that this address space has exposed.
    pub(super) fn enter(
        &self,
        engine: &Engine<'_>,
        span: &Span,
        access: Access,
    ) -> Result<Local<'s>> {
        let (protection, address) = self.locate(engine, span, access)?;
        // SAFETY: the range is in an exposure of this address space, and the hazard pointer keeps it
        // there. Only a read-only one can have references, and that opens for no write.
        let bytes = NonNull::new(ptr::with_exposed_provenance_mut(address as usize))
            .map(|start| unsafe { SharedBytes::new(start, span.len as usize) });
        Ok(Local { bytes: bytes.unwrap_or_default(), _protection: Some(protection) })
    }

    /// Protects a span, checks its bounds and rights, and gives its address in its owner's memory.
    pub fn locate(
        &self,
        engine: &Engine<'_>,
        span: &Span,
        access: Access,
    ) -> Result<(Protection<'s>, u64)> {
        let Protected { protection, extent } = self.protect(engine, span)?;
        Ok((protection, span.locate(&extent, access)?))
    }

    /// Copies to or from a span by cross-memory attach, and says whether that applied and worked.
    pub fn copy_attached(
        &self,
        engine: &Engine<'_>,
        span: &Span,
        buffer: &mut Lent<'_>,
    ) -> Result<bool> {
        let (rank, len) = (span.rank as usize, buffer.as_slice().len() as u64);
        let applies = span.is_exposed() && len == span.len && self.reach(span) == Reach::Attach;
        let neighbours = self.exposures.and_then(|all| all.neighbours);
        let Some(neighbours) = neighbours.filter(|_| applies) else { return Ok(false) };
        let (_protection, address) = self.locate(engine, span, buffer.access())?;
        // SAFETY: the range allows this access, is as long as the buffer, and is under a hazard pointer.
        let (has_copied, counter) = unsafe {
            match &mut *buffer {
                Lent::Sink(into) => (neighbours.read(rank, address, into), Counter::GetsAttached),
                data => (neighbours.write(rank, address, data.as_slice()), Counter::PutsAttached),
            }
        };
        self.fences.after(buffer.access());
        engine.ledger.add(counter, has_copied.into());
        Ok(has_copied)
    }
}
