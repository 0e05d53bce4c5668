//! What a miss does: makes room, pins, and undoes all of it if it fails.

use core::ops::Range;

use super::accounts::{Payer, exhausted};
use super::budget::{Amount, Budget};
use super::chain::Holds;
use super::firehose::Firehose;
use super::holder::Holder;
use super::pinnable::Space;
use super::pinner::Key;
use super::table::{Pages, Table};
use crate::blocks::sync::{ACQUIRE, RELAXED, full_fence};
use crate::error::{Error, Limit, Result};

impl Firehose<'_> {
    fn bytes_of(&self, pages: Pages) -> usize {
        pages.count().saturating_mul(self.budget.page)
    }

    fn evictable_slots(&self) -> Range<usize> {
        self.first_cached_slot()..self.used_slots().end
    }

    /// Unpins one region that nobody holds, and returns `false` if there is none.
    fn evict(&self) -> bool {
        let Some(slot) = self.clock.claim(&self.table, 0, self.evictable_slots()) else {
            return false;
        };
        self.miss_state.evictions.fetch_add(1, RELAXED);
        self.unpin(slot);
        true
    }

    /// Evicts down to the victim allowance, which peers' leftovers can overdraw.
    #[doc(hidden)]
    pub fn trim(&self) {
        while self.miss_state.accounts.is_over_allowance(&self.budget) && self.evict() {}
    }

    /// Unpins a stale region unless it is held, and returns `true` if it was unpinned.
    pub(super) fn try_unpin(&self, slot: usize) -> bool {
        if !self.table.claim(slot) {
            return false;
        }
        // The slot may have been reused since the caller saw it.
        let is_stale = self.table.is_stale(slot);
        if is_stale {
            self.unpin(slot)
        } else {
            self.table.unclaim(slot)
        }
        is_stale
    }

    /// Undoes the pin of a claimed slot, and frees it.
    pub(super) fn unpin(&self, slot: usize) {
        let pages = self.table.pages(slot);
        if slot >= self.first_cached_slot() && !Space(pages.space).is_once() {
            self.table.retract(slot);
        }
        self.pinner.unpin(self.region_of(pages), self.table.key(slot));
        self.free(slot, self.bytes_of(pages));
    }

    /// The slot goes back before its room, so whoever gets room finds a slot.
    pub(super) fn free(&self, slot: usize, bytes: usize) {
        let accounts = &self.miss_state.accounts;
        self.table.vacate(slot);
        let (pool, index, account) = match slot.checked_sub(self.first_cached_slot()) {
            Some(index) => (self.cached_slots, index, &accounts.cached),
            None => match slot.checked_sub(self.first_block_slot()) {
                Some(index) => (self.block_slots, index, &accounts.blocks),
                None => (self.prepinned_slots, slot, &accounts.prepinned),
            },
        };
        pool.give_back(index);
        account.refund(bytes);
    }

    fn allowance(&self, payer: Payer) -> Amount {
        let Budget { victim, peers, .. } = self.budget;
        match payer {
            Payer::Victim => victim,
            Payer::Peers => {
                Amount { bytes: victim.bytes + peers.bytes, regions: self.cached_slots.capacity() }
            }
        }
    }

    /// Refuses what no eviction and no waiting would make room for.
    fn admit(&self, pages: Pages, regions: usize, payer: Payer) -> Result<()> {
        let allowance = self.allowance(payer);
        Limit::PinnedBytes.admit(self.bytes_of(pages), allowance.bytes)?;
        Limit::PinnedRegions.admit(regions, allowance.regions)
    }

    /// Makes room for a region, and describes a slot for it.
    fn open(&self, pages: Pages, payer: Payer) -> Result<usize> {
        self.admit(pages, 1, payer)?;
        let (budget, accounts, bytes) =
            (&self.budget, &self.miss_state.accounts, self.bytes_of(pages));
        let allowance = self.allowance(payer);
        let mut may_evict = true;
        loop {
            let most = if payer == Payer::Peers { allowance } else { accounts.ceiling(budget) };
            match accounts.cached.reserve(bytes, most) {
                Ok(()) => break,
                // With nothing to evict the loop tries once more, as others may have just unpinned
                // everything.
                Err(_) if may_evict => may_evict = self.evict(),
                Err(limit) => return Err(exhausted(limit, allowance)),
            }
        }
        let index = self.cached_slots.take_promised();
        if self.miss_state.reach.load(RELAXED) <= index {
            self.miss_state.reach.fetch_max(index + 1, RELAXED);
        }
        let slot = self.first_cached_slot() + index;
        self.table.describe(slot, pages);
        Ok(slot)
    }

    /// Calls the pinner, with fewer idle regions each time that the system is out of room.
    fn register(&self, pages: Pages) -> Result<Key> {
        loop {
            match self.pinner.pin(self.region_of(pages)) {
                Err(Error::Exhausted { .. }) if self.evict() => {}
                Err(error) => return Err(error),
                Ok(key) => {
                    self.miss_state.pins.fetch_add(1, RELAXED);
                    return Ok(key);
                }
            }
        }
    }

    pub(super) fn fill_prepinned(&self, pages: Pages) -> Result<()> {
        if pages.count() == 0 {
            return Ok(());
        }
        let (allowance, bytes) = (self.budget.prepinned, self.bytes_of(pages));
        let account = &self.miss_state.accounts.prepinned;
        Limit::PrepinnedBytes.admit(bytes, allowance.bytes)?;
        self.reap();
        account.reserve(bytes, allowance).map_err(|limit| match limit {
            Limit::PinnedRegions => Limit::PrepinnedRegions.exhausted(allowance.regions),
            _ => Limit::PrepinnedBytes.exhausted(allowance.bytes),
        })?;
        let slot = self.prepinned_slots.take_promised();
        self.table.describe(slot, pages);
        let key = self.register(pages).inspect_err(|_| self.free(slot, bytes))?;
        self.table.publish(slot, key);
        Ok(())
    }
}

