//! Additions by every actor to one word of each ground.

use anyhow::{Result, ensure};
use standpipe::Op;

use super::actor::{Actor, is_over};
use super::ground::Kind;

impl Actor<'_, '_> {
    pub fn has_atomics_by_card(&self) -> bool {
        self.model.domain.get().is_some_and(|domain| domain.is_by_card())
    }

    pub fn add(&mut self) -> Result<()> {
        let ground = self.pick_ground(|ground| ground.kind != Kind::Fleeting);
        let Some((ground, domain)) = ground.zip(self.model.domain.get()) else {
            return self.advance_collectives();
        };
        let (cx, rng) = (&mut self.party.cx, &mut self.party.rng);
        let (word, amount, before) =
            (ground.atomic_word(), rng.u64(1..1 << 32), ground.atomics.least.get());
        ground.atomics.begin(amount);
        let outcome = match rng.u32(..3) {
            0 => cx.update(domain, word, Op::Add(amount)).map(|()| None),
            1 => cx.fetch(domain, word, Op::Add(amount)).map(Some),
            _ => {
                cx.start_fetch(domain, word, Op::Add(amount)).and_then(|it| Ok(Some(cx.wait(it)?)))
            }
        };
        match outcome {
            Ok(None) => self.updates.push((ground, amount)),
            Ok(Some(old)) => {
                let is_new = ground.fetched.borrow_mut().insert(old);
                let bounds = before..=ground.atomics.most.get() - amount;
                ensure!(is_new && bounds.contains(&old), "an atomic fetched {old}, of {bounds:?}");
                ground.atomics.complete(amount);
            }
            Err(error) if self.is_short_of_descriptors(error) => ground.atomics.cancel(amount),
            Err(error) if domain.is_by_card() && self.may_refuse_pin(error) => {
                ground.atomics.cancel(amount);
                self.model.count("refused: an atomic, for want of a pin");
            }
            Err(error) => self.excuse(ground.owner, error)?,
        }
        Ok(())
    }

    /// After a flush. A card's update can fail for want of a pin, and the news does not say which.
    pub fn settle_updates(&mut self) {
        if !(self.has_atomics_by_card() && self.has_had_news) {
            let updates = self.updates.drain(..);
            let landed = updates.filter(|(it, _)| !is_over(self.client, it.owner));
            landed.for_each(|(ground, amount)| ground.atomics.complete(amount));
        }
    }
}
