//! One context of one start of a rank: its course through a run, and the errors that it may get.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use standpipe::firehose::Amount;
use standpipe::{Client, Counter, Error, Presence};
use standpipe_tests::party::Party;
use standpipe_tests::sim::{Blow, Sim};

use super::blocks::Blocks;
use super::collectives::Collectives;
use super::exposures::Exposures;
use super::ground::{Ground, Kind, State, address_of};
use super::model::{Life, Model, Progress, STEPS, Start};
use super::pins::Pins;
use super::transfers::Transfers;
use super::{messages, pins};

/// In simulated time.
const PATIENCE: Duration = Duration::from_secs(5);

pub struct Actor<'a, 's> {
    pub party: Party<'s>,
    pub client: &'s Client<'s>,
    pub sim: &'a Sim,
    pub model: &'a Model,
    /// Its plot on every ground.
    pub number: usize,
    pub start: Start,
    pub life: Rc<Life>,
    /// Each rank as the context last knew it.
    pub known: Vec<Presence>,
    /// The ranks that polls have reported as lost.
    heard: BTreeSet<usize>,
    /// Whether a poll has reported anything.
    pub has_had_news: bool,
    pub transfers: Transfers<'s>,
    pub exposures: Exposures<'s>,
    pub blocks: Blocks,
    pub pins: Pins,
    pub collectives: Collectives<'s>,
    /// The atomics that nothing has waited for.
    pub updates: Vec<(Rc<Ground>, u64)>,
}

pub fn is_alive(presence: Presence) -> bool {
    presence.life != standpipe::Life::Lost
}

/// Whether a start of a rank has been killed or replaced.
pub fn is_over(client: &Client<'_>, (rank, epoch): Start) -> bool {
    client.presence(rank).is_ok_and(|now| now.epoch != epoch || !is_alive(now))
}

impl<'a, 's> Actor<'a, 's> {
    pub fn enter(party: Party<'s>, sim: &'a Sim, model: &'a Model) -> Result<Self> {
        let (client, rank) = (party.cx.client(), party.me.rank);
        messages::register(client)?;
        pins::register(client)?;
        let start = (rank, client.presence(rank)?.epoch);
        Ok(Self {
            party,
            client,
            sim,
            model,
            number: model.actors.replace(model.actors.get() + 1),
            start,
            life: model.life(start),
            known: Vec::new(),
            heard: BTreeSet::new(),
            has_had_news: false,
            transfers: Transfers::default(),
            exposures: Exposures::default(),
            blocks: Blocks::default(),
            pins: Pins::default(),
            collectives: Collectives::default(),
            updates: Vec::new(),
        })
    }

    pub fn play(mut self) -> Result<()> {
        self.doing("set-up");
        self.model.step(self.sim, &mut self.party.rng);
        if self.party.leads() {
            let len = Ground::len(Kind::Segment, self.model.most_actors);
            let mut memory = self.party.cx.alloc_local(len)?;
            if self.party.rng.bool() {
                // The same bytes, by a pointer that names no block.
                let segment = self.party.cx.segment(self.start.0)?;
                memory = segment.slice(address_of(memory) as usize..).slice(..len);
            }
            self.publish(Kind::Segment, memory);
            self.expose_lasting()?;
        }
        (0..STEPS).try_for_each(|_| self.step())?;
        self.wind_down()?;
        self.audit()?;
        self.finish()
    }

    /// For the report of a hang.
    pub fn doing(&self, what: &'static str) {
        self.life.progress[self.party.me.context].set(Progress::Doing(what));
    }

    fn step(&mut self) -> Result<()> {
        self.model.step(self.sim, &mut self.party.rng);
        self.expose_fleeting();
        self.catch_up()?;
        let (what, act): (_, fn(&mut Self) -> Result<()>) = match self.party.rng.u32(..32) {
            0..7 => ("a message", Self::send),
            7..12 => ("a put", Self::put),
            12..15 => ("a get", Self::get),
            15..18 => ("a shaped transfer", Self::transfer_shaped),
            18 => ("a scope", Self::put_in_one_scope),
            19..22 => ("an atomic", Self::add),
            22 => ("a withdrawal", Self::end_fleeting),
            23..26 if self.model.plan.has_generations && self.party.leads() => {
                ("a block", Self::turn_blocks_over)
            }
            23..29 if self.model.plan.budget.is_some() => ("a pin", Self::use_pins),
            23..29 => ("a message", Self::send),
            _ => ("a collective", Self::advance_collectives),
        };
        self.doing(what);
        act(self)?;
        self.check_pins()?;
        if self.party.rng.u32(..16) == 0 {
            self.sim.stall(Duration::from_micros(self.party.rng.u64(..60)));
        }
        Ok(())
    }

