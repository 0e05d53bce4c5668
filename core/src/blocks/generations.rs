//! Says which blocks of a rank's segment are allocated, and whether the rank may be dead.
//!
//! Each block has a generation, which its pointers carry, and whose low bits name its slot here.
//! A pointer is live while its slot holds its generation. Generation zero, that of a pointer to a
//! whole segment, names a slot that stays zero.
//!
//! Slots are relaxed: a pointer reaches its user by a message or a collective, which orders the
//! slot's store before it.

use super::sync::{ACQUIRE, AtomicU32, RELAXED, RELEASE};

const SLOT_BITS: u32 = 17;
const SLOTS: usize = 1 << SLOT_BITS;
const SLOT_MASK: u32 = SLOTS as u32 - 1;
/// A free slot waits behind this many others, so that a generation comes back only after millions
/// of allocations. Those of both kinds fit in one page.
const LEAST_WAITING: u32 = 256;

/// Symmetric blocks have the odd slots, so that all ranks pick the same whatever else they hold.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Local,
    Symmetric,
}

impl Kind {
    #[inline]
    pub fn of(generation: u32) -> Self {
        if generation % 2 == 1 { Self::Symmetric } else { Self::Local }
    }
}

/// The generations of one rank's live blocks, in memory that its host's ranks share. Zeroed memory
/// is an empty table, and only the pages of the slots in use are touched.
#[repr(C, align(64))]
pub struct Generations {
    alarm: AtomicU32,
    _platforms_own: [AtomicU32; Self::HEADER_BYTES / 4 - 1],
    slots: [AtomicU32; SLOTS],
}

impl Generations {
    /// The bit of the table's first word which says that its rank may be dead. It is Linux's
    /// `FUTEX_OWNER_DIED`, so that the kernel can set it.
    pub const ALARM: u32 = 1 << 30;
    /// But for that bit, the platform can use this many bytes at the table's start.
    pub const HEADER_BYTES: usize = 64;

    /// Has every access to the rank's memory ask the platform whether the rank is alive.
    pub fn raise_alarm(&self) {
        // Releases the rank's new presence to the acquire in `is_alarmed`.
        self.alarm.fetch_or(Self::ALARM, RELEASE);
    }

    /// Whether the rank may be dead.
    pub fn is_alarmed(&self) -> bool {
        // Acquires from `raise_alarm`.
        self.alarm.load(ACQUIRE) & Self::ALARM != 0
    }

    /// The fast path's test, in one branch: the block is live, and there is no alarm.
    #[inline(always)]
    pub(crate) fn admits(&self, generation: u32) -> bool {
        let mismatch = self.slot(generation).load(RELAXED) ^ generation;
        mismatch | self.alarm.load(RELAXED) & Self::ALARM == 0
    }

    #[inline]
    pub(crate) fn has(&self, generation: u32) -> bool {
        self.slot(generation).load(RELAXED) == generation
    }

    pub(crate) fn insert(&self, generation: u32) {
        self.slot(generation).store(generation, RELAXED);
    }

    /// Every rank of a host removes a symmetric block from every table, so the slot may be empty
    /// already, or have its next block.
    pub(crate) fn remove(&self, generation: u32) {
        if self.has(generation) {
            _ = self.slot(generation).compare_exchange(generation, 0, RELAXED, RELAXED);
        }
    }

    #[inline(always)]
    fn slot(&self, generation: u32) -> &AtomicU32 {
        &self.slots[generation as usize % SLOTS]
    }
}

/// Hands out one kind's generations, each in a constant number of steps. The order depends only on
/// the confirmed allocations and their frees, so it is the same on every rank for symmetric blocks.
///
/// Free slots wait in a queue that runs through the table. Each has the lap of its last generation,
/// above the number of the next slot. That is never its own number, so it matches no pointer.
#[derive(Clone, Copy, Default)]
pub struct Supply {
    /// That of the next block. It is zero while every slot is taken. Local blocks have 65,535, as
    /// slot zero is a whole segment's.
    next: u32,
    /// The highest slot that has been used.
    highest: u32,
    /// The queue's first slot, and the last generation of its last.
    first: u32,
    last: u32,
    waiting: u32,
}

