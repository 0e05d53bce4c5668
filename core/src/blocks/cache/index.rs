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

/// Each way is empty, or a tag above a slot's number.
#[derive(Default)]
#[repr(align(32))]
struct Set([AtomicU32; WAYS]);

#[derive(Clone, Copy, Default)]
pub struct Index<'s> {
    /// A power of two.
    sets: &'s [Set],
    /// Leaves the bits of a hash that number a way, among those of all sets.
    shift: u32,
    tag_mask: u32,
}

/// Where a page's hints are.
struct Place<'s> {
    set: &'s [AtomicU32; WAYS],
    /// The way that is tried first, and has the hint about nine times in ten.
    home: usize,
    tag: u32,
}

impl<'s> Index<'s> {
    const fn sets(pages: usize) -> usize {
        pages.div_ceil(PAGES_PER_SET).next_power_of_two()
    }

    pub const fn room_for(pages: usize) -> usize {
        room_for::<Set>(Self::sets(pages))
    }

    pub fn new(pages: usize, slots: usize, carver: &mut Carver<'s>) -> Option<Self> {
        let sets: &[Set] = carver.table(Self::sets(pages))?;
        let shift = u64::BITS - (sets.len() * WAYS).ilog2();
        Some(Self { sets, shift, tag_mask: !(slots.next_power_of_two() as u32 - 1) })
    }

    #[inline(always)]
    fn locate(&self, space: u32, page: usize) -> Place<'s> {
        let key = (page as u64).wrapping_add(u64::from(space) * 0x9E37_79B1);
        let hash = key.wrapping_mul(0x9E37_79B9_7F4A_7C15);
        let (way, tag) = ((hash >> self.shift) as usize, (hash as u32 | PRESENT) & self.tag_mask);
        Place { set: &self.sets[way / WAYS].0, home: way % WAYS, tag }
    }

    /// The slot that the home way hints at, or a number past all slots.
    #[inline(always)]
    pub fn guess(&self, space: u32, page: usize) -> usize {
        let Place { set, home, tag } = self.locate(space, page);
        (set[home].load(RELAXED) ^ tag) as usize
    }

    /// Every slot that is hinted at.
    pub fn candidates(&self, space: u32, page: usize) -> impl Iterator<Item = usize> + use<'s> {
        let (Place { set, tag, .. }, mask) = (self.locate(space, page), !self.tag_mask);
        let hints = set.iter().map(move |way| way.load(RELAXED) ^ tag);
        hints.filter(move |&slot| slot <= mask).map(|slot| slot as usize)
    }

    pub fn insert(&self, space: u32, page: usize, slot: usize) {
        let Place { set, home, tag } = self.locate(space, page);
        let hint = tag | slot as u32;
        let fill = |way: &AtomicU32| {
            way.load(RELAXED) == EMPTY
                && way.compare_exchange(EMPTY, hint, RELAXED, RELAXED).is_ok()
        };
        if !fill(&set[home]) && !set.iter().any(fill) {
            set[slot % WAYS].store(hint, RELAXED);
        }
    }

    pub fn remove(&self, space: u32, page: usize, slot: usize) {
        let Place { set, tag, .. } = self.locate(space, page);
        let hint = tag | slot as u32;
        // Racing twins can enter one hint twice.
        for way in set.iter().filter(|way| way.load(RELAXED) == hint) {
            // It fails only if another hint has taken the way.
            let _ = way.compare_exchange(hint, EMPTY, RELAXED, RELAXED);
        }
    }
}
