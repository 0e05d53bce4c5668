//! What wakes a window's context that sleeps on a [`Readiness`](crate::Readiness).

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rustix::event::epoll;

use super::hooks::Hooks;
use super::nap::NAP;

pub struct WindowWakeups {
    hooks: Arc<Hooks>,
    context: usize,
    /// The doorbell's descriptor is in the epoll set. Relaxed: only the context's owner arms.
    hears_rings: AtomicBool,
}

impl WindowWakeups {
    pub fn new(hooks: Arc<Hooks>, context: usize) -> Self {
        let hears_rings = hooks.rings().is_some().into();
        Self { hooks, context, hears_rings }
    }

    /// The descriptors that the epoll set starts with.
    pub fn sources(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.hooks.alarm(self.context).into_iter().chain(self.hooks.rings())
    }

    /// Takes the wake-ups that have come. If no ring can be heard, it gives the longest nap.
    pub fn prepare(&self, events: BorrowedFd<'_>) -> Option<Duration> {
        // A doorbell that has failed may stay readable, so it leaves the set until it works again.
        let is_working = self.hooks.take_wakeups(self.context).is_ok();
        if let Some(rings) = self.hooks.rings()
            && is_working != self.hears_rings.load(Relaxed)
            && watch(events, rings, is_working).is_ok()
        {
            self.hears_rings.store(is_working, Relaxed);
        }
        (!self.hears_rings.load(Relaxed)).then_some(NAP)
    }
}

fn watch(events: BorrowedFd<'_>, source: BorrowedFd<'_>, is_on: bool) -> io::Result<()> {
    if is_on {
        epoll::add(events, source, epoll::EventData::new_u64(0), epoll::EventFlags::IN)?;
    } else {
        epoll::delete(events, source)?;
    }
    Ok(())
}
