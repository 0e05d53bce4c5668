//! The context: its life, and its progress. Other files add its operations.

use core::time::Duration;

use super::client::Client;
use super::driver::{Awaited, Driver};
use super::failed::Failed;
use super::message::Endpoint;
use super::suite::{Stack, Upper};
use crate::blocks::FAVOUR_SIZE;
use crate::blocks::erased::AnyState;
use crate::blocks::storage::Carver;
use crate::engine::Engine;
use crate::engine::counters::{Counter, Stage};
use crate::engine::setup::Wait;
use crate::engine::wait::{BUDGET, Timeout, Waiter};
use crate::error::{Error, Limit, Result};
use crate::protocols::teams::{Purpose, Team, Vote, WORLD};
use crate::transport::bell::Reasons;
use crate::transport::link::Link;
use crate::transport::presence::Life;

/// One owner's access to the job: a thread's, a task's or an interrupt level's.
///
/// Handlers and posted work run inside its polls and waits, with the state `S`. End every context
/// with [`Context::finish`]: dropping one takes its whole rank out of the job, as lost.
pub struct Context<'s, S> {
    pub(super) runtime: Runtime<'s>,
    state: S,
}

pub(super) struct Runtime<'s> {
    pub engine: Engine<'s>,
    upper: Option<&'s mut Upper<'s>>,
    client: &'s Client<'s>,
}

impl Drop for Runtime<'_> {
    fn drop(&mut self) {
        if let Some(extras) = self.client.suite.extras {
            (extras.close)(&mut self.engine);
        }
        self.engine.shared.leave(Life::Lost);
    }
}

impl Client<'_> {
    /// Opens the first context that has not been opened yet, with `state` for its handlers.
    ///
    /// Handlers run only inside the calls of an open context, so register them first: messages that
    /// came earlier wait. Context 0 serves what is addressed to the rank.
    /// Open all of a rank's contexts before any of them finishes, and then hand them to threads.
    pub fn context<S: 'static>(&self, state: S) -> Result<Context<'_, S>> {
        let contexts = self.limits().contexts;
        let free = (0..contexts).find_map(|index| Some((index, self.shares.claim(index)?)));
        let (index, share) = free.ok_or(Error::NoSuchContext { context: contexts, contexts })?;
        Context::open(self, index, share, state)
    }

    /// Opens the context with this index. Each can be opened once.
    #[inline(always)]
    pub fn context_at<S: 'static>(&self, index: usize, state: S) -> Result<Context<'_, S>> {
        let Some(share) = self.shares.claim(index) else {
            return self
                .shared
                .setup
                .admit_context(index)
                .and(Err(Error::ContextTaken { context: index }));
        };
        Context::open(self, index, share, state)
    }

    /// Opens a context that reaches some peers through `link`. `buffer` holds the longest frame.
    /// It is refused where the platform supplies links, as a window and UCX do.
    pub fn context_with_link<'c, S: 'static>(
        &'c self,
        index: usize,
        link: &'c mut dyn Link,
        buffer: &'c mut [u64],
        state: S,
    ) -> Result<Context<'c, S>> {
        self.suite.extras.ok_or(Error::MessagesOnly)?;
        if self.shared.platform.network().is_some() {
            // Its card trusts the keys that frames bring, and its own link has to be closed.
            return Err(Error::InvalidSetup("the platform supplies the links"));
        }
        Limit::Storage.admit(self.shared.geometry.max_frame(), size_of_val(buffer))?;
        let mut context = self.context_at(index, state)?;
        context.runtime.engine.attach_link(link, buffer);
        Ok(context)
    }
}

impl<'s> Runtime<'s> {
    #[cfg_attr(not(target_os = "none"), inline)]
    #[cfg_attr(target_os = "none", inline(always))]
    pub fn open(
        client: &'s Client<'s>,
        index: usize,
        mut share: Carver<'s>,
        stage: Stage,
    ) -> Result<Self> {
        let (shared, too_small) = (&client.shared, Limit::Storage.exhausted(share.0.len()));
        let (peers, extras) = (client.suite.peers(shared.setup), client.suite.extras);
        let (ledger, peers) = (shared.ledgers.get(index), share.table(peers));
        let (ledger, peers) = ledger.zip(peers).ok_or(too_small)?;
        if client.finished.is_some_and(|it| it.is_completed()) {
            return Err(Error::PeerFinished { rank: client.rank() });
        }
        let engine = Engine::new(shared, index, ledger, peers);
        let mut runtime = Self { engine, upper: None, client };
        if let Some(extras) = extras {
            runtime.upper = (extras.open)(&mut runtime.engine, &mut share);
        }
        ledger.enter(stage);
        Ok(runtime)
    }

