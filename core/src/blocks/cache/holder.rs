//! Pinning and releasing.

use core::marker::PhantomData;
use core::{fmt, mem, ptr};

use super::accounts::Payer;
use super::budget::Mode;
use super::chain::Holds;
use super::firehose::Firehose;
use super::pinnable::{Pinnable, Space};
use super::pinner::{Key, Region};
use super::table::{Finder, Pages, Snapshot, Table};
use crate::blocks::sync::RELAXED;
use crate::error::{Error, Limit, Result};

/// A per-thread cache handle: one thread's or interrupt level's access to a [`Firehose`].
///
/// Ranges round outward to pages, and a pin may cover more than was asked for. A hit, and a release
/// through a holder, write nothing that another holder's hit reads.
#[doc(alias = "cache handle")]
pub struct Holder<'f> {
    pub(super) firehose: &'f Firehose<'f>,
    pub(super) finder: Finder<'f>,
    page_shift: u32,
    number: usize,
}

/// A hold on a registration: pinned memory, which is not unpinned until the pin ends.
///
/// [`Holder::release`] is the quickest way to end a pin. Dropping one works on any thread and in
/// any interrupt or hook: that is one atomic addition, and calls nothing.
#[must_use = "the memory may be unpinned as soon as this is dropped"]
pub struct Pin<'m> {
    firehose: &'m Firehose<'m>,
    holds: Holds,
    key: Key,
    memory: PhantomData<&'m ()>,
}

impl<'f> Holder<'f> {
    fn new(firehose: &'f Firehose<'f>, number: usize) -> Self {
        let finder = firehose.table.finder(firehose.table.row(number));
        Self { firehose, finder, page_shift: firehose.budget.page.trailing_zeros(), number }
    }

    /// The cache that this holder belongs to.
    pub fn firehose(&self) -> &'f Firehose<'f> {
        self.firehose
    }