    /// Ends all that it has begun, and serves until everyone has and no blow is to come.
    fn wind_down(&mut self) -> Result<()> {
        self.doing("its last flush");
        self.retire_puts()?;
        self.flush()?;
        self.settle_updates();
        self.let_go()?;
        self.serve_until("everyone is done", |actor| {
            while actor.has_collectives_left() {
                actor.doing("its last collectives");
                actor.advance_collectives()?;
                actor.catch_up()?;
            }
            let done = Progress::Done(actor.era());
            actor.life.progress[actor.party.me.context].set(done);
            let progress = actor.progress();
            if progress.iter().all(|&(_, it)| it == done) && !actor.sim.has_blows_to_come() {
                actor.model.survivors.update(|count| count.or(Some(progress.len())));
            }
            Ok(actor.model.survivors.get().is_some())
        })
    }

    /// Checks the memory, and that nothing has leaked.
    fn audit(&mut self) -> Result<()> {
        self.serve_until("each loss is reported", |actor| {
            let mut ranks = actor.known.iter().enumerate();
            Ok(ranks.all(|(rank, &it)| is_alive(it) || actor.heard.contains(&rank)))
        })?;
        self.serve_until("its messages arrive", |actor| Ok(actor.has_all_mail()))?;
        self.meet("all messages have run")?;
        self.withdraw_all()?;
        self.check_successor()?;
        if self.party.leads() {
            let segment = self.life.grounds.borrow()[0].clone();
            let mut found = vec![0; segment.memory.len()];
            self.party.cx.get(segment.memory, &mut found)?;
            segment.check_all(&found);
        }
        self.serve_until("dropped exposures end", |actor| Ok(actor.life.census.living() == 0))?;
        self.serve_until("descriptors come back", |it| Ok(it.client.descriptors_in_use() == 0))?;
        // A card's pins of a segment, and its bounce buffers, last as long as the context.
        if let Ok(firehose) = self.client.firehose()
            && self.model.plan.card.is_none()
        {
            assert_eq!([firehose.usage().pinned, firehose.usage().granted], [Amount::default(); 2]);
        }
        self.meet("all have looked")
    }

    /// Leaves messages in flight for `finish` to see to.
    fn finish(mut self) -> Result<()> {
        if let Some(rank) = self.model.last_victim.take() {
            let time =
                Duration::from_nanos(self.party.rng.u64(..400_000) >> self.party.rng.u32(..5));
            self.sim.strike_after(time, Blow::Kill(rank));
            self.model.count("fault: a kill in finish");
        }
        for _ in 0..self.party.rng.usize(..4) {
            self.catch_up()?;
            self.send()?;
        }
        let Self { party, client, sim, model, start, life, .. } = self;
        let context = party.me.context;
        let inbox = party.cx.finish().or_else(|failed| match (failed.error, failed.buffer) {
            (Error::PeerLost { rank }, Some(inbox)) if has_been_struck(client, rank) => Ok(inbox),
            (error, _) => Err(error),
        })?;
        ensure!(client.presence(start.0)?.life == standpipe::Life::Finished, "finish failed");
        model.post.check(client, (start, context), &inbox.notes);
        let mut reach = model.reach.borrow_mut();
        reach.add("done: a message, checked", inbox.notes.len() as u64);
        for &counter in Counter::ALL {
            reach.add(counter.name(), client.counter(context, counter)?);
        }
        if context == 0 {
            life.callbacks.check(inbox.tally as u64);
        }
        sim.cue("finished");
        if sim.cues("finished") == 1 {
            let has_lost_any = presences(client).into_iter().any(|it| !is_alive(it));
            reach.add("done: finish after a kill", has_lost_any.into());
            reach.add("fault: a pinner's hook failed", sim.failed_hooks() as u64);
        }
        Ok(())
    }

    /// Polls until the context knows of each rank what the platform does.
    pub fn catch_up(&mut self) -> Result<usize> {
        loop {
            self.known = presences(self.client);
            match self.party.cx.poll() {
                Ok(done) if self.known == presences(self.client) => return Ok(done),
                Ok(_) => {}
                Err(news) => self.hear(news)?,
            }
        }
    }

    /// The highest epoch that it knows of.
    pub fn era(&self) -> u32 {
        self.known.iter().map(|presence| presence.epoch).max().unwrap_or(0)
    }

