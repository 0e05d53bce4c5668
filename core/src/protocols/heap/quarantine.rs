//! The local blocks that were freed last. A peer's card cannot know of a free, so their places are
//! used again only when there is no other.

use tinyvec::SliceVec;

use super::Block;

/// The most blocks that are remembered.
pub const BLOCKS: usize = 64;
/// The most bytes that they span, beside the last one.
const BYTES: u64 = 16 << 20;

/// The oldest is first.
#[derive(Default)]
pub struct Quarantine<'s>(SliceVec<'s, Block>);

impl<'s> Quarantine<'s> {
    pub fn new(table: &'s mut [Block]) -> Self {
        Self(SliceVec::from_slice_len(table, 0))
    }

    pub fn add(&mut self, block: Block) {
        while !self.0.is_empty()
            && (self.0.len() == self.0.capacity()
                || self.0.iter().map(|it| it.len).sum::<u64>() > BYTES)
        {
            self.0.copy_within(1.., 0);
            self.0.pop();
        }
        if self.0.capacity() != 0 {
            self.0.push(block);
        }
    }

    /// A remembered block that shares bytes with this one.
    pub fn overlap(&self, block: Block) -> Option<&Block> {
        self.0.iter().find(|it| it.offset < block.end() && block.offset < it.end())
    }
}
