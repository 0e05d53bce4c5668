//! Puts and gets in each form, contiguous or shaped, on an actor's own plots.

use std::ops::Range;
use std::rc::Rc;

use anyhow::{Result, ensure};
use standpipe::{Error, Failed, Handle, Limit, Remote, Shape, Signal, Vector};
use standpipe_tests::conformance::shapes::general_algorithms;
use standpipe_tests::conformance::transfers::random_range;
use standpipe_tests::layouts::{Side, random_counts};

use super::actor::{Actor, is_over};
use super::ground::{Ground, Kind, PLOT, State};

/// A put in flight, with the buffer that it has to give back.
struct Pending<'s> {
    handle: Handle<'s, Vec<u8>>,
    ground: Rc<Ground>,
    data: Vec<u8>,
}

#[derive(Default)]
pub struct Transfers<'s> {
    pending: Vec<Pending<'s>>,
    /// Where it has put since its last flush.
    unflushed: Vec<Rc<Ground>>,
}

/// The same elements, in a layout that a handle can own.
fn listed(side: &Side) -> Vector<Vec<Range<usize>>> {
    let elements = side.elements();
    let runs = elements.chunk_by(|&one, &next| next == one + 1);
    Vector(runs.map(|run| run[0]..run[0] + run.len()).collect())
}

