//! Pointers to the pages of exposed memory, and forged ones.

use std::ops::Range;

use standpipe::Remote;
pub use standpipe_tests::census::{Census, Memory, Open, assert_pinned};

use super::plans::PAGE;

pub fn pages(of: Remote<u8>, pages: Range<usize>) -> Remote<u8> {
    of.slice(pages.start * PAGE..pages.end * PAGE)
}

/// A pointer's fields, for making ones that no slice gives.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Fields {
    pub rank: u32,
    pub generation: u32,
    pub address: u64,
    pub len: u64,
}

pub fn forge(from: Remote<u8>, change: impl FnOnce(&mut Fields)) -> Remote<u8> {
    let mut fields = bytemuck::cast(from);
    change(&mut fields);
    bytemuck::cast(fields)
}
