//! Memory that is exposed and withdrawn while peers use it.

use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use standpipe::Error;
use standpipe_tests::census::{Memory, Open};

use super::actor::Actor;
use super::ground::{Ground, Kind, State};

/// Fills memory that has been given back. It must stay there.
const REUSED: u8 = 0xDD;

#[derive(Default)]
pub struct Exposures<'s> {
    lasting: Option<(Open<'s>, Rc<Ground>)>,
    fleeting: Option<(Open<'s>, Rc<Ground>)>,
    /// What it withdrew last.
    reused: Option<Memory>,
}

impl<'s> Actor<'_, 's> {
    /// Dropped exposures may have every slot.
    fn expose(&mut self, kind: Kind) -> Option<(Open<'s>, Rc<Ground>)> {
        let page = self.model.plan.budget.map_or(8, |budget| budget.page);
        let memory = self.life.census.allocate(Ground::len(kind, self.model.most_actors), page);
        let exposed = self.client.expose(memory).ok()?;
        let ground = self.publish(kind, exposed.remote());
        Some((exposed, ground))
    }

    pub fn expose_lasting(&mut self) -> Result<()> {
        self.exposures.lasting = Some(self.expose(Kind::Lasting).context("it has a slot")?);
        Ok(())
    }

    /// It leaves the first slot to context 0.
    pub fn expose_fleeting(&mut self) {
        if self.exposures.fleeting.is_none() && !self.life.grounds.borrow().is_empty() {
            self.exposures.fleeting = self.expose(Kind::Fleeting);
        }
    }

    pub fn end_fleeting(&mut self) -> Result<()> {
        let Some((exposed, ground)) = self.exposures.fleeting.take() else { return Ok(()) };
        if self.party.rng.bool() {
            return self.withdraw(exposed, &ground);
        }
        ground.state.set(State::Closing);
        match exposed.try_withdraw() {
            Ok(memory) => return self.reuse(memory, &ground),
            Err(failed) => assert_eq!(failed.error, Error::StillReachable),
        }
        self.model.count("done: an exposure dropped");
        Ok(())
    }

    pub fn withdraw_all(&mut self) -> Result<()> {
        self.doing("its last withdrawals");
        let open = [self.exposures.fleeting.take(), self.exposures.lasting.take()];
        open.into_iter().flatten().try_for_each(|(it, ground)| self.withdraw(it, &ground))?;
        self.check_reused()
    }

    /// It lets go first, or two that withdraw could wait for each other.
    fn withdraw(&mut self, exposed: Open<'s>, ground: &Ground) -> Result<()> {
        self.let_go()?;
        ground.state.set(State::Closing);
        let memory = self.party.cx.withdraw(exposed).map_err(Error::from)?;
        self.reuse(memory, ground)
    }

    fn reuse(&mut self, mut memory: Memory, ground: &Ground) -> Result<()> {
        ensure!(!memory.is_pinned(self.sim, self.start.0), "withdrawn memory is still pinned");
        ground.state.set(State::Withdrawn);
        ground.check_all(memory.as_mut());
        self.check_reused()?;
        self.exposures.reused.insert(memory).as_mut().fill(REUSED);
        self.model.count("done: a withdrawal");
        Ok(())
    }

    fn check_reused(&mut self) -> Result<()> {
        let Some(mut memory) = self.exposures.reused.take() else { return Ok(()) };
        let bytes = memory.as_mut();
        ensure!(*bytes == vec![REUSED; bytes.len()], "a put landed in withdrawn memory");
        Ok(())
    }
}
