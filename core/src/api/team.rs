//! The world team and its collectives.

use super::context::Context;
use super::driver::Driver;
use super::handle::Handle;
use crate::engine::counters::Counter;
use crate::engine::descriptors::{Lent, Source};
use crate::error::Result;
use crate::protocols::teams::{Purpose, Vote};

/// A set of ranks that call collectives together: each from its context 0, in the same order.
///
/// Ranks that disagree get `CollectiveMismatch`. A collective that needs a lost rank fails.
/// A blocking one that times out breaks the team: to later collectives, that rank counts as lost.
pub struct Team<'a, 's>(Driver<'a, 's>);

impl<'s, S: 'static> Context<'s, S> {
    /// The team of all ranks.
    #[inline]
    pub fn world(&mut self) -> Team<'_, 's> {
        Team(self.driver())
    }
}

impl<'s> Team<'_, 's> {
    /// Waits until every rank has arrived. Puts that were complete before it are then visible to
    /// all. It does not wait for messages: [`Team::quiesce`] does.
    pub fn barrier(&mut self) -> Result<()> {
        self.0.engine.count(Counter::Barriers);
        self.0.agree(Vote::new(Purpose::Barrier, [0; 2]))
    }

    /// The first phase of a barrier: this rank has arrived. Waiting for the handle is the second.
    /// Up to 8 collectives can be in flight.
    pub fn start_barrier(&mut self) -> Result<Handle<'s, ()>> {
        self.start(Purpose::Barrier, Counter::Barriers)
    }

    /// Waits until every rank has arrived, and all that any context sent, started or posted before
    /// then has run, with all that this caused in turn.
    ///
    /// The other contexts have to be polling. A rank that returns first may send at once, so its
    /// next messages can run inside another rank's `quiesce`.
    pub fn quiesce(&mut self) -> Result<()> {
        self.0.engine.count(Counter::Quiesces);
        self.0.agree(Vote::new(Purpose::Quiesce, [0; 2]))?;
        self.0.engine.take_notice()
    }

    /// As [`Team::quiesce`], without waiting.
    pub fn start_quiesce(&mut self) -> Result<Handle<'s, ()>> {
        self.start(Purpose::Quiesce, Counter::Quiesces)
    }

    fn start(&mut self, purpose: Purpose, counter: Counter) -> Result<Handle<'s, ()>> {
        let (engine, world) = (&mut *self.0.engine, &mut self.0.stack.upper()?.world);
        let exhausted = engine.records.exhausted();
        let (ticket, completion) =
            engine.records.open(Source::Pool, (), |()| Lent::Nothing).map_err(|()| exhausted)?;
        if let Err(error) = world.start(engine, Vote::new(purpose, [0; 2]), Some(ticket)) {
            engine.cancel(ticket, error);
            return Err(error);
        }
        engine.count(counter);
        Ok(Handle::pending(completion))
    }
}
