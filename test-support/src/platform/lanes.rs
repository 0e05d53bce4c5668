//! The memory of a job's lane pool, which fails the test if what has been given back is written.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use standpipe_core::port::{AtomicU32, Geometry, LaneMemory, LanePool};

use super::memory::zeroed;

const LINE_WORDS: usize = 16;

/// The sizes of a lane pool, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct PoolSizes {
    /// What the host has beside the reserves.
    pub host: usize,
    pub budget: usize,
    pub idle: Duration,
}

pub struct LaneHeap {
    sizes: PoolSizes,
    words: Vec<AtomicU32>,
    reserve_lines: u32,
    /// The places of the lines that `take` has.
    first: u32,
    end: u32,
    /// The lines of each taking, by its place.
    taken: Mutex<BTreeMap<u32, u32>>,
}

impl LaneHeap {
    pub(super) fn new(sizes: PoolSizes, endpoints: usize, geometry: Geometry) -> Self {
        let reserve_lines = LanePool::reserve_lines(geometry);
        let first = endpoints as u32 * reserve_lines;
        let end = first + sizes.host as u32 / 64;
        let words = zeroed((end as usize + 1) * LINE_WORDS);
        Self { sizes, words, reserve_lines, first, end, taken: Mutex::default() }
    }

    pub(super) fn pool(&self) -> LanePool<'_> {
        LanePool::new(self, self.sizes.budget, self.sizes.idle)
    }

    /// The bytes that are taken now.
    pub fn in_use(&self) -> usize {
        self.taken().values().map(|&lines| 64 * lines as usize).sum()
    }

    fn taken(&self) -> MutexGuard<'_, BTreeMap<u32, u32>> {
        self.taken.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn words(&self, place: u32, lines: u32) -> &[AtomicU32] {
        let first = self.words.as_ptr().align_offset(64) + place as usize * LINE_WORDS;
        &self.words[first..][..lines as usize * LINE_WORDS]
    }
}

// SAFETY: reserves and takings are separate ranges of aligned words, which are zeroed at first and
// as they are given back, and which live as long as `self`.
unsafe impl LaneMemory for LaneHeap {
    fn reserve(&self, endpoint: usize) -> u32 {
        endpoint as u32 * self.reserve_lines
    }

    fn take(&self, lines: u32) -> Option<u32> {
        let mut taken = self.taken();
        let lowest = |free: u32, (&at, &count): (&u32, &u32)| {
            if free + lines <= at { free } else { at + count }
        };
        let place =
            Some(taken.iter().fold(self.first, lowest)).filter(|it| it + lines <= self.end)?;
        taken.insert(place, lines);
        // A caller that is frozen in the loads below must not have the lock.
        drop(taken);
        let is_zero = self.words(place, lines).iter().all(|word| word.load(Relaxed) == 0);
        assert!(is_zero, "lines were written after they had been given back");
        Some(place)
    }

    unsafe fn give_back(&self, place: u32, lines: u32) {
        self.words(place, lines).iter().for_each(|word| word.store(0, Relaxed));
        assert_eq!(self.taken().remove(&place), Some(lines), "these lines were not taken");
    }

    fn locate(&self, place: u32, lines: u32) -> Option<NonNull<u8>> {
        (place + lines <= self.end).then(|| NonNull::from(self.words(place, lines)).cast())
    }
}