    #[inline]
    pub fn driver<'a>(&'a mut self, state: AnyState<'a>) -> Driver<'a, 's> {
        let Self { engine, upper, client } = self;
        Driver { engine, stack: Stack { suite: &client.suite, upper: upper.as_deref_mut(), state } }
    }
}

impl<'s, S: 'static> Context<'s, S> {
    #[cfg_attr(not(target_os = "none"), inline)]
    #[cfg_attr(target_os = "none", inline(always))]
    fn open(client: &'s Client<'s>, index: usize, share: Carver<'s>, state: S) -> Result<Self> {
        Ok(Self { runtime: Runtime::open(client, index, share, Stage::Open)?, state })
    }

    #[inline]
    pub(super) fn driver(&mut self) -> Driver<'_, 's> {
        self.runtime.driver(AnyState::new(&mut self.state))
    }

    /// The client that this context belongs to.
    pub fn client(&self) -> &'s Client<'s> {
        self.runtime.client
    }

    /// This context's rank.
    #[inline]
    pub fn rank(&self) -> usize {
        self.runtime.engine.rank()
    }

    /// The ranks in the job.
    #[inline]
    pub fn ranks(&self) -> usize {
        self.runtime.engine.ranks
    }

    /// This context's address.
    pub fn endpoint(&self) -> Endpoint {
        Endpoint { rank: self.rank(), context: self.runtime.engine.context }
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
    pub fn counter(&self, counter: Counter) -> u64 {
        self.runtime.engine.publish_counts();
        self.runtime.engine.ledger.get(counter)
    }

    /// Sets what blocking calls do while nothing happens.
    pub fn set_wait(&mut self, wait: Wait) {
        self.runtime.engine.wait = wait;
    }

    /// Sets how long each wait may take before it fails with [`Error::TimedOut`]. By default there
    /// is no limit. A transfer that times out is cancelled, and may land in part, before any
    /// later put of this context.
    pub fn set_timeout(&mut self, timeout: Option<Duration>) {
        self.runtime.engine.timeout = Timeout::new(timeout);
        if timeout.is_some() {
            self.runtime.engine.shared.descriptors.time_awaits();
        }
    }

    /// Runs what has arrived, up to 256 messages, and says how many things got done.
    ///
    /// An error is news that no call was waiting for: a lost peer, a message that its target
    /// refused, or the failure of a transfer that nobody waits for. It comes once, here or from a
    /// wait on state or memory, `flush`, `quiesce` or `finish`, and the context stays usable. Each
    /// call reports one, so call again for the next.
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
        let mut waiter = Waiter::default();
        while !done(&mut self.state) {
            self.runtime.engine.take_notice()?;
            self.driver()
                .advance(&mut waiter, Awaited::Other("its handlers to change its state"))?;
        }
        Ok(())
    }

    /// Leaves the job in good order, and gives the state back, also with an error. Every open
    /// context of every rank calls it.
    ///
    /// It goes on serving until all have, and every message anywhere has run. Then it frees the
    /// segment. A finished rank is no failure to its peers. It blocks, so each context needs a
    /// thread of its own for this, and context 0 has to be open. A messages-only client waits for
    /// no other rank, and a direct window's host waits only until the agent has run its messages.
    ///
    /// A lost rank makes it fail, except under `standpipe run --keep-going`, where it does all of
    /// this among the survivors. It then still reports a loss that no other call has.
    pub fn finish(mut self) -> Result<S, Failed<S>> {
        match self.leave() {
            Ok(()) => Ok(self.state),
            Err(error) => Err(Failed::new(error, self.state)),
        }
    }

    fn leave(&mut self) -> Result<()> {
        let client = self.client();
        let mut driver = self.driver();
        driver.engine.ledger.enter(Stage::Finishing);
        if driver.engine.context == 0 {
            driver.stack.upper.iter_mut().for_each(|upper| upper.refusers.start(client));
            driver.engine.has_chores = true;
            let outcome = finish_rank(&mut driver);
            client.finished.inspect(|finished| _ = finished.call_once(|| outcome));
            client.shared.leave(if outcome.is_ok() { Life::Finished } else { Life::Lost });
            driver.stack.upper.iter_mut().for_each(|upper| upper.refusers.close());
            outcome.inspect_err(|&error| driver.engine.log_notices(Some(error)))?;
        } else {
            client.shared.ring(0, Reasons::NUDGE);
            driver.wait_for(Awaited::Other("its rank to finish"), |engine, _| {
                let outcome =
                    client.finished?.get().filter(|_| client.shared.life() != Life::Alive);
                outcome.copied().or_else(|| departure(engine))
            })?;
        }
        driver.engine.take_notice()
    }
}

