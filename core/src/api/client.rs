//! The client: one rank of a job.

use core::mem::MaybeUninit;

use super::outbox::{Outbox, Work};
use super::suite::Suite;
use crate::blocks::erased::AnyState;
use crate::blocks::storage::{Carver, Shares, room_for};
use crate::engine::Engine;
use crate::engine::backlog::Backlog;
use crate::engine::frame::Outcome;
use crate::engine::setup::{Limits, Setup};
use crate::engine::shared::posts::Task;
use crate::engine::shared::{Balance, Shared};
use crate::error::{Error, Limit, Result};
use crate::transport::platform::{Platform, Route};
use crate::transport::presence::{Life, Presence};
use crate::transport::ring::Geometry;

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

type Finished = spin::Once<Result<()>>;

/// One rank of a job: the handlers and pools that its contexts share.
///
/// It is `Sync` and lock-free, and a process can hold several.
pub struct Client<'s> {
    pub(super) shared: Shared<'s>,
    pub(super) suite: Suite,
    /// How context 0's `finish` ended, if there are others to hear.
    pub(super) finished: Option<&'s Finished>,
    pub(super) shares: Shares<'s>,
}

impl<'s> Client<'s> {
    /// The bytes of storage that [`Client::new`] needs, or zero if it would refuse the set-up.
    #[inline(always)]
    pub const fn storage_bytes(setup: &Setup, suite: Suite) -> usize {
        let Ok(geometry) = setup.check() else { return 0 };
        let contexts = setup.limits.contexts;
        let finished = if contexts > 1 { room_for::<Finished>(1) } else { 0 };
        suite.shared_bytes(setup, geometry) + finished + contexts * suite.context_bytes(setup)
    }

    /// Makes a client on a platform of your own. On Linux, `standpipe::init` does this.
    ///
    /// # Safety
    /// The platform's rings and segments have the sizes in `setup`, on which every rank agrees, and
    /// no other client is made for this rank in its present epoch.
    #[allow(unsafe_code, reason = "it vouches for the platform's memory")]
    #[inline]
    pub unsafe fn new(
        setup: &'s Setup,
        suite: Suite,
        storage: &'s mut [MaybeUninit<u8>],
        platform: &'s dyn Platform,
    ) -> Result<Self> {
        let geometry = setup.check()?;
        Limit::Storage.admit(Self::storage_bytes(setup, suite), storage.len())?;
        // SAFETY: by the caller's promise.
        unsafe { Self::assemble(setup, geometry, suite, storage, platform) }
    }

    /// [`Client::new`] for a set-up that has been checked.
    ///
    /// # Safety
    /// As for `new`, and the geometry is the set-up's.
    #[allow(unsafe_code, reason = "it vouches for the platform's memory")]
    #[inline(always)]
    pub(crate) unsafe fn assemble(
        setup: &'s Setup,
        geometry: Geometry,
        suite: Suite,
        storage: &'s mut [MaybeUninit<u8>],
        platform: &'s dyn Platform,
    ) -> Result<Self> {
        let too_small = Limit::Storage.exhausted(storage.len());
        let (mut carver, contexts) = (Carver(storage), suite.contexts(setup));
        let mut shared =
            Shared::new(setup, geometry, contexts, platform, &mut carver).ok_or(too_small)?;
        if let Some(extras) = suite.extras {
            (extras.share)(&mut shared, &mut carver).ok_or(too_small)?;
        }
        let finished = match contexts.all {
            1 => None,
            _ => Some(&*carver.place(Finished::new()).ok_or(too_small)?),
        };
        let shares = Shares::carve(&mut carver, contexts.all, suite.context_bytes(setup));
        Ok(Self { shared, suite, finished, shares: shares.ok_or(too_small)? })
    }

    /// Gives handlers' sends more room than the descriptors have, before any context opens. On Linux
    /// every job has it, and bare metal ignores it.
    pub fn overflow_to(&mut self, backlog: &'s dyn Backlog) -> Result<()> {
        self.suite.extras.ok_or(Error::MessagesOnly)?;
        self.shared.backlog = [Some(backlog); _];
        Ok(())
    }

    /// A view of this rank's activity that outlasts the client, for as long as its storage does.
    #[doc(hidden)]
    pub fn balance(&self) -> Balance<'s> {
        self.shared.balance()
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
        self.shared.post(context, Posted(work, core::marker::PhantomData))
    }

    /// This client's place in the job.
    #[inline]
    pub fn rank(&self) -> usize {
        self.shared.setup.rank
    }

    /// The ranks in the job.
    #[inline]
    pub fn ranks(&self) -> usize {
        self.shared.setup.ranks
    }

    /// The capacities in force.
    #[inline]
    pub fn limits(&self) -> &Limits {
        &self.shared.setup.limits
    }

    /// Whether a rank is running, and its epoch.
    pub fn presence(&self, rank: usize) -> Result<Presence> {
        let ranks = self.ranks();
        if rank >= ranks {
            return Err(Error::NoSuchRank { rank, ranks });
        }
        Ok(self.shared.platform.presence(rank))
    }

    /// What carries frames to a rank.
    pub fn transport(&self, rank: usize) -> Result<Transport> {
        let epoch = self.presence(rank)?.epoch;
        if self.suite.is_agent {
            // Asking for its one route would start those lanes afresh.
            return Ok(Transport::Rings);
        }
        Ok(match self.shared.platform.route(self.rank(), rank, epoch) {
            Route::Rings { .. } => Transport::Rings,
            Route::Link => Transport::Link,
        })
    }

    /// A counter of one context, which wraps at the machine's word size. Mapped puts and gets show
    /// within 256 of its polls, and when it closes.
    #[cfg(feature = "counters")]
    pub fn counter(&self, context: usize, counter: crate::Counter) -> Result<u64> {
        self.shared.setup.admit_context(context)?;
        Ok(self.shared.ledgers[context].get(counter))
    }

    /// The descriptors of operations in flight, and of handles that have yet to be taken.
    pub fn descriptors_in_use(&self) -> usize {
        self.shared.descriptors.in_use()
    }

    /// Ends the whole job at once, with this exit status.
    pub fn abort(&self, status: u8) -> ! {
        self.shared.platform.abort(status)
    }
}

impl Drop for Client<'_> {
    fn drop(&mut self) {
        self.shared.leave(Life::Lost);
        if let Some(extras) = self.suite.extras {
            (extras.discard)(&mut self.shared);
        }
    }
}

struct Posted<S, F>(F, core::marker::PhantomData<fn(&mut S)>);

impl<S, F> Task for Posted<S, F>
where
    S: 'static,
    F: FnMut(&mut S, &mut Outbox<'_>) -> Work + Send + 'static,
{
    fn run(&mut self, state: &mut AnyState<'_>, engine: &mut Engine<'_>) -> Outcome {
        match state.get().map(|state| (self.0)(state, &mut Outbox::new(engine))) {
            Some(Work::Again) => return Outcome::Again,
            Some(Work::Done) => {}
            None => engine.notice(Error::WrongWorkState),
        }
        Outcome::Done
    }
}
