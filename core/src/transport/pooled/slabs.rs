//! One sender's pool: the slabs that it has taken from the host, each cut into lanes or blocks of one
//! size, and the reserve that it has from the start.
//!
//! The reserve is a line of state, a table of the slabs, then two of the longest blocks for requests
//! and two for replies. A lane has one block out at a time, so when the host has no more to give, a
//! frozen receiver still leaves one of each to the others.
//!
//! The sender alone writes its state and its table, until it has ended. Whatever has no holder is
//! free, so a receiver returns memory without touching either.

use super::chain::Lines;
use crate::blocks::sync::{ACQUIRE, RELAXED, RELEASE};
use crate::transport::Lane;
use crate::transport::platform::LaneMemory;
use crate::transport::ring::{FRAME_OVERHEAD, Geometry, LINE_WORDS, Word};

/// The state and the table fill a page.
const FRONT_LINES: u32 = 64;
const SLABS_IN_A_LINE: u32 = LINE_WORDS as u32 / 2;
const MOST_SLABS: u32 = (FRONT_LINES - 1) * SLABS_IN_A_LINE;
const RESERVED_BLOCKS: u32 = 2;
/// A slab of small parts has up to 32 KiB, or less under a small budget.
const SLAB_LINES: u32 = 512;
const LEAST_SLABS_IN_BUDGET: u32 = 16;
const MOST_PARTS: u32 = 32;
/// The budget does not count lanes with up to this much area, so small messages have their slots
/// whoever came first.
pub(super) const FREE_AREA: u32 = 2 << 10;

// The state's words.
/// The entries that have ever been used.
const SLABS: usize = 0;
/// Where the last search ended.
const NEXT_SLAB: usize = 1;
const NEXT_PART: usize = 2;
/// The lines of the slabs that count against the budget.
const SPENT: usize = 3;
/// Something has been refused since the last tidying.
const IS_SHORT: usize = 4;
/// A later tidying may find something to do, though no peer calls.
const NEEDS_TIMER: usize = 5;
const TIDIED_AT: usize = 6;

// An entry is a slab's place plus one, or zero, and then the lines of each part with these flags.
const BUDGETED: u32 = 1 << 31;
/// A part has been taken since the last tidying.
const USED: u32 = 1 << 30;

/// What a tidying makes of a part that is lent.
#[derive(PartialEq, Eq)]
pub enum Holding {
    /// It stays until its holder does something, and that calls.
    Awaited,
    /// It stays, and is worth another look in a while.
    InUse,
    /// Its holder will never touch it again.
    Ended,
}

pub struct SenderPool<'s> {
    memory: &'s dyn LaneMemory,
    reserve: Lines<'s>,
    /// In lines, as are the longest block's.
    budget: u32,
    longest_block: u32,
}

/// A block is a line for its holder, then a power of two, then room for a frame's headers.
const fn block_lines(len: usize) -> u32 {
    let payload = len.saturating_sub(FRAME_OVERHEAD).div_ceil(64).next_power_of_two();
    (1 + payload + FRAME_OVERHEAD / 64) as u32
}

fn is_free(part: Lines<'_>) -> bool {
    // Acquires from the release in `chain::hand_back`: the holder's accesses end before ours begin.
    part.holder().load(ACQUIRE) == 0
}

impl<'s> SenderPool<'s> {
    pub const fn reserve_lines(largest: Geometry) -> u32 {
        FRONT_LINES + 2 * RESERVED_BLOCKS * block_lines(largest.max_frame())
    }

    pub fn of(
        memory: &'s dyn LaneMemory,
        endpoint: usize,
        largest: Geometry,
        budget: u32,
    ) -> Option<Self> {
        let reserve = Lines::locate(memory, memory.reserve(endpoint), Self::reserve_lines(largest));
        let longest_block = block_lines(largest.max_frame());
        Some(Self { memory, reserve: reserve?, budget, longest_block })
    }

