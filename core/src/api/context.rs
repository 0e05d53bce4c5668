//! The context: its life, and its progress. Other files add its operations.

use core::time::Duration;

use super::client::Client;
use super::driver::{Awaited, Driver};
use super::message::Endpoint;
use crate::blocks::erased::AnyState;
use crate::blocks::storage::Carver;
use crate::engine::ledger::Stage;
use crate::engine::setup::Wait;
use crate::engine::shared::Claim;
use crate::engine::wait::{BUDGET, Timeout, Waiter};
use crate::error::{Error, Limit, Result};
use crate::protocols::Worker;
use crate::transport::link::Link;

/// One owner's access to the job: a thread's, a task's or an interrupt level's.
///
/// Handlers and posted work run inside its polls and waits, with the state `S`. End every context
/// with [`Context::finish`]: dropping one takes its whole rank out of the job, as lost.
#[doc(alias("worker", "ucp_worker"))]
pub struct Context<'s, S> {
    pub(super) worker: Worker<'s>,
    client: &'s Client<'s>,
    pub(super) state: S,
}

impl Client<'_> {
    /// Opens the first context that has not been opened yet, with `state` for its handlers.
    ///
    /// Handlers run only inside the calls of an open context, so register them first: messages that
    /// came earlier wait. Context 0 serves what is addressed to the rank.
    /// Open all of a rank's contexts before any of them finishes, and then hand them to threads.
    pub fn context<S: 'static>(&self, state: S) -> Result<Context<'_, S>> {
        let contexts = self.limits().contexts;
        let free = (0..contexts).find_map(|index| self.state.shared.claim(index));
        Context::open(
            self,
            free.ok_or(Error::NoSuchContext { context: contexts, contexts })?,
            state,
        )
    }

    /// Opens the context with this index. Each context can be opened once.
    #[inline]
    pub fn context_at<S: 'static>(&self, index: usize, state: S) -> Result<Context<'_, S>> {
        self.state.shared.setup.admit_context(index)?;
        Context::open(
            self,
            self.state.shared.claim(index).ok_or(Error::ContextTaken { context: index })?,
            state,
        )
    }

    /// Opens a context that reaches some peers through `link`. `buffer` holds the longest frame.
    /// The call is refused where the platform supplies links, as a window and UCX do.
    pub fn context_with_link<'c, S: 'static>(
        &'c self,
        index: usize,
        link: &'c mut dyn Link,
        buffer: &'c mut [u64],
        state: S,
    ) -> Result<Context<'c, S>> {
        if self.state.shared.platform.network().is_some() {
            // The platform's card trusts the keys that frames bring, and the platform's own link
            // has to be closed.
            return Err(Error::InvalidSetup("the platform supplies the links"));
        }
        Limit::Storage.admit(self.state.shared.geometry.max_frame(), size_of_val(buffer))?;
        let mut context = self.context_at(index, state)?;
        context.worker.wire.attach_link(link, buffer);
        Ok(context)
    }
}

impl<'s, S: 'static> Context<'s, S> {
    #[inline]
    fn open(client: &'s Client<'s>, claim: (Claim, Carver<'s>), state: S) -> Result<Self> {
        if client.finished.is_completed() {
            return Err(Error::PeerFinished { rank: client.rank() });
        }
        let too_small = Limit::Storage.exhausted(claim.1.0.len());
        Ok(Self {
            worker: Worker::open(&client.state, claim, Stage::Open).ok_or(too_small)?,
            client,
            state,
        })
    }

    #[inline]
    pub(super) fn driver(&mut self) -> Driver<'_, 's> {
        Driver { worker: &mut self.worker, state: AnyState::new(&mut self.state) }
    }

    /// The client that this context belongs to.
    pub fn client(&self) -> &'s Client<'s> {
        self.client
    }

    /// This context's rank.
    #[inline]
    pub fn rank(&self) -> usize {
        self.worker.rank()
    }

    /// The ranks in the job.
    #[inline]
    pub fn ranks(&self) -> usize {
        self.worker.ranks
    }

    /// This context's address.
    pub fn endpoint(&self) -> Endpoint {
        Endpoint { rank: self.rank(), context: self.worker.context }
    }

    /// The state that handlers get.
    #[inline]
    pub fn state(&self) -> &S {
        &self.state
    }

    /// The state that handlers get.
    #[inline]
    pub fn state_mut(&mut self) -> &mut S {
        &mut self.state
    }

    /// One of this context's counters, which wraps at the machine's word size.
    #[cfg(feature = "counters")]
    pub fn counter(&self, counter: crate::Counter) -> u64 {
        self.worker.memory.publish_counts(&self.worker);
        self.worker.ledger.get(counter)
    }

    /// Whether a card carries some of this context's transfers. What a card writes wakes nobody.
    pub fn has_card(&self) -> bool {
        self.worker.transfers.backend.is_some()
    }

    /// Sets what blocking calls do while nothing happens.
    pub fn set_wait(&mut self, wait: Wait) {
        self.worker.wait = wait;
    }

    /// Sets how long each wait may take before it fails with [`Error::TimedOut`]. By default there
    /// is no limit. A transfer that times out is cancelled, and may land in part, before any
    /// later put of this context.
    pub fn set_timeout(&mut self, timeout: Option<Duration>) {
        self.worker.timeout = Timeout::new(timeout);
        if let Some(descriptors) = self.worker.client.descriptors.filter(|_| timeout.is_some()) {
            descriptors.time_awaits();
        }
    }

    /// Runs what has arrived, up to 256 messages, and says how many things got done.
    ///
    /// An error here is asynchronous, as no call was waiting for it: a lost peer, a message that
    /// its target refused, or the failure of a transfer that nobody waits for. Each comes once,
    /// here or from a wait on state or memory, `flush`, `quiesce` or `finish`, and the context
    /// stays usable. Each call reports one, so call again for the next.
    #[inline]
    pub fn poll(&mut self) -> Result<usize> {
        self.poll_at_most(BUDGET)
    }

    /// As [`Context::poll`], with at most `budget` messages, and as many pieces of posted work.
    /// Peers take turns.
    #[inline]
    pub fn poll_at_most(&mut self, budget: usize) -> Result<usize> {
        self.driver().poll(budget)
    }

    /// Runs handlers until they have made `done` true of the state.
    #[inline]
    pub fn wait_until(&mut self, mut done: impl FnMut(&mut S) -> bool) -> Result<()> {
        let mut waiter = Waiter::new();
        while !done(&mut self.state) {
            self.worker.take_error()?;
            self.driver()
                .advance(&mut waiter, Awaited::Other("its handlers to change its state"))?;
        }
        Ok(())
    }
}
