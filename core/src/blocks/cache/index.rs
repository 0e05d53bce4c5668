//! Hints from a page to the slots that may cover it.
//!
//! A hint is only a guess, which the table checks against the entry. So hints may be lost or be
//! out of date, every access is relaxed, and a removed hint leaves no tombstone behind.

use crate::blocks::storage::{Carver, room_for};
use crate::blocks::sync::{AtomicU32, RELAXED};

const WAYS: usize = 8;
/// With this many pages in a set on average, about one hint in 7,000 finds no room.
const PAGES_PER_SET: usize = 2;
const EMPTY: u32 = 0;
/// Set in every tag, so that no hint looks empty.
const PRESENT: u32 = 1 << 31;

/// Each way is empty, or a tag above a slot's number.
#[derive(Default)]
#[repr(align(32))]
struct Set([AtomicU32; WAYS]);

#[derive(Clone, Copy, Default)]
pub struct Index<'s> {
    sets: &'s [Set],
    slot_mask: u32,
}

impl<'s> Index<'s> {
    pub const fn room_for(pages: usize) -> usize {
        room_for::<Set>(pages / PAGES_PER_SET + 1)
    }

    pub fn new(pages: usize, slots: usize, carver: &mut Carver<'s>) -> Option<Self> {
        let sets = carver.table(pages / PAGES_PER_SET + 1)?;
        Some(Self { sets, slot_mask: slots.next_power_of_two() as u32 - 1 })
    }

    /// A page's set, and its tag.
    #[inline(always)]
    fn locate(&self, space: u32, page: usize) -> (&'s [AtomicU32; WAYS], u32) {
        let key = (page as u64).wrapping_add(u64::from(space) * 0x9E37_79B1);
        let hash = key.wrapping_mul(0x9E37_79B9_7F4A_7C15);
        let set = ((hash >> 32) * self.sets.len() as u64) >> 32;
        (&self.sets[set as usize].0, (hash as u32 | PRESENT) & !self.slot_mask)
    }

    /// The likeliest slot, or a number past all slots. It has no branch to mispredict.
    #[inline(always)]
    pub fn guess(&self, space: u32, page: usize) -> usize {
        let (set, tag) = self.locate(space, page);
        set.iter().fold(u32::MAX, |least, way| least.min(way.load(RELAXED) ^ tag)) as usize
    }

    /// Every slot that is hinted at.
    pub fn candidates(&self, space: u32, page: usize) -> impl Iterator<Item = usize> + use<'s> {
        let ((set, tag), mask) = (self.locate(space, page), self.slot_mask);
        let hints = set.iter().map(move |way| way.load(RELAXED) ^ tag);
        hints.filter(move |&slot| slot <= mask).map(|slot| slot as usize)
    }

    pub fn insert(&self, space: u32, page: usize, slot: usize) {
        let (set, tag) = self.locate(space, page);
        let hint = tag | slot as u32;
        let fill = |way: &AtomicU32| {
            way.load(RELAXED) == EMPTY
                && way.compare_exchange(EMPTY, hint, RELAXED, RELAXED).is_ok()
        };
        if !set.iter().any(fill) {
            set[slot % WAYS].store(hint, RELAXED);
        }
    }

    pub fn remove(&self, space: u32, page: usize, slot: usize) {
        let (set, tag) = self.locate(space, page);
        let hint = tag | slot as u32;
        // Racing twins can enter one hint twice.
        for way in set.iter().filter(|way| way.load(RELAXED) == hint) {
            // It fails only if another hint has taken the way.
            let _ = way.compare_exchange(hint, EMPTY, RELAXED, RELAXED);
        }
    }
}
