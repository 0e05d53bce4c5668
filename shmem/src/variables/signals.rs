//! Keeps signal handlers from running.

use std::mem::MaybeUninit;
use std::ptr;

/// Blocks the calling thread's signals until it is dropped, on that thread.
pub struct BlockedSignals {
    previous: libc::sigset_t,
}

impl BlockedSignals {
    pub fn all() -> Self {
        let (mut all, mut previous) = (MaybeUninit::zeroed(), MaybeUninit::zeroed());
        // SAFETY: a set is valid as any bytes, and both outlive the calls.
        unsafe {
            libc::sigfillset(all.as_mut_ptr());
            libc::pthread_sigmask(libc::SIG_BLOCK, all.as_ptr(), previous.as_mut_ptr());
            Self { previous: previous.assume_init() }
        }
    }
}

impl Drop for BlockedSignals {
    fn drop(&mut self) {
        // SAFETY: it only reads the set.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.previous, ptr::null_mut()) };
    }
}