impl Supply {
    pub fn new(kind: Kind) -> Self {
        let slot = 2 - kind as u32;
        Self { next: slot, highest: slot, ..Self::default() }
    }

    pub fn next(&self) -> u32 {
        self.next
    }

    /// Moves on from [`Supply::next`], which a block now has.
    pub fn advance(&mut self, table: &Generations) {
        self.next = if self.waiting <= LEAST_WAITING && self.highest + 2 <= SLOT_MASK {
            self.highest += 2;
            self.highest
        } else if self.waiting != 0 {
            let (slot, entry) = (self.first, table.slot(self.first).load(RELAXED));
            (self.first, self.waiting) = (entry & SLOT_MASK, self.waiting - 1);
            (entry | SLOT_MASK).wrapping_add(1) | slot
        } else {
            0
        };
    }

    /// Makes a block's generation stale. That of a failed allocation stays the next.
    pub fn retire(&mut self, table: &Generations, generation: u32) {
        if generation == self.next {
            return table.remove(generation);
        }
        let slot = generation & SLOT_MASK;
        table.slot(slot).store(generation & !SLOT_MASK, RELAXED);
        if self.waiting == 0 {
            self.first = slot;
        } else {
            table.slot(self.last).store(self.last & !SLOT_MASK | slot, RELAXED);
        }
        (self.last, self.waiting) = (generation, self.waiting + 1);
        if self.next == 0 {
            self.advance(table);
        }
    }
}

#[cfg(test)]
mod tests {
    extern crate std;

    use std::collections::HashSet;

    use super::*;

    const fn empty() -> Generations {
        Generations {
            alarm: AtomicU32::new(0),
            _platforms_own: [const { AtomicU32::new(0) }; _],
            slots: [const { AtomicU32::new(0) }; _],
        }
    }

    #[test]
    fn no_generation_comes_back_soon_or_takes_a_live_slot() {
        static TABLE: Generations = empty();
        let (table, mut rng) = (&TABLE, fastrand::Rng::with_seed(1));
        let (mut live, mut seen) = (std::vec::Vec::new(), HashSet::new());
        let mut supply = Supply::new(Kind::Local);
        for step in 0..200_000 {
            let next = supply.next();
            assert!(!table.has(next));
            table.insert(next);
            if rng.u32(..10) == 0 {
                supply.retire(table, next);
                assert!(!table.has(next) && supply.next() == next);
                continue;
            }
            supply.advance(table);
            assert!(next != 0 && Kind::of(next) == Kind::Local && seen.insert(next));
            assert!(next >> SLOT_BITS <= step as u32 / LEAST_WAITING);
            live.push(next);
            while live.len() > step % 3000 {
                let freed = live.swap_remove(rng.usize(..live.len()));
                assert!(table.admits(freed));
                // A neighbour removes a block before its owner does, or after.
                if rng.bool() {
                    table.remove(freed);
                }
                supply.retire(table, freed);
                table.remove(freed);
                assert!(!table.admits(freed) && table.admits(0));
            }
        }
    }

    #[test]
    fn every_block_up_to_the_limit_gets_a_generation() {
        static TABLE: Generations = empty();
        let (table, mut supply) = (&TABLE, Supply::new(Kind::Symmetric));
        for step in 0..(1 << 16) + 3 {
            let next = supply.next();
            assert!(Kind::of(next) == Kind::Symmetric && !table.has(next));
            table.insert(next);
            supply.advance(table);
            if step >= (1 << 16) - 1 {
                supply.retire(table, next);
                assert!(!table.has(next) && supply.next() != next);
            }
        }
    }
}
