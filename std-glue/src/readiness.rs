//! A descriptor that says when a context has something to do.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::Arc;
use std::time::Duration;
use std::{io, ptr};

use rustix::event::epoll;
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};
use standpipe_core::port::Platform;
use standpipe_core::{Client, Context, Error};

use crate::shm::{Doorbell, LinuxPlatform};
use crate::window::WindowWakeups;
use crate::{Job, JobError, Result};

/// A descriptor for `epoll` or an executor. Once armed, it becomes readable when its context has to
/// be polled.
///
/// Poll the context, then [`arm`](Readiness::arm) this, and wait for it only if that says so. Any
/// other call on the context undoes the arming, except a read of this rank's own memory. To wait for
/// a signal or an atomic, read its word between the arming and the wait.
pub struct Readiness {
    events: OwnedFd,
    /// A timer for the events that wake nobody: a card's completions, deaths that need a liveness
    /// check, heartbeats, and frames in a window without a doorbell.
    timer: OwnedFd,
    wakeups: Wakeups,
    /// The address of the context's client, which cannot move while that is open, and its index.
    owner: (usize, usize),
}

enum Wakeups {
    Job { doorbell: Doorbell, platform: Arc<LinuxPlatform> },
    Window(WindowWakeups),
}

impl Job {
    /// A descriptor for one of this job's contexts.
    pub fn readiness<S: 'static>(&self, context: &Context<'_, S>) -> Result<Readiness> {
        let owner @ (_, index) = owner_in(self, context)?;
        let (doorbell, platform) = (self.platform.doorbell(index)?, self.platform.clone());
        Readiness::new(Wakeups::Job { doorbell, platform }, owner)
    }
}

fn owner_in<S: 'static>(client: &Client<'_>, context: &Context<'_, S>) -> Result<(usize, usize)> {
    if !ptr::addr_eq(context.client(), client) {
        return Err(Error::ForeignHandle.into());
    }
    Ok(owner_of(context))
}

fn owner_of<S: 'static>(context: &Context<'_, S>) -> (usize, usize) {
    (ptr::from_ref(context.client()).addr(), context.endpoint().context)
}

impl Readiness {
    pub(crate) fn of_window<S: 'static>(
        client: &Client<'_>,
        context: &Context<'_, S>,
        wakeups: WindowWakeups,
    ) -> Result<Self> {
        Self::new(Wakeups::Window(wakeups), owner_in(client, context)?)
    }

    fn new(wakeups: Wakeups, owner: (usize, usize)) -> Result<Self> {
        let open = || -> io::Result<_> {
            let events = epoll::create(epoll::CreateFlags::CLOEXEC)?;
            let timer = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
            let mut sources = vec![timer.as_fd()];
            match &wakeups {
                Wakeups::Job { doorbell, platform } => sources
                    .extend([doorbell.as_fd()].into_iter().chain(platform.traffic_fd(owner.1))),
                Wakeups::Window(window) => sources.extend(window.sources()),
            }
            for source in sources {
                epoll::add(&events, source, epoll::EventData::new_u64(0), epoll::EventFlags::IN)?;
            }
            Ok((events, timer))
        };
        let (events, timer) = open().map_err(JobError::system("make a context's descriptor"))?;
        Ok(Self { events, timer, wakeups, owner })
    }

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
        assert!(owner_of(context) == self.owner, "a descriptor serves one context");
        let limits = match &self.wakeups {
            Wakeups::Job { doorbell, platform } => {
                doorbell.drain();
                platform.patrol();
                platform.set_sleeps_on_doorbell(self.owner.1, true);
                [context.arm(watches_memory), platform.liveness_interval()]
            }
            Wakeups::Window(window) => [window.prepare(self.as_fd()), context.arm(watches_memory)],
        };
        let most = limits.into_iter().flatten().min();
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
