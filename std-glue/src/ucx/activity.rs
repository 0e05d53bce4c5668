//! What a context and its progress thread tell each other about their use of the worker.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32};

use rustix::event::{EventfdFlags, eventfd};

/// There has been no traffic since the thread's last tick.
const QUIET: u8 = 0;
const BUSY: u8 = 1;
/// The thread has stopped ticking, and sleeps until a descriptor is readable.
const PARKED: u8 = 2;

/// Every access is relaxed. The thread parks with both the connections and the worker locked, and
/// traffic is noted with one of them locked, so no traffic misses a parking. News of packets is
/// noted and taken with the connections locked. The rest is only hints.
pub struct Activity {
    polls: AtomicU32,
    state: AtomicU8,
    /// The context's next poll should look at the link.
    has_news: AtomicBool,
    wakeup: OwnedFd,
}

impl Activity {
    pub fn new() -> io::Result<Self> {
        let wakeup = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        Ok(Self { polls: 0.into(), state: QUIET.into(), has_news: false.into(), wakeup })
    }

    /// Counts a poll. Only the context calls this, so a load and a store will do.
    pub fn note_poll(&self) {
        self.polls.store(self.polls().wrapping_add(1), Relaxed);
    }

    pub fn polls(&self) -> u32 {
        self.polls.load(Relaxed)
    }

    /// Keeps the thread ticking. This makes a system call only if the thread has parked.
    pub fn note_traffic(&self) {
        self.note_news();
        if self.state.load(Relaxed) != BUSY && self.state.swap(BUSY, Relaxed) == PARKED {
            self.wake_thread();
        }
    }

    pub fn note_news(&self) {
        self.has_news.store(true, Relaxed);
    }

    #[inline]
    pub fn has_news(&self) -> bool {
        self.has_news.load(Relaxed)
    }

    pub fn take_news(&self) -> bool {
        self.has_news() && self.has_news.swap(false, Relaxed)
    }

    /// Ends any parking, and says whether traffic has been noted since the last call.
    pub fn take_traffic(&self) -> bool {
        self.state.swap(QUIET, Relaxed) == BUSY
    }

    /// Also says whether traffic has been noted since it was last taken.
    pub fn park(&self) -> bool {
        self.state.swap(PARKED, Relaxed) == BUSY
    }

    pub fn wake_thread(&self) {
        // The write fails only if the descriptor is readable already.
        let _ = rustix::io::write(&self.wakeup, &1_u64.to_ne_bytes());
    }

    pub fn clear_wakeup(&self) {
        // The read fails only if there was no wake-up.
        let _ = rustix::io::read(&self.wakeup, &mut [0; 8]);
    }
}

impl AsFd for Activity {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.wakeup.as_fd()
    }
}
