//! The memory that the ranks of a job in one process share.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};

use standpipe_core::Limits;
use standpipe_core::port::{AtomicU32, Bell, LanePool};

use super::{LaneHeap, PoolSizes};

/// One start of an endpoint or a rank: its number and its epoch.
pub type Start = (usize, u32);

/// What a block of memory is for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Purpose {
    Half {
        from: Start,
        to: Start,
    },
    Segment(Start),
    /// The models have no protocols, and so no exposures.
    #[cfg(not(loom))]
    RegistrationTable(Start),
    Generations(usize),
    /// A rank's cells for the team in a slot.
    #[cfg(not(loom))]
    Cells(Start, usize),
}

impl Purpose {
    fn alignment(self) -> usize {
        // A card that serves segments needs them on a page, and no test has larger pages.
        if matches!(self, Self::Segment(_)) { 4096 } else { 64 }
    }
}

struct Block {
    start: NonNull<u8>,
    /// Empty for a block that the test has provided.
    _words: Vec<AtomicU32>,
}

// SAFETY: a block is only an address, of memory that belongs to no thread.
unsafe impl Send for Block {}

/// A job's bells, and zeroed blocks that are made on first use and stay in place.
pub struct SharedMemory {
    pub(super) ranks: usize,
    pub(super) limits: Limits,
    pub lanes: Option<LaneHeap>,
    /// For each endpoint, the state word and then the callers.
    bells: Vec<Vec<AtomicU32>>,
    blocks: Mutex<HashMap<Purpose, Block>>,
}

pub(super) fn zeroed(words: usize) -> Vec<AtomicU32> {
    std::iter::repeat_with(AtomicU32::default).take(words).collect()
}

impl SharedMemory {
    pub fn new(ranks: usize, limits: Limits) -> Arc<Self> {
        Self::with_lane_pool(ranks, limits, None)
    }

    pub fn with_lane_pool(ranks: usize, limits: Limits, pool: Option<PoolSizes>) -> Arc<Self> {
        let endpoints = ranks * limits.contexts;
        let geometry = || limits.geometry().expect("the limits are valid");
        let lanes = pool.map(|sizes| LaneHeap::new(sizes, endpoints, geometry()));
        let bells = (0..endpoints).map(|_| zeroed(1 + endpoints.div_ceil(32))).collect();
        Arc::new(Self { ranks, limits, lanes, bells, blocks: Mutex::default() })
    }

    pub fn endpoints(&self) -> usize {
        self.bells.len()
    }

    pub fn endpoints_of(&self, rank: usize) -> impl Iterator<Item = usize> + use<> {
        (rank..self.endpoints()).step_by(self.ranks)
    }

    pub fn bell(&self, endpoint: usize) -> Bell<'_> {
        Bell::new(&self.bells[endpoint][0], &self.bells[endpoint][1..])
    }

    /// Zeroes an endpoint's bell, as a reset of its rank would.
    pub fn clear_bell(&self, endpoint: usize) {
        self.bells[endpoint].iter().for_each(|word| word.store(0, Relaxed));
    }

    /// The block for `purpose`, which is as long as the job's limits need.
    pub fn block(&self, purpose: Purpose) -> NonNull<u8> {
        let make = || {
            let (bytes, alignment) = (self.bytes_of(purpose), purpose.alignment());
            let words = zeroed((bytes + alignment).div_ceil(4));
            let start = NonNull::from(&words[words.as_ptr().align_offset(alignment)..]).cast();
            Block { start, _words: words }
        };
        let mut blocks = self.blocks.lock().unwrap_or_else(PoisonError::into_inner);
        blocks.entry(purpose).or_insert_with(make).start
    }

    pub fn bytes_of(&self, purpose: Purpose) -> usize {
        match purpose {
            Purpose::Half { .. } if self.lanes.is_some() => LanePool::HALF_BYTES,
            Purpose::Half { .. } => {
                self.limits.geometry().expect("the limits are valid").half_bytes()
            }
            Purpose::Segment(_) => self.limits.segment as usize,
            #[cfg(not(loom))]
            Purpose::RegistrationTable(_) => self.limits.registration_table_bytes(),
            #[cfg(not(loom))]
            Purpose::Cells(..) => {
                4 * standpipe_core::port::Setup::new(0, self.ranks, self.limits).cell_words()
            }
            Purpose::Generations(_) => size_of::<standpipe_core::port::Generations>(),
        }
    }

    /// Uses the test's own memory as a block, such as memory between guard pages.
    ///
    /// # Safety
    /// The memory is zeroed, aligned to 64 bytes and [`SharedMemory::bytes_of`] long, and outlives
    /// every client of this job. No client has been made yet.
    pub unsafe fn provide(&self, purpose: Purpose, start: NonNull<u8>) {
        let mut blocks = self.blocks.lock().unwrap_or_else(PoisonError::into_inner);
        blocks.insert(purpose, Block { start, _words: Vec::new() });
    }
}
