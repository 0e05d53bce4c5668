//! A descriptor that says when a context has something to do.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::Arc;
use std::time::Duration;

use rustix::event::epoll;
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};
use standpipe_core::port::Platform;
use standpipe_core::{Context, Error};

use crate::shm::{Doorbell, LinuxPlatform};
use crate::{Job, JobError, Result};

/// A descriptor for `epoll` or an executor. Once armed, it becomes readable when its context has to
/// be polled.
///
/// Poll the context, then [`arm`](Readiness::arm) this, and wait for it only if that says so. Any
/// other call on the context undoes the arming, except a read of this rank's own memory. To wait for
/// a signal or an atomic, read its word between the arming and the wait.
pub struct Readiness {
    events: OwnedFd,
    /// A timer for the events that wake nobody: a card's completions, and deaths that need a
    /// liveness check.
    timer: OwnedFd,
    doorbell: Doorbell,
    platform: Arc<LinuxPlatform>,
    context: usize,
}

impl Job {
    /// A descriptor for one of this job's contexts.
    pub fn readiness<S: 'static>(&self, context: &Context<'_, S>) -> Result<Readiness> {
        if !std::ptr::addr_eq(context.client(), &**self) {
            return Err(Error::ForeignHandle.into());
        }
        let (platform, context) = (self.platform.clone(), context.endpoint().context);
        let doorbell = platform.doorbell(context)?;
        let open = || -> io::Result<_> {
            let events = epoll::create(epoll::CreateFlags::CLOEXEC)?;
            let timer = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
            for source in
                [timer.as_fd(), doorbell.as_fd()].into_iter().chain(platform.traffic_fd(context))
            {
                epoll::add(&events, source, epoll::EventData::new_u64(0), epoll::EventFlags::IN)?;
            }
            Ok((events, timer))
        };
        let (events, timer) = open().map_err(JobError::system("make a context's descriptor"))?;
        Ok(Readiness { events, timer, doorbell, platform, context })
    }
}

impl Readiness {
    /// Polls once more, and says whether to wait for the descriptor. If not, something has happened:
    /// look at what you are waiting for, and poll again.
    ///
    /// # Panics
    /// If `context` is not the one that this descriptor was made for.
    #[must_use]
    pub fn arm<S: 'static>(&self, context: &mut Context<'_, S>) -> bool {
        self.arm_for(context, true)
    }

    pub(crate) fn arm_for<S: 'static>(
        &self,
        context: &mut Context<'_, S>,
        watches_memory: bool,
    ) -> bool {
        let (own, place) = ((self.platform.setup().rank, self.context), context.endpoint());
        assert_eq!((place.rank, place.context), own, "a descriptor serves one context");
        self.doorbell.drain();
        self.platform.patrol();
        self.platform.set_sleeps_on_doorbell(self.context, true);
        let most = [context.arm(watches_memory), self.platform.liveness_interval()]
            .into_iter()
            .flatten()
            .min();
        if most == Some(Duration::ZERO) {
            return false;
        }
        // Zero stops the timer. Either way the timer is not readable until it runs out anew.
        let it_value = most.and_then(|time| time.try_into().ok()).unwrap_or_default();
        let once = Itimerspec { it_interval: Timespec::default(), it_value };
        timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &once).is_ok()
    }
}

impl AsFd for Readiness {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.events.as_fd()
    }
}

impl AsRawFd for Readiness {
    fn as_raw_fd(&self) -> RawFd {
        self.events.as_raw_fd()
    }
}
