//! Checks whether peers' processes are alive, where no launcher of ours reports their deaths.

use std::os::unix::net::UnixStream;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::time::ClockId;
use standpipe_core::Life;

use super::{LinuxPlatform, RankKind, nanoseconds};

/// How often a rank without a launcher of ours looks for a death.
const LIVENESS_INTERVAL: Duration = Duration::from_millis(100);

impl LinuxPlatform {
    /// The longest that this rank may sleep between two liveness checks, or `None` if it makes
    /// none.
    pub fn liveness_interval(&self) -> Option<Duration> {
        let watches =
            matches!(self.kind, RankKind::UnderOtherLauncher) && self.control.local().count() > 1;
        (watches || self.peer_socket().is_some()).then_some(LIVENESS_INTERVAL)
    }

    /// Whether a liveness check is due by the time in `next`, which is then moved on.
    fn is_due(&self, next: &AtomicU64) -> bool {
        if self.liveness_interval().is_none() {
            return false;
        }
        let now = nanoseconds(ClockId::MonotonicCoarse);
        // Relaxed: the time only spaces out the system calls.
        let is_due = now >= next.load(Relaxed);
        if is_due {
            next.store(now + LIVENESS_INTERVAL.as_nanos() as u64 / 2, Relaxed);
        }
        is_due
    }

    /// Checks every local rank whose alarm is raised. The periodic check covers only the next rank.
    pub(super) fn check_alarmed_ranks(&self) {
        if self.is_due(&self.next_alarm_check) {
            (self.near.iter())
                .filter(|&rank| self.control.may_have_died(rank))
                .for_each(|rank| self.check_rank(rank));
        }
    }

    pub(super) fn check_liveness(&self) {
        if !self.is_due(&self.next_liveness_check) {
            return;
        }
        let rank = self.setup.rank;
        let is_renewed = !self.fork_generation.is_inherited()
            && self.robust_mutexes.iter().filter(|it| it.renew()).count() != 0;
        if is_renewed && self.control.life(rank) == Life::Lost {
            self.control.generations(self.index).raise_alarm();
        }
        match self.peer_socket() {
            Some((_, peer)) => self.check_rank(peer),
            None => self.watch_next_process(),
        }
    }

    /// Tells the job if a rank's process has ended.
    pub(super) fn check_rank(&self, rank: usize) {
        let has_hung_up = |(socket, peer)| {
            let mut watched = [PollFd::new(socket, PollFlags::RDHUP)];
            peer == rank
                && poll(&mut watched, Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
        };
        let process = self.control.process(rank);
        if self.control.life(rank) == Life::Alive
            && (self.peer_socket().is_some_and(has_hung_up)
                || (self.attach.can_name(process) && process.has_exited()))
        {
            self.control.rank_ended(rank);
        }
    }

    fn watch_next_process(&self) {
        let host = self.control.local();
        let others =
            (1..host.count()).map(|steps| host.rank_at((self.index + steps) % host.count()));
        let running = others.filter(|&rank| self.control.life(rank) == Life::Alive);
        let local = running
            .map(|rank| (rank, self.control.process(rank)))
            .filter(|it| self.attach.can_name(it.1));
        local
            .take_while(|(_, process)| process.has_exited())
            .for_each(|(rank, _)| self.control.rank_ended(rank));
    }

    /// The socket to watch, while the rank at its other end is running.
    fn peer_socket(&self) -> Option<(&UnixStream, usize)> {
        let RankKind::OverSocket(socket) = &self.kind else { return None };
        let peer = 1 - self.setup.rank;
        (self.control.life(peer) == Life::Alive).then_some((socket, peer))
    }
}
