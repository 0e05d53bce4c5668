//! The one [`Platform`] of the tests: a job whose ranks are all in this process.
//!
//! The platform has the rings, segments and bells. A test supplies [`Hooks`] for what it controls or
//! observes: time, sleep, scheduling, presence and networks.
#![allow(unsafe_code)]

mod lanes;
mod memory;

use std::ptr::NonNull;
use std::sync::Arc;

use standpipe_core::port::{Bell, Generations, LanePool, Neighbours, Network, Platform, Route};
use standpipe_core::{Life, Presence};

pub use self::lanes::{LaneHeap, PoolSizes};
pub use self::memory::{Purpose, SharedMemory, Start};

/// What one rank's platform leaves to its test.
///
/// By default rings reach every rank, no segment is mapped, time stands still, a sleep returns at
/// once, and every rank is alive. A hook with the name of a [`Platform`] method does that job.
#[allow(unused_variables, reason = "the names document the hooks")]
pub trait Hooks: Sync {
    /// If not, the context's link reaches `rank`.
    fn has_rings_to(&self, rank: usize) -> bool {
        true
    }

    fn maps_segment_of(&self, rank: usize) -> bool {
        false
    }

    /// Whether each mapped segment has a table of generations.
    fn has_generations(&self) -> bool {
        false
    }

    fn is_window(&self) -> bool {
        false
    }

    /// Runs before each call, wake-up, nudge and system barrier, where a real thread could be
    /// preempted. The barrier needs nothing else, as such tests run one thread at a time.
    fn preempt(&self) {}

    fn has_system_barrier(&self) -> bool {
        false
    }

    fn wake(&self, endpoint: usize) {}

    fn sleep(&self, bell: Bell<'_>, nanoseconds: Option<u64>) {}

    fn give_way(&self) {}

    fn patrol(&self) {}

    fn now(&self) -> u64 {
        0
    }

    fn presence(&self, rank: usize) -> Presence {
        Presence::default()
    }

    fn leave(&self, life: Life) {}

    fn neighbours(&self) -> Option<&dyn Neighbours> {
        None
    }

    fn network(&self) -> Option<&dyn Network> {
        None
    }
}

impl Hooks for () {}

/// The platform of one start of a rank.
pub struct MemoryPlatform<H> {
    memory: Arc<SharedMemory>,
    start: Start,
    pub hooks: H,
}

impl<H: Hooks> MemoryPlatform<H> {
    /// The rank's epoch is the one that its hooks show now.
    pub fn new(memory: &Arc<SharedMemory>, rank: usize, hooks: H) -> Self {
        Self { memory: memory.clone(), start: (rank, hooks.presence(rank).epoch), hooks }
    }
}

// SAFETY: `SharedMemory` gives each direction of each pair of starts, and each start's segment, a
// zeroed and aligned block of its own, and makes no reference to the words in a block. The blocks
// live as long as `self.memory`.
unsafe impl<H: Hooks> Platform for MemoryPlatform<H> {
    fn route(&self, from: usize, to: usize, epoch: u32) -> Route {
        if !self.hooks.has_rings_to(to % self.memory.ranks) {
            return Route::Link;
        }
        let half = |from, to| self.memory.block(Purpose::Half { from, to });
        let (ours, theirs) = ((from, self.start.1), (to, epoch));
        Route::Rings { outgoing: half(ours, theirs), incoming: half(theirs, ours) }
    }

    fn lane_pool(&self) -> Option<LanePool<'_>> {
        self.memory.lanes.as_ref().map(LaneHeap::pool)
    }

    fn segment(&self, rank: usize) -> Option<NonNull<u8>> {
        let block = || self.memory.block(Purpose::Segment((rank, self.hooks.presence(rank).epoch)));
        self.hooks.maps_segment_of(rank).then(block)
    }

    fn generations(&self, rank: usize) -> Option<&Generations> {
        (self.hooks.has_generations() && self.hooks.maps_segment_of(rank)).then(|| {
            // SAFETY: the block is zeroed, aligned and all atomics, and lives as long as `self`.
            unsafe { self.memory.block(Purpose::Generations(rank)).cast().as_ref() }
        })
    }

    fn bell(&self, endpoint: usize) -> Bell<'_> {
        self.memory.bell(endpoint)
    }

    fn call(&self, from: usize, to: usize) {
        self.hooks.preempt();
        if self.bell(to).call(from) {
            self.hooks.wake(to);
        }
    }

    fn wake(&self, endpoint: usize) {
        self.hooks.preempt();
        self.hooks.wake(endpoint);
    }

    fn nudge(&self, rank: usize) {
        self.hooks.preempt();
        let asleep = self.memory.endpoints_of(rank).filter(|&to| self.bell(to).nudge());
        asleep.for_each(|to| self.hooks.wake(to));
    }

    fn sleep(&self, bell: Bell<'_>, nanoseconds: Option<u64>) {
        self.hooks.sleep(bell, nanoseconds);
    }

    fn give_way(&self) {
        self.hooks.give_way();
    }

    fn patrol(&self) {
        self.hooks.patrol();
    }

    fn now(&self) -> u64 {
        self.hooks.now()
    }

    fn has_system_barrier(&self) -> bool {
        self.hooks.has_system_barrier()
    }

    fn system_barrier(&self) {
        self.hooks.preempt();
    }

    fn neighbours(&self) -> Option<&dyn Neighbours> {
        self.hooks.neighbours()
    }

    fn is_window(&self) -> bool {
        self.hooks.is_window()
    }

    fn network(&self) -> Option<&dyn Network> {
        self.hooks.network()
    }

    fn presence(&self, rank: usize) -> Presence {
        self.hooks.presence(rank)
    }

    fn leave(&self, life: Life) {
        self.hooks.leave(life);
    }

    fn abort(&self, status: u8) -> ! {
        panic!("rank {} aborted with status {status}", self.start.0)
    }
}
