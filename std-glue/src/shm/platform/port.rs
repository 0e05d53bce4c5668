//! The core's platform on Linux: futexes, `membarrier` and the job's file.
#![allow(unsafe_code)]

use std::ptr::{self, NonNull};
use std::time::Duration;
use std::{panic, thread};

use rustix::thread::{MembarrierCommand, membarrier};
use rustix::time::ClockId;
use standpipe_core::internal::registration_table::Watchers;
use standpipe_core::port::{Bell, Generations, LanePool, Neighbours, Network, Platform, Route};
use standpipe_core::{Life, Presence};

use super::{LinuxPlatform, PANIC_STATUS, RankKind, nanoseconds};
use crate::shm::Control;

impl LinuxPlatform {
    /// The count at the front of a rank's registration table, if that is mapped here.
    pub fn watchers(&self, rank: usize) -> Option<&Watchers> {
        // SAFETY: the table is aligned, all atomics, and mapped for as long as `self` lives.
        self.registration_table(rank).map(|table| unsafe { table.cast().as_ref() })
    }

    /// Ends this process, as `rank` has aborted the job.
    fn exit(&self, rank: usize, status: u8) -> ! {
        if let Some(network) = self.network().filter(|_| !self.fork_generation.is_inherited()) {
            network.spread_abort(rank, status);
        }
        (self.exit)(status)
    }
}

// SAFETY: `FileLayout` gives each direction of each pair, and each rank's segment, room of its own in
// a new file that cannot shrink. All ranks have agreed on it, and each joins once, so every epoch
// is zero. The mapping lives as long as `self`.
unsafe impl Platform for LinuxPlatform {
    fn route(&self, from: usize, to: usize, _epoch: u32) -> Route {
        if self.is_remote(to % self.setup.ranks) {
            return Route::Link;
        }
        let [from, to] = [from, to].map(|endpoint| self.control.local_endpoint(endpoint));
        self.lanes.route(from, to)
    }

    fn lane_pool(&self) -> Option<LanePool<'_>> {
        Some(self.lanes.pool())
    }

    fn bell(&self, endpoint: usize) -> Bell<'_> {
        self.local_bell(self.control.local_endpoint(endpoint))
    }

    fn call(&self, from: usize, to: usize) {
        let [from, to] = [from, to].map(|endpoint| self.control.local_endpoint(endpoint));
        if self.local_bell(to).call(from) {
            self.control.wake(to);
        }
    }

    fn caller(&self, bit: usize) -> usize {
        self.control.job_endpoint(bit)
    }

    fn wake(&self, endpoint: usize) {
        self.control.wake(self.control.local_endpoint(endpoint));
    }

    fn nudge(&self, rank: usize) {
        let Some(index) = self.index_of(rank) else { return };
        (index..self.local_endpoints())
            .step_by(self.control.local().count())
            .filter(|&local| self.local_bell(local).nudge())
            .for_each(|local| self.control.wake(local));
    }

    fn wake_watchers(&self, rank: usize) {
        if self.watchers(rank).is_some_and(Watchers::any_context) {
            self.nudge(rank);
        }
        self.sleepers(rank).inspect(|it| it.wake_all());
    }

    fn sleep(&self, bell: Bell<'_>, nanoseconds: Option<u64>) {
        for context in (0..self.doorbells.len()).filter(|&it| self.doorbells[it].get().is_some()) {
            if ptr::eq(self.local_bell(self.own_endpoint(context)).state(), bell.state()) {
                self.set_sleeps_on_doorbell(context, false);
            }
        }
        let limits = [nanoseconds.map(Duration::from_nanos), self.liveness_interval()];
        Control::sleep(bell, limits.into_iter().flatten().min());
        self.patrol();
    }

    fn give_way(&self) {
        let began = self.now();
        thread::yield_now();
        self.control.yield_pause().note_yield(began, self.now(), self.ranks_per_core);
    }

    fn is_giving_way_cheap(&self) -> bool {
        !self.control.yield_pause().is_on(|| self.now())
    }

    fn now(&self) -> u64 {
        nanoseconds(ClockId::Monotonic)
    }

    fn has_system_barrier(&self) -> bool {
        self.has_barrier
    }

    fn system_barrier(&self) {
        // After registration, `membarrier` fails only for a lack of kernel memory, which passes.
        while membarrier(MembarrierCommand::GlobalExpedited) == Err(rustix::io::Errno::NOMEM) {}
    }

    fn segment(&self, rank: usize) -> Option<NonNull<u8>> {
        self.index_of(rank).map(|index| self.mapping.at(self.layout.segment(index)))
    }

    fn next_mapped(&self, rank: usize) -> Option<usize> {
        self.near.next(rank)
    }

    fn segment_view(&self) -> Option<NonNull<u8>> {
        Some(self.own_segment.view())
    }

    fn back(&self, offset: u64, len: u64) -> bool {
        !self.fork_generation.is_inherited()
            && self
                .own_segment
                .back(self.control.descriptor(), (offset, len), || self.lanes.margin())
    }

    fn unback(&self, offset: u64, len: u64) {
        if !self.fork_generation.is_inherited() {
            self.own_segment.unback(self.control.descriptor(), offset, len);
        }
    }

    fn generations(&self, rank: usize) -> Option<&Generations> {
        self.index_of(rank).map(|index| self.control.generations(index))
    }

    fn note_loss(&self, _rank: usize) {
        crate::window::note_other_loss();
    }

    fn check_life(&self, rank: usize) {
        self.check_rank(rank);
    }

    fn check_lives(&self) {
        self.check_alarmed_ranks();
    }

    fn neighbours(&self) -> Option<&dyn Neighbours> {
        Some(self)
    }

    fn network(&self) -> Option<&dyn Network> {
        self.network.as_ref().map(|(network, _)| &**network as _)
    }

    fn presence(&self, rank: usize) -> Presence {
        let life = match (self.control.aborted(), &self.kind) {
            _ if self.fork_generation.is_inherited() => Life::Lost,
            (None, _) => self.control.life(rank),
            (Some(_), RankKind::Thread) => Life::Lost,
            (Some((rank, status)), _) => self.exit(rank, status),
        };
        // The last frames of a remote rank that has finished may still be on their way. A job that
        // keeps going does not need them: that one rank has finished lets the others finish.
        let is_early = life == Life::Finished && self.is_remote(rank) && !self.setup.keep_going;
        let life = if is_early { Life::Alive } else { life };
        Presence { life, epoch: 0 }
    }

    fn next_changed(&self, rank: usize) -> Option<usize> {
        if self.fork_generation.is_inherited() || self.control.aborted().is_some() {
            return (rank < self.setup.ranks).then_some(rank);
        }
        self.control.next_departed(rank)
    }

    fn patrol(&self) {
        self.check_liveness();
    }

    fn leave(&self, life: Life) {
        self.control.leave(self.setup.rank, life);
    }

    fn report(&self, context: usize, counters: &[u64]) {
        self.control.report(self.own_endpoint(context), counters);
    }

    fn handler_panicked(&self) {
        match self.kind {
            // The panic goes on to whoever started the threads, with its message.
            RankKind::Thread => _ = self.control.abort(self.setup.rank, PANIC_STATUS),
            // The panic hook has printed the message.
            _ => self.abort(PANIC_STATUS),
        }
    }

    fn abort(&self, status: u8) -> ! {
        self.control.abort(self.setup.rank, status);
        match self.kind {
            RankKind::Thread => panic::resume_unwind(Box::new(())),
            _ => self.exit(self.setup.rank, status),
        }
    }
}
