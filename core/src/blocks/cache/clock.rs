//! Chooses what to evict, without a list that hits would have to write.
//!
//! A hand goes round the slots. Uses since its last visit warm an entry, each visit cools it, and
//! a cold one goes. The hand also passes a quarter of the slots by at random, so that a loop over
//! more than fits keeps some hits, where exact LRU keeps none. All of this is only advice, so it
//! is relaxed, and evictors may overwrite each other.

use core::ops::Range;

use super::table::Table;
use crate::blocks::storage::{Carver, room_for};
use crate::blocks::sync::{AtomicU32, RELAXED};

/// The most visits that an entry survives unused. More follows a moving working set too slowly.
const WARMEST: u32 = 2;
const HEAT_BITS: u32 = 2;

#[derive(Clone, Copy, Default)]
pub struct Clock<'s> {
    /// For each slot, its uses at the last visit, above its heat.
    marks: &'s [AtomicU32],
    /// For each shelf of slots, the steps that its hand has made.
    hands: &'s [AtomicU32],
}

impl<'s> Clock<'s> {
    pub const fn room_for(slots: usize, shelves: usize) -> usize {
        room_for::<AtomicU32>(slots) + room_for::<AtomicU32>(shelves)
    }

    pub fn new(slots: usize, shelves: usize, carver: &mut Carver<'s>) -> Option<Self> {
        Some(Self { marks: carver.table(slots)?, hands: carver.table(shelves)? })
    }

    /// A new entry starts cold: the hold that filled it does not count.
    pub fn admit(&self, table: &Table<'_>, slot: usize) {
        self.marks[slot].store(table.uses(slot) << HEAT_BITS, RELAXED);
    }

    /// Claims one of a shelf's entries that nobody holds, a stale one if it can.
    pub fn claim(&self, table: &Table<'_>, shelf: usize, slots: Range<usize>) -> Option<usize> {
        if let Some(slot) = table.stale_among(slots.clone()).find(|&slot| table.claim(slot)) {
            return Some(slot);
        }
        let (hand, len) = (&self.hands[shelf], slots.len() as u32);
        let start = hand.load(RELAXED);
        let fussy_steps = (WARMEST + 1) * len;
        // The last lap takes any entry, so that none is refused for being warm.
        (0..fussy_steps + len).find_map(|taken| {
            let step = start.wrapping_add(taken);
            let slot = slots.start + (step % len) as usize;
            let is_due = taken >= fussy_steps || (!passes_by(step) && self.cools(table, slot));
            (is_due && table.claim(slot)).then(|| {
                hand.store(step.wrapping_add(1), RELAXED);
                slot
            })
        })
    }

    /// Visits a slot, and says whether it was cold.
    fn cools(&self, table: &Table<'_>, slot: usize) -> bool {
        let (mark, uses) = (self.marks[slot].load(RELAXED), table.uses(slot) << HEAT_BITS);
        let heat = mark % (1 << HEAT_BITS);
        let heat = WARMEST.min(heat + (uses.wrapping_sub(mark - heat) >> HEAT_BITS));
        self.marks[slot].store(uses | heat.saturating_sub(1), RELAXED);
        heat == 0
    }
}

fn passes_by(step: u32) -> bool {
    let mixed = step.wrapping_add(1).wrapping_mul(0x9E37_79B1);
    (mixed ^ mixed >> 15).wrapping_mul(0x85EB_CA6B) >> 30 == 0
}
