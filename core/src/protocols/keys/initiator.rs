//! A context's keys to its peers' blocks: asked for once, and kept until the block is freed.

use core::mem;

use bytemuck::{bytes_of, try_pod_read_unaligned};

use super::{Answer, Keys, pairs};
use crate::blocks::cache::{Access, Budget, Firehose, Key, PeerRegion};
use crate::blocks::generations::Generations;
use crate::blocks::hash_table::HashTable;
use crate::blocks::storage::Carver;
use crate::blocks::sync::ACQUIRE;
use crate::counter::Counter;
use crate::engine::Engine;
use crate::engine::frame::{Frame, Outcome};
use crate::engine::setup::Setup;
use crate::engine::wire::Place;
use crate::error::{Error, Result};
use crate::protocols::Worker;
use crate::protocols::firehose::remote::Location;
use crate::protocols::firehose::{self, KeyFrame};
use crate::protocols::heap::Kind;
use crate::protocols::memory::Span;

/// No generation comes back within this many frees.
const FREES_TO_DOUBT: u32 = 1 << 20;

/// How a card gets at a target.
#[derive(Clone, Copy)]
pub enum Route {
    /// With the key in this place, which is held until [`release`].
    Key(u32),
    Firehose,
    /// It does not, for this reason.
    Refused(Error),
}

impl Route {
    pub fn key(self) -> Option<u32> {
        if let Self::Key(place) = self { Some(place) } else { None }
    }
}

#[derive(Clone, Copy)]
enum State {
    Asked,
    /// `origin` is where the owner's segment starts.
    Bound {
        key: Key,
        origin: u64,
    },
    /// The block is left to firehose.
    Piecemeal,
    /// The owner has no keys to give.
    Keyless,
    /// This is for the transfer that asked. The next asks again.
    Refused(Error),
}

#[derive(Clone, Copy)]
struct Entry {
    /// The whole block, once the owner has said which. Until then, the span that was asked for.
    block: Span,
    state: State,
    /// The pieces that hold its key.
    users: u32,
    /// It goes once no piece holds it. If it is being asked for, the answer may be out of date.
    is_revoked: bool,
    /// Eviction's hand has not passed since its last use.
    is_recent: bool,
}

impl Entry {
    fn covers(&self, span: &Span) -> bool {
        span.address >= self.block.address
            && span.address + span.len <= self.block.address + self.block.len
    }

    fn is_asked(&self) -> bool {
        matches!(self.state, State::Asked)
    }

    fn is_freed(&self, generations: &Generations) -> bool {
        Kind::of(self.block.generation) == Kind::Symmetric
            && !generations.has(self.block.generation)
    }
}

/// The pages of a block, in its owner's address space.
fn region_of(block: &Span, origin: u64, budget: &Budget) -> PeerRegion {
    let (start, mask) = (origin.wrapping_add(block.address), budget.page as u64 - 1);
    let len = ((start & mask) + block.len + mask) & !mask;
    PeerRegion { rank: block.rank as usize, address: start & !mask, len }
}

/// Pointers to a whole segment have generation zero, so their entries for one rank share a key.
fn key_of(rank: u32, generation: u32) -> u64 {
    u64::from(rank) << 32 | u64::from(generation)
}

pub struct PeerKeys<'s> {
    table: HashTable<'s, Entry>,
    /// The place that eviction looked at last.
    hand: usize,
    /// The client's count of symmetric frees, at the last sweep.
    frees: u32,
}

impl<'s> PeerKeys<'s> {
    const fn capacity(setup: &Setup, budget: &Budget) -> usize {
        pairs(setup.ranks, budget.blocks.regions)
    }

    pub const fn room_for(setup: &Setup, budget: &Budget) -> usize {
        HashTable::<Entry>::room_for(Self::capacity(setup, budget))
    }

    pub fn carve(setup: &Setup, budget: &Budget, carver: &mut Carver<'s>) -> Option<Self> {
        let table = HashTable::carve(Self::capacity(setup, budget), carver)?;
        Some(Self { table, hand: 0, frees: 0 })
    }

    fn remove(&mut self, place: usize, context: usize, firehose: &Firehose<'_>) {
        if let Entry { block, state: State::Bound { key, origin }, .. } = self.table[place] {
            firehose.pinner().unbind(context, region_of(&block, origin, firehose.budget()), key);
        }
        self.table.remove(place);
    }

    pub fn clear(&mut self, context: usize, firehose: &Firehose<'_>) {
        for place in 0..self.table.reach() {
            if self.table.get(place).is_some() {
                self.remove(place, context, firehose);
            }
        }
    }

