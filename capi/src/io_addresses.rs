//! The pinner of an agent whose DMA engine reaches its host's memory at I/O addresses.

use core::ffi::c_void;
use core::{ptr, slice};

use standpipe_core::firehose::{IoAddresses, PeerRegion, Pinner, Region};

use crate::pinner::{sp_amount, sp_budget, sp_pinner, sp_region};

/// What a hook returns if the two sides' budgets or pinners do not fit: `EINVAL`.
const REFUSED: i32 = 22;

/// A budget for both sides, in which the peer holds up to `regions` regions with I/O addresses. It
/// has pages of 4 KiB, and no allowance for local or idle pins.
#[unsafe(no_mangle)]
pub extern "C" fn sp_io_budget(regions: usize, region_bytes: usize) -> sp_budget {
    let budget = IoAddresses::budget(regions, region_bytes);
    let peers = sp_amount { bytes: budget.peers.bytes, regions };
    sp_budget { peers, region_bytes, key_bytes: budget.key_bytes, ..sp_budget::default() }
}

/// The pinner for an agent whose host has a `dma` device. `sp_io_address` then gives what its DMA
/// engine needs of a remote pin. The agent's own memory is at its own addresses.
#[unsafe(no_mangle)]
pub extern "C" fn sp_io_pinner() -> sp_pinner {
    sp_pinner {
        user: ptr::null_mut(),
        pin: Some(pin),
        unpin: Some(unpin),
        export_key: Some(export),
        unexport_key: None,
        bind: Some(bind),
        unbind: None,
    }
}

extern "C" fn pin(_: *mut c_void, region: sp_region, _: bool, key: *mut usize) -> i32 {
    // SAFETY: a hook's pointers are valid.
    unsafe { key.write(region.address as usize) };
    0
}

extern "C" fn unpin(_: *mut c_void, _: sp_region, _: usize) {}

extern "C" fn export(
    _: *mut c_void,
    rank: usize,
    sp_region { address, len: bytes }: sp_region,
    key: usize,
    into: *mut u8,
    len: *mut usize,
) -> i32 {
    let region = Region { address: address as usize, len: bytes as usize, writable: false };
    // SAFETY: a hook's pointers are valid, and `len` has the room.
    let (into, len) = unsafe { (slice::from_raw_parts_mut(into, *len), &mut *len) };
    IoAddresses.export(rank, region, key, into).map(|used| *len = used).map_or(REFUSED, |()| 0)
}

extern "C" fn bind(
    _: *mut c_void,
    context: usize,
    rank: usize,
    region: sp_region,
    exported: *const u8,
    len: usize,
    key: *mut usize,
) -> i32 {
    let region = PeerRegion { rank, address: region.address, len: region.len };
    // SAFETY: a hook's pointers are valid.
    let (exported, key) = unsafe { (slice::from_raw_parts(exported, len), &mut *key) };
    IoAddresses.bind(context, region, exported).map(|bound| *key = bound).map_or(REFUSED, |()| 0)
}
