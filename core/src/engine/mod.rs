//! The engine: progress, completion, descriptors, peers and regions. It names no protocol.

pub mod access;
pub mod backlog;
mod completion;
pub mod counters;
mod deadlines;
pub mod descriptors;
pub mod frame;
pub mod hosts;
mod link_service;
mod liveness;
mod network;
mod notices;
mod one_peer;
mod order;
pub mod pins;
mod progress;
mod record;
pub mod regions;
mod retry;
pub mod setup;
pub mod shared;
mod unwinding;
pub mod upkeep;
pub mod wait;
pub mod wire;

use self::counters::{Counter, Ledger};
use self::descriptors::Records;
use self::frame::RecentHandler;
use self::pins::Pins;
use self::regions::Regions;
use self::setup::Wait;
use self::shared::Shared;
use self::upkeep::Upkeep;
use self::wait::Timeout;
use self::wire::{Peer, Wire};
use crate::blocks::copy::Fences;
use crate::blocks::io_barrier::Scope;
use crate::error::{Error, Result};
use crate::transport::bell::Bell;
use crate::transport::rings::Entry;

/// The private state of one context.
pub struct Engine<'s> {
    pub shared: &'s Shared<'s>,
    pub context: usize,
    /// The job's size, kept here for the fast paths.
    pub ranks: usize,
    pub ledger: &'s Ledger,
    pub wire: Wire<'s>,
    pub records: Records<'s>,
    pub regions: Regions<'s>,
    pub fences: Fences,
    pub pins: Option<&'s mut Pins<'s>>,
    pub wait: Wait,
    pub timeout: Timeout,
    /// The next poll has more to do than look at the rings. Whoever still needs that sets it again.
    pub has_chores: bool,
    pub recent_handler: RecentHandler,

    bell: Bell<'s>,
    upkeep: Option<&'s mut Upkeep<'s>>,
    /// Records that involve a peer and have not completed.
    pub in_flight: usize,
    /// Something is due that rings no bell.
    restless: bool,
    /// The lane in the watch list that was served last.
    turn: usize,
    polls: u32,
    /// Some peer's presence has changed, or one that is gone still has frames to run.
    must_review: bool,
    /// The oldest error that belongs to no waiting call, and how many found no room behind it.
    next_notice: Option<Error>,
    dropped_notices: u8,
    unreported_losses: bool,
    /// This rank is out of the job.
    pub has_left: bool,
}

impl<'s> Engine<'s> {
    /// Its regions and its upkeep start out empty, for the layer above to add.
    #[inline(always)]
    pub fn new(
        shared: &'s Shared<'s>,
        context: usize,
        ledger: &'s Ledger,
        peers: &'s mut [Entry<Peer>],
    ) -> Self {
        let setup = shared.setup;
        let endpoint = setup.endpoint(setup.rank, context);
        // Ranks that share no atomics are different processors, as across a window.
        let scope = if setup.shares_atomics { Scope::CORES } else { Scope::SYSTEM };
        Self {
            shared,
            context,
            ranks: setup.ranks,
            ledger,
            wire: Wire::new(shared, endpoint, ledger, peers),
            records: Records::new(shared.descriptors, context),
            regions: Regions::default(),
            fences: Fences::within(scope),
            pins: None,
            wait: setup.wait,
            timeout: Timeout::new(setup.timeout),
            has_chores: true,
            recent_handler: RecentHandler::default(),
            bell: shared.platform.bell(endpoint),
            upkeep: None,
            in_flight: 0,
            restless: false,
            turn: 0,
            polls: 0,
            must_review: true,
            next_notice: None,
            dropped_notices: 0,
            unreported_losses: false,
            has_left: false,
        }
    }

    pub fn rank(&self) -> usize {
        self.shared.setup.rank
    }

    #[inline]
    pub fn rank_of(&self, peer: usize) -> usize {
        self.shared.setup.rank_of(peer)
    }

    /// The number of an endpoint, if there is such a one.
    #[inline]
    pub fn peer(&self, rank: usize, context: usize) -> Result<usize> {
        if rank >= self.ranks {
            return Err(Error::NoSuchRank { rank, ranks: self.ranks });
        }
        if context != 0 {
            self.shared.setup.admit_context(context)?;
        }
        Ok(context * self.ranks + rank)
    }

    #[inline]
    pub fn count(&self, counter: Counter) {
        self.ledger.count(counter);
    }

    /// Moves the counts of mapped puts and gets to the ledger, where others can read them.
    pub fn publish_counts(&self) {
        let [puts, gets] = self.fences.take_counts();
        self.ledger.add(Counter::PutsMapped, puts);
        self.ledger.add(Counter::GetsMapped, gets);
    }

    /// Has the next poll do its chores, and waits nap: something is due that rings no bell.
    pub fn keep_looking(&mut self) {
        (self.restless, self.has_chores) = (true, true);
    }
}
