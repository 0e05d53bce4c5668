//! Pinning with io_uring's registered buffers.
#![allow(unsafe_code)]

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{io, ptr};

use io_uring::IoUring;
use rustix::io::Errno;
use standpipe_core::firehose::{Budget, Key, Mode, Pinner, Region};
use standpipe_core::{Error, Limit};

use super::locking::errno_of;
use super::memlock;
use crate::error::{JobError, Result};

/// The kernel's limit on a ring's buffers.
const MOST_SLOTS: usize = 1 << 14;

/// Registers regions as the fixed buffers of a ring. A key is a `buf_index`, and fits a `u16`.
///
/// Submit `ReadFixed` and `WriteFixed` to the ring yourself, with any addresses within a pin, and
/// hold the pin until they complete. The kernel uses the pages that were mapped when it was made.
///
/// Read-only memory is refused with `EFAULT`, even for reading. Unless the ring was made with
/// `CAP_IPC_LOCK`, the memlock limit applies to the sum over all of the user's processes. A page
/// counts once for each region that has it, and a huge page counts whole. On a ring with a single
/// issuer, only that thread may pin, release or drop anything of the cache.
pub struct UringBuffers<'r> {
    ring: &'r IoUring,
    slots: usize,
    vacant: Mutex<BTreeSet<Key>>,
}

impl<'r> UringBuffers<'r> {
    /// Gives a ring that has no buffers a table of them, until this is dropped.
    ///
    /// The budget has to be in [`Mode::Regions`]. The table has a slot for each of its regions, and
    /// at most 16,384. A pin that finds it full fails with [`Limit::Registrations`].
    pub fn new(ring: &'r IoUring, budget: &Budget) -> Result<Self> {
        if budget.mode != Mode::Regions {
            return Err(Error::InvalidSetup("io_uring's buffers need Mode::Regions").into());
        }
        let slots = budget.total().regions.clamp(1, MOST_SLOTS);
        let registered = ring.submitter().register_buffers_sparse(slots as u32);
        registered.map_err(JobError::system("give the ring a table of buffers"))?;
        Ok(Self { ring, slots, vacant: Mutex::new((0..slots).collect()) })
    }

    fn vacant(&self) -> MutexGuard<'_, BTreeSet<Key>> {
        self.vacant.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Registers a slot's buffer. No bytes at address zero empty the slot.
    fn set(&self, slot: Key, address: usize, len: usize) -> io::Result<()> {
        let buffer =
            libc::iovec { iov_base: ptr::with_exposed_provenance_mut(address), iov_len: len };
        // SAFETY: the kernel checks the range, and keeps its pages alive by itself. It touches them
        // only for a submission, which is unsafe to make.
        unsafe { self.ring.submitter().register_buffers_update(slot as u32, &[buffer], None) }
    }
}

impl Pinner for UringBuffers<'_> {
    fn pin(&self, region: Region) -> Result<Key, Error> {
        let full = Error::Exhausted { limit: Limit::Registrations, capacity: self.slots };
        let slot = self.vacant().pop_first().ok_or(full)?;
        if let Err(error) = self.set(slot, region.address, region.len) {
            self.vacant().insert(slot);
            let errno = errno_of(&error);
            return Err(memlock::refusal(errno, errno == Errno::NOMEM));
        }
        Ok(slot)
    }

    fn unpin(&self, _: Region, slot: Key) {
        if slot < self.slots {
            // If this fails, the slot's next pin replaces the buffer.
            let _ = self.set(slot, 0, 0);
            self.vacant().insert(slot);
        }
    }
}

impl Drop for UringBuffers<'_> {
    fn drop(&mut self) {
        let _ = self.ring.submitter().unregister_buffers();
    }
}
