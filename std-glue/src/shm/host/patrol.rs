//! Looks for deaths, where no launcher of ours reports them.

use std::os::unix::net::UnixStream;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::time::ClockId;
use standpipe_core::Life;
use standpipe_core::port::Setup;

use super::death_lock::DeathLock;
use super::{Host, Kind, nanoseconds};

/// How often a rank without a launcher of ours looks for a death.
const PATROL: Duration = Duration::from_millis(100);

impl Host {
    /// How long it may sleep between two looks for a death, if it has to look.
    pub fn patrol_time(&self) -> Option<Duration> {
        let watches = matches!(self.kind, Kind::Watchful) && self.control.near() > 1;
        (watches || self.lifeline().is_some()).then_some(PATROL)
    }

    /// Whether it has to look for deaths, and has not done so lately by this count.
    fn is_due(&self, next: &AtomicU64) -> bool {
        if self.patrol_time().is_none() {
            return false;
        }
        let now = nanoseconds(ClockId::MonotonicCoarse);
        // Relaxed: it only spaces out the system calls.
        let is_due = now >= next.load(Relaxed);
        if is_due {
            next.store(now + PATROL.as_nanos() as u64 / 2, Relaxed);
        }
        is_due
    }

    /// A patrol looks only at the next rank, so that it touches no page of the others.
    pub(super) fn look_at_alarmed(&self) {
        if self.is_due(&self.next_look_at_alarms) {
            let near = (0..self.setup.ranks).filter(|&rank| !self.is_far(rank));
            near.filter(|&rank| self.control.generations(rank).is_alarmed())
                .for_each(|rank| self.look_at(rank));
        }
    }

    pub(super) fn look_for_deaths(&self) {
        if !self.is_due(&self.next_patrol) {
            return;
        }
        let rank = self.setup.rank;
        let is_renewed = !self.birthplace.is_an_ancestor()
            && self.death_lock.as_ref().is_some_and(DeathLock::renew);
        if is_renewed && self.control.life(rank) == Life::Lost {
            self.control.generations(rank).raise_alarm();
        }
        match self.lifeline() {
            Some((_, partner)) => self.look_at(partner),
            None => self.watch_next_process(),
        }
    }

    /// Tells the job if a rank's process has ended.
    pub(super) fn look_at(&self, rank: usize) {
        let has_hung_up = |(socket, partner)| {
            let mut watched = [PollFd::new(socket, PollFlags::RDHUP)];
            partner == rank
                && poll(&mut watched, Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
        };
        let process = self.control.process(rank);
        if self.control.life(rank) == Life::Alive
            && (self.lifeline().is_some_and(has_hung_up)
                || (self.attach.can_name(process) && process.has_exited()))
        {
            self.control.rank_ended(rank);
        }
    }

    fn watch_next_process(&self) {
        let Setup { rank, ranks, .. } = self.setup;
        let others = (1..ranks).map(|steps| (rank + steps) % ranks);
        let running = others.filter(|&rank| self.control.life(rank) == Life::Alive);
        let near = running
            .map(|rank| (rank, self.control.process(rank)))
            .filter(|it| self.attach.can_name(it.1));
        near.take_while(|(_, process)| process.has_exited())
            .for_each(|(rank, _)| self.control.rank_ended(rank));
    }

    /// The socket to watch, while the rank at its other end is running.
    fn lifeline(&self) -> Option<(&UnixStream, usize)> {
        let Kind::Joined(socket) = &self.kind else { return None };
        let partner = 1 - self.setup.rank;
        (self.control.life(partner) == Life::Alive).then_some((socket, partner))
    }
}
