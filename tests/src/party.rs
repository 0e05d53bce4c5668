//! One endpoint's part in a test that every context of every rank runs.

use std::time::{Duration, Instant};
use std::{mem, thread};

use anyhow::{Result, ensure};
use bytemuck::{Pod, bytes_of, cast_slice_mut, pod_read_unaligned};
use fastrand::Rng;
use standpipe::{Client, Context, Counter, Endpoint, Error, Exposed, Outbox, Remote, Work};

use crate::mail::{self, ARRIVE, Inbox, Note, RELEASE};
use crate::paths::{Carrier, Memory, Paths};
use crate::placed::Placed;

/// Real time after which anything that is still waiting counts as hung.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub type Cx<'s> = Context<'s, Inbox>;
/// The puts and gets so far, for each of [`Carrier::COUNTED`].
pub type Carried = [[u64; 2]; Carrier::COUNTED.len()];

/// How the runner means puts, gets and the data of long messages to travel to segments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Path {
    Mapped,
    Messages,
    MappedWithinRank,
    /// Mapped within a rank, and by a card beyond it.
    Card,
}

pub struct Party<'s> {
    pub cx: Cx<'s>,
    pub me: Endpoint,
    /// The neighbours in a circle through all endpoints.
    pub next: Endpoint,
    pub previous: Endpoint,
    /// The payload limit.
    pub medium: usize,
    pub rng: Rng,
    pub(crate) paths: Paths,
    /// One for each call of [`Party::expose`]. Only context 0 has the memory.
    exposures: Vec<Option<Exposed<'s, u8, Placed>>>,
}

/// Bytes that differ for each sender and each `salt`.
pub fn pattern(of: Endpoint, salt: usize, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    Rng::with_seed((of.rank << 24 | of.context << 20) as u64 ^ salt as u64).fill(&mut bytes);
    bytes
}

impl<'s> Party<'s> {
    pub(crate) fn new(cx: Cx<'s>, paths: Paths, seed: u64) -> Self {
        let (me, ranks, limits) = (cx.endpoint(), cx.ranks(), cx.client().limits());
        let after = |steps| mail::step(me, steps, ranks, limits.contexts);
        let (next, previous) = (after(1), after(ranks * limits.contexts - 1));
        let rng = Rng::with_seed(seed ^ (me.rank << 24 | me.context << 20) as u64);
        Self { cx, me, next, previous, medium: limits.medium, rng, paths, exposures: Vec::new() }
    }

    pub fn contexts(&self) -> usize {
        self.cx.client().limits().contexts
    }

    /// The endpoint that many places on in the circle.
    pub fn after(&self, steps: usize) -> Endpoint {
        mail::step(self.me, steps, self.cx.ranks(), self.contexts())
    }

    /// Every endpoint of the job, starting with this one.
    pub fn everyone(&self) -> Vec<Endpoint> {
        (0..self.cx.ranks() * self.contexts()).map(|steps| self.after(steps)).collect()
    }

    /// Whether this is the context that allocates and calls collectives.
    pub fn leads(&self) -> bool {
        self.me.context == 0
    }

    /// What is meant to carry transfers to the plots on `rank`.
    pub fn carrier(&self, rank: usize) -> Carrier {
        self.paths.carrier(self.paths.plots, rank == self.me.rank)
    }

    /// Whether transfers to the plots on `rank` are meant to be plain copies.
    pub fn maps(&self, rank: usize) -> bool {
        self.carrier(rank) == Carrier::Copy
    }

    /// Asserts that this context's `transfers[rank]` puts and gets to each rank's plots were all
    /// that it made since `before`, and went by their carriers.
    #[track_caller]
    pub fn assert_carried(&self, before: Carried, transfers: impl Fn(usize) -> [u64; 2]) {
        let (ranks, now) = (0..self.cx.ranks(), self.carried());
        for direction in 0..2 {
            let mut total = 0;
            for (at, (carrier, _)) in Carrier::COUNTED.into_iter().enumerate() {
                let allowed = ranks.clone().filter(|&rank| self.carrier(rank).allows(carrier));
                let most: u64 = allowed.map(|rank| transfers(rank)[direction]).sum();
                let counted = now[at][direction] - before[at][direction];
                assert!(counted <= most, "{counted} by {carrier:?}, which is meant for {most}");
                let is_meant =
                    |rank| self.carrier(rank) == carrier && transfers(rank)[direction] != 0;
                assert!(counted != 0 || !ranks.clone().any(is_meant), "none by {carrier:?}");
                total += counted;
            }
            assert_eq!(total, ranks.clone().map(|rank| transfers(rank)[direction]).sum());
        }
    }

    pub fn carried(&self) -> Carried {
        Carrier::COUNTED.map(|(_, counters)| counters.map(|counter| self.cx.counter(counter)))
    }

    /// Waits for every context of every rank, and until all that they sent has run.
    pub fn sync(&mut self) -> Result<()> {
        self.lead(|_| Ok(()))
    }

