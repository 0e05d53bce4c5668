//! The shape of a simulated job.

use std::time::Duration;

use fastrand::Rng;
use standpipe::Limits;
use standpipe::firehose::{Amount, Budget, Key, Mode};
use standpipe::port::{Capabilities, CardLimits};

pub use standpipe_test_support::platform::PoolSizes;

use crate::party::Path;
use crate::paths::{Carrier, Memory, Paths};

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
    /// The pairs that copy to each other's exposed memory, by pointers or as if attached.
    pub neighbours: Pairs,
    /// Ranks are dealt out to this many hosts in turn, or in blocks if the seed is odd. It shapes
    /// the collectives, whatever carries their frames.
    pub hosts: usize,
    /// Gives each rank a strict pinner.
    pub budget: Option<Budget>,
    /// Gives each context a strict card. It needs a budget.
    pub card: Option<CardLimits>,
    pub force_messages: bool,
    /// The job's two ranks keep to the collectives' steps in a window's format.
    pub is_window: bool,
    /// The survivors of a loss finish among themselves.
    pub keep_going: bool,
    /// Pointers name their blocks, so no rank may restart.
    pub has_generations: bool,
    /// Ranks that share rings post their rounds in shared words.
    pub has_cells: bool,
    /// Lanes are pooled, so no rank may restart.
    pub lane_pool: Option<PoolSizes>,
    /// The bytes of each context's backlog, if it has one.
    pub backlog: Option<usize>,
    /// Where [`Plots::new`](crate::plots::Plots::new) puts them.
    pub plots: Memory,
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
        (limits.exposures, limits.teams, limits.scratch) =
            (4, 4, [0, 1 << 10, 8 << 10][rng.usize(0..3)]);
        let (neighbours, latency) = (mapped, Duration::ZERO);
        Self {
            seed,
            ranks,
            limits,
            rings,
            mapped,
            neighbours,
            hosts: rng.usize(1..=ranks),
            budget: None,
            card: None,
            force_messages,
            is_window: false,
            keep_going: false,
            has_generations: false,
            has_cells: seed % 5 != 4,
            lane_pool: None,
            backlog: None,
            plots: Memory::Segment,
            latency,
        }
    }

    /// The same job, with pooled lanes. The seed picks their sizes, from a host that has nothing
    /// beside the reserves, and how soon they go back.
    pub fn with_lane_pool(mut self) -> Self {
        let mut rng = Rng::with_seed(self.seed.rotate_left(16) ^ 0x1A7E);
        (self.limits.ring_slots, self.limits.ring_bytes) =
            (2 << rng.u32(0..6), 2048 * rng.usize(0..3));
        let lane_pool = Some(PoolSizes {
            host: [0, 4 << 10, 16 << 10, 64 << 10][rng.usize(0..4)],
            budget: [0, 4 << 10, 16 << 10][rng.usize(0..3)],
            idle: Duration::from_micros([20, 200][rng.usize(0..2)]),
        });
        Self { lane_pool, ..self }
    }

    /// The same job, whose pool has no timer, which would hide a lost wake-up.
    pub fn never_tidied(self) -> Self {
        let lane_pool = self.lane_pool.map(|sizes| PoolSizes { idle: Duration::MAX, ..sizes });
        Self { lane_pool, ..self }
    }

    /// The same job, with exposed memory that only cards and messages reach. The seed picks a tiny
    /// budget in either mode, the cards' limits, and whether they serve unmapped segments too. With
    /// generations, the budget has room for all blocks, for some, or for none.
    pub fn with_cards(self) -> Self {
        let mut rng = Rng::with_seed(self.seed.rotate_left(32) ^ 0xCA2D);
        let mut card = CardLimits::DEFAULT;
        (card.inline, card.alignment) = ([0, 8, 32][rng.usize(0..3)], 1 << rng.u32(0..4));
        (card.bounce, card.longest) = (64 << rng.u32(0..3), 256 << rng.u32(0..6));
        (card.depth, card.capabilities) = (rng.usize(1..5), Capabilities::ATOMICS);
        card.capabilities.set(Capabilities::ALIGNED_SINK, rng.bool());

        let mut budget = Budget::local(0, 0);
        budget.mode = if rng.u32(0..3) == 0 { Mode::Pages } else { Mode::Regions };
        (budget.page, budget.key_bytes) = (256 << rng.u32(0..2), size_of::<Key>());
        budget.region_bytes = budget.page * rng.usize(1..6);
        let mut regions = |owners: usize| {
            let bytes = owners * rng.usize(1..4) * budget.region_bytes;
            let each = if budget.mode == Mode::Pages { budget.page } else { budget.region_bytes };
            Amount { bytes, regions: bytes / each }
        };
        let contexts = self.limits.contexts;
        (budget.victim, budget.peers) = (regions(contexts), regions(self.endpoints() - contexts));
        budget.prepinned =
            Amount { bytes: contexts * card.prepinned_bytes(budget.page), regions: contexts };
        card.capabilities.set(Capabilities::SEGMENTS, rng.bool());
        if self.has_generations {
            let bytes = [0, 16 << 10, 2 * self.limits.segment as usize][rng.usize(..4).min(2)];
            budget.blocks = Amount { bytes, regions: rng.usize(1..5) };
        }
        Self {
            neighbours: Pairs::None,
            budget: Some(budget),
            card: Some(card),
            force_messages: false,
            ..self
        }
    }

    /// As [`Plan::with_cards`], but at every seed the cards carry all transfers between ranks.
    pub fn with_cards_for_segments(self) -> Self {
        let mut plan = self.with_cards().unmapped();
        plan.card.iter_mut().for_each(|card| card.capabilities |= Capabilities::SEGMENTS);
        plan
    }

    /// As [`Plan::with_cards_for_segments`], with cards that serve atomics, their own rank's too.
    pub fn with_cards_for_atomics(self) -> Self {
        let mut plan = self.with_cards_for_segments();
        let mut budget = plan.budget();
        let own = self.limits.contexts * budget.region_bytes;
        budget.peers.bytes += own;
        budget.peers.regions += own / budget.page;
        budget.loopback = true;
        plan.budget = Some(budget);
        plan
    }

    pub fn budget(&self) -> Budget {
        self.budget.expect("the plan has a budget")
    }

    /// The same job, with transfers between ranks that need their target to poll.
    pub fn unmapped(self) -> Self {
        Self { mapped: Pairs::None, neighbours: Pairs::None, ..self }
    }

    pub fn with_exposed_plots(self) -> Self {
        Self { plots: Memory::Exposed, ..self }
    }

    /// Half of the seeds copy to neighbours as if attached, and the others by pointers.
    pub(super) fn attaches(&self) -> bool {
        self.seed / 2 % 2 == 1
    }

    /// The lowest rank on the same host.
    pub fn first_on_host(&self, rank: usize) -> usize {
        let block = self.ranks.div_ceil(self.hosts);
        if self.seed % 2 == 1 { rank / block * block } else { rank % self.hosts }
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

    pub(super) fn are_neighbours(&self, one: usize, other: usize) -> bool {
        one == other || self.includes(self.neighbours, 2, one, other)
    }

    /// The paths that all of the job's transfers are sure to take.
    pub(super) fn paths(&self) -> Paths {
        let loops_back = self.budget.is_some_and(|it| it.loopback);
        let peers = self.endpoints() - if loops_back { 0 } else { self.limits.contexts };
        let card = self.card.filter(|_| self.budget().share(peers) != 0);
        let has_cards = card.is_some();
        let serves_segments =
            card.is_some_and(|it| it.capabilities.contains(Capabilities::SEGMENTS));
        let segments = match self.mapped {
            _ if self.force_messages => Path::Messages,
            Pairs::All => Path::Mapped,
            Pairs::None if serves_segments => Path::Card,
            Pairs::None | Pairs::Some => Path::MappedWithinRank,
        };
        let exposed = match self.neighbours {
            Pairs::None if has_cards => Carrier::Card,
            Pairs::None => Carrier::Messages,
            Pairs::All if !self.attaches() => Carrier::Copy,
            Pairs::All if !has_cards => Carrier::AttachOrMessages,
            Pairs::All | Pairs::Some => Carrier::Any,
        };
        Paths { segments, exposed, plots: self.plots }
    }

    fn includes(&self, pairs: Pairs, salt: u64, one: usize, other: usize) -> bool {
        let pair = salt << 56 | (one.min(other) as u64) << 44 | (one.max(other) as u64) << 32;
        pairs == Pairs::All || (pairs == Pairs::Some && Rng::with_seed(self.seed ^ pair).bool())
    }
}
