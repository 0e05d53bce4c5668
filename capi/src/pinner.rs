//! A pinner of C hooks, and its budget.

use core::ffi::c_void;
use core::ptr;

use standpipe_core::firehose::{Key, PeerRegion, Pinner, Region};
use standpipe_core::{Error, Limit, Result};

/// What a pinner's hook returns when its device is full. The cache then evicts, and asks again.
pub const SP_PINNER_FULL: i32 = -1;

/// A limit on both bytes and regions.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct sp_amount {
    pub bytes: usize,
    pub regions: usize,
}

/// A rank's limits on pinned memory: see docs/firehose.md.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct sp_budget {
    /// For this rank's own pins, and for idle ones.
    pub victim: sp_amount,
    /// Shared out among the contexts of the other ranks.
    pub peers: sp_amount,
    pub prepinned: sp_amount,
    /// The unit of pinning, or zero for 4 KiB.
    pub page: usize,
    /// The most in one pin, or zero for 128 KiB.
    pub region_bytes: usize,
    /// The most that `export_key` writes.
    pub key_bytes: usize,
    /// Each page is a region of its own, for hardware that needs no key.
    pub by_pages: bool,
}

/// A range of some rank's address space.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sp_region {
    pub address: u64,
    pub len: u64,
}

impl From<Region> for sp_region {
    fn from(region: Region) -> Self {
        Self { address: region.address as u64, len: region.len as u64 }
    }
}

impl From<PeerRegion> for sp_region {
    fn from(PeerRegion { address, len, .. }: PeerRegion) -> Self {
        Self { address, len }
    }
}

/// Registers memory with a device. A hook returns zero, `SP_PINNER_FULL` or an error number of its
/// own, and each success is undone once. Several threads may call at once. Only `pin` and `unpin`
/// are required.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct sp_pinner {
    pub user: *mut c_void,
    pub pin: Option<
        extern "C" fn(user: *mut c_void, region: sp_region, writable: bool, key: *mut usize) -> i32,
    >,
    pub unpin: Option<extern "C" fn(user: *mut c_void, region: sp_region, key: usize)>,
    /// On the owner: writes what `rank` needs to reach a region. `len` is the room, and then the use.
    pub export_key: Option<
        extern "C" fn(
            user: *mut c_void,
            rank: usize,
            region: sp_region,
            key: usize,
            into: *mut u8,
            len: *mut usize,
        ) -> i32,
    >,
    pub unexport_key:
        Option<extern "C" fn(user: *mut c_void, rank: usize, region: sp_region, key: usize)>,
    /// On the initiator: turns what `rank` has exported into a key for one local context.
    pub bind: Option<
        extern "C" fn(
            user: *mut c_void,
            context: usize,
            rank: usize,
            region: sp_region,
            exported: *const u8,
            len: usize,
            key: *mut usize,
        ) -> i32,
    >,
    pub unbind: Option<
        extern "C" fn(
            user: *mut c_void,
            context: usize,
            rank: usize,
            region: sp_region,
            key: usize,
        ),
    >,
}

// SAFETY: `user` is only handed back to the hooks, which any thread may call.
unsafe impl Send for sp_pinner {}
// SAFETY: as above.
unsafe impl Sync for sp_pinner {}

fn verdict(code: Option<i32>) -> Result<()> {
    match code {
        None | Some(0) => Ok(()),
        Some(SP_PINNER_FULL) => Err(Error::Exhausted { limit: Limit::Registrations, capacity: 0 }),
        Some(code) => Err(Error::PinRefused { code }),
    }
}

impl Pinner for sp_pinner {
    fn pin(&self, region: Region) -> Result<Key> {
        let mut key = 0;
        verdict(self.pin.map(|pin| pin(self.user, region.into(), region.writable, &raw mut key)))?;
        Ok(key)
    }

    fn unpin(&self, region: Region, key: Key) {
        if let Some(unpin) = self.unpin {
            unpin(self.user, region.into(), key);
        }
    }

    fn export(&self, rank: usize, region: Region, key: Key, into: &mut [u8]) -> Result<usize> {
        let Some(export) = self.export_key else { return Ok(0) };
        let mut len = into.len();
        verdict(Some(export(
            self.user,
            rank,
            region.into(),
            key,
            into.as_mut_ptr(),
            &raw mut len,
        )))?;
        Ok(len.min(into.len()))
    }

    fn unexport(&self, rank: usize, region: Region, key: Key) {
        if let Some(unexport) = self.unexport_key {
            unexport(self.user, rank, region.into(), key);
        }
    }

    fn bind(&self, context: usize, region: PeerRegion, exported: &[u8]) -> Result<Key> {
        let (mut key, start, len) = (0, exported.as_ptr(), exported.len());
        let key_at = ptr::from_mut(&mut key);
        verdict(
            self.bind.map(|bind| {
                bind(self.user, context, region.rank, region.into(), start, len, key_at)
            }),
        )?;
        Ok(key)
    }

    fn unbind(&self, context: usize, region: PeerRegion, key: Key) {
        if let Some(unbind) = self.unbind {
            unbind(self.user, context, region.rank, region.into(), key);
        }
    }
}
