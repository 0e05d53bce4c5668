//! Each endpoint's bell, and the futex or the doorbell that it sleeps on.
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
    /// What the contexts' doorbells are named after.
    pub(in crate::shm) fn use_doorbells(&self) -> Result<u64> {
        let failed = |error: &io::Error| JobError::system("make a socket")(error.kind());
        self.knocker.get_or_init(Doorbell::unnamed).as_ref().map_err(failed)?;
        let own = random().max(1);
        // Relaxed: `expect_knock` publishes it.
        Ok(self.header().doorbells.compare_exchange(0, own, Relaxed, Relaxed).err().unwrap_or(own))
    }

    /// The bell of an endpoint, in a job with that many.
    pub(in crate::shm) fn bell(&self, endpoint: usize, endpoints: usize) -> Bell<'_> {
        let station = self.station(endpoint);
        Bell::new(&station.state, &station.callers[..endpoints.div_ceil(32)])
    }

    pub(super) fn ring_all(&self) {
        for endpoint in 0..self.contexts() * self.ranks {
            if self.bell(endpoint, 0).ring(Reasons::PRESENCE) {
                self.wake(endpoint);
            }
        }
    }

    /// Says how an endpoint's next sleep ends. It then looks at its bell once more.
    pub(in crate::shm) fn expect_knock(&self, endpoint: usize, is_expected: bool) {
        self.station(endpoint).expects_knock.store(is_expected.into(), Release);
        // Its partner is the fence in `wake`: that sees this, or the look sees the ringing.
        fence(SeqCst);
    }

    pub(in crate::shm) fn wake(&self, endpoint: usize) {
        // Follows the ringer's look at the bell. Its partner is the fence in `expect_knock`.
        fence(SeqCst);
        if self.station(endpoint).expects_knock.load(Acquire) != 0 {
            let doorbells = self.header().doorbells.load(Relaxed);
            let knocker = self.knocker.get_or_init(Doorbell::unnamed);
            return knocker.iter().for_each(|knocker| knocker.ring(doorbells, endpoint));
        }
        // It fails only for a bad address.
        let _ = futex::wake(futex_word(&self.station(endpoint).state), futex::Flags::empty(), 1);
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