impl<'s> Actor<'_, 's> {
    /// Completes its puts. Those to memory that is still there must then have landed.
    pub fn flush(&mut self) -> Result<()> {
        self.party.cx.flush().or_else(|news| self.hear(news))?;
        for ground in self.transfers.unflushed.drain(..) {
            if ground.state.get() == State::Open && !is_over(self.client, ground.owner) {
                ground.settle(self.number);
            }
        }
        Ok(())
    }

    pub fn retire_puts(&mut self) -> Result<()> {
        for Pending { handle, ground, data } in std::mem::take(&mut self.transfers.pending) {
            let (outcome, buffer) = match self.party.cx.wait(handle) {
                Ok(buffer) => (Ok(()), Some(buffer)),
                Err(failed) => (Err(failed.error), failed.buffer),
            };
            assert_eq!(buffer, Some(data));
            self.judge(&ground, outcome)?;
        }
        Ok(())
    }

    /// Whether an operation that never waits was refused for want of a descriptor.
    pub fn is_short_of_descriptors(&self, error: Error) -> bool {
        let is_short = matches!(error, Error::Exhausted { limit: Limit::Descriptors, .. });
        self.model.reach.borrow_mut().add("refused: no descriptor", is_short.into());
        is_short
    }

    fn record_put(&mut self, ground: &Rc<Ground>, change: impl FnOnce(&mut [u8])) {
        ground.write(self.number, change);
        self.transfers.unflushed.push(ground.clone());
        self.party.cx.fence();
    }

    /// Records a put of random bytes, and gives its target and its data.
    fn plan_put(&mut self, ground: &Rc<Ground>) -> (Remote<u8>, Vec<u8>) {
        let range = random_range(&mut self.party.rng, PLOT);
        let mut data = vec![0; range.len()];
        self.party.rng.fill(&mut data);
        self.record_put(ground, |plot| plot[range.clone()].copy_from_slice(&data));
        (ground.plot(self.number).slice(range), data)
    }

    /// Keeps or drops the handle. It gives `None` if the put has yet to be made in another way.
    fn keep(
        &mut self,
        started: Result<Handle<'s, Vec<u8>>, Failed<Vec<u8>>>,
        ground: &Rc<Ground>,
        data: &[u8],
    ) -> Option<Result<(), Error>> {
        match started {
            Ok(handle) if self.party.rng.bool() => {
                let (ground, data) = (ground.clone(), data.into());
                self.transfers.pending.push(Pending { handle, ground, data });
            }
            Ok(handle) => drop(handle),
            Err(failed) if self.is_short_of_descriptors(failed.error) => return None,
            Err(failed) => return Some(Err(failed.error)),
        }
        Some(Ok(()))
    }

    pub fn put(&mut self) -> Result<()> {
        if self.party.rng.u32(..4) == 0 {
            self.retire_puts()?;
            self.catch_up()?;
        }
        let Some(ground) = self.pick_ground(|_| true) else { return Ok(()) };
        let (to, data) = self.plan_put(&ground);
        let cx = &mut self.party.cx;
        let outcome = match self.party.rng.u32(..8) {
            0 => cx.put(to, &self.client.buffer(data)),
            1 => cx.put_unflushed(to, &data),
            2 => cx.scope(|scope| scope.put_copied(to, &data)),
            3 if ground.kind != Kind::Fleeting => {
                ground.signals.begin(1);
                let outcome = cx.put_signal(to, &data, Signal::add(ground.signal_word(), 1));
                outcome.inspect(|()| ground.signals.complete(1))
            }
            3 | 4 => cx.put(to, &data),
            _ => {
                let started = cx.start_put(to, data.clone());
                self.keep(started, &ground, &data).unwrap_or_else(|| self.party.cx.put(to, &data))
            }
        };
        self.judge(&ground, outcome).map(drop)
    }

    /// More puts at once than there are descriptors, some of which may fail.
    pub fn put_in_one_scope(&mut self) -> Result<()> {
        let grounds = Vec::from_iter((0..5).filter_map(|_| self.pick_ground(|_| true)));
        let puts = Vec::from_iter(grounds.iter().map(|ground| self.plan_put(ground)));
        let mut outcomes = Vec::new();
        let joined = self.party.cx.scope(|scope| {
            for (to, data) in &puts {
                scope.fence();
                outcomes.push(scope.put(*to, data));
            }
            Ok(())
        });
        grounds.iter().zip(outcomes).try_for_each(|(it, put)| self.judge(it, put).map(drop))?;
        let has_cause = grounds.iter().any(|ground| self.judge(ground, joined).is_ok());
        ensure!(joined.is_ok() || has_cause, "a scope ended with {joined:?}");
        Ok(())
    }

    /// Makes a get into a buffer of that length, and checks it. Each pair is an index in the plot,
    /// and its place in the buffer.
    fn check_get(
        &mut self,
        ground: &Ground,
        (pairs, len): (Vec<(usize, usize)>, usize),
        get: impl FnOnce(&mut Self, Vec<u8>) -> Result<Vec<u8>, Error>,
    ) -> Result<()> {
        const UNTOUCHED: u8 = 0xEE;
        self.flush()?;
        self.catch_up()?;
        let is_stale = ground.state.get() == State::Withdrawn
            || self.known[ground.owner.0].epoch != ground.owner.1;
        let mut found = match get(self, vec![UNTOUCHED; len]) {
            Err(error) if self.is_short_of_descriptors(error) => return Ok(()),
            outcome => match self.judge(ground, outcome)? {
                Some(found) => found,
                None => return Ok(()),
            },
        };
        ensure!(!is_stale || pairs.is_empty(), "a get from memory that is gone succeeded");
        ground.check(self.number, pairs.iter().map(|&(from, to)| (from, found[to])));
        pairs.iter().for_each(|&(_, to)| found[to] = UNTOUCHED);
        ensure!(found == vec![UNTOUCHED; len], "a get wrote between its pieces");
        self.model.count("done: a get, checked");
        Ok(())
    }

    /// Where it has just put, if there is such a place.
    fn pick_source(&mut self) -> Option<Rc<Ground>> {
        self.transfers.unflushed.last().cloned().or_else(|| self.pick_ground(|_| true))
    }

    pub fn get(&mut self) -> Result<()> {
        let Some(ground) = self.pick_source() else { return Ok(()) };
        let range = random_range(&mut self.party.rng, PLOT);
        let (from, form) = (ground.plot(self.number).slice(range.clone()), self.party.rng.u32(..4));
        let pairs = (range.clone().zip(0..).collect(), range.len());
        self.check_get(&ground, pairs, |Actor { party, client, .. }, mut into| match form {
            0 => party.cx.get(from, &mut into).map(|()| into),
            1 => party.cx.scope(|scope| scope.get(from, &mut into)).map(|()| into),
            2 => {
                let mut buffer = client.buffer(into);
                party.cx.get(from, &mut buffer).map(|()| buffer.to_vec())
            }
            _ => {
                let handle = party.cx.start_get(from, into)?;
                Ok(party.cx.wait(handle)?)
            }
        })
    }

    pub fn transfer_shaped(&mut self) -> Result<()> {
        let is_get = self.party.rng.u32(..3) == 0;
        let ground = if is_get { self.pick_source() } else { self.pick_ground(|_| true) };
        let (Some(ground), rng) = (ground, &mut self.party.rng) else { return Ok(()) };
        let counts = random_counts(rng, 270);
        let (remote, local) =
            (Side::random(rng, &counts, is_get), Side::random(rng, &counts, !is_get));
        let pairs = Vec::from_iter(remote.elements().into_iter().zip(local.elements()));
        if pairs.iter().any(|&(at, _)| at >= PLOT) {
            return Ok(());
        }
        let len = pairs.iter().map(|&(_, at)| at + 1).max().unwrap_or(0);
        let algorithm = rng.choice(Vec::from_iter(general_algorithms())).flatten();
        let (layouts, form) = ([remote.boxed(), local.boxed()], rng.u32(..3));
        let (mut shape, mut owned) =
            (Shape::new(&*layouts[0], &*layouts[1]), Shape::new(listed(&remote), listed(&local)));
        if let Some(algorithm) = algorithm {
            (shape, owned) = (shape.by(algorithm), owned.by(algorithm));
        }
        let plot = ground.plot(self.number);
        if is_get {
            return self.check_get(
                &ground,
                (pairs, len),
                |Actor { party, .. }, mut into| match form {
                    0 => party.cx.get_shaped(plot, &mut into, shape).map(|()| into),
                    1 => party.cx.scope(|it| it.get_shaped(plot, &mut into, shape)).map(|()| into),
                    _ => {
                        let handle = party.cx.start_get_shaped(plot, into, owned)?;
                        Ok(party.cx.wait(handle)?)
                    }
                },
            );
        }
        let mut data = vec![0; len];
        rng.fill(&mut data);
        self.record_put(&ground, |plot| pairs.iter().for_each(|&(to, from)| plot[to] = data[from]));
        let outcome = match form {
            0 => None,
            1 => Some(self.party.cx.scope(|scope| scope.put_shaped(plot, &data, shape))),
            _ => {
                let started = self.party.cx.start_put_shaped(plot, data.clone(), owned);
                self.keep(started, &ground, &data)
            }
        };
        let outcome = outcome.unwrap_or_else(|| self.party.cx.put_shaped(plot, &data, shape));
        self.judge(&ground, outcome).map(drop)
    }
}
