//! Keeps what is pinned within the budget.
//!
//! Room is reserved before a pin and refunded after the unpin, so the totals are hard limits. The
//! victim allowance is what is pinned beyond the regions that peers hold. That allowance is checked
//! whenever it would grow by a pin, and trimmed after peers let go.

use super::budget::{Amount, Budget};
use crate::blocks::sync::{ACQUIRE, AtomicUsize, RELAXED, RELEASE};
use crate::error::{Error, Limit, Result};

#[derive(Default)]
pub struct Account {
    bytes: AtomicUsize,
    regions: AtomicUsize,
}

impl Account {
    pub fn balance(&self) -> Amount {
        Amount { bytes: self.bytes.load(RELAXED), regions: self.regions.load(RELAXED) }
    }

    /// Adds one region of `bytes`, unless that would pass `most`.
    pub fn reserve(&self, bytes: usize, most: Amount) -> Result<(), Limit> {
        let add = |counter: &AtomicUsize, more: usize, most: usize| {
            let within = |used: usize| used.checked_add(more).filter(|&sum| sum <= most);
            // Acquires the unpins that made the room from `refund`.
            counter.fetch_update(ACQUIRE, RELAXED, within).is_ok()
        };
        if !add(&self.bytes, bytes, most.bytes) {
            return Err(Limit::PinnedBytes);
        }
        if !add(&self.regions, 1, most.regions) {
            self.bytes.fetch_sub(bytes, RELAXED);
            return Err(Limit::PinnedRegions);
        }
        Ok(())
    }

    /// Adds one region, whatever the limits.
    pub fn charge(&self, bytes: usize) {
        self.bytes.fetch_add(bytes, RELAXED);
        self.regions.fetch_add(1, RELAXED);
    }

    pub fn refund(&self, bytes: usize) {
        // Both updates release the unpin to `reserve`.
        self.regions.fetch_sub(1, RELEASE);
        self.bytes.fetch_sub(bytes, RELEASE);
    }
}

#[derive(Default)]
pub struct Accounts {
    /// All pins that can be evicted, or can be once they are released.
    pub cached: Account,
    /// The part of `cached` that peers hold.
    pub granted: Account,
    pub prepinned: Account,
    pub blocks: Account,
}

impl Accounts {
    /// The most that may be cached now, if peers take no more.
    pub fn ceiling(&self, budget: &Budget) -> Amount {
        let (granted, Budget { victim, peers, .. }) = (self.granted.balance(), budget);
        Amount {
            bytes: victim.bytes + granted.bytes.min(peers.bytes),
            regions: victim.regions + granted.regions.min(peers.regions),
        }
    }

    pub fn is_over_allowance(&self, budget: &Budget) -> bool {
        let (cached, most) = (self.cached.balance(), self.ceiling(budget));
        cached.bytes > most.bytes || cached.regions > most.regions
    }
}

/// The error for a reservation that `limit` refused.
pub fn exhausted(limit: Limit, of: Amount) -> Error {
    limit.exhausted(if limit == Limit::PinnedRegions { of.regions } else { of.bytes })
}

/// Whose part of the budget a new pin comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Payer {
    Victim,
    Peers,
}
