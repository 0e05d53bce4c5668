//! A remote pointer, as it travels.

use bytemuck::{Pod, Zeroable};

use crate::blocks::cache::Access;
use crate::blocks::registration_table::Extent;
use crate::error::{Error, Result};

/// Bytes in some rank's memory, as they travel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct Span {
    pub rank: u32,
    /// In a segment it names one block, where the platform has `Generations`. Elsewhere it is at
    /// least the rank's epoch at the allocation, and a later epoch makes it stale. In any other
    /// region it names one exposure.
    pub generation: u32,
    /// The region in the top 16 bits, then the offset. The segment is region 0.
    pub address: u64,
    pub len: u64,
}

const OFFSET_BITS: u32 = 48;
/// An exposure's generation is the low bits of its owner's epoch, above its serial number.
pub const EPOCH_SHIFT: u32 = 24;

impl Span {
    pub const fn address_in(region: u16, offset: u64) -> u64 {
        (region as u64) << OFFSET_BITS | offset
    }

    #[inline]
    pub const fn region(self) -> u16 {
        (self.address >> OFFSET_BITS) as u16
    }

    #[inline]
    pub const fn offset(self) -> u64 {
        self.address % (1 << OFFSET_BITS)
    }

    /// The offset after it, unless that is past any region's end.
    pub fn end(self) -> Option<u64> {
        self.offset().checked_add(self.len).filter(|&end| end < 1 << OFFSET_BITS)
    }

    /// Whether it has bytes, and names exposed memory.
    #[inline]
    pub const fn is_exposed(self) -> bool {
        self.region() != 0 && self.len != 0
    }

    /// Whether a word, whose size is a power of two, starts at a multiple of that.
    pub const fn is_aligned(self) -> bool {
        self.address & self.len.wrapping_sub(1) == 0
    }

    /// The `len` bytes at `offset`, which are inside it.
    pub const fn part(self, offset: u64, len: u64) -> Self {
        Self { address: self.address + offset, len, ..self }
    }

    /// The serial number of the exposure that it names.
    pub const fn serial(self) -> u32 {
        self.generation % (1 << EPOCH_SHIFT)
    }

    /// What can be told of a span in exposed memory from its owner's limit and epoch alone.
    pub fn check_exposed(&self, exposures: usize, epoch: u32) -> Result<()> {
        if usize::from(self.region()) > exposures || self.end().is_none() {
            return Err(Error::OutOfBounds);
        }
        let is_current = self.generation >> EPOCH_SHIFT == u32::from(epoch as u8);
        if is_current { Ok(()) } else { Err(Error::StalePointer { rank: self.rank as usize }) }
    }

    /// Checks its bounds and rights in an exposure, and gives its address in the owner's memory.
    pub fn locate(&self, extent: &Extent, access: Access) -> Result<u64> {
        let skip = self.offset().checked_sub(extent.offset);
        let fits = |skip: &u64| skip.checked_add(self.len).is_some_and(|end| end <= extent.len);
        let skip = skip.filter(fits).ok_or(Error::OutOfBounds)?;
        if (access, extent.access) == (Access::Write, Access::Read) {
            return Err(Error::ReadOnly { rank: self.rank as usize });
        }
        Ok(extent.start.wrapping_add(skip))
    }
}
