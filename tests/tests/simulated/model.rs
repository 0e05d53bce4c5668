//! Mixed random operations against a plain model: no byte is lost, doubled or misplaced.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use anyhow::Result;
use standpipe::{Endpoint, Error, Handle, Remote, Signal};
use standpipe_tests::conformance::transfers::random_range;
use standpipe_tests::mail::{ECHO, LONG, NOTE, Note, STREAM, assert_notes};
use standpipe_tests::party::{Party, pattern};
use standpipe_tests::plots::{Plots, assert_bytes, assert_holds};
use standpipe_tests::sim::{Plan, seeds, simulate};

const STEPS: usize = 40;
/// Several chunks at every medium size of the simulator.
const PLOT: usize = 1100;

/// What should have happened. Each plot has one writer, so its order is known.
#[derive(Default)]
struct Model {
    notes: HashMap<Endpoint, Vec<Note>>,
    plots: HashMap<(Endpoint, usize), Vec<u8>>,
    signals: HashMap<usize, u64>,
}

struct Actor<'m, 's> {
    party: Party<'s>,
    model: &'m RefCell<Model>,
    plots: Plots<u8>,
    /// A fresh place for each long message, whose handler may run at any later time.
    landings: Plots<u8>,
    signals: Plots<u64>,
    /// Puts in flight, each with the buffer that it has to give back.
    pending: Vec<(Handle<'s, Vec<u8>>, Vec<u8>)>,
}

impl Actor<'_, '_> {
    fn send(&mut self, to: Endpoint, step: usize) -> Result<()> {
        let Party { cx, rng, me, medium, .. } = &mut self.party;
        let (args, form) = (vec![step as u32; rng.usize(..=16)], rng.u32(..5));
        let data =
            pattern(*me, step, random_range(rng, if form < 3 { *medium } else { PLOT }).len());
        let landing = self.landings.on(to.rank).slice(step * PLOT..);
        let (mut reader, mut note) = (to, Note::request(*me, &args, &data));
        match form {
            0 => cx.send(to, NOTE.with(&args), &data)?,
            1 => match cx.try_send(to, NOTE.with(&args), &data) {
                Err(Error::WouldBlock) => return Ok(()),
                sent => sent?,
            },
            2 => {
                cx.send(to, ECHO.with(&args), &data)?;
                (reader, note) = (*me, Note::reply(to, &args, &data));
            }
            3 => cx.send_long(to, LONG.with(&args), landing, &data)?,
            _ => cx.send_stream(to, STREAM.with(&args), &data)?,
        }
        self.model.borrow_mut().notes.entry(reader).or_default().push(note);
        Ok(())
    }

    /// A random part of this endpoint's plot on `rank`, and what it holds after `change`.
    fn pick(&mut self, rank: usize, change: impl FnOnce(&mut [u8])) -> (Remote<u8>, Vec<u8>) {
        let (range, mut model) = (random_range(&mut self.party.rng, PLOT), self.model.borrow_mut());
        let plot = model.plots.entry((self.party.me, rank)).or_insert_with(|| vec![0; PLOT]);
        change(&mut plot[range.clone()]);
        (self.plots.on(rank).slice(range.clone()), plot[range].to_vec())
    }

    fn put(&mut self, rank: usize) -> Result<()> {
        if self.party.rng.u32(..4) == 0 {
            self.retire()?;
        }
        let mut rng = self.party.rng.fork();
        let (to, data) = self.pick(rank, |bytes| rng.fill(bytes));
        let cx = &mut self.party.cx;
        cx.fence();
        match rng.u32(..5) {
            0 => cx.put(to, &data)?,
            1 => cx.put_unflushed(to, &data)?,
            2 => cx.scope(|scope| scope.put(to, &data))?,
            3 => {
                cx.put_signal(to, &data, Signal::add(self.signals.on(rank), 1))?;
                *self.model.borrow_mut().signals.entry(rank).or_default() += 1;
            }
            _ => match cx.start_put(to, data.clone()) {
                Ok(handle) if rng.bool() => self.pending.push((handle, data)),
                Ok(handle) => drop(handle),
                Err(refused) => {
                    assert!(matches!(refused.error, Error::Exhausted { .. }), "{refused}");
                    cx.put(to, &data)?;
                }
            },
        }
        Ok(())
    }

    fn get(&mut self, rank: usize) -> Result<()> {
        self.party.cx.flush()?;
        let (from, expected) = self.pick(rank, |_| {});
        let (cx, mut found) = (&mut self.party.cx, vec![0xEE; expected.len()]);
        match self.party.rng.u32(..3) {
            0 => cx.get(from, &mut found)?,
            1 => cx.scope(|scope| scope.get(from, &mut found))?,
            _ => match cx.start_get(from, found) {
                Ok(handle) => found = cx.wait(handle)?,
                Err(refused) if matches!(refused.error, Error::Exhausted { .. }) => return Ok(()),
                Err(failed) => return Err(failed.into()),
            },
        }
        assert_bytes(&found, &expected);
        Ok(())
    }

    fn retire(&mut self) -> Result<()> {
        for (handle, expected) in self.pending.drain(..) {
            assert_bytes(&self.party.cx.wait(handle)?, &expected);
        }
        Ok(())
    }

    fn verify(mut self) -> Result<()> {
        self.retire()?;
        let (me, notes) = (self.party.me, self.party.collect()?);
        let model = self.model.borrow();
        assert_notes(notes, model.notes.get(&me).cloned().unwrap_or_default());
        let mut signals = 0;
        for writer in self.party.everyone() {
            let expected = model.plots.get(&(writer, me.rank)).map_or(&[0; PLOT][..], |plot| plot);
            assert_holds(&mut self.party, self.plots.of(writer), expected)?;
            signals += self.party.cx.wait_signal(self.signals.of(writer), |_| true)?;
        }
        assert_eq!(signals, model.signals.get(&me.rank).copied().unwrap_or(0));
        self.party.finish()
    }
}

#[test]
fn mixed_random_operations_match_a_plain_model() {
    follow_model(400, |plan| plan);
}

#[test]
fn so_they_do_on_exposed_memory() {
    follow_model(70, Plan::with_exposed_plots);
}

#[test]
fn so_they_do_with_cards() {
    follow_model(70, |plan| plan.with_exposed_plots().with_cards());
}

#[test]
fn so_they_do_with_cards_for_segments() {
    follow_model(70, Plan::with_cards_for_segments);
}

fn follow_model(runs: u64, vary: fn(Plan) -> Plan) {
    for seed in seeds(runs) {
        let (ranks, contexts) =
            [(1, 2), (2, 1), (2, 4), (3, 1), (3, 2), (5, 1), (7, 1)][seed as usize % 7];
        let model = Rc::new(RefCell::new(Model::default()));
        simulate(vary(Plan::new(seed, ranks, contexts)), move |mut party, _| {
            let (plots, landings) =
                (Plots::new(&mut party, PLOT)?, Plots::new(&mut party, STEPS * PLOT)?);
            let (signals, everyone) = (Plots::new(&mut party, 1)?, party.everyone());
            let mut actor =
                Actor { party, model: &model, plots, landings, signals, pending: Vec::new() };
            for step in 0..STEPS {
                let peer = everyone[actor.party.rng.usize(..everyone.len())];
                match actor.party.rng.u32(..8) {
                    0..4 => actor.send(peer, step)?,
                    4..7 => actor.put(peer.rank)?,
                    _ => actor.get(peer.rank)?,
                }
                if step % 16 == 15 && actor.party.leads() {
                    actor.party.cx.world().barrier()?;
                }
            }
            actor.verify()
        });
    }
}
