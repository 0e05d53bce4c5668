//! The engine: peers, one send, one receive loop, waiting and completion. It knows no protocol, and
//! reaches those above it through [`Stack`](progress::Stack) and [`Owner`](operations::Owner).

mod errors;
pub mod frame;
pub mod ledger;
mod liveness;
pub mod operations;
pub mod pooling;
pub mod progress;
pub mod receive;
pub mod setup;
pub mod shared;
mod shared_words;
pub mod unwinding;
pub mod wait;
pub mod wire;

use self::errors::AsyncErrors;
use self::ledger::Ledger;
use self::liveness::Losses;
use self::operations::Records;
use self::setup::{Setup, Wait};
use self::shared::{Claim, Shared};
use self::wait::Timeout;
use self::wire::Wire;
use crate::blocks::sparse::IfFar;
use crate::blocks::storage::Carver;
use crate::blocks::streaming::Staging;
use crate::counter::Counter;
use crate::error::{Error, Result};
use crate::transport::bell::Bell;
use crate::transport::cells::Unchanged;
use crate::transport::platform::CardPort;
use crate::transport::rings::Rings;

/// The part of one context that every protocol uses.
pub struct Engine<'s> {
    pub shared: &'s Shared<'s>,
    pub context: usize,
    /// The rank and the job's size, kept here for the fast paths.
    rank: usize,
    pub ranks: usize,
    pub ledger: &'s Ledger,
    pub wire: Wire<'s>,
    pub staging: Staging<'s>,
    pub records: Records<'s>,
    pub wait: Wait,
    pub timeout: Timeout,
    /// The next poll has to poll the protocols too. That clears it, so one that still has work sets
    /// it again.
    pub has_pending_work: bool,
    /// This rank is out of the job.
    pub has_left: bool,

    bell: Bell<'s>,
    errors: AsyncErrors<'s>,
    losses: IfFar<Losses<'s>>,
    /// See [`Engine::watch_word`].
    watched_word: IfFar<Option<Unchanged<'s>>>,
    /// Something is due that rings no bell, so waits nap instead of sleeping.
    needs_polling: bool,
    /// Some peer's presence has changed, or one that is gone still has frames to run.
    must_review: bool,
    /// The place in the watch list that last used up a budget.
    turn: usize,
    /// See [`Engine::linger`].
    lingers: bool,
    polls: u32,
    looks_since_sweep: usize,
}

impl<'s> Engine<'s> {
    pub const fn room_for(setup: &Setup) -> usize {
        Wire::room_for(setup.endpoints())
            + Staging::room_for(setup.limits.medium)
            + AsyncErrors::room_for(setup)
            + Losses::room_for(setup)
    }

    /// It also gives the card that the platform has for the context.
    #[inline]
    pub fn new(
        shared: &'s Shared<'s>,
        claim: Claim,
        carver: &mut Carver<'s>,
    ) -> Option<(Self, Option<CardPort<'s>>)> {
        let (setup, context) = (shared.setup, claim.context());
        let ledger = shared.ledgers.get(context)?;
        let endpoint = setup.endpoint(setup.rank, context);
        let rings = Rings::carve(setup.endpoints(), setup.rank, carver)?;
        let mut engine = Self {
            shared,
            context,
            rank: setup.rank,
            ranks: setup.ranks,
            ledger,
            wire: Wire::new(shared, endpoint, ledger, rings),
            staging: Staging::carve(setup.limits.medium, carver)?,
            records: Records::default(),
            wait: setup.wait,
            timeout: Timeout::new(setup.timeout),
            has_pending_work: true,
            has_left: false,
            bell: shared.platform.bell(endpoint),
            errors: AsyncErrors::carve(setup, carver)?,
            losses: Losses::carve(setup, carver)?,
            watched_word: Default::default(),
            needs_polling: false,
            must_review: true,
            turn: 0,
            lingers: false,
            polls: 0,
            looks_since_sweep: 0,
        };
        let card = engine.wire.join_network(claim);
        Some((engine, card))
    }

    #[inline]
    pub fn rank(&self) -> usize {
        self.rank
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

    /// Has the next poll reach the protocols, and waits nap: something is due that rings no bell.
    pub fn keep_polling(&mut self) {
        (self.needs_polling, self.has_pending_work) = (true, true);
    }
}