    /// Adds an entry that is being asked for. In a full table it replaces one that has been idle.
    fn open(&mut self, span: Span, engine: &Engine<'_>, firehose: &Firehose<'_>) -> Result<usize> {
        let key = key_of(span.rank, span.generation);
        let entry = Entry {
            block: span,
            state: State::Asked,
            users: 0,
            is_revoked: false,
            is_recent: true,
        };
        for _ in 0..=2 * self.table.reach() {
            if let Some(place) = self.table.insert(key, entry) {
                return Ok(place);
            }
            self.hand = (self.hand + 1) % self.table.reach();
            let old = &mut self.table[self.hand];
            let is_awaited = old.is_asked() && !engine.is_disconnected(old.block.rank as usize);
            if !mem::take(&mut old.is_recent) && old.users == 0 && !is_awaited {
                self.remove(self.hand, engine.context, firehose);
                engine.ledger.count(Counter::RemoteEvictions);
            }
        }
        Err(Error::WouldBlock)
    }
}

fn bind(engine: &Engine<'_>, firehose: &Firehose<'_>, found: (Span, u64, &[u8])) -> State {
    let (block, origin, exported) = found;
    let region = region_of(&block, origin, firehose.budget());
    let bound = firehose.pinner().bind(engine.context, region, exported);
    bound.map_or_else(State::Refused, |key| State::Bound { key, origin })
}

/// Lets go of the keys and regions of the symmetric blocks that have been freed since the last call.
pub fn sweep(worker: &mut Worker<'_>) -> Option<()> {
    let (pinning, Keys { peers, generations, gathered, .. }) =
        worker.client.pinning.zip(worker.keys.as_deref_mut())?;
    // Acquires the ends of their generations from `retirement::retire`.
    let frees = pinning.symmetric_frees.load(ACQUIRE);
    let count = frees.wrapping_sub(mem::replace(&mut peers.frees, frees));
    if count == 0 {
        return None;
    }
    let is_freed = |generation| {
        Kind::of(generation) == Kind::Symmetric
            && (count >= FREES_TO_DOUBT || !generations.has(generation))
    };
    for place in 0..peers.table.reach() {
        if let Some(entry) = peers.table.get(place).filter(|it| is_freed(it.block.generation)) {
            if entry.users == 0 && !entry.is_asked() {
                peers.remove(place, worker.engine.context, &pinning.firehose);
            } else {
                peers.table[place].is_revoked = true;
            }
        }
    }
    gathered.sweep(generations);
    if worker.pins.as_deref_mut()?.remote.revoke_blocks(&is_freed) {
        worker.engine.keep_polling();
    }
    Some(())
}

/// Says how a card gets at a checked target, which it gives with the generation of its block. It
/// fails with `WouldBlock` until the block's owner has answered.
pub fn find(worker: &mut Worker<'_>, mut target: Span) -> Result<(Span, Route)> {
    if target.is_exposed() || worker.keys.is_none() {
        return Ok((target, Route::Firehose));
    }
    sweep(worker);
    // A symmetric block is at the same place in this rank's heap.
    if let Some(heap) = worker.heap.as_ref().filter(|_| target.generation == 0)
        && let Some(block) = heap.holding(target.address)
        && Kind::of(block.generation) == Kind::Symmetric
    {
        if target.address + target.len > block.offset + block.len {
            return Ok((target, Route::Refused(Error::OutOfBounds)));
        }
        target.generation = block.generation;
    }
    // Its block may have been freed since the transfer began.
    worker.memory.resolve(worker, &target)?;
    let rank = target.rank as usize;
    let (Some(keys), Some(pinning)) = (worker.keys.as_deref_mut(), worker.client.pinning) else {
        return Err(Error::NoPinner { rank });
    };
    let (Keys { peers, generations, gathered, .. }, engine) = (keys, &mut worker.engine);
    let serves = |it: &Entry| match it.state {
        State::Asked | State::Keyless => true,
        _ if target.generation != 0 => true,
        _ => it.covers(&target) && !it.is_revoked && !it.is_freed(generations),
    };
    let known = peers.table.find(key_of(target.rank, target.generation), serves);
    let place = match (known, known.is_none().then(|| gathered.find(&target)).flatten()) {
        (Some(place), _) => place,
        (None, Some(found)) => {
            let place = peers.open(found.0, engine, &pinning.firehose)?;
            peers.table[place].state = bind(engine, &pinning.firehose, found);
            place
        }
        (None, None) => {
            let place = peers.open(target, engine, &pinning.firehose)?;
            // It passes work that is stalled, which may be waiting for it.
            let (tag, parts) = (KeyFrame::Ask.tag(0), [bytes_of(&target)]);
            let sent = engine.wire.send(rank, Place::Retry, tag, &parts);
            sent.inspect_err(|_| peers.table.remove(place))?;
            engine.ledger.count(Counter::MovesSent);
            place
        }
    };
    let entry = &mut peers.table[place];
    entry.is_recent = true;
    let named = Span { generation: entry.block.generation, ..target };
    match entry.state {
        State::Asked => Err(Error::WouldBlock),
        State::Keyless => Ok((target, Route::Refused(Error::NoPinner { rank }))),
        State::Refused(error) => {
            peers.table.remove(place);
            Ok((target, Route::Refused(error)))
        }
        _ if entry.is_revoked => Err(Error::StalePointer { rank }),
        _ if !entry.covers(&target) => Ok((target, Route::Refused(Error::OutOfBounds))),
        State::Piecemeal => Ok((named, Route::Firehose)),
        State::Bound { .. } => {
            entry.users += 1;
            Ok((named, Route::Key(place as u32)))
        }
    }
}

