//! The cache of this rank's own registrations: what all of its holders share.

use core::mem::MaybeUninit;
use core::ops::Range;
use core::ptr;

use crossbeam_utils::CachePadded;

use super::accounts::Accounts;
use super::budget::{Amount, Budget, Mode};
use super::buffer_registry::BufferRegistry;
use super::clock::Clock;
use super::filling;
use super::pinnable::{Access, Pinnable, Space};
use super::pinner::{Pinner, Region};
use super::table::{Pages, Table, TableSize};
use crate::blocks::pool::Pool;
use crate::blocks::storage::{Carver, room_for};
use crate::blocks::sync::{AtomicU32, AtomicUsize, RELAXED, RELEASE, full_fence};
use crate::error::{Error, Limit, Result};

const MAX_HOLDERS: usize = 1 << 10;

/// A registration cache: a cache of pinned memory, within a hard budget.
///
/// Threads and interrupt levels pin through a [`Holder`](super::Holder) each. A caller that is frozen at any
/// instruction stops nobody else, and costs at most the regions that it is working on. Dropping the
/// cache unpins everything.
#[doc(alias("rcache", "registration cache"))]
pub struct Firehose<'s> {
    pub(super) table: Table<'s>,
    pub(super) budget: Budget,
    /// The miss of the budget's mode. With a constant budget, page mode's is linked only if it is used.
    pub(super) fill: filling::Fill,
    pub(super) pinner: &'s dyn Pinner,
    pub(super) clock: Clock<'s>,
    /// The table's first slots are for prepinned regions, and then for whole blocks. Neither are in
    /// the index.
    pub(super) prepinned_slots: Pool<'s>,
    pub(super) block_slots: Pool<'s>,
    pub(super) cached_slots: Pool<'s>,
    /// How many peers hold each slot.
    pub(super) grants: &'s [AtomicU32],
    pub(super) holders: Pool<'s>,
    pub(super) buffer_registry: BufferRegistry<'s>,
    pub(super) miss_state: CachePadded<MissState>,
}

/// What misses write, apart from all that hits read.
#[derive(Default)]
pub(super) struct MissState {
    pub accounts: Accounts,
    /// How many cached slots have ever been used, which is as far as anyone has to look.
    pub reach: AtomicUsize,
    /// The same for the slots of blocks.
    pub block_reach: AtomicUsize,
    pub invalidations_begun: AtomicU32,
    pub invalidations_ended: AtomicU32,
    pub pins: AtomicUsize,
    pub evictions: AtomicUsize,
    buffers: AtomicU32,
}

/// What a [`Firehose`] has pinned, and has done so far. The counts wrap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Usage {
    /// All that is pinned now.
    pub pinned: Amount,
    /// The part of `pinned` that peers hold.
    pub granted: Amount,
    /// Calls to [`Pinner::pin`] that succeeded.
    pub pins: usize,
    /// Regions that were unpinned to make room.
    pub evictions: usize,
}

impl<'s> Firehose<'s> {
    const fn table_size(budget: &Budget, holders: usize) -> TableSize {
        let Amount { bytes, regions } = budget.without_blocks();
        let most = regions.saturating_mul(budget.entry_bytes());
        let pages = if bytes < most { bytes } else { most } / budget.page;
        // Every page can be in two pins at once, and more of them in as many more as are idle.
        let links = if matches!(budget.mode, Mode::Pages) { 2 * regions } else { 0 };
        TableSize { slots: regions + budget.blocks.regions, holders, pages, links }
    }

    /// The bytes of storage that [`Firehose::new`] needs, or zero if `new` would refuse these
    /// arguments.
    pub const fn storage_bytes(budget: &Budget, holders: usize) -> usize {
        if budget.check().is_err() || holders > MAX_HOLDERS {
            return 0;
        }
        Self::room_for(budget, holders)
    }

    pub(crate) const fn room_for(budget: &Budget, holders: usize) -> usize {
        let table_size = Self::table_size(budget, holders);
        Table::room_for(table_size)
            + Clock::room_for(table_size.slots, 1)
            + Pool::room_for(budget.prepinned.regions)
            + Pool::room_for(budget.blocks.regions)
            + Pool::room_for(table_size.slots)
            + room_for::<AtomicU32>(table_size.slots)
            + Pool::room_for(holders)
            + BufferRegistry::room_for(budget.buffers)
    }

    /// Makes a cache for up to `holders` at a time, at most 1,024.
    pub fn new(
        budget: Budget,
        holders: usize,
        pinner: &'s dyn Pinner,
        storage: &'s mut [MaybeUninit<u8>],
    ) -> Result<Self> {
        budget.check()?;
        Limit::Holders.admit(holders, MAX_HOLDERS)?;
        Limit::Storage.admit(Self::room_for(&budget, holders), storage.len())?;
        let too_small = Limit::Storage.exhausted(storage.len());
        Self::carve(budget, holders, pinner, &mut Carver(storage)).ok_or(too_small)
    }

    /// As [`Firehose::new`], for arguments that have been checked.
    #[inline]
    pub(crate) fn carve(
        budget: Budget,
        holders: usize,
        pinner: &'s dyn Pinner,
        carver: &mut Carver<'s>,
    ) -> Option<Self> {
        let table_size = Self::table_size(&budget, holders);
        Some(Self {
            table: Table::new(table_size, carver)?,
            budget,
            fill: if budget.mode == Mode::Pages { filling::by_pages } else { filling::by_regions },
            pinner,
            clock: Clock::new(table_size.slots, 1, carver)?,
            prepinned_slots: Pool::carve(budget.prepinned.regions, carver)?,
            block_slots: Pool::carve(budget.blocks.regions, carver)?,
            cached_slots: Pool::carve(budget.victim.regions + budget.peers.regions, carver)?,
            grants: carver.table(table_size.slots)?,
            holders: Pool::carve(holders, carver)?,
            buffer_registry: BufferRegistry::new(budget.buffers, carver)?,
            miss_state: CachePadded::default(),
        })
    }