/// Pins what is missing of some pages, and holds all of them.
pub(super) type Fill = fn(&mut Holder<'_>, Pages, Payer) -> Result<Holds>;

pub(super) fn by_regions(holder: &mut Holder<'_>, wanted: Pages, payer: Payer) -> Result<Holds> {
    // Only the wanted pages are sure to be there, and to fit.
    let slot = match holder.fill_merged(wanted, payer) {
        Some(slot) => slot,
        None => holder.fill_region(holder.firehose.open(wanted, payer)?)?,
    };
    Ok(if Space(wanted.space).is_once() { Holds::uncached(slot) } else { Holds::one(slot) })
}

pub(super) fn by_pages(holder: &mut Holder<'_>, wanted: Pages, payer: Payer) -> Result<Holds> {
    if Space(wanted.space).is_once() {
        return by_regions(holder, wanted, payer);
    }
    holder.fill_pages(wanted, payer)
}

impl Holder<'_> {
    /// Pins `wanted` together with its neighbours, if it has any and all goes well.
    fn fill_merged(&mut self, wanted: Pages, payer: Payer) -> Option<usize> {
        let firehose = self.firehose;
        // Acquires the marks of those invalidations from `invalidate_where`.
        let ended = firehose.miss_state.invalidations_ended.load(ACQUIRE);
        let merged = Some(self.with_neighbours(wanted)).filter(|&merged| merged != wanted)?;
        let slot = firehose.open(merged, payer).ok()?;
        // Its partner is the fence in `invalidate_where`: an invalidation of a neighbour that we
        // missed either finds our slot, or shows in this count.
        full_fence();
        if firehose.miss_state.invalidations_begun.load(RELAXED) != ended {
            firehose.free(slot, firehose.bytes_of(merged));
            return None;
        }
        self.fill_region(slot).ok()
    }

    /// Absorbs the following region, then the preceding one, if each fits whole.
    fn with_neighbours(&self, wanted: Pages) -> Pages {
        let Firehose { table, budget, .. } = self.firehose;
        let mut merged = wanted;
        for &page in &[wanted.end, wanted.first.saturating_sub(1)] {
            let (mut largest, mut most) = (None, 0);
            for seen in table.around(wanted.page(page)) {
                let count = merged.union(seen.pages).count();
                if (most..=budget.region_bytes / budget.page).contains(&count) {
                    (largest, most) = (Some(seen), count);
                }
            }
            // Only a hold shows that the pages are one entry's, and not partly its successor's.
            if let Some(seen) = largest.filter(|&seen| table.hold(self.finder.row, seen)) {
                Table::release(self.finder.row, seen.slot);
                merged = merged.union(seen.pages);
            }
        }
        merged
    }

    fn fill_region(&mut self, slot: usize) -> Result<usize> {
        let (firehose, pages) = (self.firehose, self.firehose.table.pages(slot));
        let undo = |_: &Error| firehose.free(slot, firehose.bytes_of(pages));
        let key = firehose.register(pages).inspect_err(undo)?;
        Table::count_hold(self.finder.row, slot);
        self.publish(slot, key);
        Ok(slot)
    }

    /// Makes a slot that is pinned and held known to others.
    fn publish(&mut self, slot: usize, key: Key) {
        let Firehose { table, clock, .. } = self.firehose;
        clock.admit(table, slot);
        if Space(table.pages(slot).space).is_once() {
            table.mark_stale(slot, &|_| true);
            return table.publish(slot, key);
        }
        table.publish(slot, key);
        table.advertise(slot, &|_| true);
    }

    fn fill_pages(&mut self, wanted: Pages, payer: Payer) -> Result<Holds> {
        let (firehose, mut holds) = (self.firehose, Holds::default());
        firehose.admit(wanted, wanted.count(), payer)?;
        let filled = self.gather(wanted, payer, &mut holds).and_then(|()| self.pin_runs(holds));
        if filled.is_err() {
            firehose.table.chains.drain(holds, |slot| self.give_up(slot));
        }
        filled.map(|()| holds)
    }

    /// Holds a slot for each page: the one that has it pinned, or else a new one.
    fn gather(&mut self, wanted: Pages, payer: Payer, holds: &mut Holds) -> Result<()> {
        let (firehose, chains) = (self.firehose, self.firehose.table.chains);
        for page in (wanted.first..wanted.end).rev().map(|page| wanted.page(page)) {
            let slot = match self.find_indexed(page) {
                Some(slot) => slot,
                None => firehose
                    .open(page, payer)
                    .inspect(|&it| Table::count_hold(self.finder.row, it))?,
            };
            if !chains.push(holds, slot) {
                self.give_up(slot);
                return Err(Limit::HeldPages.exhausted(chains.capacity()));
            }
        }
        Ok(())
    }

    /// Pins each run of new slots in one call.
    fn pin_runs(&mut self, holds: Holds) -> Result<()> {
        let (firehose, table) = (self.firehose, &self.firehose.table);
        let mut slots = table.chains.slots(holds);
        while let Some(first) = slots.find(|&slot| !table.is_ready(slot)) {
            let more = slots.clone().take_while(|&slot| !table.is_ready(slot)).count();
            let page = table.pages(first);
            let key = firehose.register(Pages { end: page.end + more, ..page })?;
            let run = [first].into_iter().chain(slots.by_ref().take(more));
            run.for_each(|slot| self.publish(slot, key));
        }
        Ok(())
    }

    /// Ends the hold on a page's slot, and frees the slot if its pin never came.
    fn give_up(&mut self, slot: usize) {
        let is_ready = self.firehose.table.is_ready(slot);
        Table::release(self.finder.row, slot);
        if !is_ready {
            self.firehose.free(slot, self.firehose.budget.page);
        }
    }
}
