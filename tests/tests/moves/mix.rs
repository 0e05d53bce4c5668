//! Every context pins, releases, exposes and withdraws at random, with tiny rings and budgets.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use standpipe::firehose::{Amount, Budget, PinFlags, RemotePin};
use standpipe::{Error, Limit, Message, Remote};
use standpipe_tests::mail::{Inbox, OWN};
use standpipe_tests::party::Party;
use standpipe_tests::sim::{Faults, Plan, Sim, seeds, simulate};

use crate::support::memory::{Census, Open, assert_pinned};
use crate::support::outcomes::{Outcome, Outcomes};

const RANKS: usize = 3;
const CONTEXTS: usize = 2;
const STEPS: usize = 150;
const CALL: Message<u64> = Message::new(OWN);

#[derive(Default)]
struct Stage {
    census: Census,
    /// Each context's latest exposure, which may be stale.
    published: [[Cell<Remote<u8>>; CONTEXTS]; RANKS],
    /// Pins that any context of the rank may release.
    handed: [RefCell<Vec<RemotePin>>; RANKS],
    /// Bounds on the remote callbacks that are due, and how many ran.
    surely_called: Cell<usize>,
    maybe_called: Cell<usize>,
    called: Cell<usize>,
    pins: Cell<usize>,
}

struct Player<'a, 's> {
    party: &'a mut Party<'s>,
    sim: &'a Sim,
    stage: &'a Stage,
    budget: Budget,
    has_faults: bool,
    exposed: Option<Open<'s>>,
    held: Vec<RemotePin>,
    outcomes: Outcomes,
    awaited: usize,
}

impl Player<'_, '_> {
    fn step(&mut self) -> Result<()> {
        let (range, client) = (self.range(), self.party.cx.client());
        let (cx, rng) = (&mut self.party.cx, &mut self.party.rng);
        let flags = PinFlags::from_bits_truncate(rng.u32(..8));
        match rng.u32(..32) {
            0..5 => {
                let pin = cx.pin(range);
                self.accept(pin);
            }
            5..8 => {
                let pin = if rng.bool() { cx.try_pin(range) } else { cx.try_pin_partial(range) };
                pin.transpose().into_iter().for_each(|pin| self.accept(pin));
            }
            8..15 => {
                let calls = rng.bool();
                let done = self.outcomes.keep(calls.into());
                let started = match calls {
                    true => cx.start_pin_calling(range, flags, (CALL, &7), done),
                    false => cx.start_pin(range, flags, done),
                };
                match started.transpose() {
                    Some(outcome) => self.accept(outcome),
                    None => self.awaited += 1,
                }
            }
            15..22 => client.release_pins(self.held.drain(rng.usize(..=self.held.len())..)),
            22 => self.stage.handed[client.rank()].borrow_mut().extend(self.held.pop()),
            23 | 24 => client.release_pins(self.stage.handed[client.rank()].take()),
            25 if rng.u32(..3) == 0 => self.withdraw()?,
            26 if rng.u32(..3) == 0 => drop(self.exposed.take().map(Open::try_withdraw)),
            27 if self.has_faults => {
                let mut is_on = || rng.u32(..6) == 0;
                let faults = Faults {
                    locked_memory: is_on().then_some(2 * self.budget.region_bytes),
                    refuses_pins: is_on(),
                    refuses_exports: is_on(),
                    refuses_binds: is_on(),
                };
                self.sim.set_faults(client.rank(), faults);
            }
            28 => self.sim.stall(Duration::from_micros(rng.u64(..20))),
            _ => _ = cx.poll()?,
        }
        self.collect();
        self.expose();
        self.held.iter().for_each(|pin| assert_pinned(self.sim, pin, self.budget.page));
        let pinned = self.sim.pinned_pages(client.rank());
        assert!(
            pinned.iter().all(|&page| self.stage.census.has(page)),
            "a pin outlived its memory"
        );
        Ok(())
    }

    /// Some bytes of another rank, as long as one pin can be at most.
    fn range(&mut self) -> Remote<u8> {
        let rng = &mut self.party.rng;
        let rank = (self.party.me.rank + rng.usize(1..RANKS)) % RANKS;
        let memory = self.stage.published[rank][rng.usize(..CONTEXTS)].get();
        let start = rng.usize(..memory.len());
        let most = self.budget.region_bytes - start % self.budget.page;
        memory.slice(start..memory.len().min(start + rng.usize(1..=most)))
    }

