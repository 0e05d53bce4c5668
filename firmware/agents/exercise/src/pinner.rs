//! A pinner for memory that needs no pinning, whose keys show that each grant arrived whole.

use standpipe_core::firehose::{Amount, Budget, Key, PeerRegion, Pinner, Region};
use standpipe_core::{Error, Result};

pub const CONTEXTS: usize = 2;
pub const PAGE: usize = 256;
/// The pages that one context holds of its peer's.
pub const SHARE: usize = 4;

pub const BUDGET: Budget = {
    let mut budget = Budget::local(2 * PAGE, 2);
    budget.peers = Amount { bytes: CONTEXTS * SHARE * PAGE, regions: CONTEXTS * SHARE };
    (budget.page, budget.region_bytes) = (PAGE, PAGE);
    (budget.key_bytes, budget.buffers) = (size_of::<u32>(), 0);
    budget
};

/// The key of the page with this address, on either side.
pub fn key_of(address: u64) -> Key {
    (address / PAGE as u64) as u32 as Key
}

pub struct PageNumbers;

impl Pinner for PageNumbers {
    fn pin(&self, region: Region) -> Result<Key> {
        Ok(key_of(region.address as u64))
    }

    fn unpin(&self, region: Region, key: Key) {
        assert_eq!(key, key_of(region.address as u64));
    }

    fn export(&self, _: usize, _: Region, key: Key, into: &mut [u8]) -> Result<usize> {
        let bytes = (key as u32).to_le_bytes();
        into[..bytes.len()].copy_from_slice(&bytes);
        Ok(bytes.len())
    }

    fn bind(&self, _: usize, _: PeerRegion, exported: &[u8]) -> Result<Key> {
        let bytes = exported.try_into().map_err(|_| Error::OutOfBounds)?;
        Ok(u32::from_le_bytes(bytes) as Key)
    }

    fn unbind(&self, _: usize, region: PeerRegion, key: Key) {
        assert_eq!(key, key_of(region.address));
    }
}
