//! Chooses what to evict, by the CLOCK algorithm, which has no list that hits would have to write.
//!
//! A hand goes round the slots, and takes the first entry that has not been used since the hand
//! last passed. It passes a quarter of the slots by at random, so that a loop over more than fits
//! keeps some hits, where exact LRU keeps none. All of this is only advice, so it is relaxed, and
//! evictors may overwrite each other.

use core::ops::Range;

use super::table::Table;
use crate::blocks::storage::{Carver, room_for};
use crate::blocks::sync::{AtomicU32, RELAXED};

#[derive(Clone, Copy, Default)]
pub struct Clock<'s> {
    /// For each slot, its count of uses when the hand last passed.
    marks: &'s [AtomicU32],
    /// For each shard of the slots, the steps that the shard's hand has made.
    hands: &'s [AtomicU32],
}

impl<'s> Clock<'s> {
    pub const fn room_for(slots: usize, shelves: usize) -> usize {
        room_for::<AtomicU32>(slots) + room_for::<AtomicU32>(shelves)
    }

    pub fn new(slots: usize, shelves: usize, carver: &mut Carver<'s>) -> Option<Self> {
        Some(Self { marks: carver.table(slots)?, hands: carver.table(shelves)? })
    }

    /// A new entry starts out unused: the hold that filled it does not count.
    pub fn admit(&self, table: &Table<'_>, slot: usize) {
        self.marks[slot].store(table.uses(slot), RELAXED);
    }

    /// Claims one of a shard's entries that nobody holds. A stale entry is preferred.
    pub fn claim(&self, table: &Table<'_>, shard: usize, slots: Range<usize>) -> Option<usize> {
        if let Some(slot) = table.stale_among(slots.clone()).find(|&slot| table.claim(slot)) {
            return Some(slot);
        }
        let (hand, len) = (&self.hands[shard], slots.len() as u32);
        let start = hand.load(RELAXED);
        let fussy_steps = 2 * len;
        // The last lap takes any entry, so that none is refused for having been used.
        (0..fussy_steps + len).find_map(|taken| {
            let step = start.wrapping_add(taken);
            let slot = slots.start + (step % len) as usize;
            let is_due = taken >= fussy_steps || (!passes_by(step) && self.is_unused(table, slot));
            (is_due && table.claim(slot)).then(|| {
                hand.store(step.wrapping_add(1), RELAXED);
                slot
            })
        })
    }

    /// Passes a slot with the hand. Returns `true` if the slot has not been used since the last
    /// pass.
    fn is_unused(&self, table: &Table<'_>, slot: usize) -> bool {
        let (before, uses) = (self.marks[slot].load(RELAXED), table.uses(slot));
        self.marks[slot].store(uses, RELAXED);
        before == uses
    }
}

fn passes_by(step: u32) -> bool {
    let mixed = step.wrapping_add(1).wrapping_mul(0x9E37_79B1);
    (mixed ^ mixed >> 15).wrapping_mul(0x85EB_CA6B) >> 30 == 0
}
