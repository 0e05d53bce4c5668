//! How a context leaves its job in good order.

use super::context::Context;
use super::driver::{Awaited, Driver};
use super::failed::Failed;
use crate::counter::Counter;
use crate::engine::Engine;
use crate::engine::ledger::Stage;
use crate::engine::wait::Waiter;
use crate::error::{Error, Result};
use crate::protocols::teams::{CollectiveKind, Signature, Team, WORLD};
use crate::protocols::unopened;
use crate::transport::bell::Reasons;
use crate::transport::presence::Life;

impl<S: 'static> Context<'_, S> {
    /// Leaves the job in good order, and gives the state back, also with an error. Every open
    /// context of every rank calls this.
    ///
    /// The context goes on serving until all have called, and every message anywhere has run. Then
    /// the segment is freed. A finished rank is no failure to its peers. The call blocks, so each
    /// context needs a thread of its own for this, and context 0 has to be open. A client without
    /// teams waits only for its own transfers, and the host of such an agent until the agent has
    /// run its messages.
    ///
    /// A lost rank makes the call fail, except under `standpipe run --keep-going`, where the call
    /// does all of this among the survivors. The call then still reports a loss that no other call
    /// has.
    pub fn finish(mut self) -> Result<S, Failed<S>> {
        match self.leave() {
            Ok(()) => Ok(self.state),
            Err(error) => Err(Failed::new(error, self.state)),
        }
    }

    fn leave(&mut self) -> Result<()> {
        let client = self.client();
        let (shared, mut driver) = (&client.state.shared, self.driver());
        driver.worker.ledger.enter(Stage::Finishing);
        if driver.worker.context == 0 {
            unopened::start(driver.worker);
            let outcome = finish_rank(&mut driver);
            client.finished.call_once(|| outcome);
            shared.leave(if outcome.is_ok() { Life::Finished } else { Life::Lost });
            unopened::stop(driver.worker);
            outcome.inspect_err(|&error| driver.worker.log_errors(Some(error)))?;
        } else {
            shared.ring(0, Reasons::NUDGE);
            driver.wait_for(Awaited::Other("its rank to finish"), |worker| {
                let outcome = client.finished.get().filter(|_| shared.life() != Life::Alive);
                outcome.copied().or_else(|| departure(worker))
            })?;
        }
        driver.worker.take_error()
    }
}

/// The error of a rank that is out of the job.
fn departure(engine: &Engine<'_>) -> Option<Result<()>> {
    let has_left = engine.has_left || engine.shared.life() == Life::Lost;
    has_left.then_some(Err(Error::PeerLost { rank: engine.rank() }))
}

fn finish_rank(driver: &mut Driver<'_, '_>) -> Result<()> {
    let shared = driver.worker.shared;
    driver.wait_for(Awaited::Other("its rank's other contexts to finish"), |worker| {
        let all_here = !shared.ledgers.iter().any(|ledger| ledger.is_in(Stage::Open));
        departure(worker).or(all_here.then_some(Ok(())))
    })?;
    if driver.worker.teams.is_none() {
        driver.drain()?;
    } else {
        while let Some(slot) = driver.teams()?.0.first_busy(None) {
            driver.wait_for_team(slot, Team::is_idle)?;
        }
        driver.worker.count(Counter::Quiesces);
        match driver.agree(WORLD, Signature::new(CollectiveKind::Finish, [0; 2])) {
            Err(Error::PeerLacksProtocol { rank, .. }) => finish_without(driver, rank)?,
            Err(error) if shared.setup.keep_going => finish_among_survivors(driver, error)?,
            agreed => agreed?,
        }
    }
    // The others may still need this rank's last frames, which a full channel holds back.
    driver.drain_link()?;
    if driver.worker.heap.as_ref().is_some_and(|heap| heap.is_used()) {
        shared.platform.unback(0, shared.setup.limits.segment);
    }
    Ok(())
}

/// Finishes without a window's agent that has no teams, once it has run this side's messages.
#[cold]
fn finish_without(driver: &mut Driver<'_, '_>, agent: usize) -> Result<()> {
    let epoch = driver.worker.presence(agent).epoch;
    driver.wait_for(Awaited::Other("its agent to run its messages"), |worker| {
        let presence = worker.presence(agent);
        if presence.life == Life::Lost || presence.epoch != epoch {
            return Some(Err(Error::PeerLost { rank: agent }));
        }
        // The agent keeps no counts, so those that remain are of this side's own work.
        worker.forget_activity_with(agent);
        let (begun, ended) = worker.shared.activity();
        let is_quiet = begun == ended
            && (worker.is_disconnected(agent) || worker.wire.link()?.is_quiet_with(agent));
        departure(worker).or(is_quiet.then_some(Ok(())))
    })
}

/// Finishes among the survivors, if it is because of a loss that the world could not agree to.
#[cold]
fn finish_among_survivors(driver: &mut Driver<'_, '_>, mut error: Error) -> Result<()> {
    let shared = driver.worker.shared;
    let is_lost = |rank| shared.platform.presence(rank).life == Life::Lost;
    let is_any_lost = || shared.changed_ranks().any(is_lost);
    // A rank that has heard may skip a collective which the lost one had entered. Only a round that
    // fails of the loss keeps others from waiting for this rank in the next.
    while matches!(error, Error::CollectiveMismatch) && is_any_lost() {
        match driver.agree(WORLD, Signature::new(CollectiveKind::Finish, [0; 2])) {
            Ok(()) => return Ok(()),
            Err(next) => error = next,
        }
    }
    if !matches!(error, Error::PeerLost { .. } | Error::PeerFinished { .. }) {
        return Err(error);
    }
    let mut waiter = Waiter::napping();
    loop {
        let (teams, engine) = driver.teams()?;
        if let Some(outcome) = teams.termination.advance(engine) {
            return outcome;
        }
        driver.advance(&mut waiter, Awaited::Other("the other survivors to finish"))?;
    }
}