    /// Pins up to [`Budget::region_bytes`](super::Budget::region_bytes), evicting if need be.
    ///
    /// If held regions leave no room, the call fails with [`Error::Exhausted`]. Nothing waits.
    #[inline(always)]
    pub fn pin<'m>(&mut self, memory: Pinnable<'m>) -> Result<Pin<'m>>
    where
        'f: 'm,
    {
        let (holds, key) = match self.hit(memory) {
            Some(hit) => hit,
            None => {
                let Pinnable { address, len, space, watcher, .. } = memory;
                self.pin_slowly(address, len, space, watcher)?
            }
        };
        Ok(Pin { firehose: self.firehose, holds, key, memory: PhantomData })
    }

    #[inline(always)]
    fn hit(&self, memory: Pinnable<'_>) -> Option<(Holds, Key)> {
        let Pinnable { address, len, space, .. } = self.firehose.vetted(memory);
        let last = address.checked_add(len.checked_sub(1)?)?;
        let (first, last) = (address >> self.page_shift, last >> self.page_shift);
        self.finder.hit(space.0, first, last).map(|(slot, key)| (Holds::one(slot), key))
    }

    /// The path of a miss. The memory is passed in parts, so that a hit keeps them in registers.
    #[cold]
    #[inline(never)]
    fn pin_slowly(
        &mut self,
        address: usize,
        len: usize,
        space: Space,
        watcher: usize,
    ) -> Result<(Holds, Key)> {
        let holds = self.acquire(Pinnable::new(address, len, space, watcher), Payer::Victim)?;
        Ok((holds, self.key_of(holds)))
    }

    fn key_of(&self, holds: Holds) -> Key {
        holds.first().map_or(0, |slot| self.firehose.table.key(slot))
    }

    /// As [`Holder::pin`], but calls `poll` and tries again while there is no room, until `poll`
    /// says that waiting is of no use.
    ///
    /// The hook's job is to finish transfers and drop their pins. It cannot pin through this holder:
    ///
    /// ```compile_fail,E0499
    /// # use standpipe_core::firehose::{Holder, Pinnable};
    /// fn recurse<'f>(holder: &mut Holder<'f>, memory: Pinnable<'f>) {
    ///     let _ = holder.pin_or_poll(memory, || holder.pin(memory).is_ok());
    /// }
    /// ```
    pub fn pin_or_poll<'m>(
        &mut self,
        memory: Pinnable<'m>,
        mut poll: impl FnMut() -> bool,
    ) -> Result<Pin<'m>>
    where
        'f: 'm,
    {
        loop {
            match self.pin(memory) {
                Err(Error::Exhausted { .. }) if poll() => {}
                result => return result,
            }
        }
    }

    /// Holds the memory if all of it is pinned already. No hook is called.
    #[inline]
    pub fn try_pin<'m>(&mut self, memory: Pinnable<'m>) -> Option<Pin<'m>>
    where
        'f: 'm,
    {
        let wanted = self.firehose.pages_of(self.firehose.vetted(memory));
        let holds = self.hit(memory).map(|(holds, _)| holds).or_else(|| self.find(wanted))?;
        Some(self.wrap(holds))
    }

    /// Holds a piece that has the lowest pinned page of the memory, which can be of any size.
    /// [`Pin::region`] says which piece. No hook is called.
    pub fn try_pin_partial<'m>(&mut self, memory: Pinnable<'m>) -> Option<Pin<'m>>
    where
        'f: 'm,
    {
        let firehose = self.firehose;
        let (table, wanted) = (&firehose.table, firehose.pages_of(firehose.vetted(memory)));
        let all = firehose.used_slots().filter_map(|slot| table.look(slot));
        let lowest = Snapshot::lowest(table.around(wanted), wanted);
        let lowest = lowest.or_else(|| Snapshot::lowest(all, wanted))?;
        let mut run = lowest.pages;
        if firehose.budget.mode == Mode::Pages && lowest.slot >= firehose.first_cached_slot() {
            let most =
                wanted.end.min(run.first + firehose.budget.region_bytes / firehose.budget.page);
            run.end = (run.end..most)
                .find(|&page| table.around(wanted.page(page)).next().is_none())
                .unwrap_or(most);
        }
        let several = (run != lowest.pages).then(|| self.find(run)).flatten();
        let holds = several
            .or_else(|| table.hold(self.finder.row, lowest).then(|| Holds::one(lowest.slot)))?;
        Some(self.wrap(holds))
    }

    /// Ends a pin. A pin that was not cached is unpinned at once.
    #[inline(always)]
    pub fn release(&mut self, pin: Pin<'_>) {
        if ptr::addr_eq(pin.firehose, self.firehose) {
            self.release_holds(pin.into_holds());
        }
    }

    /// Ends several pins.
    pub fn release_all<'m>(&mut self, pins: impl IntoIterator<Item = Pin<'m>>) {
        pins.into_iter().for_each(|pin| self.release(pin));
    }

    #[inline]
    fn wrap<'m>(&self, holds: Holds) -> Pin<'m>
    where
        'f: 'm,
    {
        Pin { firehose: self.firehose, holds, key: self.key_of(holds), memory: PhantomData }
    }

    #[cold]
    fn release_slowly(&mut self, holds: Holds) {
        let (firehose, table) = (self.firehose, &self.firehose.table);
        table.chains.drain(holds, |slot| {
            Table::release(self.finder.row, slot);
            if holds.is_uncached() {
                firehose.try_unpin(slot);
            }
        });
    }

    /// Holds all of `wanted`, if it is pinned.
    fn find(&mut self, wanted: Pages) -> Option<Holds> {
        let (firehose, table) = (self.firehose, &self.firehose.table);
        if wanted.count() == 0 {
            return Some(Holds::default());
        }
        let prepinned = || {
            let mut all = (0..firehose.first_block_slot()).filter_map(|slot| table.look(slot));
            all.find(|&seen| seen.pages.covers(wanted) && table.hold(self.finder.row, seen))
        };
        if let Some(slot) = self.find_indexed(wanted).or_else(|| Some(prepinned()?.slot)) {
            return Some(Holds::one(slot));
        }
        let most = firehose.budget.region_bytes / firehose.budget.page;
        if firehose.budget.mode == Mode::Regions || wanted.count() > most {
            return None;
        }
        let mut holds = Holds::default();
        let has_all = (wanted.first..wanted.end).rev().all(|page| {
            let Some(slot) = self.find_indexed(wanted.page(page)) else { return false };
            let is_linked = table.chains.push(&mut holds, slot);
            if !is_linked {
                Table::release(self.finder.row, slot);
            }
            is_linked
        });
        if !has_all {
            self.release_slowly(holds);
        }
        has_all.then_some(holds)
    }

    /// Holds one entry of the index that covers `wanted`.
    pub(super) fn find_indexed(&self, wanted: Pages) -> Option<usize> {
        let table = &self.firehose.table;
        let covers =
            |seen: &Snapshot| seen.pages.covers(wanted) && table.hold(self.finder.row, *seen);
        table
            .around(wanted)
            .find(covers)
            .map(|seen| seen.slot)
            .inspect(|&slot| table.promote(slot, wanted))
    }
}