/// Where a span is for the key that a piece holds, unless its block is known to have been freed.
pub fn locate(keys: &Keys<'_>, place: u32, span: &Span) -> Result<Location> {
    let entry = &keys.peers.table[place as usize];
    match entry.state {
        State::Bound { key, origin } if !entry.is_revoked && !entry.is_freed(keys.generations) => {
            Ok(Location { address: origin.wrapping_add(span.address), key, access: Access::Write })
        }
        _ => Err(Error::StalePointer { rank: span.rank as usize }),
    }
}

pub fn release(worker: &mut Worker<'_>, place: u32) {
    if let Some((keys, pinning)) = worker.keys.as_deref_mut().zip(worker.client.pinning) {
        let entry = &mut keys.peers.table[place as usize];
        entry.users -= 1;
        if entry.users == 0 && entry.is_revoked {
            keys.peers.remove(place as usize, worker.engine.context, &pinning.firehose);
        }
    }
}

/// Gives the entry that was asked for its answer. `None` means that there is no such entry.
fn conclude(
    worker: &mut Worker<'_>,
    key: u64,
    fill: impl FnOnce(&mut Entry, &Engine<'_>, &Firehose<'_>, &Generations),
) -> Option<Outcome> {
    let (pinning, Keys { peers, generations, .. }) =
        worker.client.pinning.zip(worker.keys.as_deref_mut())?;
    let place = peers.table.find(key, Entry::is_asked)?;
    if peers.table[place].is_revoked {
        // The transfer asks again.
        peers.table.remove(place);
    } else {
        peers.table[place].is_recent = true;
        fill(&mut peers.table[place], &worker.engine, &pinning.firehose, generations);
    }
    worker.has_pending_work = true;
    Some(Outcome::Done)
}

/// `None` means that the frame is corrupt, here and below.
pub fn take_answer(worker: &mut Worker<'_>, frame: &Frame<'_>) -> Option<Outcome> {
    let (answer, exported) = frame.bytes.split_at_checked(size_of::<Answer>())?;
    let Answer { block, origin, asked, has_key } = try_pod_read_unaligned(answer).ok()?;
    let is_sound = block.rank as usize == frame.from
        && block.region() == 0
        && block.end().is_some()
        && [0, block.generation].contains(&asked);
    let key = is_sound.then(|| key_of(block.rank, asked))?;
    conclude(worker, key, |entry, engine, firehose, generations| {
        let answered = Entry { block, ..*entry };
        if answered.is_freed(generations) || !answered.covers(&entry.block) {
            entry.state = State::Refused(Error::StalePointer { rank: frame.from });
            return;
        }
        let state = match has_key {
            0 => State::Piecemeal,
            _ => bind(engine, firehose, (block, origin, exported)),
        };
        *entry = Entry { state, ..answered };
    })
}

pub fn take_refusal(worker: &mut Worker<'_>, frame: &Frame<'_>) -> Option<Outcome> {
    let asked: Span = try_pod_read_unaligned(frame.bytes).ok()?;
    conclude(worker, key_of(frame.from as u32, asked.generation), |entry, _, _, _| {
        entry.state = match firehose::error_of(frame) {
            Error::NoPinner { .. } => State::Keyless,
            error => State::Refused(error),
        };
    })
}

/// Lets go of a local block that its owner has freed, and says so once no piece has its key.
pub fn give_up(worker: &mut Worker<'_>, frame: &Frame<'_>) -> Option<Outcome> {
    let generation: u32 = try_pod_read_unaligned(frame.bytes).ok()?;
    let (pinning, Keys { peers, .. }) = worker.client.pinning.zip(worker.keys.as_deref_mut())?;
    let keys = [generation, 0].map(|it| key_of(frame.from as u32, it));
    // This request can overtake the answer that names the block.
    let is_due =
        |it: &Entry| !it.is_revoked && (it.is_asked() || it.block.generation == generation);
    for key in keys {
        while let Some(place) = peers.table.find(key, is_due) {
            let entry = &mut peers.table[place];
            entry.is_revoked = true;
            if entry.users == 0 && !entry.is_asked() {
                peers.remove(place, worker.engine.context, &pinning.firehose);
            }
        }
    }
    let is_in_use = |it: &Entry| it.users != 0 && it.block.generation == generation;
    if keys.into_iter().any(|key| peers.table.find(key, is_in_use).is_some()) {
        return Some(Outcome::Again);
    }
    // There is room, so this fails only if the owner is gone.
    let _ = worker.wire.send(frame.from, Place::Reply, KeyFrame::GivenUp.tag(0), &[frame.bytes]);
    Some(Outcome::Done)
}
