//! A window's hooks on Linux.

use std::fs::File;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};
use std::{io, thread};

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use standpipe_core::Error;
use standpipe_core::port::{AtomicU32, Bell, WindowHooks};

use super::loss::Losses;
use super::memory::FileRange;
use super::nap::{self, NAP};
use super::ordinary::is_ordinary_memory;
use super::packets::{self, Arrivals, Link};
use super::{Channel, Doorbell};

/// The [`WindowHooks`] of a Linux program. [`Window::into_agent_parts`](super::Window::into_agent_parts)
/// makes them.
pub struct Hooks {
    doorbell: Box<dyn Doorbell>,
    link: Option<Box<Link>>,
    /// For each context, once the agent has said how many there are.
    alarms: OnceLock<Vec<OwnedFd>>,
    /// A job's. An [`Agent`](standpipe_core::port::Agent) reports its losses itself.
    losses: Option<Arc<Losses>>,
    start: Instant,
    exit: fn(u8) -> !,
    is_ordinary_memory: bool,
}

impl Hooks {
    pub(super) fn new(doorbell: Box<dyn Doorbell>, exit: fn(u8) -> !) -> Self {
        Self {
            doorbell,
            link: None,
            alarms: OnceLock::new(),
            losses: None,
            start: Instant::now(),
            exit,
            is_ordinary_memory: false,
        }
    }

    /// For a window that is a mapping of this file.
    pub(super) fn on_file(self, file: &File) -> Self {
        // A poll of ordinary memory calls no hook, and so could not repeat a ring.
        let is_ordinary_memory = is_ordinary_memory(file) && !self.doorbell.needs_retries();
        Self { is_ordinary_memory, ..self }
    }

    pub(super) fn reporting_to(self, losses: Arc<Losses>) -> Self {
        Self { losses: Some(losses), ..self }
    }

    /// Has a channel carry the window, if there is one.
    pub(super) fn over(
        self,
        channel: Option<Arc<dyn Channel>>,
        memory: &Arc<FileRange>,
        is_host: bool,
    ) -> Self {
        let Some(channel) = channel else { return self };
        let link = Some(packets::link(is_host, channel.clone(), memory.clone()));
        Self { doorbell: Box::new(Arrivals(channel)), link, is_ordinary_memory: false, ..self }
    }

    /// Lets the link act. Packets that it takes can be for any context, and no longer end a sleep.
    fn with_link(&self, act: impl FnOnce(&Link)) {
        let Some(link) = &self.link else { return };
        act(link);
        if link.hooks().take_news() {
            self.contexts().for_each(|context| self.wake(context));
        }
    }

    pub(super) fn make_alarms(&self, contexts: usize) -> io::Result<()> {
        let alarms =
            (0..contexts).map(|_| eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK));
        let alarms = alarms.collect::<Result<_, _>>()?;
        self.alarms.get_or_init(|| alarms);
        Ok(())
    }

    /// The contexts that can be woken: none before the alarms are made.
    fn contexts(&self) -> Range<usize> {
        0..self.alarms.get().map_or(0, Vec::len)
    }

    /// What becomes readable when this side wakes a context.
    pub(super) fn alarm(&self, context: usize) -> Option<BorrowedFd<'_>> {
        self.alarms.get()?.get(context).map(OwnedFd::as_fd)
    }

    /// What becomes readable when the other side has rung.
    pub(super) fn rings(&self) -> Option<BorrowedFd<'_>> {
        self.doorbell.descriptor()
    }

    /// For a context that is about to poll, and then to sleep outside the runtime: quietens both of
    /// those descriptors. It fails if the doorbell does.
    pub(super) fn take_wakeups(&self, context: usize) -> io::Result<()> {
        if let Some(alarm) = self.alarm(context) {
            let _ = rustix::io::read(alarm, &mut [0; 8]);
        }
        let Some(rings) = self.rings() else { return Ok(()) };
        if poll(&mut [PollFd::new(&rings, PollFlags::IN)], Some(&Timespec::default()))? != 0 {
            self.doorbell.acknowledge()?;
            // The ring may have been for any context.
            self.contexts().filter(|&other| other != context).for_each(|other| self.wake(other));
        }
        Ok(())
    }
}

impl WindowHooks for Hooks {
    fn ring(&self) {
        self.doorbell.ring();
        self.with_link(Link::ring);
    }

    fn clean(&self, lines: &[AtomicU32]) {
        self.with_link(|link| link.clean(lines));
    }

    fn invalidate(&self, lines: &[AtomicU32]) {
        self.doorbell.retry();
        self.with_link(|link| link.invalidate(lines));
    }

    fn retry_after(&self) -> Option<u64> {
        match &self.link {
            Some(link) => link.retry_after(),
            None => self.doorbell.retry().map(|time| time.as_nanos() as u64),
        }
    }

    fn shares_memory(&self) -> bool {
        self.link.is_none()
    }

    fn abort(&self, status: u8) -> ! {
        (self.exit)(status)
    }

    fn now(&self) -> u64 {
        self.start.elapsed().as_nanos() as u64
    }

    fn sleep(&self, context: usize, bell: Bell<'_>, nanoseconds: Option<u64>) -> bool {
        // Relaxed: whoever changes it next sets off the alarm.
        let Some(alarm) =
            self.alarm(context).filter(|_| bell.state().load(Relaxed) == Bell::ASLEEP)
        else {
            return false;
        };
        let rings = self.rings();
        if rings.is_none() && nap::is_put_off() {
            return false;
        }
        let nanoseconds = nanoseconds.into_iter().chain(self.retry_after()).min();
        let limits = [nanoseconds.map(Duration::from_nanos), rings.is_none().then_some(NAP)];
        let most = limits.into_iter().flatten().min().and_then(|time| time.try_into().ok());
        let watched = [PollFd::new(&alarm, PollFlags::IN)].into_iter();
        let mut watched = Vec::from_iter(
            watched.chain(rings.map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN))),
        );
        // Every way of returning is a wake-up, after which the caller looks again.
        let _ = poll(&mut watched, most.as_ref());
        let _ = rustix::io::read(alarm, &mut [0; 8]);
        let has_rung = watched.get(1).is_some_and(|it| !it.revents().is_empty());
        if has_rung && self.doorbell.acknowledge().is_err() {
            thread::sleep(NAP);
        }
        has_rung
    }

    fn wake(&self, context: usize) {
        if let Some(alarm) = self.alarm(context) {
            // It fails only if its count is full, which ends a sleep too.
            let _ = rustix::io::write(alarm, &1_u64.to_ne_bytes());
        }
    }

    fn note_loss(&self, epoch: u32, fault: Option<Error>) {
        if let Some(losses) = &self.losses {
            losses.note(epoch, fault);
        }
    }

    fn give_way(&self) {
        nap::give_way();
    }

    fn is_ordinary_memory(&self) -> bool {
        self.is_ordinary_memory
    }
}
