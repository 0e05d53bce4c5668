//! The memory of a host's lanes, which its ranks take from their file as their traffic needs it.
//!
//! At a cgroup's limit the kernel answers a page fault, or `fallocate`, by killing a process. So the
//! pool grows only while more than a margin is available, and a sender that is refused waits.
#![allow(unsafe_code)]

mod layout;
mod page_map;

use std::io;
use std::ptr::NonNull;
use std::slice;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rustix::fs::{FallocateFlags, fallocate};
use rustix::io::retry_on_intr;
use rustix::param::page_size;
use rustix::time::{ClockId, clock_gettime};
use standpipe_core::port::{LaneMemory, LanePool, Route};

pub use self::layout::{LaneLayout, choose_largest};
use self::page_map::PageMap;
use super::available::available;
use super::{Control, ForkGeneration, Mapping};
use crate::advice::{self, Variable};
use crate::{JobError, Result};

/// Memory goes back after two to four times this long without use. Growing a lane again takes a few
/// milliseconds at most.
const IDLE: Duration = Duration::from_millis(250);
/// What may be taken after one look at the available memory, beside what it was for.
const ALLOWANCE: u64 = 1 << 20;
/// After a refusal, nobody looks again for this many milliseconds.
const PAUSE: u64 = 10;
/// What the margin has for the host, and for the stack and the tables of each context.
const MARGIN: u64 = 4 << 20;
const MARGIN_FOR_EACH: u64 = 128 << 10;

/// What the ranks know together of the pool's size. Relaxed: these publish nothing.
#[repr(C, align(128))]
struct Accounts {
    /// Bytes of the reserves that have memory.
    reserved: AtomicU64,
    /// Bytes of the pool that are taken, and that are about to be.
    taken: AtomicU64,
    unbacked: AtomicU64,
    allowance: AtomicU64,
    /// When the last refusal was, in milliseconds.
    refused_at: AtomicU64,
}

/// One rank's access to its host's lanes.
pub struct HostLanes {
    control: Arc<Control>,
    mapping: Arc<Mapping>,
    layout: LaneLayout,
    fork_generation: ForkGeneration,
    /// The margin stays under half of what was available at first, as in a large job most pairs
    /// never talk.
    most_margin: u64,
}

impl HostLanes {
    /// Gives memory to the reserves of the rank with this index, or refuses the job. `mapping` has
    /// the file from its start to the end of the layout.
    pub fn join(
        (control, mapping): (Arc<Control>, Arc<Mapping>),
        layout: LaneLayout,
        index: usize,
    ) -> Result<Self> {
        let fork_generation = ForkGeneration::current();
        let mut lanes = Self { control, mapping, layout, fork_generation, most_margin: 0 };
        // Other ranks are here at the same time, so their reserves count until they have memory.
        let reserves =
            (layout.pool - layout.reserves).saturating_sub(lanes.accounts().reserved.load(Relaxed));
        let (needed, left) = (layout.home_bytes() + reserves + MARGIN, available());
        let refusal = |source| {
            let names = advice::names(&[Variable::Contexts, Variable::Medium]);
            let action =
                format!("set aside memory for the rings of {} contexts{names}", layout.endpoints);
            JobError::System { action, source }
        };
        let lack = |text: String| refusal(io::Error::new(io::ErrorKind::OutOfMemory, text));
        if needed > left {
            return Err(lack(format!(
                "they need {needed} bytes more, and this host or cgroup has {left} left"
            )));
        }
        if (layout.end - layout.reserves) / 64 >= 1 << 31 {
            return Err(lack("their reserves and their pool have to be under 128 GiB".into()));
        }
        lanes.most_margin = left / 2;
        for endpoint in (index..layout.endpoints).step_by(lanes.control.local().count()) {
            let start = layout.reserve(endpoint);
            lanes.change(FallocateFlags::empty(), start, layout.reserve_bytes).map_err(refusal)?;
            lanes.accounts().reserved.fetch_add(layout.reserve_bytes, Relaxed);
        }
        Ok(lanes)
    }

