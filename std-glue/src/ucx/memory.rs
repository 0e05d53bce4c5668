//! Firehose's hooks and a context's card, on UCX.
#![allow(unsafe_code)]

use std::ptr;
use std::sync::{Arc, Mutex};

use standpipe_core::Error;
use standpipe_core::firehose::{Key, PeerRegion, Pinner, Region};
use standpipe_core::port::{Card, CardLimits, Operation};
use ucx1_sys::ucs_status_t;

use super::activity::Activity;
use super::library::Library;
use super::params::LinkParams;
use super::refusals::Refusals;
use super::worker::{Worker, lock};

/// Registers memory with UCX. Keys are UCX's handles. Only the client's cache calls the pinner, and
/// only with the pinner's own keys.
pub struct UcxPinner {
    pub library: Arc<Library>,
    /// Each context's worker, as a key works only on the endpoint that unpacked it.
    pub workers: Vec<Arc<Mutex<Worker>>>,
    pub refusals: Mutex<Refusals>,
}

fn refused(status: ucs_status_t) -> Error {
    Error::PinRefused { code: status as i32 }
}

impl Pinner for UcxPinner {
    fn pin(&self, region: Region) -> Result<Key, Error> {
        lock(&self.refusals).admit(region)?;
        // SAFETY: the cache pins only memory that is mapped.
        match unsafe { self.library.map(region.address, region.len) } {
            Ok(memory) => Ok(memory.expose_provenance()),
            Err(status) => Err(lock(&self.refusals).explain(region, status as i32)),
        }
    }

    fn unpin(&self, region: Region, key: Key) {
        // SAFETY: the cache undoes each pin once.
        unsafe { self.library.unmap(ptr::with_exposed_provenance_mut(key)) };
        lock(&self.refusals).unpinned(region);
    }

    fn export(&self, _: usize, _: Region, key: Key, into: &mut [u8]) -> Result<usize, Error> {
        // SAFETY: the cache exports only what is pinned.
        unsafe { self.library.pack(ptr::with_exposed_provenance_mut(key), into) }.map_err(refused)
    }

    fn bind(&self, context: usize, region: PeerRegion, exported: &[u8]) -> Result<Key, Error> {
        let key = lock(&self.workers[context]).unpack(region.rank, exported);
        key.map(|key| key.expose_provenance()).map_err(refused)
    }

    fn unbind(&self, context: usize, _: PeerRegion, key: Key) {
        // SAFETY: the cache undoes each bind once, when nothing uses the key.
        unsafe { lock(&self.workers[context]).destroy(ptr::with_exposed_provenance_mut(key)) }
    }
}

pub struct UcxCard {
    pub worker: Arc<Mutex<Worker>>,
    pub activity: Arc<Activity>,
    pub limits: CardLimits,
    pub params: Arc<LinkParams>,
}

// SAFETY: an operation is reaped once its requests have ended, and `abort` waits for that. On a
// transport that registers nothing, such as TCP, it is the progress of the owner's worker that
// touches its memory. The owner closes a lost peer's endpoint before it takes that peer's grants back.
unsafe impl Card for UcxCard {
    fn limits(&self) -> CardLimits {
        self.limits
    }

    fn reaches(&self, rank: usize) -> bool {
        self.params.is_remote(rank)
            && (self.params.force_card || lock(&self.worker).has_card_to(rank))
    }

    unsafe fn post(&mut self, operation: Operation) -> bool {
        let mut worker = lock(&self.worker);
        // SAFETY: the keys are `UcxPinner`'s, and the caller vouches for the bytes.
        unsafe { worker.post(operation) };
        self.activity.note_traffic();
        true
    }

    fn reap(&mut self) -> Option<(u32, bool)> {
        lock(&self.worker).reap()
    }

    fn abort(&mut self, rank: usize) {
        lock(&self.worker).abort(rank);
    }
}
