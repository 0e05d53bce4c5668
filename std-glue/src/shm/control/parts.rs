//! Where the parts of the control block are, which follows from the numbers of ranks alone.

use std::sync::atomic::{AtomicU32, AtomicU64};

use bytemuck::{Pod, Zeroable};
use standpipe_core::Counter;
use standpipe_core::port::{self, Generations, MAX_CONTEXTS};

use super::MAX_LOCAL_ENDPOINTS;
use super::lives::Lives;
use super::sleepers::Sleepers;
use super::yields::YieldPause;
use crate::shm::CpuAllowance;

/// The most start-up data of one rank.
pub const STARTUP_DATA_BYTES: usize = 64 << 10;
/// The room for the start-up data of each rank on another host, and for that of all together.
const REMOTE_DATA_BYTES: usize = 2 << 10;
const MOST_REMOTE_DATA_BYTES: usize = 256 << 20;

/// What the creator writes before anyone else has the file. The host's ranks follow it.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Preamble {
    pub magic: u64,
    pub format: u32,
    pub ranks: u32,
    pub default_segment: u64,
    /// The cores that the creator may use.
    pub cores: u32,
    pub local_ranks: u32,
}

#[repr(C, align(128))]
pub struct Header {
    /// Zero, or the aborting rank plus one, above the 8 bits of its status.
    pub abort: AtomicU32,
    /// Zero, or the first rank that was lost, plus one.
    pub first_lost: AtomicU32,
    /// Zero, or the job's id in the doorbells' names.
    pub doorbells: AtomicU64,
    /// The limits that the first rank to join asked for, each plus one.
    pub agreed: [AtomicU64; 8],
    /// Non-zero if the job outlives a failed rank. The launcher writes the flag before any rank
    /// starts.
    pub keeps_going: AtomicU32,
    /// The bytes of start-up data that have been claimed.
    pub startup_data_end: AtomicU32,
    /// The wrapping sum of the ranks' balances, above the 32 bits of how many have added theirs.
    pub balances: AtomicU64,
    pub yield_pause: YieldPause,
}

#[repr(C)]
pub struct RankBlock {
    /// As the start of the rank's [`Generations`], but only its robust mutex raises the alarm here.
    pub alarm: [AtomicU32; Generations::HEADER_BYTES / 4],
    /// The rank's [`Process`](crate::shm::attach::Process).
    pub process: AtomicU32,
    pub namespace: AtomicU64,
    pub canary: AtomicU64,
}

#[repr(C, align(128))]
pub struct EndpointBlock {
    pub state: port::AtomicU32,
    /// A bit for each local endpoint.
    pub callers: [port::AtomicU32; MAX_LOCAL_ENDPOINTS / 32],
    /// Non-zero while the endpoint is woken at its doorbell, and not at its futex.
    pub sleeps_on_doorbell: AtomicU32,
    pub has_reported: AtomicU32,
    pub counters: [AtomicU64; 56],
    /// Those of the rank, in the block of its context 0. Nothing near them is written often.
    pub sleepers: Sleepers,
}

const _: () = assert!(Counter::ALL.len() <= 56);

/// Offsets in the file, in order. `lives` and `startup_data_starts` cover the whole job, and are
/// touched only where they are used. The other tables cover this host.
pub struct Parts {
    pub allowances: usize,
    pub header: usize,
    pub rank_blocks: usize,
    pub endpoint_blocks: usize,
    pub lives: usize,
    pub startup_data_starts: usize,
    generations: usize,
    /// The mapping ends here, as start-up data is only ever read and written through the file.
    pub startup_data: usize,
    pub end: usize,
    /// The number of endpoint blocks.
    pub endpoints: usize,
}

fn pages(bytes: usize) -> usize {
    bytes.next_multiple_of(rustix::param::page_size())
}

impl Parts {
    pub fn new(ranks: usize, local_ranks: usize) -> Self {
        let after = |start: usize, bytes: usize| (start + bytes).next_multiple_of(128);
        let endpoints = MAX_LOCAL_ENDPOINTS.min(local_ranks * MAX_CONTEXTS);
        let allowances = after(size_of::<Preamble>(), local_ranks * size_of::<u32>());
        // What comes before is used only through the file, as a mapping's first page is its guard.
        let header = pages(allowances + local_ranks * size_of::<CpuAllowance>());
        let rank_blocks = after(header, size_of::<Header>());
        let endpoint_blocks = after(rank_blocks, local_ranks * size_of::<RankBlock>());
        let lives = after(endpoint_blocks, endpoints * size_of::<EndpointBlock>());
        let startup_data_starts = after(lives, Lives::words(ranks) * size_of::<u64>());
        let generations = pages(startup_data_starts + ranks * size_of::<u32>());
        let remote_data =
            ranks.saturating_sub(local_ranks).min(MOST_REMOTE_DATA_BYTES / REMOTE_DATA_BYTES)
                * REMOTE_DATA_BYTES;
        let startup_data = generations + local_ranks * pages(size_of::<Generations>());
        Self {
            allowances,
            header,
            rank_blocks,
            endpoint_blocks,
            lives,
            startup_data_starts,
            generations,
            startup_data,
            end: startup_data + local_ranks * STARTUP_DATA_BYTES + remote_data,
            endpoints,
        }
    }

    /// Where a local rank's [`Generations`] are. Each table starts on a page.
    pub fn generations(&self, index: usize) -> usize {
        self.generations + index * pages(size_of::<Generations>())
    }
}