    /// As [`Party::sync`]. Then context 0 runs `act`, whose result all contexts of its rank get.
    pub fn lead<T: Pod>(&mut self, act: impl FnOnce(&mut Cx<'s>) -> Result<T>) -> Result<T> {
        let (rank, contexts) = (self.me.rank, self.contexts());
        if !self.leads() {
            self.cx.send(rank, ARRIVE, &())?;
            self.cx.wait_until(|inbox| inbox.release.is_some())?;
            return Ok(pod_read_unaligned(&self.cx.state_mut().release.take().unwrap_or_default()));
        }
        self.cx.wait_until(|inbox| inbox.arrivals == contexts - 1)?;
        self.cx.state_mut().arrivals = 0;
        self.cx.world().quiesce()?;
        let value = act(&mut self.cx)?;
        for context in 1..contexts {
            self.cx.send(Endpoint { rank, context }, RELEASE, bytes_of(&value))?;
        }
        Ok(value)
    }

    /// Gives every endpoint the value that context 0 of each rank has. All endpoints call it.
    pub fn share<T: Pod>(&mut self, own: T) -> Result<Vec<T>> {
        let (rank, ranks) = (self.me.rank, self.cx.ranks());
        let cells = self.lead(|cx| {
            let cells = cx.alloc::<T>(ranks)?;
            (0..ranks).try_for_each(|to| cx.put_value(cells.on(to).at(rank), own))?;
            Ok(cells)
        })?;
        self.sync()?;
        let mut all = vec![T::zeroed(); ranks];
        cast_slice_mut(&mut all).copy_from_slice(&self.read_own(cells.on(rank).cast())?);
        self.lead(|cx| Ok(cx.free(cells)?))?;
        Ok(all)
    }

    /// Has context 0 of each rank expose memory, and gives each rank's pointer. All endpoints call
    /// it. It lasts until [`Party::withdraw`] or [`Party::finish`].
    pub fn expose(&mut self, memory: impl FnOnce() -> Placed) -> Result<Vec<Remote<u8>>> {
        let exposed = self.leads().then(|| self.cx.client().expose(memory())).transpose()?;
        let own = exposed.as_ref().map(Exposed::remote).unwrap_or_default();
        self.exposures.push(exposed);
        self.share(own)
    }

    /// Undoes the last [`Party::expose`] once all are done with it. Context 0 gets the memory.
    pub fn withdraw(&mut self) -> Result<Option<Placed>> {
        let (exposed, mut memory) = (self.exposures.pop().flatten(), None);
        self.lead(|cx| {
            memory = exposed.map(|it| cx.withdraw(it)).transpose().map_err(Error::from)?;
            Ok(cx.world().barrier()?)
        })?;
        Ok(memory.inspect(Placed::assert_guards))
    }

    /// Registers a case's own handlers on every rank, before any rank goes on.
    pub fn register(
        &mut self,
        register: impl FnOnce(&Client<'s>) -> Result<usize, Error>,
    ) -> Result<()> {
        self.lead(|cx| {
            assert_eq!(register(cx.client())?, cx.client().limits().medium);
            Ok(cx.world().barrier()?)
        })
    }

    /// Takes the notes of all that was sent here before every endpoint made this call.
    pub fn collect(&mut self) -> Result<Vec<Note>> {
        self.sync()?;
        let notes = mem::take(&mut self.cx.state_mut().notes);
        self.sync()?;
        Ok(notes)
    }

    /// Asserts what [`Party::collect`] finds.
    #[track_caller]
    pub fn expect(&mut self, expected: impl IntoIterator<Item = Note>) -> Result<()> {
        mail::assert_notes(self.collect()?, expected);
        Ok(())
    }

    /// Waits for the next error that no call was waiting for.
    pub fn news(&mut self) -> Error {
        self.cx.wait_until(|_| false).expect_err("only an error ends this wait")
    }

    /// Polls between attempts, for as long as they would block.
    pub fn retry<T>(
        &mut self,
        mut attempt: impl FnMut(&mut Cx<'s>) -> Result<T, Error>,
    ) -> Result<T> {
        let started = Instant::now();
        loop {
            for _ in 0..256 {
                match attempt(&mut self.cx) {
                    Err(Error::WouldBlock) => self.cx.poll()?,
                    result => return Ok(result?),
                };
            }
            ensure!(started.elapsed() < PATIENCE, "room never came");
            thread::yield_now();
        }
    }

    /// Reads this rank's own memory without a get, so that gets and puts cannot hide each other's
    /// faults.
    pub fn read_own(&mut self, from: Remote<u8>) -> Result<Vec<u8>> {
        self.cx.client().post(self.me.context, move |inbox: &mut Inbox, outbox: &mut Outbox| {
            let bytes = inbox.read.insert(vec![0; from.len()]);
            outbox.read(from, bytes).expect("the memory is this rank's");
            Work::Done
        })?;
        self.cx.wait_until(|inbox| inbox.read.is_some())?;
        Ok(self.cx.state_mut().read.take().unwrap_or_default())
    }

    /// Asserts that nothing is left over and no transfer took an unintended path, and finishes.
    pub fn finish(mut self) -> Result<()> {
        use Counter::{GetsByMessage, LongsByMessage, PutsByMessage};
        while !self.exposures.is_empty() {
            self.withdraw()?;
        }
        self.sync()?;
        assert_eq!(self.cx.client().descriptors_in_use(), 0);
        let [to_segments, to_plots] =
            [Memory::Segment, self.paths.plots].map(|memory| self.paths.carrier(memory, false));
        if to_segments == Carrier::Copy && !to_plots.allows(Carrier::Messages) {
            assert_eq!([PutsByMessage, GetsByMessage].map(|it| self.cx.counter(it)), [0; 2]);
            assert!(to_plots != Carrier::Copy || self.cx.counter(LongsByMessage) == 0);
        }
        let inbox = self.cx.finish()?;
        assert_eq!((inbox.notes, inbox.errors), (vec![], vec![]));
        Ok(())
    }
}
