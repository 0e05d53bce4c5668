//! The memory that each side exposes to the other.

use bytemuck::{Pod, Zeroable};
use standpipe_core::Remote;

pub const WORDS: usize = 1024;

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Table {
    pub words: Remote<u32>,
    /// Of the first word, in its owner's address space.
    pub address: u64,
}

/// Words that differ with their place, their writer and the seed.
pub fn pattern<const LEN: usize>(rank: usize, seed: u32) -> [u32; LEN] {
    let start = seed.wrapping_mul(0x85EB_CA6B) ^ (rank as u32) << 31;
    core::array::from_fn(|at| start.wrapping_add(at as u32).wrapping_mul(0x9E37_79B1))
}