/// The error of a rank that is out of the job.
fn departure(engine: &Engine<'_>) -> Option<Result<()>> {
    let has_left = engine.has_left || engine.shared.life() == Life::Lost;
    has_left.then_some(Err(Error::PeerLost { rank: engine.rank() }))
}

fn finish_rank(driver: &mut Driver<'_, '_>) -> Result<()> {
    let shared = driver.engine.shared;
    driver.wait_for(Awaited::Other("its rank's other contexts to finish"), |engine, _| {
        let all_here = !shared.ledgers.iter().any(|ledger| ledger.is_in(Stage::Open));
        departure(engine).or(all_here.then_some(Ok(())))
    })?;
    if driver.stack.suite.extras.is_some() {
        while let Some(slot) = driver.stack.upper()?.teams.first_busy(None) {
            driver.wait_for_team(slot, Team::is_idle)?;
        }
        driver.engine.count(Counter::Quiesces);
        match driver.agree(WORLD, Vote::new(Purpose::Finish, [0; 2])) {
            Err(Error::PeerLacksProtocol { rank, .. }) => finish_without(driver, rank)?,
            Err(error) if !FAVOUR_SIZE && shared.setup.keep_going => outlast(driver, error)?,
            agreed => agreed?,
        }
    }
    if driver.stack.upper.as_ref().is_some_and(|upper| !upper.heap.is_empty()) {
        shared.platform.unback(0, shared.setup.limits.segment);
    }
    Ok(())
}

/// Finishes without the vote of a window's agent that has only messages, once it has run this side's.
#[cold]
fn finish_without(driver: &mut Driver<'_, '_>, agent: usize) -> Result<()> {
    let epoch = driver.engine.presence(agent).epoch;
    driver.wait_for(Awaited::Other("its agent to run its messages"), |engine, _| {
        let presence = engine.presence(agent);
        if presence.life == Life::Lost || presence.epoch != epoch {
            return Some(Err(Error::PeerLost { rank: agent }));
        }
        // The agent keeps no counts, so those that remain are of this side's own work.
        engine.forget_activity_with(agent);
        let (begun, ended) = engine.shared.activity();
        let is_quiet = begun == ended
            && (engine.has_parted_with(agent) || engine.link()?.is_quiet_with(agent));
        departure(engine).or(is_quiet.then_some(Ok(())))
    })
}

/// Finishes among the survivors, if it is because of a loss that the world could not agree to.
#[cold]
fn outlast(driver: &mut Driver<'_, '_>, mut error: Error) -> Result<()> {
    let (platform, ranks) = (driver.engine.shared.platform, 0..driver.engine.ranks);
    let is_any_lost = || ranks.clone().any(|rank| platform.presence(rank).life == Life::Lost);
    // A rank that has heard may skip a collective which the lost one had entered. Only a wave that
    // fails of the loss keeps others from waiting for this rank in the next.
    while error == Error::CollectiveMismatch && is_any_lost() {
        match driver.agree(WORLD, Vote::new(Purpose::Finish, [0; 2])) {
            Ok(()) => return Ok(()),
            Err(next) => error = next,
        }
    }
    if !matches!(error, Error::PeerLost { .. } | Error::PeerFinished { .. }) {
        return Err(error);
    }
    let mut waiter = Waiter::napping();
    loop {
        if let Some(outcome) = driver.stack.upper()?.teams.roll_call.advance(driver.engine) {
            return outcome;
        }
        driver.advance(&mut waiter, Awaited::Other("the other survivors to finish"))?;
    }
}
