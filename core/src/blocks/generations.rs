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
/// Each kind of block goes round at least this many slots, so that a generation comes back only
/// after millions of allocations. Those of both kinds fill one page.
const LEAST_ROUND: u32 = 504;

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

    /// The generation that follows `last` for a kind that has `live` blocks. It is zero, which is
    /// never checked, only for the last of 65,536 local blocks.
    pub(crate) fn next(&self, kind: Kind, last: u32, live: usize) -> u32 {
        let round = (2 * live as u32).clamp(LEAST_ROUND, SLOTS as u32 / 2);
        let (mut lap, mut index) = (last >> SLOT_BITS, last % SLOTS as u32 / 2);
        for _ in 0..round {
            (lap, index) = if index + 1 < round { (lap, index + 1) } else { (lap + 1, 0) };
            let slot = 2 * index + kind as u32;
            if slot != 0 && self.slot(slot).load(RELAXED) == 0 {
                return lap << SLOT_BITS | slot;
            }
        }
        0
    }

    #[inline(always)]
    fn slot(&self, generation: u32) -> &AtomicU32 {
        &self.slots[generation as usize % SLOTS]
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
        let (mut live, mut seen, mut last) = (std::vec::Vec::new(), HashSet::new(), 0);
        for step in 0..200_000 {
            last = table.next(Kind::Local, last, live.len());
            assert!(last != 0 && Kind::of(last) == Kind::Local && seen.insert(last));
            table.insert(last);
            live.push(last);
            while live.len() > step % 3000 {
                let freed = live.swap_remove(rng.usize(..live.len()));
                assert!(table.admits(freed));
                table.remove(freed);
                assert!(!table.admits(freed) && table.admits(0));
            }
        }
    }

    #[test]
    fn every_block_up_to_the_limit_gets_a_generation() {
        static TABLE: Generations = empty();
        let (table, mut last) = (&TABLE, 0);
        for live in 0..1 << 16 {
            last = table.next(Kind::Symmetric, last, live);
            assert!(Kind::of(last) == Kind::Symmetric && !table.has(last));
            table.insert(last);
        }
    }
}
