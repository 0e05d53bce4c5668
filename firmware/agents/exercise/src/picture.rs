//! A picture for the agent to sharpen, and the aperture through which it does so.

use bytemuck::{Pod, Zeroable};
use standpipe_core::Remote;
use standpipe_core::firehose::{Amount, Budget};

pub const SLOTS: usize = 32;
pub const SLOT_BYTES: usize = 16 << 10;
pub const MOST_CHANNELS: usize = 4;

/// The agent's share of its host's pins is the aperture. A key is a bus address.
pub const BUDGET: Budget = {
    let mut budget = Budget::local(SLOT_BYTES, 1);
    budget.peers = Amount { bytes: SLOTS * SLOT_BYTES, regions: SLOTS };
    // For the card's bounce buffers.
    budget.prepinned = Amount { bytes: SLOT_BYTES, regions: 1 };
    (budget.region_bytes, budget.key_bytes, budget.buffers) = (SLOT_BYTES, size_of::<u32>(), 0);
    budget
};

/// Rows of pixels without padding, with a byte for each channel.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Picture {
    pub source: Remote<u8>,
    pub result: Remote<u8>,
    pub width: u32,
    pub height: u32,
    pub channels: u64,
}

/// Counts since the agent started.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Report {
    pub tiles: u64,
    pub bytes_through_aperture: u64,
    pub hits: u64,
    pub moves: u64,
    pub evictions: u64,
    /// Pieces that went by messages instead.
    pub rerouted: u64,
}
