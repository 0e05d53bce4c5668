//! The entries of a cache, and who holds them.
//!
//! A slot goes from free to described, ready, claimed, and free again with a new generation. At any
//! point in between it can also become stale: nobody hits it, and it is evicted first.

use core::cmp::Reverse;
use core::ops::Range;

use super::chain::Chains;
use super::entry::{CLAIMED, DESCRIBED, Entry, FLAGS, HITTABLE, HoldCount, READY, STALE};
pub use super::entry::{Finder, HolderCounts};
use super::index::Index;
pub use super::pages::Pages;
use crate::blocks::pool::Pool;
use crate::blocks::storage::{Carver, room_for};
use crate::blocks::sync::{ACQ_REL, ACQUIRE, AtomicU32, RELAXED, RELEASE, full_fence};

/// Counts between two holders' rows, which keep them off each other's cache lines.
const GAP: usize = if cfg!(target_os = "none") { 0 } else { 16 };

/// An entry's state at one moment. If its slot was being reused, the pages are a mix and a hold
/// fails.
#[derive(Clone, Copy)]
pub struct Snapshot {
    pub slot: usize,
    pub pages: Pages,
    state: u32,
}

impl Snapshot {
    /// The snapshot that has the lowest page of `wanted`. Of several, the one that reaches
    /// furthest.
    pub fn lowest(among: impl Iterator<Item = Self>, wanted: Pages) -> Option<Self> {
        among
            .filter(|seen| seen.pages.space == wanted.space && seen.pages.meets(wanted))
            .min_by_key(|seen| (seen.pages.first.max(wanted.first), Reverse(seen.pages.end)))
    }
}

/// The sizes of a table.
#[derive(Clone, Copy)]
pub struct TableSize {
    pub slots: usize,
    pub holders: usize,
    /// The most pages that indexed entries have together.
    pub pages: usize,
    /// The links, for pins that hold several entries.
    pub links: usize,
}

#[derive(Clone, Copy, Default)]
pub struct Table<'s> {
    index: Index<'s>,
    entries: &'s [Entry],
    counts: &'s [HoldCount],
    /// Holds that were released by others than their holder.
    returned: &'s [AtomicU32],
    /// A bit for each slot that may be stale.
    stale: &'s [AtomicU32],
    pub chains: Chains<'s>,
}

impl<'s> Table<'s> {
    pub const fn room_for(TableSize { slots, holders, pages, links }: TableSize) -> usize {
        Index::room_for(pages)
            + room_for::<Entry>(slots)
            + room_for::<HoldCount>(holders * (slots + GAP))
            + room_for::<AtomicU32>(slots)
            + Pool::room_for(slots)
            + Chains::room_for(links)
    }

    pub fn new(table_size: TableSize, carver: &mut Carver<'s>) -> Option<Self> {
        let TableSize { slots, holders, pages, links } = table_size;
        Some(Self {
            index: Index::new(pages, slots, carver)?,
            entries: carver.table(slots)?,
            counts: carver.table(holders * (slots + GAP))?,
            returned: carver.table(slots)?,
            stale: carver.table(Pool::words(slots))?,
            chains: Chains::new(links, carver)?,
        })
    }

    pub fn slots(&self) -> usize {
        self.entries.len()
    }

