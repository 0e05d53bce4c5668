//! A context with its state's type hidden: what every blocking call runs on.

use crate::blocks::erased::AnyState;
use crate::engine::Engine;
use crate::engine::operations::Ticket;
use crate::engine::wait::{self, BUDGET, Waiter};
use crate::error::{Error, Result};
use crate::fmt::alert;
use crate::protocols::Part;
use crate::protocols::Worker;
use crate::protocols::teams::Teams;

/// The further polls that the engine takes to disconnect a lost rank whose messages have run: one for
/// its other contexts, and one for its context 0.
const POLLS_TO_DISCONNECT: usize = 2;

/// How far an operation has to come.
#[derive(Clone, Copy)]
pub enum Until {
    /// The operation's buffer is reusable.
    Released,
    /// The operation has ended at its target.
    Done,
}

/// What a call waits for, to be logged if that takes too long.
#[derive(Clone, Copy)]
pub enum Awaited {
    /// Room towards this endpoint.
    Room(usize),
    /// The answer of this rank to a move.
    Pin(usize),
    /// A record, or its children.
    Operation(Ticket),
    /// Whatever is in flight, for this reason.
    InFlight(&'static str),
    /// The team in this slot.
    Team(usize),
    /// Something that any rank might bring about.
    Other(&'static str),
}

pub struct Driver<'a, 's> {
    pub worker: &'a mut Worker<'s>,
    pub state: AnyState<'a>,
}

impl<'s> Driver<'_, 's> {
    /// The teams, which only context 0 has, and the engine that they run on.
    #[inline]
    pub fn teams(&mut self) -> Result<(&mut Teams<'s>, &mut Engine<'s>)> {
        match &mut self.worker.teams {
            Some(teams) => Ok((teams, &mut self.worker.engine)),
            None => self.worker.table.require(Part::Teams).and(Err(Error::NotContextZero)),
        }
    }

    #[inline]
    pub fn poll(&mut self, budget: usize) -> Result<usize> {
        let done = self.poll_quietly(budget);
        self.worker.take_error().map(|()| done)
    }

    /// Polls, and leaves any asynchronous error for a later call.
    #[inline]
    pub fn poll_quietly(&mut self, budget: usize) -> usize {
        self.worker.poll(&mut self.state, budget)
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn advance(&mut self, waiter: &mut Waiter<'s>, awaited: Awaited) -> Result<()> {
        if waiter.take_stall() {
            self.report_stall(awaited);
        }
        wait::advance(self.worker, waiter, |worker, budget| worker.poll(&mut self.state, budget))
    }

    /// Makes progress until `ready` has a result, or the timeout passes.
    #[inline]
    pub fn wait_for<T>(
        &mut self,
        awaited: Awaited,
        mut ready: impl FnMut(&mut Worker<'s>) -> Option<Result<T>>,
    ) -> Result<T> {
        let mut waiter = Waiter::new();
        loop {
            if let Some(result) = ready(self.worker) {
                return result;
            }
            self.advance(&mut waiter, awaited)?;
        }
    }

    /// Makes progress until `attempt` gives anything but `WouldBlock`, or `peer` restarts.
    #[inline]
    pub fn insist<T>(
        &mut self,
        peer: usize,
        mut attempt: impl FnMut(&mut Worker<'s>) -> Result<T>,
    ) -> Result<T> {
        let epoch = self.worker.presence(peer).epoch;
        self.wait_for(Awaited::Room(peer), |worker| {
            if worker.presence(peer).epoch != epoch {
                return Some(Err(Error::PeerLost { rank: worker.rank_of(peer) }));
            }
            Some(attempt(worker)).filter(|result| !matches!(result, Err(Error::WouldBlock)))
        })
    }

    /// Gives the error of a blocking call that is refused before it has polled. A lost peer may come
    /// back, which only a poll finds out, so a caller that just tries again needs one here.
    #[cold]
    pub fn refuse_with(&mut self, error: Error) -> Error {
        if matches!(error, Error::PeerLost { .. }) {
            self.poll_quietly(BUDGET);
        }
        error
    }

    /// Waits until every transfer has completed, and every deferred message has left.
    pub fn drain(&mut self) -> Result<()> {
        self.wait_for(Awaited::InFlight("a flush"), |worker| {
            (worker.records.in_flight() == 0).then_some(Ok(()))
        })
    }

    /// Ends a flush with a poll, and fails it if a rank has been lost that no call has reported.
    pub fn report_after_flush(&mut self) -> Result<()> {
        self.worker.shared.platform.check_lives();
        self.poll_quietly(BUDGET);
        for _ in 0..POLLS_TO_DISCONNECT {
            if self.worker.undisconnected_loss().is_some() {
                self.poll_quietly(BUDGET);
            }
        }
        self.worker.take_error()?;
        // A lost rank's last messages are still running, so the report by a poll is yet to come.
        self.worker.undisconnected_loss().map_or(Ok(()), |rank| Err(self.worker.shared.lost(rank)))
    }

    #[cold]
    fn report_stall(&mut self, awaited: Awaited) {
        let (rank, context) = (self.worker.rank(), self.worker.context);
        let waited = self.worker.shared.setup.patience().unwrap_or_default().as_millis() as u64;
        match self.blame(awaited) {
            (what, Some(peer)) => alert!(
                self.worker.shared.setup,
                Some(what),
                "rank {}, context {}, has waited {} ms for {}, on rank {}",
                rank,
                context,
                waited,
                what,
                self.worker.rank_of(peer)
            ),
            (what, None) => self.worker.report_stall(what),
        }
    }

    /// What is awaited, in words, and an endpoint that it depends on.
    fn blame(&mut self, awaited: Awaited) -> (&'static str, Option<usize>) {
        let (records, teams) = (&mut self.worker.engine.records, self.worker.teams.as_deref());
        let mut peer_where = |parent: Option<Ticket>| {
            let own = parent.and_then(|ticket| records.get(ticket)?.peer());
            let found = records.find(None, &|it| {
                it.peer().is_some() && parent.is_none_or(|_| it.parent() == parent)
            });
            own.or_else(|| records.get(found?)?.peer())
        };
        let team =
            |slot| ("a collective", teams.and_then(|all| all.get(slot)).map(|it| it.awaited));
        match awaited {
            Awaited::Pin(rank) => ("a remote pin", Some(rank)),
            Awaited::Room(peer) => ("room to send", Some(peer)),
            Awaited::Operation(ticket) => {
                match teams.and_then(|all| (all.find_busy)(all, Some(ticket))) {
                    Some(slot) => team(slot),
                    None => ("a one-sided operation", peer_where(Some(ticket))),
                }
            }
            Awaited::InFlight(what) => (what, peer_where(None)),
            Awaited::Team(slot) => team(slot),
            Awaited::Other(what) => (what, None),
        }
    }

    /// Waits until the frames that a link has taken need no more polls to leave.
    pub fn drain_link(&mut self) -> Result<()> {
        let Some(link) = self.worker.wire.link() else { return Ok(()) };
        link.start_draining();
        self.wait_for(Awaited::Other("its link to drain"), |worker| {
            (!worker.wire.link()?.is_draining()).then_some(Ok(()))
        })
    }
}
