//! Registers this rank's blocks, and hands their keys out.

use bytemuck::{bytes_of, try_pod_read_unaligned};

use super::{Answer, Keys, pairs};
use crate::blocks::cache::{Budget, EVERY_RANK, Holder, Holds};
use crate::blocks::hash_table::HashTable;
use crate::blocks::storage::{Carver, Untouched};
use crate::counter::Counter;
use crate::engine::frame::{Frame, Outcome};
use crate::engine::setup::Setup;
use crate::engine::wire::Place;
use crate::error::{Error, Limit, Result};
use crate::protocols::Worker;
use crate::protocols::firehose::{self, KeyFrame};
use crate::protocols::heap::{Block, Kind};
use crate::protocols::memory::Span;

/// A block of this many pages is registered as it is allocated. A smaller one is when a card first
/// needs it, so that its allocation stays cheap.
const LARGE_PAGES: u64 = 16;

#[derive(Clone, Copy)]
pub struct Registration {
    /// Its slot in the cache.
    slot: usize,
    /// How many bytes the pinner exported.
    exported: usize,
}

/// A block that has been registered, or has been left to firehose.
pub struct Record {
    pub block: Block,
    pub registration: Option<Registration>,
    /// Firehose may have regions of it.
    pub is_piecemeal: bool,
    /// It has been freed, and a peer may still reach it.
    pub is_retiring: bool,
    /// How many contexts have been told of a local block, and have not given it up.
    pub users: u32,
    /// The first of those that have yet to hear of its free.
    pub unrevoked: Option<usize>,
}

/// A context that has been told of a local block.
#[derive(Clone, Copy)]
pub struct User {
    pub peer: usize,
    pub record: usize,
    /// The record's next user that has yet to hear of its free.
    pub next: Option<usize>,
    pub is_revoked: bool,
}

pub struct OwnKeys<'s> {
    /// By generation.
    pub records: HashTable<'s, Record>,
    /// By [`user_key`].
    pub users: HashTable<'s, User>,
    /// `key_bytes` for each of the cache's slots for blocks.
    exported: Untouched<'s>,
    /// How many records are retiring.
    pub retiring: usize,
    /// Some retiring record's users have yet to hear.
    pub must_revoke: bool,
    pub has_lost_peers: bool,
}

pub fn user_key(generation: u32, peer: usize) -> u64 {
    u64::from(generation) << 32 | peer as u64
}

impl<'s> OwnKeys<'s> {
    /// The capacities of its three tables.
    const fn sizes(setup: &Setup, budget: &Budget) -> [usize; 3] {
        let blocks = setup.limits.allocations;
        [blocks, pairs(setup.endpoints(), blocks), budget.blocks.regions * budget.key_bytes]
    }

    pub const fn room_for(setup: &Setup, budget: &Budget) -> usize {
        let [records, users, exported] = Self::sizes(setup, budget);
        HashTable::<Record>::room_for(records)
            + HashTable::<User>::room_for(users)
            + Untouched::room_for(exported)
    }

    pub fn carve(
        setup: &Setup,
        budget: &Budget,
        is_first: bool,
        carver: &mut Carver<'s>,
    ) -> Option<Self> {
        let [records, users, exported] = if is_first { Self::sizes(setup, budget) } else { [0; 3] };
        let mut own = Self {
            records: HashTable::carve(records, carver)?,
            users: HashTable::carve(users, carver)?,
            exported: Untouched::default(),
            retiring: 0,
            must_revoke: false,
            has_lost_peers: false,
        };
        own.exported.carve(carver, exported).map(|()| own)
    }

    pub fn find(&self, block: &Block) -> Option<usize> {
        self.records.find(block.generation.into(), |it| !it.is_retiring)
    }

    fn room(&mut self, budget: &Budget, slot: usize) -> &mut [u8] {
        let start = (slot - budget.prepinned.regions) * budget.key_bytes;
        &mut self.exported.front(start + budget.key_bytes)[start..]
    }

    /// What any peer needs to reach a block.
    pub fn exported(&mut self, budget: &Budget, registration: Registration) -> &[u8] {
        &self.room(budget, registration.slot)[..registration.exported]
    }

    fn register(
        &mut self,
        holder: &mut Holder<'_>,
        address: u64,
        len: u64,
    ) -> Result<Registration> {
        let (firehose, slot) =
            (holder.firehose(), holder.pin_block(address as usize, len as usize)?);
        let ((region, key), room) = (firehose.entry(slot), self.room(firehose.budget(), slot));
        let exported = firehose.pinner().export(EVERY_RANK, region, key, room);
        let exported = exported.inspect_err(|_| holder.unpin_block(slot))?.min(room.len());
        Ok(Registration { slot, exported })
    }

    /// Ends a block's registration, and forgets the block.
    pub fn remove(&mut self, holder: &mut Holder<'_>, record: usize) {
        if let Some(Registration { slot, .. }) = self.records[record].registration {
            let (region, key) = holder.firehose().entry(slot);
            holder.firehose().pinner().unexport(EVERY_RANK, region, key);
            holder.unpin_block(slot);
        }
        self.retiring -= usize::from(self.records[record].is_retiring);
        self.records.remove(record);
    }

