//! Freed objects whose blocks are still allocated, so that no new object gets their addresses and a
//! stale pointer can be refused. Every PE frees in the same order, and so has the same quarantine.

use std::collections::VecDeque;

use standpipe::Symmetric;

const MOST_BLOCKS: usize = 256;
const MOST_BYTES: usize = 64 << 20;
/// It takes at most one part in this many of a segment.
const SHARE: usize = 16;

/// Oldest first.
#[derive(Default)]
pub struct Quarantine {
    blocks: VecDeque<Symmetric<u8>>,
    bytes: usize,
}

impl Quarantine {
    /// What a segment needs for it, beside a heap of this size.
    pub fn room_beside(heap: u64) -> u64 {
        (heap / (SHARE as u64 - 1)).min(MOST_BYTES as u64)
    }

    /// Gives the blocks that have to be freed now, which is this one if it is too large.
    pub fn admit(&mut self, block: Symmetric<u8>, segment_len: usize) -> Vec<Symmetric<u8>> {
        let most_bytes = MOST_BYTES.min(segment_len / SHARE);
        if block.len() > most_bytes {
            return vec![block];
        }
        self.blocks.push_back(block);
        self.bytes += block.len();
        let mut evicted = Vec::new();
        while self.blocks.len() > MOST_BLOCKS || self.bytes > most_bytes {
            evicted.extend(self.blocks.pop_front().inspect(|oldest| self.bytes -= oldest.len()));
        }
        evicted
    }

    pub fn evict_all(&mut self) -> Vec<Symmetric<u8>> {
        self.bytes = 0;
        self.blocks.drain(..).collect()
    }
}