/// Pins as bare slots, which the engine keeps in its tables. This is a trait so that only those who
/// import it from `internal` can miscount them.
pub trait Granting {
    /// Pins for a caller that keeps the memory mapped until it releases the holds.
    fn acquire(&mut self, memory: Pinnable<'_>, payer: Payer) -> Result<Holds>;

    fn release_holds(&mut self, holds: Holds);

    /// Hands the holds to a peer, and shows each slot. Until [`Granting::ungrant`] the memory is
    /// not charged to the victim allowance.
    fn grant(&mut self, holds: Holds, each: impl FnMut(usize));

    fn ungrant(&mut self, slot: usize);
}

#[doc(hidden)]
impl Granting for Holder<'_> {
    fn acquire(&mut self, memory: Pinnable<'_>, payer: Payer) -> Result<Holds> {
        let wanted = self.firehose.pages_of(self.firehose.vetted(memory));
        if let Some(holds) = self.find(wanted) {
            return Ok(holds);
        }
        let budget = &self.firehose.budget;
        Limit::RegionBytes
            .admit(wanted.count().saturating_mul(budget.page), budget.region_bytes)?;
        (self.firehose.fill)(self, wanted, payer)
    }

    #[inline]
    fn release_holds(&mut self, holds: Holds) {
        match holds.only() {
            Some(slot) => Table::release(self.finder.row, slot),
            None => self.release_slowly(holds),
        }
    }

    fn grant(&mut self, holds: Holds, mut each: impl FnMut(usize)) {
        let firehose = self.firehose;
        firehose.table.chains.drain(holds, |slot| {
            // Relaxed: the account is only advice to `trim` and to local misses.
            if firehose.grants[slot].fetch_add(1, RELAXED) == 0
                && slot >= firehose.first_cached_slot()
            {
                firehose.miss_state.accounts.granted.charge(firehose.entry(slot).0.len);
            }
            each(slot);
        });
    }

    fn ungrant(&mut self, slot: usize) {
        let firehose = self.firehose;
        if firehose.grants[slot].fetch_sub(1, RELAXED) == 1 && slot >= firehose.first_cached_slot()
        {
            firehose.miss_state.accounts.granted.refund(firehose.entry(slot).0.len);
        }
        Table::release(self.finder.row, slot);
    }
}

impl Drop for Holder<'_> {
    fn drop(&mut self) {
        self.firehose.holders.give_back(self.number);
    }
}

impl Firehose<'_> {
    /// Access for one thread or interrupt level.
    pub fn holder(&self) -> Result<Holder<'_>> {
        let number = self.holders.take();
        Ok(Holder::new(self, number.ok_or(Limit::Holders.exhausted(self.holders.capacity()))?))
    }

    /// Keeps the first holders of a new cache for [`Firehose::reserved_holder`].
    pub(crate) fn reserve_holders(&self, count: usize) {
        (0..count).for_each(|_| _ = self.holders.take());
    }

    /// A reserved holder. Each number may be taken once.
    pub(crate) fn reserved_holder(&self, number: usize) -> Holder<'_> {
        Holder::new(self, number)
    }

    /// The region and the key of a slot that the caller holds.
    #[doc(hidden)]
    pub fn entry(&self, slot: usize) -> (Region, Key) {
        (self.region_of(self.table.pages(slot)), self.table.key(slot))
    }
}

impl Pin<'_> {
    /// The key of the region. In [`Mode::Pages`] it is that of the first page.
    #[inline]
    pub fn key(&self) -> Key {
        self.key
    }

    /// All that the pin holds, which is nothing if no bytes were asked for.
    pub fn region(&self) -> Region {
        let table = &self.firehose.table;
        let pages = table.chains.slots(self.holds).map(|slot| table.pages(slot));
        self.firehose.region_of(pages.reduce(Pages::union).unwrap_or_default())
    }

    #[inline]
    fn into_holds(self) -> Holds {
        mem::ManuallyDrop::new(self).holds
    }
}

impl Drop for Pin<'_> {
    fn drop(&mut self) {
        let table = &self.firehose.table;
        table.chains.drain(self.holds, |slot| table.release_from_anywhere(slot));
    }
}

impl fmt::Debug for Pin<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Pin")
            .field("region", &self.region())
            .field("key", &self.key())
            .finish()
    }
}