    pub fn pool(&self) -> LanePool<'_> {
        LanePool::new(self, self.layout.budget as usize, IDLE)
    }

    /// The homes between two local endpoints.
    pub fn route(&self, from: usize, to: usize) -> Route {
        let half = |from, to| self.mapping.at(self.layout.half(from, to));
        Route::Rings { outgoing: half(from, to), incoming: half(to, from) }
    }

    /// What has to stay available for the memory that comes by page faults: the homes, as much
    /// again for the peers' entries, and each rank's page tables for the pool.
    pub fn margin(&self) -> u64 {
        let (count, page) = (self.layout.endpoints as u64, page_size() as u64);
        let tables = (self.accounts().taken.load(Relaxed) / (page / 8)).min(2 * count * page);
        let margin = 2 * self.layout.home_bytes() + count * (MARGIN_FOR_EACH + tables);
        MARGIN + margin.min(self.most_margin)
    }

    /// Whether the pool may grow by `bytes`, which already count as unbacked.
    fn admits(&self, bytes: u64) -> bool {
        let accounts = self.accounts();
        if accounts.allowance.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(bytes)).is_ok()
        {
            return true;
        }
        let now = clock_gettime(ClockId::Monotonic);
        let now = now.tv_sec as u64 * 1000 + now.tv_nsec as u64 / 1_000_000;
        if now.wrapping_sub(accounts.refused_at.load(Relaxed)) < PAUSE {
            return false;
        }
        let is_enough = accounts.unbacked.load(Relaxed) + ALLOWANCE + self.margin() <= available();
        if is_enough {
            accounts.allowance.store(ALLOWANCE, Relaxed);
        } else {
            accounts.refused_at.store(now, Relaxed);
        }
        is_enough
    }

    /// The offset of `bytes` of the pool, with memory behind them.
    fn back(&self, bytes: u64) -> Option<u64> {
        let count = bytes as usize / page_size();
        let first = self.page_map().take(count)?;
        let start = self.layout.pool + (first * page_size()) as u64;
        if self.change(FallocateFlags::empty(), start, bytes).is_err() {
            self.page_map().give_back(first..first + count);
            return None;
        }
        self.accounts().taken.fetch_add(bytes, Relaxed);
        Some(start)
    }

    fn change(&self, how: FallocateFlags, start: u64, len: u64) -> io::Result<()> {
        Ok(retry_on_intr(|| fallocate(self.control.descriptor(), how, start, len))?)
    }

    fn accounts(&self) -> &Accounts {
        // SAFETY: the layout starts with them, on a page. They are atomics, and valid as any bytes.
        unsafe { self.mapping.at(self.layout.start as usize).cast().as_ref() }
    }

    fn page_map(&self) -> PageMap<'_> {
        let pages = (self.layout.end - self.layout.pool) as usize / page_size();
        let first = self.mapping.at(self.layout.start as usize + size_of::<Accounts>());
        // SAFETY: the layout has a bit for each page there, in atomics that are valid as any bytes.
        let words = unsafe { slice::from_raw_parts(first.as_ptr().cast(), pages.div_ceil(64)) };
        PageMap { words, pages }
    }

    fn place_of(&self, offset: u64) -> u32 {
        ((offset - self.layout.reserves) / 64) as u32
    }

    fn offset_of(&self, place: u32) -> u64 {
        self.layout.reserves + 64 * u64::from(place)
    }
}

fn in_whole_pages(lines: u32) -> u64 {
    (64 * u64::from(lines)).next_multiple_of(page_size() as u64)
}

// SAFETY: the layout gives each reserve pages of its own in a new file, and the page map gives each
// page of the pool to one taker, as a hole. A forked child, which shares the file and not the page
// map, changes neither. The mapping lives as long as `self`.
unsafe impl LaneMemory for HostLanes {
    fn reserve(&self, endpoint: usize) -> u32 {
        self.place_of(self.layout.reserve(self.control.local_endpoint(endpoint)))
    }

    fn take(&self, lines: u32) -> Option<u32> {
        if self.fork_generation.is_inherited() {
            return None;
        }
        let (bytes, unbacked) = (in_whole_pages(lines), &self.accounts().unbacked);
        unbacked.fetch_add(bytes, Relaxed);
        let start = self.admits(bytes).then(|| self.back(bytes)).flatten();
        unbacked.fetch_sub(bytes, Relaxed);
        start.map(|start| self.place_of(start))
    }

    unsafe fn give_back(&self, place: u32, lines: u32) {
        let (start, bytes) = (self.offset_of(place), in_whole_pages(lines));
        let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        if self.fork_generation.is_inherited() {
            return;
        }
        if self.change(punch, start, bytes).is_err() {
            // SAFETY: the pages are in the pool, and are the caller's alone.
            unsafe { self.mapping.at(start as usize).write_bytes(0, bytes as usize) };
        }
        let first = (start - self.layout.pool) as usize / page_size();
        self.page_map().give_back(first..first + bytes as usize / page_size());
        self.accounts().taken.fetch_sub(bytes, Relaxed);
    }

    fn locate(&self, place: u32, lines: u32) -> Option<NonNull<u8>> {
        let start = self.offset_of(place);
        (start + 64 * u64::from(lines) <= self.layout.end).then(|| self.mapping.at(start as usize))
    }
}
