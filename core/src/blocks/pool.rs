//! A lock-free pool of indices.

use super::storage::{Carver, room_for};
use super::sync::{ACQUIRE, AtomicU32, RELAXED, RELEASE};

/// Hands out the indices below a capacity, each to one holder at a time.
///
/// One bit says whether an index is taken. With no links and no tags there is no ABA, at any word
/// size. A caller frozen at any step costs the others at most the index that it holds.
#[derive(Clone, Copy, Default)]
pub struct Pool<'s> {
    taken: &'s [AtomicU32],
    capacity: usize,
}

impl<'s> Pool<'s> {
    /// How many words a pool of `capacity` needs.
    pub const fn words(capacity: usize) -> usize {
        capacity.div_ceil(32)
    }

    /// A pool over [`Pool::words`] zeroed words.
    pub const fn new(taken: &'s [AtomicU32], capacity: usize) -> Self {
        Self { taken, capacity }
    }

    pub const fn room_for(capacity: usize) -> usize {
        room_for::<AtomicU32>(Self::words(capacity))
    }

    pub fn carve(capacity: usize, carver: &mut Carver<'s>) -> Option<Self> {
        Some(Self::new(carver.table(Self::words(capacity))?, capacity))
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// Takes the lowest free index, which keeps the memory behind a roomy pool untouched.
    /// `None` means that each index was taken at some moment of the call.
    pub fn take(&self) -> Option<usize> {
        for (number, word) in self.taken.iter().enumerate() {
            let mut seen = word.load(RELAXED);
            while seen != u32::MAX {
                let bit = seen.trailing_ones();
                let index = number * 32 + bit as usize;
                if index >= self.capacity {
                    return None;
                }
                // Acquires the last holder's writes from the release in `give_back`.
                let before = word.fetch_or(1 << bit, ACQUIRE);
                if before & (1 << bit) == 0 {
                    return Some(index);
                }
                // Bits only ever join `seen`, so a word takes at most 32 tries.
                seen |= before;
            }
        }
        None
    }

    /// Takes an index for a caller that knows one to be free. Only others' progress can hide it
    /// from a pass.
    pub fn take_promised(&self) -> usize {
        loop {
            if let Some(index) = self.take() {
                return index;
            }
        }
    }

    /// Returns an index that the caller holds.
    #[cfg_attr(target_os = "none", inline(never))]
    pub fn give_back(&self, index: usize) {
        if let Some(word) = self.taken.get(index / 32) {
            // Releases to the acquire in `take`.
            word.fetch_and(!(1 << (index % 32)), RELEASE);
        }
    }

    pub fn is_taken(&self, index: usize) -> bool {
        self.taken[index / 32].load(RELAXED) & 1 << (index % 32) != 0
    }

    /// How many indices are taken.
    pub fn in_use(&self) -> usize {
        self.taken.iter().map(|word| word.load(RELAXED).count_ones() as usize).sum()
    }
}
