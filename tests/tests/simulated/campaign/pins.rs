//! Remote pins in each form, and pinners that fail.

use std::rc::Rc;

use anyhow::{Result, ensure};
use standpipe::firehose::{PinFlags, RemotePin};
use standpipe::{Client, Error, Limit, Message};
use standpipe_tests::census::assert_pinned;
use standpipe_tests::mail::{Inbox, OWN};
use standpipe_tests::outcomes::{Outcome, Outcomes};
use standpipe_tests::sim::Faults;

use super::actor::{Actor, is_over};
use super::ground::Ground;
use super::messages::registered;
use super::model::{Progress, Start};

const CALL: Message<u64> = Message::new(OWN + 1);

/// A pin, and the owner of its memory.
pub type Held = (RemotePin, Start);

#[derive(Default)]
pub struct Pins {
    held: Vec<Held>,
    /// Each pin that was started, and whether with a remote callback.
    started: Vec<(Rc<Ground>, bool)>,
    /// Labelled with a place in that list.
    outcomes: Outcomes,
    awaited: usize,
}

pub fn register(client: &Client<'_>) -> Result<()> {
    registered(client.on(CALL, |inbox: &mut Inbox, _, _| inbox.tally += 1))
}

impl Actor<'_, '_> {
    pub fn may_refuse_pin(&self, error: Error) -> bool {
        use Error::{Exhausted, OverLimit, PeerExhausted, PeerRefused, PinRefused};
        match error {
            Exhausted { limit: Limit::Share | Limit::HeldPages, .. } => true,
            OverLimit { limit: Limit::Share, .. } => true,
            PeerRefused { .. } | PinRefused { .. } => self.model.fails_pins,
            PeerExhausted { limit: Limit::LockedMemory, .. } => self.model.fails_pins,
            _ => false,
        }
    }

    pub fn use_pins(&mut self) -> Result<()> {
        let (rng, held) = (&mut self.party.rng, &mut self.pins.held);
        match rng.u32(..12) {
            0 | 1 => {
                self.client.release_pins(held.drain(rng.usize(..=held.len())..).map(|it| it.0))
            }
            2 => self.life.handed.borrow_mut().extend(held.pop()),
            3 => self.client.release_pins(self.life.handed.take().into_iter().map(|it| it.0)),
            4 | 5 if self.model.fails_pins => self.change_faults(),
            _ => self.pin()?,
        }
        // A card's atomic waits for a share, so its holders must not keep it while they wait too.
        if self.model.plan.budget().loopback && self.model.plan.budget().sharers != usize::MAX {
            self.let_go()?;
        }
        Ok(())
    }

    /// Not before every card of the rank has pinned its bounce buffers.
    fn change_faults(&mut self) {
        if self.life.progress.iter().all(|it| it.get() != Progress::Unopened) {
            let mut is_on = || self.party.rng.u32(..4) == 0;
            let budget = self.model.plan.budget();
            let faults = Faults {
                locked_memory: is_on().then_some(budget.prepinned.bytes + 2 * budget.region_bytes),
                refuses_pins: is_on(),
                refuses_exports: is_on(),
                refuses_binds: is_on(),
            };
            self.sim.set_faults(self.start.0, faults);
        }
    }

    fn pin(&mut self) -> Result<()> {
        let own = self.start.0;
        let ground = self.pick_ground(|it| it.is_exposed() && it.owner.0 != own);
        let (Some(ground), budget) = (ground, self.model.plan.budget()) else { return Ok(()) };
        let (cx, rng) = (&mut self.party.cx, &mut self.party.rng);
        // Near the front, so that some are hits.
        let first = rng.usize(..ground.memory.len().min(6 * budget.page));
        let len = rng.usize(1..=budget.region_bytes - first % budget.page);
        let range = ground.memory.slice(first..ground.memory.len().min(first + len));
        let (form, flags) = (rng.u32(..7), PinFlags::from_bits_truncate(rng.u32(..8)));
        let (done, calls) = (self.pins.outcomes.keep(self.pins.started.len()), form >= 5);
        self.pins.started.push((ground.clone(), calls));
        self.model.life(ground.owner).callbacks.begin(calls.into());
        let outcome = match form {
            0 | 1 => cx.pin(range).map(Some),
            2 => cx.try_pin(range),
            3 => cx.try_pin_partial(range),
            4 => cx.start_pin(range, flags, done),
            _ => cx.start_pin_calling(range, flags, (CALL, &7), done),
        };
        match outcome.transpose() {
            Some(outcome) => return self.accept(self.pins.started.len() - 1, outcome),
            None => self.pins.awaited += usize::from(form >= 4),
        }
        Ok(())
    }

    fn accept(&mut self, label: usize, outcome: Outcome) -> Result<()> {
        let (ground, calls) = self.pins.started[label].clone();
        let callbacks = &self.model.life(ground.owner).callbacks;
        if let Err(
            Error::Exhausted { limit: Limit::Sharers, .. }
            | Error::PeerExhausted { limit: Limit::Sharers, .. },
        ) = outcome
        {
            self.model.count("refused: a pin, for want of a share");
        } else if outcome.as_ref().is_err_and(|&error| self.may_refuse_pin(error)) {
            self.model.count("refused: a pin");
        } else if let Some(pin) = self.judge(&ground, outcome)? {
            match pin.was_hit() {
                true => callbacks.cancel(calls.into()),
                false => callbacks.complete(calls.into()),
            }
            self.pins.held.push((pin, ground.owner));
            self.model.count("done: a remote pin");
        }
        Ok(())
    }

    /// Takes what callbacks have brought, and asserts that its pins hold and no others linger.
    pub fn check_pins(&mut self) -> Result<()> {
        let Some(budget) = self.model.plan.budget else { return Ok(()) };
        for (label, outcome) in self.pins.outcomes.take() {
            self.pins.awaited -= 1;
            self.accept(label, outcome)?;
        }
        let live = self.pins.held.iter().filter(|(_, owner)| !is_over(self.client, *owner));
        live.for_each(|(pin, _)| assert_pinned(self.sim, pin, budget.page));
        // A card pins other memory too.
        if self.model.plan.card.is_none() {
            let pinned = self.sim.pinned_pages(self.start.0);
            ensure!(pinned.iter().all(|&it| self.life.census.has(it)), "a pin outlived its memory");
        }
        Ok(())
    }

    /// Releases every pin, which it does before it waits for a rank that may be withdrawing.
    pub fn let_go(&mut self) -> Result<()> {
        while self.pins.outcomes.count() != self.pins.awaited {
            let Pins { outcomes, awaited, .. } = &self.pins;
            let waited = self.party.cx.wait_until(|_| outcomes.count() == *awaited);
            waited.or_else(|news| self.hear(news))?;
        }
        self.check_pins()?;
        let all = self.pins.held.drain(..).chain(self.life.handed.take());
        self.client.release_pins(all.map(|(pin, _)| pin));
        Ok(())
    }
}