    fn accept(&mut self, outcome: Outcome) {
        use Error::{Exhausted, OverLimit, PeerExhausted, PeerRefused, PinRefused, StalePointer};
        match outcome {
            Ok(pin) => {
                self.stage.pins.update(|count| count + 1);
                self.held.push(pin);
            }
            Err(StalePointer { .. } | Exhausted { limit: Limit::Share | Limit::HeldPages, .. }) => {
            }
            Err(OverLimit { limit: Limit::Share, .. }) => {}
            Err(PeerRefused { .. } | PinRefused { .. }) if self.has_faults => {}
            Err(PeerExhausted { limit: Limit::LockedMemory, .. }) if self.has_faults => {}
            Err(error) => panic!("{error:?}"),
        }
    }

    fn collect(&mut self) {
        for (calls, outcome) in self.outcomes.take() {
            match &outcome {
                Ok(pin) if pin.was_hit() => {}
                Ok(_) => self.stage.surely_called.update(|count| count + calls),
                Err(_) => self.stage.maybe_called.update(|count| count + calls),
            }
            self.awaited -= 1;
            self.accept(outcome);
        }
    }

    /// Quarantined memory may have every slot, in which case a later step tries again.
    fn expose(&mut self) {
        if self.exposed.is_none() {
            let (me, page) = (self.party.me, self.budget.page);
            let memory = self.stage.census.allocate(self.party.rng.usize(1..12 * page), page);
            self.exposed = self.party.cx.client().expose(memory).ok();
            let published = &self.stage.published[me.rank][me.context];
            self.exposed.iter().for_each(|exposed| published.set(exposed.remote()));
        }
    }

    /// It lets go first, or two that withdraw could wait for each other.
    fn withdraw(&mut self) -> Result<()> {
        self.party.cx.wait_until(|_| self.outcomes.count() == self.awaited)?;
        self.collect();
        let (client, rank) = (self.party.cx.client(), self.party.me.rank);
        client.release_pins(self.held.drain(..).chain(self.stage.handed[rank].take()));
        if let Some(exposed) = self.exposed.take() {
            let memory = self.party.cx.withdraw(exposed).map_err(Error::from)?;
            assert!(!memory.is_pinned(self.sim, rank));
        }
        Ok(())
    }
}

fn take_part(mut party: Party<'_>, sim: &Sim, plan: Plan, stage: &Stage) -> Result<()> {
    party.register(|client| client.on(CALL, |inbox: &mut Inbox, _, _| inbox.tally += 1))?;
    let mut player = Player {
        party: &mut party,
        sim,
        stage,
        budget: plan.budget(),
        has_faults: plan.seed.is_multiple_of(3),
        exposed: None,
        held: Vec::new(),
        outcomes: Outcomes::default(),
        awaited: 0,
    };
    player.expose();
    player.party.sync()?;
    (0..STEPS).try_for_each(|_| player.step())?;
    player.withdraw()?;
    party.sync()?;
    // Quarantined memory goes once its peers' answers have come.
    while stage.census.living() > 0 {
        party.cx.poll()?;
        sim.stall(Duration::from_micros(10));
    }
    let usage = party.cx.client().firehose()?.usage();
    assert_eq!([usage.pinned, usage.granted], [Amount::default(); 2]);
    stage.called.update(|count| count + party.cx.state().tally);
    party.finish()
}

#[test]
fn it_never_hangs_or_leaks() {
    for seed in seeds(400) {
        let mut plan = Plan { card: None, ..Plan::new(seed, RANKS, CONTEXTS).with_cards() };
        if let Some(budget) = plan.budget.as_mut().filter(|_| seed % 5 == 0) {
            budget.victim = Amount::default();
        }
        let stage = Rc::new(Stage::default());
        let shared = stage.clone();
        simulate(plan, move |party, sim| take_part(party, sim, plan, &shared));
        let (least, called) = (stage.surely_called.get(), stage.called.get());
        assert!((least..=least + stage.maybe_called.get()).contains(&called), "seed {seed}");
        assert!(stage.pins.get() > 0, "seed {seed} pinned nothing");
    }
}
