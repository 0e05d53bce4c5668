//! Hints from a page to the slots that may cover it.
//!
//! A hint is only a guess, which the table checks against the entry. So hints may be lost or be
//! out of date, every access is relaxed, and a removed hint leaves no tombstone behind.

use crate::blocks::storage::{Carver, room_for};
use crate::blocks::sync::{AtomicU32, RELAXED};

const WAYS: usize = 8;
/// With at most this many pages in a set on average, up to one hint in 7,000 finds no room.
const PAGES_PER_SET: usize = 2;
const EMPTY: u32 = 0;
/// Set in every tag, so that no hint looks empty.
const PRESENT: u32 = 1 << 31;

#[derive(Clone, Copy, Default)]
pub struct Index<'s> {
    /// The ways of all sets, whose number is a power of two. Each way is empty, or a tag above a
    /// slot's number.
    ways: &'s [AtomicU32],
    /// The shift that leaves only the bits of a hash that number a way.
    shift: u32,
    tag_mask: u32,
}

impl<'s> Index<'s> {
    const fn ways(pages: usize) -> usize {
        WAYS * pages.div_ceil(PAGES_PER_SET).next_power_of_two()
    }

    pub const fn room_for(pages: usize) -> usize {
        room_for::<AtomicU32>(Self::ways(pages))
    }

    pub fn new(pages: usize, slots: usize, carver: &mut Carver<'s>) -> Option<Self> {
        let (ways, tag_mask) = (Self::ways(pages), !(slots.next_power_of_two() as u32 - 1));
        Some(Self { ways: carver.table(ways)?, shift: u64::BITS - ways.ilog2(), tag_mask })
    }

    /// A page's home and its tag. The home is the way that is tried first, and has the hint about
    /// nine times in ten.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn locate(&self, space: u32, page: usize) -> (usize, u32) {
        let key = (page as u64).wrapping_add(u64::from(space) * 0x9E37_79B1);
        let hash = key.wrapping_mul(0x9E37_79B9_7F4A_7C15);
        ((hash >> self.shift) as usize, (hash as u32 | PRESENT) & self.tag_mask)
    }

    fn set_of(&self, home: usize) -> &'s [AtomicU32] {
        &self.ways[home - home % WAYS..][..WAYS]
    }

    /// The slot that the home hints at, or a number past all slots.
    #[inline(always)]
    pub fn guess(&self, space: u32, page: usize) -> Option<usize> {
        let (home, tag) = self.locate(space, page);
        Some((self.ways.get(home)?.load(RELAXED) ^ tag) as usize)
    }

    /// Every slot that is hinted at.
    pub fn candidates(&self, space: u32, page: usize) -> impl Iterator<Item = usize> + use<'s> {
        let ((home, tag), mask) = (self.locate(space, page), !self.tag_mask);
        let hints = self.set_of(home).iter().map(move |way| way.load(RELAXED) ^ tag);
        hints.filter(move |&slot| slot <= mask).map(|slot| slot as usize)
    }

    pub fn insert(&self, space: u32, page: usize, slot: usize) {
        let (home, tag) = self.locate(space, page);
        let (set, hint) = (self.set_of(home), tag | slot as u32);
        let fill = |way: &AtomicU32| {
            way.load(RELAXED) == EMPTY
                && way.compare_exchange(EMPTY, hint, RELAXED, RELAXED).is_ok()
        };
        if !fill(&self.ways[home]) && !set.iter().any(fill) {
            set[slot % WAYS].store(hint, RELAXED);
        }
    }

    /// Moves a hint to its home if that has come free, so that an old index is as quick as a new
    /// one. The caller holds the slot, so nobody is removing it.
    pub fn bring_home(&self, space: u32, page: usize, slot: usize) {
        if self.ways[self.locate(space, page).0].load(RELAXED) == EMPTY {
            self.remove(space, page, slot);
            self.insert(space, page, slot);
        }
    }

    pub fn remove(&self, space: u32, page: usize, slot: usize) {
        let (home, tag) = self.locate(space, page);
        let (set, hint) = (self.set_of(home), tag | slot as u32);
        // Two misses that race for one page can enter one hint twice.
        for way in set.iter().filter(|way| way.load(RELAXED) == hint) {
            // The exchange fails only if another hint has taken the way.
            let _ = way.compare_exchange(hint, EMPTY, RELAXED, RELAXED);
        }
    }
}
