//! One endpoint's part in a test that every context of every rank runs.

use std::time::{Duration, Instant};
use std::{mem, thread};

use anyhow::{Result, ensure};
use bytemuck::{Pod, bytes_of, cast_slice_mut, pod_read_unaligned};
use fastrand::Rng;
use standpipe::{Client, Context, Counter, Endpoint, Error, Outbox, Remote, Work};

use crate::mail::{self, ARRIVE, Inbox, Note, RELEASE};

/// Real time after which anything that is still waiting counts as hung.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub type Cx<'s> = Context<'s, Inbox>;

/// How the runner means puts, gets and the data of long messages to travel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Path {
    Mapped,
    Messages,
    MappedWithinRank,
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
    path: Path,
}

/// Bytes that differ for each sender and each `salt`.
pub fn pattern(of: Endpoint, salt: usize, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    Rng::with_seed((of.rank << 24 | of.context << 20) as u64 ^ salt as u64).fill(&mut bytes);
    bytes
}

impl<'s> Party<'s> {
    pub(crate) fn new(cx: Cx<'s>, path: Path, seed: u64) -> Self {
        let (me, ranks, limits) = (cx.endpoint(), cx.ranks(), cx.client().limits());
        let after = |steps| mail::step(me, steps, ranks, limits.contexts);
        let (next, previous) = (after(1), after(ranks * limits.contexts - 1));
        let rng = Rng::with_seed(seed ^ (me.rank << 24 | me.context << 20) as u64);
        Self { cx, me, next, previous, medium: limits.medium, rng, path }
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

    /// Whether transfers to `rank` are meant to be plain copies.
    pub fn maps(&self, rank: usize) -> bool {
        self.path == Path::Mapped || (self.path == Path::MappedWithinRank && rank == self.me.rank)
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
        self.sync()?;
        assert_eq!(self.cx.client().descriptors_in_use(), 0);
        if self.path == Path::Mapped {
            let counts = [PutsByMessage, GetsByMessage, LongsByMessage].map(|c| self.cx.counter(c));
            assert_eq!(counts, [0; 3]);
        }
        let inbox = self.cx.finish()?;
        assert_eq!((inbox.notes, inbox.errors), (vec![], vec![]));
        Ok(())
    }
}
