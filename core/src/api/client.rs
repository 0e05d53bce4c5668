//! The client: one rank of a job.

use super::outbox::{Outbox, Work};
use super::suite::Suite;
use crate::blocks::erased::AnyState;
use crate::engine::frame::Outcome;
use crate::engine::setup::{Limits, Setup};
use crate::engine::shared::Balance;
use crate::error::{Error, Result};
use crate::protocols::deferred::{self, Backlog};
use crate::protocols::posts::{self, Task};
use crate::protocols::{ClientState, Part, Worker};
use crate::transport::platform::Route;
use crate::transport::presence::{Life, Presence};

/// What carries frames to a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Transport {
    /// Rings in shared memory.
    Rings,
    /// A link that the platform supplies.
    Link,
}

/// One rank of a job: the handlers and pools that its contexts share.
///
/// A client is `Sync` and lock-free, and a process can hold several.
pub struct Client<'s> {
    pub(super) state: ClientState<'s>,
    /// How context 0's `finish` ended, for the other contexts.
    pub(super) finished: spin::Once<Result<()>>,
}

impl<'s> Client<'s> {
    /// The bytes of storage that [`Client::new`] needs, or zero if `new` would refuse the set-up.
    pub const fn storage_bytes(setup: &Setup, suite: Suite) -> usize {
        let Ok(geometry) = setup.check() else { return 0 };
        suite.const_bytes(setup, geometry)
    }

    /// Gives handlers' sends more room than the descriptors have, before any context opens. On
    /// Linux every job has a backlog.
    pub fn overflow_to(&mut self, backlog: &'s dyn Backlog) -> Result<()> {
        self.state.table.require(Part::Deferred)?;
        self.state.table.install(&deferred::HOOKS_WITH_BACKLOG);
        self.state.backlog = Some(backlog);
        Ok(())
    }

    /// A view of this rank's activity that outlasts the client, for as long as its storage does.
    pub fn balance(&self) -> Balance<'s> {
        self.state.shared.balance()
    }

    /// Has a context run `work` from its next poll, with its state. Any thread or interrupt may
    /// call this, and it never waits.
    ///
    /// Work from one thread starts in order, and runs again for as long as it says [`Work::Again`].
    /// The closure can capture up to 48 bytes.
    pub fn post<S, F>(&self, context: usize, work: F) -> Result<()>
    where
        S: 'static,
        F: FnMut(&mut S, &mut Outbox<'_>) -> Work + Send + 'static,
    {
        posts::post(&self.state, context, Posted(work, core::marker::PhantomData))
    }

    /// This client's place in the job.
    #[inline]
    pub fn rank(&self) -> usize {
        self.state.shared.setup.rank
    }

    /// The ranks in the job.
    #[inline]
    pub fn ranks(&self) -> usize {
        self.state.shared.setup.ranks
    }

    /// The capacities in force.
    #[inline]
    pub fn limits(&self) -> &Limits {
        &self.state.shared.setup.limits
    }

    /// Whether a rank is running, and its epoch.
    pub fn presence(&self, rank: usize) -> Result<Presence> {
        let ranks = self.ranks();
        if rank >= ranks {
            return Err(Error::NoSuchRank { rank, ranks });
        }
        Ok(self.state.shared.platform.presence(rank))
    }

    /// The ranks that are lost now, in order. In a large job this is far quicker than asking for
    /// each rank's presence.
    pub fn lost_ranks(&self) -> impl Iterator<Item = usize> {
        let shared = &self.state.shared;
        shared.changed_ranks().filter(|&rank| shared.platform.presence(rank).life == Life::Lost)
    }

    /// What carries frames to a rank.
    pub fn transport(&self, rank: usize) -> Result<Transport> {
        let epoch = self.presence(rank)?.epoch;
        Ok(match self.state.shared.platform.route(self.rank(), rank, epoch) {
            Route::Rings { .. } => Transport::Rings,
            Route::Link => Transport::Link,
        })
    }

    /// A counter of one context, which wraps at the machine's word size. Mapped puts and gets show
    /// within 256 of the context's polls, and when the context closes.
    #[cfg(feature = "counters")]
    pub fn counter(&self, context: usize, counter: crate::Counter) -> Result<u64> {
        self.state.shared.setup.admit_context(context)?;
        Ok(self.state.shared.ledgers[context].get(counter))
    }

    /// The descriptors of operations in flight, and of handles that have yet to be taken.
    pub fn descriptors_in_use(&self) -> usize {
        self.state.descriptors.map_or(0, |all| all.in_use())
    }

    /// Ends the whole job at once, with this exit status.
    pub fn abort(&self, status: u8) -> ! {
        self.state.shared.platform.abort(status)
    }
}

impl Drop for Client<'_> {
    fn drop(&mut self) {
        self.state.discard();
    }
}

struct Posted<S, F>(F, core::marker::PhantomData<fn(&mut S)>);

impl<S, F> Task for Posted<S, F>
where
    S: 'static,
    F: FnMut(&mut S, &mut Outbox<'_>) -> Work + Send + 'static,
{
    fn run(&mut self, state: &mut AnyState<'_>, worker: &mut Worker<'_>) -> Outcome {
        match state.get().map(|state| (self.0)(state, &mut Outbox::new(worker))) {
            Some(Work::Again) => return Outcome::Again,
            Some(Work::Done) => {}
            None => worker.report_later(Error::WrongWorkState),
        }
        Outcome::Done
    }
}