    /// Free lines for a lane.
    pub fn lane(&self, geometry: Geometry) -> Option<Lines<'s>> {
        let lines = geometry.lane_lines();
        self.find(if geometry.area() > FREE_AREA { lines | BUDGETED } else { lines })
    }

    /// A free block for `len` bytes, from a slab.
    pub fn block(&self, len: usize) -> Option<Lines<'s>> {
        self.find(block_lines(len))
    }

    /// A free block of the reserve.
    pub fn reserved_block(&self, lane: Lane) -> Option<Lines<'s>> {
        let (first, lines) = (lane as u32 * RESERVED_BLOCKS, self.longest_block);
        let blocks = first..first + RESERVED_BLOCKS;
        blocks.map(|at| self.reserve.part(FRONT_LINES + at * lines, lines)).find(|&it| is_free(it))
    }

    /// A free part of this kind, which stays free until it gets a holder.
    fn find(&self, kind: u32) -> Option<Lines<'s>> {
        self.set(NEEDS_TIMER, 1);
        let slabs = self.slabs();
        let (next_slab, next_part) = (self.get(NEXT_SLAB).min(slabs), self.get(NEXT_PART));
        let found = (next_slab..slabs).chain(0..next_slab).find_map(|at| {
            let slab = self.slab(at).filter(|slab| slab.kind & !USED == kind)?;
            let first = next_part.min(slab.parts);
            let part = (first..slab.parts).chain(0..first).find(|&it| is_free(slab.part(it)))?;
            Some((at, slab, part))
        });
        let Some((at, slab, part)) = found.or_else(|| self.add_slab(kind)) else {
            self.set(IS_SHORT, 1);
            return None;
        };
        self.entry(at)[1].store(kind | USED, RELAXED);
        self.set(NEXT_SLAB, at);
        self.set(NEXT_PART, part);
        Some(slab.part(part))
    }

    fn add_slab(&self, kind: u32) -> Option<(u32, Slab<'s>, u32)> {
        let (size, parts) = self.shape(kind);
        let spent = self.get(SPENT) + if kind & BUDGETED != 0 { size * parts } else { 0 };
        let mut entries = (0..MOST_SLABS).filter(|_| spent <= self.budget);
        let at = entries.find(|&at| self.entry(at)[0].load(RELAXED) == 0)?;
        let place = self.memory.take(size * parts)?;
        self.entry(at)[1].store(kind, RELAXED);
        // Releases the kind to the acquire in `slab`. If we are killed here, a survivor must not
        // give this place back with the size of the entry's last slab.
        self.entry(at)[0].store(place + 1, RELEASE);
        self.set(SLABS, self.slabs().max(at + 1));
        self.set(SPENT, spent);
        Some((at, self.slab(at)?, 0))
    }

    /// Asks `judge` about each part that is lent, with its holder, and gives the host back the slabs
    /// of which nothing has been lent since the last tidying.
    pub fn tidy(&self, now: u32, mut judge: impl FnMut(usize, Lines<'s>) -> Holding) {
        let mut needs_timer = false;
        let mut is_lent = |part: Lines<'s>| {
            // Acquires as `is_free` does.
            let Some(holder) = part.holder().load(ACQUIRE).checked_sub(1) else { return false };
            let holding = judge(holder as usize, part);
            if holding == Holding::Ended {
                part.holder().store(0, RELAXED);
            }
            needs_timer |= holding == Holding::InUse;
            holding != Holding::Ended
        };
        for at in 0..2 * RESERVED_BLOCKS {
            is_lent(self.reserve.part(FRONT_LINES + at * self.longest_block, self.longest_block));
        }
        let mut has_spare_slab = false;
        for (at, slab) in (0..self.slabs()).filter_map(|at| Some((at, self.slab(at)?))) {
            let lent = (0..slab.parts).filter(|&part| is_lent(slab.part(part))).count();
            if lent != 0 || slab.kind & USED != 0 {
                self.entry(at)[1].store(slab.kind & !USED, RELAXED);
                has_spare_slab |= lent == 0;
                continue;
            }
            self.entry(at)[0].store(0, RELAXED);
            if slab.kind & BUDGETED != 0 {
                self.set(SPENT, self.get(SPENT) - slab.lines.count());
            }
            slab.lines.give_back(self.memory);
        }
        self.set(NEEDS_TIMER, (needs_timer || has_spare_slab).into());
        self.set(IS_SHORT, 0);
        self.set(TIDIED_AT, now);
    }

    /// For a survivor, once this pool's sender has ended: gives the host back each slab that no rank
    /// can touch any more. Several may do so at once.
    pub fn salvage(&self, has_ended: impl Fn(usize) -> bool) {
        for (at, slab) in (0..self.slabs()).filter_map(|at| Some((at, self.slab(at)?))) {
            // Acquires as `is_free` does.
            let holder = |part| slab.part(part).holder().load(ACQUIRE).checked_sub(1);
            // Whoever empties the entry has the slab. The others may have read nonsense in it.
            if (0..slab.parts).filter_map(holder).all(|holder| has_ended(holder as usize))
                && self.entry(at)[0].swap(0, RELAXED) != 0
            {
                slab.lines.give_back(self.memory);
            }
        }
    }

    /// Whether it has ever had a slab, or has been refused one.
    pub fn has_been_used(&self) -> bool {
        self.slabs() != 0 || self.needs_timer()
    }

    pub fn has_slabs(&self) -> bool {
        (0..self.slabs()).any(|at| self.entry(at)[0].load(RELAXED) != 0)
    }

    pub fn is_short(&self) -> bool {
        self.get(IS_SHORT) != 0
    }

    pub fn tidied_at(&self) -> u32 {
        self.get(TIDIED_AT)
    }

    pub fn needs_timer(&self) -> bool {
        self.get(NEEDS_TIMER) != 0
    }

    pub fn ask_for_timer(&self) {
        self.set(NEEDS_TIMER, 1);
    }

    /// The lines of each part, and the parts of a slab.
    fn shape(&self, kind: u32) -> (u32, u32) {
        let size = (kind & !(BUDGETED | USED)).max(1);
        (size, (SLAB_LINES.min(self.budget / LEAST_SLABS_IN_BUDGET) / size).clamp(1, MOST_PARTS))
    }

    fn slab(&self, at: u32) -> Option<Slab<'s>> {
        // Acquires from the release in `add_slab`.
        let place = self.entry(at)[0].load(ACQUIRE).checked_sub(1)?;
        let kind = self.entry(at)[1].load(RELAXED);
        let (size, parts) = self.shape(kind);
        Some(Slab { lines: Lines::locate(self.memory, place, size * parts)?, kind, size, parts })
    }

    fn slabs(&self) -> u32 {
        self.get(SLABS).min(MOST_SLABS)
    }

    fn entry(&self, at: u32) -> &'s [Word] {
        let line = self.reserve.part(1 + at / SLABS_IN_A_LINE, 1).first();
        &line[2 * (at % SLABS_IN_A_LINE) as usize..][..2]
    }

    fn get(&self, word: usize) -> u32 {
        self.reserve.first()[word].load(RELAXED)
    }

    fn set(&self, word: usize, value: u32) {
        self.reserve.first()[word].store(value, RELAXED);
    }
}

#[derive(Clone, Copy)]
struct Slab<'s> {
    lines: Lines<'s>,
    kind: u32,
    size: u32,
    parts: u32,
}

impl<'s> Slab<'s> {
    fn part(self, at: u32) -> Lines<'s> {
        self.lines.part(at * self.size, self.size)
    }
}
