//! What registers memory, and carries its keys to peers.

use crate::error::Result;

/// Whatever a [`Pinner`] needs to name a registration: an index, or the address of a record.
pub type Key = usize;

/// Stands for the rank in [`Pinner::export`] and [`Pinner::unexport`] of a whole block of the
/// segment, whose exported bytes can go to any peer. Only a budget that has
/// [`blocks`](super::Budget::blocks) leads to that.
pub const EVERY_RANK: usize = usize::MAX;

/// Whole pages of this rank's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Region {
    /// The first byte.
    pub address: usize,
    /// The length in bytes.
    pub len: usize,
    /// Whether a device may write the region.
    pub writable: bool,
}

/// Whole pages of a peer's memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct PeerRegion {
    /// The rank that has pinned the region.
    pub rank: usize,
    /// The first byte, in that rank's address space.
    pub address: u64,
    /// The length in bytes.
    pub len: u64,
}

/// A registrar: the hooks that register (pin) memory with a device or the kernel.
///
/// Each call that succeeds is undone once: `pin` by `unpin`, `export` by `unexport` and `bind` by
/// `unbind`. Several threads may call at the same time. A hook may release pins and invalidate.
///
/// A hook should not panic. A panic costs the cache the region that it was called for, and in a job
/// it ends the rank, or aborts the process if a buffer is being taken back from a transfer.
#[doc(alias("registrar", "ibv_reg_mr"))]
pub trait Pinner: Sync {
    /// Pins a region, which may overlap others that are pinned. The region may have absorbed a
    /// neighbour that another thread is unmapping: after an error the cache asks for just the
    /// wanted pages.
    ///
    /// After [`Error::Exhausted`](crate::Error::Exhausted) the cache evicts an idle region and
    /// asks again, for as long as it has one.
    fn pin(&self, region: Region) -> Result<Key>;

    /// Undoes a pin, or in [`Mode::Pages`](super::Mode::Pages) one page of it, unless it was
    /// prepinned or not cached. Memory that was invalidated may be gone by now, or be mapped anew.
    fn unpin(&self, region: Region, key: Key);

    /// Writes what `rank` needs to reach a pinned region, and says how many bytes that is.
    ///
    /// This hook runs on the region's owner for each grant, also of a region that was pinned
    /// already: after the pin, and before the remote callback.
    fn export(&self, rank: usize, region: Region, key: Key, into: &mut [u8]) -> Result<usize> {
        let _ = (rank, region, key, into);
        Ok(0)
    }

    /// Runs on the owner once `rank` has given a grant up or is lost, or has freed the symmetric
    /// block that it is of, and before the region's unpin.
    fn unexport(&self, rank: usize, region: Region, key: Key) {
        let _ = (rank, region, key);
    }

    /// Turns what the owner exported into a key for one local context.
    ///
    /// This hook runs when the grant arrives, before any completion callback.
    fn bind(&self, context: usize, region: PeerRegion, exported: &[u8]) -> Result<Key> {
        let _ = (context, region, exported);
        Ok(0)
    }

    /// Runs when nothing uses a key any more, before its owner hears that the grant is given up.
    /// For a symmetric block, its owner may have unpinned it by then.
    fn unbind(&self, context: usize, region: PeerRegion, key: Key) {
        let _ = (context, region, key);
    }
}
