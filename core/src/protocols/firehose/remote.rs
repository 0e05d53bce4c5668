//! One context's entries for its peers' memory: the cache's second instance.
//!
//! Each rank that is in use has a shelf of slots, as many as a share of its budget. The owner keeps
//! its grants under the same numbers, so a region that takes a slot replaces the one before it.

use core::mem;
use core::ops::Range;

use super::seats::Seats;
use crate::blocks::cache::table::{HolderCounts, Pages, Snapshot, Table, TableSize};
use crate::blocks::cache::{Access, Budget, Clock, Holds, Key, Mode, PeerRegion};
use crate::blocks::pool::Pool;
use crate::blocks::registration_table::Extent;
use crate::blocks::storage::{Carver, room_for};
use crate::blocks::sync::{AtomicU32, RELAXED};
use crate::engine::setup::Setup;
use crate::error::{Error, Limit, Result};
use crate::protocols::memory::Span;

/// Stands for the shelf of a rank that has none. A shelf's number has 16 bits in its entries' space.
const NO_SHELF: usize = 0xFFFF;

/// What came of an entry's move.
#[derive(Clone, Copy, Default)]
pub enum Status {
    /// The move holds the entry until its answer comes.
    #[default]
    Pending,
    Bound {
        key: Key,
        extent: Extent,
    },
    Failed(Error),
}

/// What only the context itself knows of an entry.
#[derive(Clone, Copy, Default)]
pub struct Note {
    pub status: Status,
    pub generation: u32,
    /// Its owner wants it back.
    pub is_revoked: bool,
}

/// Where a card finds a span.
#[derive(Clone, Copy)]
pub struct Location {
    pub address: u64,
    pub key: Key,
    pub access: Access,
}

pub struct RemotePins<'s> {
    pub table: Table<'s>,
    pub notes: &'s mut [Note],
    pub budget: &'s Budget,
    pub share: usize,
    /// Some revoked entry has yet to be given up.
    pub has_revoked: bool,
    shelves: Seats<'s>,
    row: HolderCounts<'s>,
    clock: Clock<'s>,
    /// A pool's words for each shelf.
    taken: &'s [AtomicU32],
}

impl<'s> RemotePins<'s> {
    /// A context may use more ranks than use its own, as the root of a gather does.
    const fn shelves(setup: &Setup, budget: &Budget) -> usize {
        let wanted = 2 * super::pins::seats(setup, budget);
        let most = if setup.ranks < NO_SHELF { setup.ranks } else { NO_SHELF };
        if wanted < most { wanted } else { most }
    }

    pub const fn shape(setup: &Setup, budget: &Budget) -> TableSize {
        let share = super::pins::share(setup, budget);
        let slots = Self::shelves(setup, budget) * share;
        let entry = budget.entry_bytes() / budget.page;
        let links = if matches!(budget.mode, Mode::Pages) { 2 * slots } else { 0 };
        // The index has room to spare, and a context seldom fills more shelves than its own rank has.
        let most = budget.peer_regions();
        let indexed = if slots - share < most { slots - share } else { most };
        TableSize { slots, holders: 1, pages: indexed * entry, links }
    }

    pub const fn room_for(setup: &Setup, budget: &Budget) -> usize {
        let share = super::pins::share(setup, budget);
        let shelves = Self::shelves(setup, budget);
        room_for::<Note>(shelves * share)
            + Seats::room_for(shelves, setup.ranks)
            + Clock::room_for(shelves * share, shelves)
            + room_for::<AtomicU32>(shelves * Pool::words(share))
    }

    pub fn new(
        setup: &Setup,
        budget: &'s Budget,
        table: Table<'s>,
        carver: &mut Carver<'s>,
    ) -> Option<Self> {
        let share = super::pins::share(setup, budget);
        let shelves = Self::shelves(setup, budget);
        Some(Self {
            table,
            notes: carver.table(table.slots())?,
            budget,
            share,
            has_revoked: false,
            shelves: Seats::carve(shelves, setup.ranks, carver)?,
            row: table.row(0),
            clock: Clock::new(table.slots(), shelves, carver)?,
            taken: carver.table(shelves * Pool::words(share))?,
        })
    }

