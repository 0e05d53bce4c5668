//! A context with its state's type hidden: what every blocking call runs on.

use super::suite::{Stack, Upper};
use crate::engine::Engine;
use crate::engine::wait::{BUDGET, Waiter};
use crate::error::{Error, Result};
use crate::protocols::teams::Vote;

pub struct Driver<'a, 's> {
    pub engine: &'a mut Engine<'s>,
    pub stack: Stack<'a, 's>,
}

impl<'s> Driver<'_, 's> {
    #[inline]
    pub fn poll(&mut self, budget: usize) -> Result<usize> {
        let done =
            self.engine.poll(|engine| (self.stack.suite.work)(engine, &mut self.stack, budget));
        self.engine.take_notice().map(|()| done)
    }

    #[inline]
    pub fn advance(&mut self, waiter: &mut Waiter<'s>) -> Result<()> {
        self.engine
            .advance(waiter, |engine| (self.stack.suite.work)(engine, &mut self.stack, BUDGET))
    }

    /// Makes progress until `ready` has a result, or the timeout passes.
    #[inline]
    pub fn wait_for<T>(
        &mut self,
        mut ready: impl FnMut(&mut Engine<'s>, &mut Stack<'_, 's>) -> Option<Result<T>>,
    ) -> Result<T> {
        let mut waiter = Waiter::default();
        loop {
            if let Some(result) = ready(self.engine, &mut self.stack) {
                return result;
            }
            self.advance(&mut waiter)?;
        }
    }

    /// Makes progress until `attempt` gives anything but `WouldBlock`, or `peer` restarts.
    #[inline]
    pub fn insist<T>(
        &mut self,
        peer: usize,
        mut attempt: impl FnMut(&mut Engine<'s>) -> Result<T>,
    ) -> Result<T> {
        let epoch = self.engine.presence(peer).epoch;
        self.wait_for(|engine, _| {
            if engine.presence(peer).epoch != epoch {
                return Some(Err(Error::PeerLost { rank: engine.rank_of(peer) }));
            }
            Some(attempt(engine)).filter(|result| !matches!(result, Err(Error::WouldBlock)))
        })
    }

    /// Runs a collective to its end. After a timeout it goes on in the background.
    #[inline]
    pub fn agree(&mut self, vote: Vote) -> Result<()> {
        self.wait_for(|engine, stack| match stack.upper() {
            Ok(Upper { world, .. }) => world.has_room().then(|| world.start(engine, vote, None)),
            Err(error) => Some(Err(error)),
        })?;
        self.wait_for(|_, stack| stack.upper.as_ref()?.world.last_outcome())
    }

    /// Waits until every transfer has completed, and every deferred message has left.
    pub fn drain(&mut self) -> Result<()> {
        self.wait_for(|engine, _| engine.is_flushed().then_some(Ok(())))
    }
}
