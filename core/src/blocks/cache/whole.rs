//! Registrations of whole blocks of the segment, which have slots and an allowance of their own, and
//! are never evicted.

use super::accounts::exhausted;
use super::chain::Holds;
use super::holder::Holder;
use super::pinnable::{Pinnable, Space};
use super::table::{Pages, Table};
use crate::blocks::sync::RELAXED;
use crate::error::Result;

impl Holder<'_> {
    fn segment_pages(&self, address: usize, len: usize) -> Pages {
        self.firehose.pages_of(Pinnable::new(address, len, Space::SEGMENT, 0))
    }

    /// Pins a block that has bytes, and gives its slot, which is held until
    /// [`Holder::unpin_block`].
    pub(crate) fn pin_block(&mut self, address: usize, len: usize) -> Result<usize> {
        let (firehose, pages) = (self.firehose, self.segment_pages(address, len));
        let (region, allowance) = (firehose.region_of(pages), firehose.budget.blocks);
        firehose.reap();
        let reserved = firehose.miss_state.accounts.blocks.reserve(region.len, allowance);
        reserved.map_err(|limit| exhausted(limit, allowance))?;
        let index = firehose.block_slots.take_promised();
        firehose.miss_state.block_reach.fetch_max(index + 1, RELAXED);
        let slot = firehose.first_block_slot() + index;
        firehose.table.describe(slot, pages);
        let key = firehose.pinner.pin(region).inspect_err(|_| firehose.free(slot, region.len))?;
        firehose.miss_state.pins.fetch_add(1, RELAXED);
        Table::count_hold(self.finder.row, slot);
        firehose.table.publish(slot, key);
        Ok(slot)
    }

    /// Unpins a block now or, if a transfer holds it, at a later [`Holder::pin_block`] or reap.
    pub(crate) fn unpin_block(&mut self, slot: usize) {
        self.firehose.table.mark_stale(slot, &|_| true);
        Table::release(self.finder.row, slot);
        self.firehose.try_unpin(slot);
    }

    /// Holds the registration of a block that has these bytes of the segment, if there is one.
    pub(crate) fn hold_block(&mut self, address: usize, len: usize) -> Option<Holds> {
        let (table, wanted) = (&self.firehose.table, self.segment_pages(address, len));
        let (first, reach) =
            (self.firehose.first_block_slot(), &self.firehose.miss_state.block_reach);
        let mut all = (first..first + reach.load(RELAXED)).filter_map(|slot| table.look(slot));
        let found =
            all.find(|&seen| seen.pages.covers(wanted) && table.hold(self.finder.row, seen));
        found.map(|seen| Holds::one(seen.slot))
    }
}