    pub fn row(&self, holder: usize) -> HolderCounts<'s> {
        &self.counts[holder * (self.slots() + GAP) + GAP..][..self.slots()]
    }

    /// Every holder's count for a slot.
    fn column(&self, slot: usize) -> impl Iterator<Item = &'s HoldCount> + use<'s> {
        let (counts, step) = (self.counts, self.slots() + GAP);
        (0..).map_while(move |holder| counts.get(holder * step + GAP + slot))
    }

    /// The pages of a slot that the caller holds, has claimed or is filling.
    #[inline]
    pub fn pages(&self, slot: usize) -> Pages {
        self.entries[slot].pages()
    }

    #[inline]
    pub fn key(&self, slot: usize) -> usize {
        self.entries[slot].key.load(RELAXED)
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    #[cfg_attr(target_os = "none", inline(never))]
    fn snapshot(&self, slot: usize) -> Option<Snapshot> {
        // Acquires from `describe`, `publish` and `vacate`.
        let state = self.entries.get(slot)?.state.load(ACQUIRE);
        Some(Snapshot { slot, pages: self.pages(slot), state })
    }

    /// The entry in a slot, if it can be hit.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn look(&self, slot: usize) -> Option<Snapshot> {
        self.snapshot(slot).filter(|seen| seen.state & FLAGS == HITTABLE)
    }

    pub fn finder(&self, row: HolderCounts<'s>) -> Finder<'s> {
        Finder { index: self.index, entries: self.entries, row }
    }

    /// The entries that the index has for the first page of `wanted`.
    pub fn around(&self, wanted: Pages) -> impl Iterator<Item = Snapshot> {
        let page = wanted.page(wanted.first);
        let hinted = self.index.candidates(page.space, page.first);
        hinted.filter_map(|slot| self.look(slot)).filter(move |seen| seen.pages.covers(page))
    }

    /// Holds an entry, unless it has changed since it was seen.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn hold(&self, row: HolderCounts<'_>, seen: Snapshot) -> bool {
        self.entries[seen.slot].hold(&row[seen.slot], seen.state)
    }

    /// Holds a slot that nobody can claim: one that the caller holds already, or is filling.
    #[inline(always)]
    pub fn count_hold(row: HolderCounts<'_>, slot: usize) {
        row[slot].take();
    }

    /// Ends a hold, which may be another holder's.
    #[inline(always)]
    pub fn release(row: HolderCounts<'_>, slot: usize) {
        row[slot].release();
    }

    /// Ends a hold from any thread or interrupt.
    pub fn release_from_anywhere(&self, slot: usize) {
        // Releases to the acquire in `is_idle`.
        self.returned[slot].fetch_add(1, RELEASE);
    }

    /// How often the slot has been held.
    pub fn uses(&self, slot: usize) -> u32 {
        self.column(slot).fold(0, |sum, count| sum.wrapping_add(count.taken.load(RELAXED)))
    }

    pub fn is_idle(&self, slot: usize) -> bool {
        // The releases come first, and acquire, so that the hold behind each is counted too.
        let returned = self.returned[slot].load(ACQUIRE);
        let ended = (self.column(slot))
            .fold(returned, |sum, count| sum.wrapping_add(count.released.load(ACQUIRE)));
        ended == self.uses(slot)
    }

    /// Gives a free slot, which the caller has, its pages. Invalidation finds it from now on.
    pub fn describe(&self, slot: usize, pages: Pages) {
        self.resize(slot, pages);
        // Releases the pages to the acquire in `snapshot`.
        self.entries[slot].state.fetch_or(DESCRIBED, RELEASE);
    }

    /// Changes the pages of a slot that is not in the index.
    pub fn resize(&self, slot: usize, pages: Pages) {
        let Entry { space, first, end, .. } = &self.entries[slot];
        space.store(pages.space, RELAXED);
        first.store(pages.first, RELAXED);
        end.store(pages.end, RELAXED);
    }

    /// Makes a described slot ready.
    pub fn publish(&self, slot: usize, key: usize) {
        self.entries[slot].key.store(key, RELAXED);
        // Releases the key, the filler's hold and the pin itself to `snapshot` and `claim`.
        self.entries[slot].state.fetch_or(READY, RELEASE);
    }

    pub fn is_ready(&self, slot: usize) -> bool {
        self.entries[slot].state.load(RELAXED) & READY != 0
    }

    /// Enters a held slot in the index. The entries that it covers become stale, if `supersedes`
    /// agrees. Of two equal entries the lower slot stays, whoever comes first.
    pub fn advertise(&self, slot: usize, supersedes: &dyn Fn(usize) -> bool) {
        let (pages, mut kept_twin) = (self.pages(slot), None);
        for page in pages.first..pages.end {
            self.index.insert(pages.space, page, slot);
            for other in self.around(pages.page(page)) {
                if other.slot == slot || !pages.covers(other.pages) || !supersedes(other.slot) {
                    continue;
                }
                let is_later_twin = other.pages == pages && other.slot < slot;
                kept_twin = is_later_twin.then_some(other.slot).or(kept_twin);
                self.mark_stale(if is_later_twin { slot } else { other.slot }, &|its| {
                    pages.covers(its)
                });
            }
            self.forget_stale(pages.space, page);
        }
        if let Some(twin) = kept_twin {
            self.restore_hints(twin, pages);
        }
    }

    /// Enters a slot's hints again. A duplicate entry may have been made because a hint was lost,
    /// and then the miss would come back.
    fn restore_hints(&self, slot: usize, pages: Pages) {
        for page in pages.first..pages.end {
            self.forget_stale(pages.space, page);
            if !self.index.candidates(pages.space, page).any(|hinted| hinted == slot) {
                self.index.insert(pages.space, page, slot);
            }
        }
    }

    /// Drops a page's hints of stale entries, which would win the guess over their successor's, and
    /// fill the set.
    fn forget_stale(&self, space: u32, page: usize) {
        let is_stale = |&slot: &usize| slot < self.slots() && self.is_stale(slot);
        let stale = self.index.candidates(space, page).filter(is_stale);
        stale.for_each(|slot| self.index.remove(space, page, slot));
    }

    /// Moves a slot's hint to its home, after a hit that the index did not guess.
    pub fn promote(&self, slot: usize, wanted: Pages) {
        self.index.bring_home(wanted.space, wanted.first, slot);
    }

    /// Takes a slot that the caller holds or has claimed out of the index.
    pub fn retract(&self, slot: usize) {
        let pages = self.pages(slot);
        (pages.first..pages.end).for_each(|page| self.index.remove(pages.space, page, slot));
    }

    /// Makes the slot's entry stale, if there is one and `applies` to its pages. No hook is called.
    pub fn mark_stale(&self, slot: usize, applies: &dyn Fn(Pages) -> bool) {
        let state = &self.entries[slot].state;
        while let Some(seen) = self.snapshot(slot)
            && seen.state & (DESCRIBED | STALE) == DESCRIBED
            && applies(seen.pages)
        {
            // Keeps the reads of the pages ahead of the slot's reuse, whose `claim` acquires.
            if state.compare_exchange(seen.state, seen.state | STALE, ACQ_REL, RELAXED).is_ok() {
                self.stale[slot / 32].fetch_or(1 << (slot % 32), RELAXED);
            }
        }
    }

    pub fn is_stale(&self, slot: usize) -> bool {
        self.entries[slot].state.load(RELAXED) & STALE != 0
    }

    /// The stale slots among these. The search reads one word for every 32 slots that are not
    /// stale.
    pub fn stale_among(&self, mut slots: Range<usize>) -> impl Iterator<Item = usize> {
        core::iter::from_fn(move || self.next_stale(&mut slots))
    }

    /// The first of them, which it takes off the range with all before it.
    pub fn next_stale(&self, slots: &mut Range<usize>) -> Option<usize> {
        while let Some(slot) = slots.next() {
            let bits = self.stale[slot / 32].load(RELAXED) >> (slot % 32);
            if bits & 1 == 0 {
                slots.start =
                    if bits == 0 { (slot | 31) + 1 } else { slot + bits.trailing_zeros() as usize };
            } else if self.is_stale(slot) {
                return Some(slot);
            }
        }
        None
    }

    /// The pages of a slot that is not free. Once a slot is free, its unpin is over.
    pub fn occupant(&self, slot: usize) -> Option<Pages> {
        self.snapshot(slot).filter(|seen| seen.state & DESCRIBED != 0).map(|seen| seen.pages)
    }

    /// Takes a ready entry that nobody holds, for the caller to vacate or unclaim.
    pub fn claim(&self, slot: usize) -> bool {
        let state = &self.entries[slot].state;
        let seen = state.load(RELAXED);
        // A claim makes others miss, so it is not tried on an entry that is plainly held.
        if seen & (READY | CLAIMED) != READY || !self.is_idle(slot) {
            return false;
        }
        // Acquires from `publish`.
        if state.compare_exchange(seen, seen | CLAIMED, ACQUIRE, RELAXED).is_err() {
            return false;
        }
        // Its partner is the fence in `Entry::hold`.
        full_fence();
        let is_idle = self.is_idle(slot);
        if !is_idle {
            self.unclaim(slot);
        }
        is_idle
    }

    pub fn unclaim(&self, slot: usize) {
        // Relaxed: an update continues the release sequence of `publish`.
        self.entries[slot].state.fetch_and(!CLAIMED, RELAXED);
    }

    /// Frees a slot that the caller has claimed or was filling, and that is not in the index.
    pub fn vacate(&self, slot: usize) {
        let state = &self.entries[slot].state;
        self.stale[slot / 32].fetch_and(!(1 << (slot % 32)), RELAXED);
        // Releases the unpin to `occupant`, and acquires from `mark_stale`.
        state.swap((state.load(RELAXED) | FLAGS).wrapping_add(1), ACQ_REL);
    }
}
