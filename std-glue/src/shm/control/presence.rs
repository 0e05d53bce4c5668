//! Who has joined, who has left and how, and whether the job was aborted.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use standpipe_core::Life;
use standpipe_core::port::Generations;

use super::Control;
use super::lives::State;
use super::parts::RankBlock;
use crate::shm::attach::Process;
use crate::{JobError, Result};

impl Control {
    /// Takes a rank's place, which can be done once.
    pub(in crate::shm) fn join(&self, rank: usize) -> Result<()> {
        self.index_of(rank)?;
        (self.lives().advance(rank, State::Joined))
            .map_err(|_| JobError::Join(format!("rank {rank} has joined before")))
    }

    /// The index of a rank that wants to join.
    pub(in crate::shm) fn index_of(&self, rank: usize) -> Result<usize> {
        self.local.index_of(rank).ok_or_else(|| {
            let part = if self.has_every_rank() { "" } else { "this host's part of " };
            JobError::Join(format!("there is no rank {rank} in {part}a job of {}", self.ranks()))
        })
    }

    /// Publishes a rank's process. Call this after the rank has joined, and before it exposes
    /// anything.
    pub(in crate::shm) fn publish_process(&self, rank: usize, process: Process) {
        let Some(block) = self.rank_block(rank) else { return };
        block.process.store(process.id as u32, Relaxed);
        block.canary.store(process.canary, Relaxed);
        // Releases the id and the canary to the acquire in `process`.
        block.namespace.store(process.namespace, Release);
    }

    /// A rank's process. Its namespace is zero if it is on another host, or has yet to join.
    pub(in crate::shm) fn process(&self, rank: usize) -> Process {
        let Some(RankBlock { process, namespace, canary, .. }) = self.rank_block(rank) else {
            return Process::default();
        };
        let namespace = namespace.load(Acquire);
        Process { id: process.load(Relaxed) as i32, namespace, canary: canary.load(Relaxed) }
    }

    /// Whether a local rank's robust mutex says that the rank may have died.
    pub(in crate::shm) fn may_have_died(&self, rank: usize) -> bool {
        // Relaxed: the alarm only prompts a check.
        self.rank_block(rank).is_some_and(|it| it.alarm[0].load(Relaxed) & Generations::ALARM != 0)
    }

    pub(crate) fn life(&self, rank: usize) -> Life {
        match self.lives().state(rank) {
            State::Absent | State::Joined => Life::Alive,
            State::Finished => Life::Finished,
            State::Lost => Life::Lost,
        }
    }

    /// The lowest rank, from `from` on, that has finished or is lost.
    pub(in crate::shm) fn next_departed(&self, from: usize) -> Option<usize> {
        self.lives().next_departed(from)
    }

    /// Records how a rank left, unless it has already, and tells this host's ranks of a loss.
    pub(crate) fn leave(&self, rank: usize, life: Life) {
        let now = if life == Life::Finished { State::Finished } else { State::Lost };
        // Recorded before the loss itself, or a peer that fails because of the loss could take the
        // blame.
        if now == State::Lost && self.life(rank) != Life::Finished {
            let _ = self.header().first_lost.compare_exchange(0, rank as u32 + 1, Relaxed, Relaxed);
        }
        let outcome = self.lives().advance(rank, now);
        // Also for a rank that was lost before, which may have been killed while it was ringing the
        // others.
        if now == State::Lost && outcome != Err(State::Finished) {
            if let Some(index) = self.local.index_of(rank) {
                self.generations(index).raise_alarm();
            }
            self.ring_all();
        }
    }

    /// For the launcher, whose child may be only a wrapper: checks whether the process that joined
    /// as `rank` has ended. Returns `true` while that process could still end unseen.
    pub(crate) fn watch_wrapped(&self, rank: usize, child: i32) -> bool {
        let process = self.process(rank);
        if self.life(rank) != Life::Alive || process.id == child {
            return false;
        }
        if process.is_in_our_namespace() && process.has_exited() {
            self.rank_ended(rank);
        }
        true
    }

    /// Adds a rank's balance to the job's. Returns the total to the last rank that does so.
    pub(crate) fn add_balance(&self, balance: u32) -> Option<i32> {
        let own = u64::from(balance) << 32 | 1;
        // Relaxed: the sum and the count are in one word.
        let all = self.header().balances.fetch_add(own, Relaxed).wrapping_add(own);
        (all as u32 as usize == self.ranks()).then_some((all >> 32) as i32)
    }

    /// Marks an unreachable rank as lost. Unlike [`Control::rank_ended`], a repeated call rings no
    /// bell.
    #[cfg(feature = "ucx")]
    pub(crate) fn lose(&self, rank: usize) {
        if self.life(rank) == Life::Alive {
            self.leave(rank, Life::Lost);
        }
    }

    /// Records that a rank's process or thread is gone. The rank is lost, unless it had finished.
    pub fn rank_ended(&self, rank: usize) {
        self.leave(rank, Life::Lost);
    }

    /// The rank that was lost before any other.
    pub fn first_lost(&self) -> Option<usize> {
        (self.header().first_lost.load(Relaxed) as usize).checked_sub(1)
    }

    /// Records an abort. Only the job's first abort counts, and its rank and status are returned.
    pub(crate) fn abort(&self, rank: usize, status: u8) -> (usize, u8) {
        let word = (rank as u32 + 1) << 8 | u32::from(status);
        // Relaxed: the bells publish the abort.
        let _ = self.header().abort.compare_exchange(0, word, Relaxed, Relaxed);
        self.ring_all();
        self.aborted().unwrap_or((rank, status))
    }

    /// The rank that aborted the job, and its status.
    pub fn aborted(&self) -> Option<(usize, u8)> {
        let word = self.header().abort.load(Relaxed);
        Some((((word >> 8) as usize).checked_sub(1)?, word as u8))
    }

    /// Has the survivors of a loss finish among themselves. Call this before any rank starts.
    pub(crate) fn keep_going(&self) {
        self.header().keeps_going.store(1, Relaxed);
    }

    pub(in crate::shm) fn keeps_going(&self) -> bool {
        self.header().keeps_going.load(Relaxed) != 0
    }
}