    /// The limits in force.
    pub fn budget(&self) -> &Budget {
        &self.budget
    }

    /// What is pinned now, and how much has been so far.
    pub fn usage(&self) -> Usage {
        let MissState { accounts, pins, evictions, .. } = &*self.miss_state;
        let (cached, kept) = (accounts.cached.balance(), accounts.prepinned.balance());
        let blocks = accounts.blocks.balance();
        Usage {
            pinned: Amount {
                bytes: cached.bytes + kept.bytes + blocks.bytes,
                regions: cached.regions + kept.regions + blocks.regions,
            },
            granted: accounts.granted.balance(),
            pins: pins.load(RELAXED),
            evictions: evictions.load(RELAXED),
        }
    }

    /// Pins memory of any size until it ends or is invalidated, from the prepinned allowance.
    /// Every later pin within it is a hit.
    pub fn prepin(&self, memory: Pinnable<'_>) -> Result<()> {
        let memory = self.vetted(memory);
        if memory.space.is_once() {
            return Err(Error::NotCached);
        }
        self.fill_prepinned(self.pages_of(memory))
    }

    /// Says that memory is about to be unmapped: no later pin is a hit on a region that overlaps it.
    ///
    /// This call only marks the regions, and calls no hook, so an interrupt or a hook may make it.
    /// The regions are unpinned once they are released: when room is needed, or by
    /// [`Firehose::reap`].
    pub fn invalidate(&self, start: *const u8, len: usize) {
        let gone = self.pages_of(Pinnable::new(start.addr(), len, Space(0), 0));
        self.invalidate_where(|pages| pages.meets(gone));
    }

    /// Unpins the regions that are invalid, superseded or not cached, unless they are held.
    pub fn reap(&self) {
        for slot in self.table.stale_among(self.used_slots()) {
            self.try_unpin(slot);
        }
    }

    /// Ends the pins of a space's memory, and returns `true` if none is left.
    pub(crate) fn retire(&self, space: Space) -> bool {
        self.invalidate_where(|pages| pages.space == space.0);
        let is_its = |slot| self.table.occupant(slot).is_some_and(|pages| pages.space == space.0);
        self.used_slots().filter(|&slot| is_its(slot) && !self.try_unpin(slot)).count() == 0
    }

    fn invalidate_where(&self, applies: impl Fn(Pages) -> bool) {
        self.miss_state.invalidations_begun.fetch_add(1, RELAXED);
        // Its partner is the fence in `Holder::fill_merged`.
        full_fence();
        self.used_slots().for_each(|slot| self.table.mark_stale(slot, &applies));
        // Releases the marks to the acquire in `Holder::fill_merged`.
        self.miss_state.invalidations_ended.fetch_add(1, RELEASE);
    }

    /// How to pin borrowed bytes: cached if they are in a registered buffer, else for one
    /// operation.
    pub(crate) fn recognise(
        &self,
        address: usize,
        len: usize,
        access: Access,
    ) -> Pinnable<'static> {
        let space =
            self.buffer_registry.find(address..address + len).unwrap_or(Space::once(access));
        Pinnable::new(address, len, space, 0)
    }

    /// The pages that memory is in.
    pub(crate) fn rounded(&self, memory: Pinnable<'_>) -> Region {
        self.region_of(self.pages_of(memory))
    }

    pub(crate) fn pinner(&self) -> &'s dyn Pinner {
        self.pinner
    }

    pub(crate) fn new_space(&self) -> Space {
        Space::buffer(self.miss_state.buffers.fetch_add(1, RELAXED))
    }

    /// The cache's address. A cache cannot move while a buffer or an exposure borrows it.
    #[inline]
    pub(crate) fn identity(&self) -> usize {
        ptr::from_ref(self).addr()
    }

    #[inline]
    pub(super) fn vetted<'m>(&self, memory: Pinnable<'m>) -> Pinnable<'m> {
        let is_watched = memory.watcher == 0 || memory.watcher == self.identity();
        if is_watched { memory } else { memory.uncached() }
    }

    pub(super) fn pages_of(&self, memory: Pinnable<'_>) -> Pages {
        memory.pages(self.budget.page.trailing_zeros())
    }

    pub(super) fn region_of(&self, pages: Pages) -> Region {
        let (page, writable) = (self.budget.page, Space(pages.space).is_writable());
        Region { address: pages.first * page, len: pages.count() * page, writable }
    }

    pub(super) fn first_block_slot(&self) -> usize {
        self.budget.prepinned.regions
    }

    pub(super) fn first_cached_slot(&self) -> usize {
        self.first_block_slot() + self.budget.blocks.regions
    }

    pub(super) fn used_slots(&self) -> Range<usize> {
        0..self.first_cached_slot() + self.miss_state.reach.load(RELAXED)
    }

    /// Unpins everything, whoever holds it. Nothing else may use the cache any more.
    pub(crate) fn clear(&self) {
        for slot in self.used_slots().filter(|&slot| self.table.is_ready(slot)) {
            self.unpin(slot);
        }
    }
}

impl Drop for Firehose<'_> {
    fn drop(&mut self) {
        self.clear();
    }
}
