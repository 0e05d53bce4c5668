//! Jobs with a pinner and no card, whose budgets are small enough to reason about.

use standpipe::firehose::{Amount, Budget, Key, Mode};
use standpipe_tests::sim::{Plan, seeds};

pub const PAGE: usize = 256;
/// The most pages in one pin.
pub const REGION: usize = 4;

const SEEDS: u64 = 24;

#[derive(Clone, Copy)]
pub struct Shape {
    pub ranks: usize,
    pub contexts: usize,
    /// Regions, or in page mode pages, for each peer context.
    pub share: usize,
    pub victim: usize,
}

/// Two ranks of one context, and an owner that keeps nothing idle.
pub const PAIR: Shape = Shape { ranks: 2, contexts: 1, share: 8, victim: 0 };

impl Shape {
    pub fn plan(self, seed: u64, mode: Mode) -> Plan {
        let entry = if mode == Mode::Pages { PAGE } else { REGION * PAGE };
        let amount = |regions| Amount { bytes: regions * entry, regions };
        let mut budget = Budget::local(0, 0);
        (budget.mode, budget.page, budget.region_bytes) = (mode, PAGE, REGION * PAGE);
        budget.key_bytes = size_of::<Key>();
        budget.victim = amount(self.victim);
        budget.peers = amount(self.share * (self.ranks - 1) * self.contexts);
        budget.prepinned = Amount { bytes: 4 * REGION * PAGE, regions: 1 };
        let mut plan = Plan::new(seed, self.ranks, self.contexts).unmapped();
        (plan.budget, plan.limits.descriptors) = (Some(budget), 8);
        plan
    }

    pub fn plans_in(self, mode: Mode) -> impl Iterator<Item = Plan> {
        seeds(SEEDS).into_iter().map(move |seed| self.plan(seed, mode))
    }

    /// In both modes.
    pub fn plans(self) -> impl Iterator<Item = Plan> {
        self.plans_in(Mode::Regions).chain(self.plans_in(Mode::Pages))
    }
}

/// For tests of many seeds. The simulator reads the seed's low bits itself.
pub fn mode_of(seed: u64) -> Mode {
    if (seed / 4).is_multiple_of(2) { Mode::Regions } else { Mode::Pages }
}