    /// A rank's slots, which are none unless it has a shelf.
    pub fn shelf(&self, rank: usize) -> Range<usize> {
        self.shelves.find(rank).map_or(0..0, |shelf| self.slots(shelf))
    }

    fn slots(&self, shelf: usize) -> Range<usize> {
        shelf * self.share..(shelf + 1) * self.share
    }

    /// The rank whose shelf has a slot that is in use.
    pub fn rank_of(&self, slot: usize) -> usize {
        self.shelves.holder(slot / self.share)
    }

    /// Says whether a rank has a shelf, now that it has been given any that is empty.
    pub fn take_shelf(&mut self, rank: usize) -> bool {
        let (taken, words) = (self.taken, Pool::words(self.share));
        let is_empty =
            |shelf| taken[shelf * words..][..words].iter().all(|it| it.load(RELAXED) == 0);
        self.shelves.take(rank, is_empty).is_some()
    }

    fn pool(&self, shelf: usize) -> Pool<'s> {
        let words = Pool::words(self.share);
        Pool::new(&self.taken[shelf * words..][..words], self.share)
    }

    /// The pages of a span that has bytes and an end.
    pub fn pages_of(&self, span: &Span) -> Result<Pages> {
        let shift = self.budget.page.trailing_zeros();
        let page = |offset: u64| usize::try_from(offset >> shift).map_err(|_| Error::OutOfBounds);
        let end = span.offset() + span.len + (self.budget.page as u64 - 1);
        let shelf = self.shelves.find(span.rank as usize).unwrap_or(NO_SHELF);
        let space = (shelf as u32) << 16 | u32::from(span.region());
        Ok(Pages { space, first: page(span.offset())?, end: page(end)? })
    }

    /// Holds one entry that covers `wanted`: a bound one, or else a pending one.
    pub fn find(&self, wanted: Pages, generation: u32) -> Option<usize> {
        let fitting = self.table.around(wanted).filter(|seen| {
            seen.pages.covers(wanted) && self.notes[seen.slot].generation == generation
        });
        let mut last = None;
        let bound =
            fitting.map(|seen| *last.insert(seen.slot)).find(|&slot| !self.is_pending(slot));
        bound.or(last).inspect(|&slot| self.hold(slot))
    }

    /// The bound entry that has the lowest page of `wanted`.
    pub fn lowest(&self, rank: usize, wanted: Pages, generation: u32) -> Option<Pages> {
        let is_usable = |seen: &Snapshot| {
            let note = &self.notes[seen.slot];
            note.generation == generation && matches!(note.status, Status::Bound { .. })
        };
        let all = self.shelf(rank).filter_map(|slot| self.table.look(slot));
        let lowest = Snapshot::lowest(self.table.around(wanted).filter(is_usable), wanted);
        lowest.or_else(|| Snapshot::lowest(all.filter(is_usable), wanted)).map(|seen| seen.pages)
    }

    /// Only this context evicts, so a hold needs no fence.
    pub fn hold(&self, slot: usize) {
        Table::count_hold(self.row, slot);
    }

    pub fn release(&self, holds: Holds) {
        self.table.chains.drain(holds, |slot| Table::release(self.row, slot));
    }

    /// Claims a free slot of a rank's shelf, or else one whose entry nobody holds.
    pub fn claim(&self, rank: usize) -> Option<usize> {
        let shelf = self.shelves.find(rank)?;
        let free = self.pool(shelf).take().map(|index| shelf * self.share + index);
        free.or_else(|| self.clock.claim(&self.table, shelf, self.slots(shelf)))
    }

    /// Undoes [`RemotePins::claim`].
    pub fn unclaim(&self, slot: usize) {
        if self.table.is_ready(slot) { self.table.unclaim(slot) } else { self.free(slot) }
    }

    pub fn free(&self, slot: usize) {
        self.pool(slot / self.share).give_back(slot % self.share);
    }

    /// Empties a claimed slot, and gives the key that has to be unbound.
    pub fn empty(&mut self, slot: usize) -> Option<(PeerRegion, Key)> {
        if !self.table.is_ready(slot) {
            return None;
        }
        let binding = self.binding(slot);
        self.table.retract(slot);
        self.table.vacate(slot);
        self.notes[slot] = Note::default();
        binding
    }

    pub fn binding(&self, slot: usize) -> Option<(PeerRegion, Key)> {
        let Status::Bound { key, extent } = &self.notes[slot].status else { return None };
        Some((self.peer_region(slot, extent), *key))
    }

    /// An entry's pages, at their addresses in the owner's memory.
    pub fn peer_region(&self, slot: usize, extent: &Extent) -> PeerRegion {
        let (pages, page) = (self.table.pages(slot), self.budget.page as u64);
        let address = extent.origin().wrapping_add(pages.first as u64 * page);
        PeerRegion { rank: self.rank_of(slot), address, len: pages.count() as u64 * page }
    }

    /// Fills an empty slot with a pending entry, which both its move and the caller hold.
    pub fn open(&mut self, slot: usize, pages: Pages, generation: u32) {
        self.notes[slot] = Note { generation, ..Note::default() };
        self.table.describe(slot, pages);
        self.hold(slot);
        self.hold(slot);
        self.clock.admit(&self.table, slot);
        self.table.publish(slot, 0);
        self.table.advertise(slot, &|_| false);
    }

    /// Gives a pending entry the pages that were granted, and supersedes the entries within them.
    pub fn regrant(&self, slot: usize, pages: Pages) {
        self.table.retract(slot);
        self.table.resize(slot, pages);
        let generation = self.notes[slot].generation;
        self.table.advertise(slot, &|other| {
            let note = &self.notes[other];
            note.generation == generation && matches!(note.status, Status::Bound { .. })
        });
    }

    /// Ends a pending entry's move.
    pub fn conclude(&mut self, slot: usize, status: Status) {
        self.notes[slot].status = status;
        if matches!(status, Status::Failed(_)) {
            self.table.mark_stale(slot, &|_| true);
        }
        self.release(Holds::one(slot));
    }

    pub fn is_pending(&self, slot: usize) -> bool {
        self.table.is_ready(slot) && matches!(self.notes[slot].status, Status::Pending)
    }

    /// Once no move is pending for these holds: where `span` is, if it is valid for that access.
    /// The span may be longer than they are.
    pub fn locate(&self, holds: Holds, span: &Span, access: Access) -> Option<Result<Location>> {
        let (mut location, mut is_first) = (Err(Error::OutOfBounds), true);
        for slot in self.table.chains.slots(holds) {
            let found = match &self.notes[slot].status {
                Status::Pending => return None,
                Status::Failed(error) => Err(*error),
                Status::Bound { key, extent } => (span.locate(extent, access))
                    .map(|address| Location { address, key: *key, access: extent.access }),
            };
            if mem::take(&mut is_first) || (location.is_ok() && found.is_err()) {
                location = found;
            }
        }
        Some(location)
    }

    /// Revokes the entries of the blocks whose generations have ended, and says whether any is left
    /// to be given up.
    pub fn revoke_blocks(&mut self, has_ended: &dyn Fn(u32) -> bool) -> bool {
        for slot in 0..self.notes.len() {
            let is_in_segment = self.table.occupant(slot).is_some_and(|it| it.space as u16 == 0);
            if is_in_segment && has_ended(self.notes[slot].generation) {
                self.revoke(slot);
            }
        }
        self.has_revoked
    }

    /// Revokes the entries of the next shelf on which nobody holds any, if there is one.
    pub fn revoke_idle_shelf(&mut self) -> Result<()> {
        for _ in 0..self.shelves.count() {
            let shelf = self.shelves.next_in_turn();
            if self.slots(shelf).all(|slot| self.table.is_idle(slot)) {
                self.slots(shelf).for_each(|slot| self.revoke(slot));
                return Ok(());
            }
        }
        Err(Limit::Sharers.exhausted(self.shelves.count()))
    }

    /// Has an entry's slot given up once nobody holds it.
    pub fn revoke(&mut self, slot: usize) {
        if self.table.is_ready(slot) {
            self.table.mark_stale(slot, &|_| true);
            (self.notes[slot].is_revoked, self.has_revoked) = (true, true);
        }
    }
}
