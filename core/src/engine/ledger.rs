//! What a context counts: statistics for users, and activity for `quiesce`.

use crate::blocks::sync::{ACQUIRE, AtomicU32, AtomicUsize, RELAXED, RELEASE};
use crate::counter::{COUNTERS, Counter};

/// How far a context has come.
#[derive(Clone, Copy)]
pub enum Stage {
    Unopened,
    Open,
    Finishing,
    /// Its rank is finishing without having opened it, and refuses its messages.
    Refusing,
}

/// The counts of one context. Only its owner writes them, so no update is a read-modify-write.
pub struct Ledger {
    /// Frames sent, and work that stalled.
    begun: AtomicU32,
    /// Frames run, stalled work that left, and posted work that ended.
    ended: AtomicU32,
    counters: [AtomicUsize; COUNTERS],
    stage: AtomicU32,
    /// How many endpoints have been disconnected, and so are out of these counts.
    disconnections: AtomicUsize,
    /// What was taken out of `begun` less `ended` without having run.
    written_off: AtomicU32,
}

impl Default for Ledger {
    #[inline]
    fn default() -> Self {
        let (begun, ended, stage, disconnections, written_off) = Default::default();
        let counters = core::array::from_fn(|_| AtomicUsize::default());
        Self { begun, ended, counters, stage, disconnections, written_off }
    }
}

impl Ledger {
    #[inline]
    pub fn count(&self, counter: Counter) {
        self.add(counter, 1);
    }

    #[inline]
    pub fn add(&self, counter: Counter, count: usize) {
        if let Some(counter) = self.counters.get(counter as usize) {
            counter.store(counter.load(RELAXED).wrapping_add(count), RELAXED);
        }
    }

    /// A counter itself, for its owner's inline C.
    pub fn counter(&self, counter: Counter) -> Option<&AtomicUsize> {
        self.counters.get(counter as usize)
    }

    pub fn get(&self, counter: Counter) -> u64 {
        self.counters.get(counter as usize).map_or(0, |counter| counter.load(RELAXED) as u64)
    }

    /// Comes before the frame is published, whose release then covers it.
    #[inline]
    pub fn begin(&self, count: u32) {
        self.begun.store(self.begun.load(RELAXED).wrapping_add(count), RELAXED);
    }

    #[inline]
    pub fn end(&self, count: u32) {
        // Releases the handler's effects, and what it began, to the acquire in `activity`.
        self.ended.store(self.ended.load(RELAXED).wrapping_add(count), RELEASE);
    }

    #[inline]
    pub fn begun(&self) -> u32 {
        self.begun.load(RELAXED)
    }

    pub fn enter(&self, stage: Stage) {
        // Releases what the context has begun to the acquire in `is_in`.
        self.stage.store(stage as u32, RELEASE);
    }

    pub fn is_in(&self, stage: Stage) -> bool {
        self.stage.load(ACQUIRE) == stage as u32
    }

    pub fn set_disconnections(&self, count: usize) {
        // Releases the corrected counts to the acquire in `disconnections`.
        self.disconnections.store(count, RELEASE);
    }

    pub fn disconnections(&self) -> usize {
        self.disconnections.load(ACQUIRE)
    }

    pub fn write_off(&self, count: u32) {
        self.written_off.store(self.written_off.load(RELAXED).wrapping_add(count), RELAXED);
    }

    pub fn written_off(&self) -> u32 {
        self.written_off.load(RELAXED)
    }

    pub fn activity(&self) -> (u32, u32) {
        // Acquires from `end`.
        let ended = self.ended.load(ACQUIRE);
        (self.begun.load(RELAXED), ended)
    }
}
