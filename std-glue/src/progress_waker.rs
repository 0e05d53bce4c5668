//! Wakes and stops the thread of a context's background progress.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};
use standpipe_core::port::Server;

/// How others get the attention of a context's thread.
///
/// The waker and the thread each write their own flag and then read the other's, so every access is
/// sequentially consistent.
#[derive(Default)]
pub struct ProgressWaker {
    event: OnceLock<OwnedFd>,
    is_alerted: AtomicBool,
    is_asleep: AtomicBool,
    is_stopping: AtomicBool,
}

impl Server for ProgressWaker {
    fn alert(&self) {
        self.is_alerted.store(true, SeqCst);
        if let Some(event) = self.event.get().filter(|_| self.is_asleep.swap(false, SeqCst)) {
            // The write fails only if the eventfd's count is full, which wakes the thread too.
            let _ = rustix::io::write(event, &1_u64.to_ne_bytes());
        }
    }

    fn may_suspend(&self) -> bool {
        false
    }
}

impl ProgressWaker {
    /// Resets the waker. Call this before each start of the thread.
    pub fn prepare(&self) -> io::Result<StopGuard<'_>> {
        if self.event.get().is_none() {
            let event = eventfd(0, EventfdFlags::CLOEXEC)?;
            self.event.get_or_init(|| event);
        }
        self.is_stopping.store(false, SeqCst);
        Ok(StopGuard(self))
    }

    /// Clears the alert for one more turn of the thread. Returns `false` if the thread has to stop.
    pub fn begin_turn(&self) -> bool {
        self.is_alerted.store(false, SeqCst);
        !self.is_stopping.load(SeqCst)
    }

    /// Sleeps until an alert, `traffic` or the timeout. Returns `true` if an alert ended the sleep.
    pub fn sleep(&self, traffic: Option<BorrowedFd<'_>>, most: Option<Duration>) -> bool {
        self.is_asleep.store(true, SeqCst);
        if let Some(event) = self.event.get().filter(|_| !self.is_alerted.load(SeqCst)) {
            let traffic = traffic.map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN));
            let mut watched =
                Vec::from_iter([PollFd::new(event, PollFlags::IN)].into_iter().chain(traffic));
            // Every way of returning is a wake-up, after which the thread looks again.
            let _ = poll(&mut watched, most.and_then(|time| time.try_into().ok()).as_ref());
            if !watched[0].revents().is_empty() {
                let _ = rustix::io::read(event, &mut [0; 8]);
            }
        }
        !self.is_asleep.swap(false, SeqCst)
    }
}

/// Stops the thread when it is dropped.
pub struct StopGuard<'a>(&'a ProgressWaker);

impl Drop for StopGuard<'_> {
    fn drop(&mut self) {
        self.0.is_stopping.store(true, SeqCst);
        self.0.alert();
    }
}
