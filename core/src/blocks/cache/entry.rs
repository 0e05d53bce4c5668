//! One entry, one holder's counts for it, and the hit that reads them.
//!
//! A hit writes only its holder's own counts. The holder counts its hold, fences, and looks at the
//! entry again; an evictor claims the entry, fences, and adds up all holders' counts. One of them
//! sees the other. Counts only ever grow and wrap, so they need no reset when a slot is reused.

use super::index::Index;
use super::pages::Pages;
use crate::blocks::sync::{ACQUIRE, AtomicU32, AtomicUsize, RELAXED, RELEASE, full_fence};

/// The entry's pages are valid.
pub(super) const DESCRIBED: u32 = 1;
/// The entry's key is valid.
pub(super) const READY: u32 = 1 << 1;
/// An evictor has claimed the entry.
pub(super) const CLAIMED: u32 = 1 << 2;
pub(super) const STALE: u32 = 1 << 3;
pub(super) const FLAGS: u32 = (1 << 4) - 1;
pub(super) const HITTABLE: u32 = DESCRIBED | READY;

/// What a hit reads. The state's release covers the other fields.
#[derive(Default)]
#[cfg_attr(target_pointer_width = "64", repr(align(32)))]
pub(super) struct Entry {
    /// The generation above the flags. The generation wraps after 2^28 uses of the slot.
    pub(super) state: AtomicU32,
    pub(super) space: AtomicU32,
    pub(super) first: AtomicUsize,
    pub(super) end: AtomicUsize,
    pub(super) key: AtomicUsize,
}

/// One holder's holds on one entry. Only that holder writes them.
#[derive(Default)]
pub struct HoldCount {
    pub(super) taken: AtomicU32,
    pub(super) released: AtomicU32,
}

impl Entry {
    #[inline(always)]
    pub(super) fn pages(&self) -> Pages {
        let Self { space, first, end, .. } = self;
        Pages { space: space.load(RELAXED), first: first.load(RELAXED), end: end.load(RELAXED) }
    }

    #[inline(always)]
    pub(super) fn hold(&self, count: &HoldCount, seen: u32) -> bool {
        count.take();
        // Its partner is the fence in `Table::claim`.
        full_fence();
        let is_unchanged = self.state.load(RELAXED) == seen;
        if !is_unchanged {
            count.release();
        }
        is_unchanged
    }
}

impl HoldCount {
    #[inline(always)]
    pub(super) fn take(&self) {
        self.taken.store(self.taken.load(RELAXED).wrapping_add(1), RELAXED);
    }

    #[inline(always)]
    pub(super) fn release(&self) {
        // Releases the hold, and the use of the memory, to the acquire in `Table::is_idle`.
        self.released.store(self.released.load(RELAXED).wrapping_add(1), RELEASE);
    }
}

/// All that a hit needs, for a holder to keep: a hit then follows no pointer to the table.
pub struct Finder<'s> {
    pub(super) index: Index<'s>,
    pub(super) entries: &'s [Entry],
    pub row: HolderCounts<'s>,
}

impl Finder<'_> {
    /// The fast path: holds the likeliest entry if that entry has these pages, and gives its slot
    /// and key.
    #[inline(always)]
    pub fn hit(&self, space: u32, first: usize, last: usize) -> Option<(usize, usize)> {
        let slot = self.index.guess(space, first)?;
        let (entry, count) = (self.entries.get(slot)?, self.row.get(slot)?);
        // Acquires from `Table::publish`.
        let state = entry.state.load(ACQUIRE);
        let has_them = state & FLAGS == HITTABLE
            && entry.space.load(RELAXED) == space
            && entry.first.load(RELAXED) <= first
            && last < entry.end.load(RELAXED);
        let key = entry.key.load(RELAXED);
        (has_them && entry.hold(count, state)).then_some((slot, key))
    }
}

/// One holder's counts, for every slot.
pub type HolderCounts<'s> = &'s [HoldCount];
