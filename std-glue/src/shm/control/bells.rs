//! Each local endpoint's bell, and the futex or the doorbell that it sleeps on. Endpoints have their
//! local numbers here.
#![allow(unsafe_code)]

use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, fence};
use std::time::Duration;

use rustix::thread::futex;
use standpipe_core::port::{self, Bell, Reasons};

use super::Control;
use crate::shm::{Doorbell, random};
use crate::{JobError, Result};

impl Control {
    /// Prepares this process to ring doorbells, and returns the job's id in the doorbells' names.
    pub(in crate::shm) fn use_doorbells(&self) -> Result<u64> {
        let failed = |error: &io::Error| JobError::system("make a socket")(error.kind());
        self.ringer.get_or_init(Doorbell::unbound).as_ref().map_err(failed)?;
        let own = random().max(1);
        // Relaxed: `set_sleeps_on_doorbell` publishes the id.
        Ok(self.header().doorbells.compare_exchange(0, own, Relaxed, Relaxed).err().unwrap_or(own))
    }

    /// The bell of an endpoint, on a host of `endpoints`.
    pub(in crate::shm) fn bell(&self, endpoint: usize, endpoints: usize) -> Bell<'_> {
        let block = self.endpoint_block(endpoint);
        Bell::new(&block.state, &block.callers[..endpoints.div_ceil(32)])
    }

    pub(super) fn ring_all(&self) {
        for endpoint in 0..self.contexts() * self.local.count() {
            if self.bell(endpoint, 0).ring(Reasons::PRESENCE) {
                self.wake(endpoint);
            }
        }
    }

    /// Sets whether an endpoint is woken at its doorbell or at its futex. The endpoint must then
    /// check its bell once more.
    pub(in crate::shm) fn set_sleeps_on_doorbell(&self, endpoint: usize, is_on_doorbell: bool) {
        self.endpoint_block(endpoint).sleeps_on_doorbell.store(is_on_doorbell.into(), Release);
        // Pairs with the fence in `wake`: either the waker sees the flag, or the sleeper's next
        // check sees the bell rung.
        fence(SeqCst);
    }

    pub(in crate::shm) fn wake(&self, endpoint: usize) {
        // Orders the ringer's read of the bell before the read of the flag. Pairs with the fence in
        // `set_sleeps_on_doorbell`.
        fence(SeqCst);
        if self.endpoint_block(endpoint).sleeps_on_doorbell.load(Acquire) != 0 {
            let doorbells = self.header().doorbells.load(Relaxed);
            let ringer = self.ringer.get_or_init(Doorbell::unbound);
            return ringer.iter().for_each(|ringer| ringer.ring(doorbells, endpoint));
        }
        // The wake fails only for a bad address.
        let _ =
            futex::wake(futex_word(&self.endpoint_block(endpoint).state), futex::Flags::empty(), 1);
    }

    pub(in crate::shm) fn sleep(bell: Bell<'_>, at_most: Option<Duration>) {
        let timeout = at_most.and_then(|time| time.try_into().ok());
        // Every way of returning is a wake-up, after which the caller looks again.
        let _ = futex::wait(
            futex_word(bell.state()),
            futex::Flags::empty(),
            Bell::ASLEEP,
            timeout.as_ref(),
        );
    }
}

fn futex_word(word: &port::AtomicU32) -> &AtomicU32 {
    // SAFETY: on Linux the core's atomic is the processor's, so the two can share a word.
    unsafe { AtomicU32::from_ptr(word.as_ptr()) }
}
