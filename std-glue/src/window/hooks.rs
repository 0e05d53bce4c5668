//! A window's hooks on Linux.

use std::os::fd::OwnedFd;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{io, thread};

use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};
use standpipe_core::port::{Bell, WindowHooks};

use super::Doorbell;

/// The longest that a side without a doorbell sleeps between two looks.
const NAP: Duration = Duration::from_micros(200);

/// The [`WindowHooks`] of a Linux program. [`Window::into_agent_parts`](super::Window::into_agent_parts)
/// makes them.
pub struct Hooks {
    doorbell: Box<dyn Doorbell>,
    /// For each context, once the agent has said how many there are.
    alarms: OnceLock<Vec<OwnedFd>>,
    start: Instant,
    exit: fn(u8) -> !,
}

impl Hooks {
    pub(super) fn new(doorbell: Box<dyn Doorbell>, exit: fn(u8) -> !) -> Self {
        Self { doorbell, alarms: OnceLock::new(), start: Instant::now(), exit }
    }

    pub(super) fn make_alarms(&self, contexts: usize) -> io::Result<()> {
        let alarms =
            (0..contexts).map(|_| eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK));
        let alarms = alarms.collect::<Result<_, _>>()?;
        self.alarms.get_or_init(|| alarms);
        Ok(())
    }

    fn alarm(&self, context: usize) -> Option<&OwnedFd> {
        self.alarms.get()?.get(context)
    }
}

impl WindowHooks for Hooks {
    fn ring(&self) {
        self.doorbell.ring();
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
        let rings = self.doorbell.descriptor();
        let limits = [nanoseconds.map(Duration::from_nanos), rings.is_none().then_some(NAP)];
        let most = limits.into_iter().flatten().min().and_then(|time| time.try_into().ok());
        let watched = [PollFd::new(alarm, PollFlags::IN)].into_iter();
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

    fn give_way(&self) {
        thread::yield_now();
    }
}
