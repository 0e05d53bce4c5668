//! Carries the addresses by which a DMA engine reaches pinned memory.

use super::remote_pin::RemotePin;
use crate::blocks::cache::{Amount, Budget, Key, PeerRegion, Pinner, Region};
use crate::error::{Error, Result};

/// The pinner of an agent whose DMA engine reaches its host's memory at **I/O addresses**, such as
/// those that the host's `VfioPinner` maps. [`IoAddresses::of`] gives the address of a remote pin.
///
/// The agent's own memory needs no pinning: a local pin's key is its region's address.
#[derive(Clone, Copy, Debug, Default)]
#[doc(alias("IOVA", "bus address"))]
pub struct IoAddresses;

impl IoAddresses {
    /// What a budget's `key_bytes` has to be. A grant carries the I/O address of its region, less
    /// the region's address in its owner, in little-endian order and modulo 2⁶⁴.
    pub const KEY_BYTES: usize = size_of::<u64>();

    /// A budget for both sides, in which the peer holds up to `regions` regions. It has pages of
    /// 4 KiB, and no allowance for local or idle pins.
    pub const fn budget(regions: usize, region_bytes: usize) -> Budget {
        let mut budget = Budget::local(0, 0);
        budget.peers = Amount { bytes: regions.saturating_mul(region_bytes), regions };
        (budget.region_bytes, budget.key_bytes, budget.buffers) =
            (region_bytes, Self::KEY_BYTES, 0);
        budget
    }

    /// The I/O address of a pin's first byte. The rest of the pin follows it without a gap.
    pub fn of(pin: &RemotePin) -> u64 {
        (pin.address() as Key).wrapping_add(pin.key()) as u64
    }
}

const NOT_AN_ADDRESS: Error =
    Error::InvalidSetup("I/O addresses need key_bytes of 8, and a pinner for them on both sides");

impl Pinner for IoAddresses {
    fn pin(&self, region: Region) -> Result<Key> {
        Ok(region.address)
    }

    fn unpin(&self, _: Region, _: Key) {}

    fn export(&self, _: usize, region: Region, key: Key, into: &mut [u8]) -> Result<usize> {
        // A difference also holds for a grant of only a part of the region.
        let shift = (key as u64).wrapping_sub(region.address as u64);
        *into.first_chunk_mut().ok_or(NOT_AN_ADDRESS)? = shift.to_le_bytes();
        Ok(Self::KEY_BYTES)
    }

    fn bind(&self, _: usize, region: PeerRegion, exported: &[u8]) -> Result<Key> {
        let shift = u64::from_le_bytes(exported.try_into().map_err(|_| NOT_AN_ADDRESS)?);
        let last = region.address.wrapping_add(shift).checked_add(region.len.saturating_sub(1));
        match last.map(Key::try_from) {
            Some(Ok(_)) => Ok(shift as Key),
            _ => Err(Error::InvalidSetup("the peer's I/O addresses are wider than this side's")),
        }
    }
}