    /// Of each actor that should be running.
    fn progress(&self) -> Vec<(Start, Progress)> {
        let starts = self.known.iter().enumerate().filter(|&(_, &it)| is_alive(it));
        let of = |start| {
            Vec::from_iter(self.model.life(start).progress.iter().map(|it| (start, it.get())))
        };
        starts.flat_map(|(rank, presence)| of((rank, presence.epoch))).collect()
    }

    pub fn serve_until(
        &mut self,
        what: &str,
        mut holds: impl FnMut(&mut Self) -> Result<bool>,
    ) -> Result<()> {
        let (started, mut pause) = (self.sim.now(), 1);
        loop {
            pause = if self.catch_up()? == 0 { 100.min(2 * pause) } else { 1 };
            if holds(self)? {
                return Ok(());
            }
            ensure!(self.sim.now() - started < PATIENCE, "never: {what}. {:?}", self.progress());
            self.sim.stall(Duration::from_micros(pause));
        }
    }

    fn meet(&mut self, cue: &'static str) -> Result<()> {
        self.sim.cue(cue);
        self.serve_until(cue, |actor| Ok(Some(actor.sim.cues(cue)) == actor.model.survivors.get()))
    }

    /// A random rank as the context knows it, which may be lost.
    pub fn pick_start(&mut self) -> Start {
        let rank = self.party.rng.usize(..self.known.len());
        (rank, self.known[rank].epoch)
    }

    /// Random memory that suits, if a random rank has any. Now and then it is from before a restart.
    pub fn pick_ground(&mut self, suits: impl Fn(&Ground) -> bool) -> Option<Rc<Ground>> {
        let (rank, epoch) = self.pick_start();
        let life = self.model.life((rank, if self.party.rng.u32(..8) == 0 { 0 } else { epoch }));
        let grounds = life.grounds.borrow();
        self.party.rng.choice(Vec::from_iter(grounds.iter().filter(|it| suits(it)))).cloned()
    }

    pub fn publish(&mut self, kind: Kind, memory: standpipe::Remote<u8>) -> Rc<Ground> {
        let ground = Rc::new(Ground::new(kind, self.start, memory, self.model.most_actors));
        self.life.grounds.borrow_mut().push(ground.clone());
        ground
    }

    /// Fails unless something has happened to that start of a rank which explains the error.
    pub fn excuse(&self, target: Start, error: Error) -> Result<()> {
        let (rank, event) = match error {
            Error::PeerLost { rank } => (rank, "failed: a lost peer"),
            Error::StalePointer { rank } => (rank, "failed: a stale pointer"),
            _ => bail!("{error:?} from {target:?}"),
        };
        ensure!(rank == target.0 && is_over(self.client, target), "{error:?} from {target:?}");
        self.model.count(event);
        Ok(())
    }

    /// As [`Actor::excuse`], for an operation on memory. It gives what succeeded.
    pub fn judge<T>(&self, ground: &Ground, outcome: Result<T, Error>) -> Result<Option<T>> {
        let stale = Error::StalePointer { rank: ground.owner.0 };
        match outcome {
            Ok(value) => return Ok(Some(value)),
            Err(error) if error == stale && ground.state.get() != State::Open => {
                self.model.count("failed: a stale pointer");
            }
            Err(error) => self.excuse(ground.owner, error)?,
        }
        Ok(None)
    }

    /// Judges an error that no call was waiting for. If it hides a lost byte, the audit finds that.
    pub fn hear(&mut self, news: Error) -> Result<()> {
        self.has_had_news = true;
        let is_excused = match news {
            Error::PeerLost { rank } if has_been_struck(self.client, rank) => {
                self.heard.insert(rank);
                self.model.count("news: a lost peer");
                return Ok(());
            }
            Error::StalePointer { rank } => {
                let life = self.model.life((rank, 0));
                let has_closed =
                    life.grounds.borrow().iter().any(|it| it.state.get() != State::Open);
                has_closed || has_been_struck(self.client, rank)
            }
            _ => self.has_atomics_by_card() && self.may_refuse_pin(news),
        };
        ensure!(is_excused, "a poll reported {news:?}");
        self.model.count("news: another error");
        Ok(())
    }
}

pub fn presences(client: &Client<'_>) -> Vec<Presence> {
    (0..client.ranks()).filter_map(|rank| client.presence(rank).ok()).collect()
}

pub fn has_been_struck(client: &Client<'_>, rank: usize) -> bool {
    is_over(client, (rank, 0))
}
