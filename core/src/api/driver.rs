//! A context with its state's type hidden: what every blocking call runs on.

use super::suite::Stack;
use crate::engine::Engine;
use crate::engine::wait::Waiter;
use crate::error::{Error, Result};
use crate::protocols::teams::{Vote, World};

/// How far an operation has to come.
#[derive(Clone, Copy)]
pub enum Until {
    /// Its buffer is reusable.
    Released,
    /// It has ended at its target.
    Done,
}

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
        self.engine.advance(waiter, |engine, budget| {
            (self.stack.suite.work)(engine, &mut self.stack, budget)
        })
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

    /// Runs a collective to its end. A timeout breaks the team.
    #[inline(always)]
    pub fn agree(&mut self, vote: Vote) -> Result<()> {
        self.wait_for_world(World::has_room)?;
        self.stack.upper()?.world.start(self.engine, vote, None)?;
        self.wait_for_world(World::is_idle)?;
        self.stack.upper()?.world.last_outcome()
    }

    #[inline(always)]
    fn wait_for_world(&mut self, is_ready: fn(&World) -> bool) -> Result<()> {
        let mut waiter = Waiter::default();
        while !is_ready(&self.stack.upper()?.world) {
            if let Err(timeout) = self.advance(&mut waiter) {
                self.stack.upper()?.world.give_up(self.engine);
                return Err(timeout);
            }
        }
        Ok(())
    }

    /// Waits until every transfer has completed, and every deferred message has left.
    pub fn drain(&mut self) -> Result<()> {
        self.wait_for(|engine, _| engine.is_flushed().then_some(Ok(())))
    }

    /// Waits until the frames that a link has taken need no more polls to leave.
    pub fn drain_link(&mut self) -> Result<()> {
        let Some(link) = self.engine.link() else { return Ok(()) };
        link.start_draining();
        self.wait_for(|engine, _| (!engine.link()?.is_draining()).then_some(Ok(())))
    }
}
