//! The shape of a simulated job.

use std::time::Duration;

use fastrand::Rng;
use standpipe::Limits;

use crate::party::Path;

/// A set of pairs of ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pairs {
    All,
    None,
    /// About half of them, by the seed.
    Some,
}

#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub seed: u64,
    pub ranks: usize,
    pub limits: Limits,
    /// The pairs that share rings. The others use the link.
    pub rings: Pairs,
    /// The pairs that map each other's segments. A rank always maps its own.
    pub mapped: Pairs,
    pub force_messages: bool,
    /// The least time that a frame spends on the link.
    pub latency: Duration,
}

impl Plan {
    /// A job with tiny rings and pools, whose sizes, routes and mappings the seed picks.
    pub fn new(seed: u64, ranks: usize, contexts: usize) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut limits = Limits::SMALL;
        (limits.contexts, limits.handlers, limits.segment) = (contexts, 32, 512 << 10);
        (limits.ring_slots, limits.medium) = (2 << rng.u32(0..3), 256 << rng.u32(0..2));
        (limits.descriptors, limits.posts, limits.allocations) = (rng.usize(2..8), contexts, 8);
        let mut pairs = || [Pairs::All, Pairs::None, Pairs::Some][rng.usize(0..3)];
        let (rings, mapped) = (pairs(), pairs());
        let force_messages = rng.u32(0..4) == 0;
        Self { seed, ranks, limits, rings, mapped, force_messages, latency: Duration::ZERO }
    }

    /// The same job, with transfers between ranks that need their target to poll.
    pub fn unmapped(self) -> Self {
        Self { mapped: Pairs::None, ..self }
    }

    pub(super) fn endpoints(&self) -> usize {
        self.ranks * self.limits.contexts
    }

    pub(super) fn shares_rings(&self, one: usize, other: usize) -> bool {
        self.includes(self.rings, 1, one, other)
    }

    pub(super) fn maps(&self, one: usize, other: usize) -> bool {
        one == other || self.includes(self.mapped, 2, one, other)
    }

    /// The path that all of the job's transfers are sure to take.
    pub(super) fn path(&self) -> Path {
        match self.mapped {
            _ if self.force_messages => Path::Messages,
            Pairs::All => Path::Mapped,
            Pairs::None | Pairs::Some => Path::MappedWithinRank,
        }
    }

    fn includes(&self, pairs: Pairs, salt: usize, one: usize, other: usize) -> bool {
        let pair = salt << 56 | one.min(other) << 44 | one.max(other) << 32;
        pairs == Pairs::All
            || (pairs == Pairs::Some && Rng::with_seed(self.seed ^ pair as u64).bool())
    }
}