    pub fn clear(&mut self, holder: &mut Holder<'_>) {
        for record in 0..self.records.reach() {
            if self.records.get(record).is_some() {
                self.remove(holder, record);
            }
        }
    }

    /// Notes that a context knows of a local block, if there is room for that.
    fn add_user(&mut self, record: usize, peer: usize) -> Option<()> {
        let Record { block, unrevoked, users, .. } = &mut self.records[record];
        let key = user_key(block.generation, peer);
        if self.users.find(key, |it| it.record == record).is_none() {
            let user = User { peer, record, next: *unrevoked, is_revoked: false };
            *unrevoked = Some(self.users.insert(key, user)?);
            *users += 1;
        }
        Some(())
    }
}

/// The record of a live block. Making it registers the block, or leaves it to firehose for good.
fn record_of(worker: &mut Worker<'_>, block: &Block) -> Option<usize> {
    let origin = worker.memory.pinnable_segment()?.start;
    let (Keys { own, .. }, pins) = worker.keys.as_deref_mut().zip(worker.pins.as_deref_mut())?;
    // Generation zero names no block.
    if block.len == 0 || block.generation == 0 {
        return None;
    }
    own.find(block).or_else(|| {
        let record = Record {
            block: *block,
            registration: None,
            is_piecemeal: false,
            is_retiring: false,
            users: 0,
            unrevoked: None,
        };
        let record = own.records.insert(block.generation.into(), record)?;
        own.records[record].registration =
            own.register(&mut pins.holder, origin + block.offset, block.len).ok();
        Some(record)
    })
}

pub fn register_if_large(worker: &mut Worker<'_>, block: &Block) -> Option<Registration> {
    if block.len < LARGE_PAGES * worker.pins.as_ref()?.remote.budget.page as u64 {
        return None;
    }
    let record = record_of(worker, block)?;
    worker.keys.as_ref()?.own.records[record].registration
}

/// Holds the registration of the block that has a transfer's local bytes, if a block has them.
pub fn hold_own(worker: &mut Worker<'_>, address: usize, len: usize) -> Option<Holds> {
    worker.keys.as_ref()?;
    let (offset, bytes) = worker.memory.own_at(address, len)?;
    if let Some(block) = worker.heap.as_ref().and_then(|heap| heap.holding(offset)) {
        record_of(worker, &block);
    }
    worker.pins.as_deref_mut()?.holder.hold_block(bytes.as_ptr().addr().get(), len)
}

/// Answers a request for a key. `None` means that it is corrupt.
pub fn serve(worker: &mut Worker<'_>, frame: &Frame<'_>) -> Option<Outcome> {
    let span: Span = try_pod_read_unaligned(frame.bytes).ok()?;
    let (answer, registration) = match look_up(worker, frame.from, &span) {
        Ok(found) => found,
        Err(error) => return Some(firehose::refuse_key(worker, frame, error)),
    };
    worker.count(Counter::MovesServed);
    let (keys, budget) = (worker.keys.as_deref_mut()?, worker.pins.as_ref()?.remote.budget);
    let exported = registration.map_or(&[][..], |it| keys.own.exported(budget, it));
    let parts = [bytes_of(&answer), exported];
    // There is room, so this fails only if the initiator is gone.
    let _ = worker.engine.wire.send(frame.from, Place::Reply, KeyFrame::Answer.tag(0), &parts);
    Some(Outcome::Done)
}

fn look_up(
    worker: &mut Worker<'_>,
    peer: usize,
    span: &Span,
) -> Result<(Answer, Option<Registration>)> {
    let rank = worker.rank();
    worker.memory.resolve_own(worker, span)?;
    let has_span = |block: &Block| {
        [0, block.generation].contains(&span.generation)
            && span.address.saturating_add(span.len) <= block.offset + block.len
    };
    let block = worker.heap.as_ref().and_then(|heap| heap.holding(span.address));
    let block = block.filter(has_span).ok_or(Error::OutOfBounds)?;
    let full = Limit::Registrations.exhausted(worker.shared.setup.limits.allocations);
    let record = record_of(worker, &block).ok_or(full)?;
    let (Keys { own, .. }, segment) =
        worker.keys.as_deref_mut().zip(worker.memory.pinnable_segment()).ok_or(full)?;
    let is_tracked =
        Kind::of(block.generation) == Kind::Symmetric || own.add_user(record, peer).is_some();
    if !is_tracked && span.generation == 0 {
        // The peer would take the block's successors for it.
        return Err(full);
    }
    let registration = own.records[record].registration.filter(|_| is_tracked);
    own.records[record].is_piecemeal |= registration.is_none();
    let Block { offset: address, len, generation } = block;
    let answer = Answer {
        block: Span { rank: rank as u32, generation, address, len },
        origin: segment.start,
        asked: span.generation,
        has_key: registration.is_some().into(),
    };
    Ok((answer, registration))
}
