//! A context's card, with its five pools of descriptors and their registered buffers.
//!
//! A card's queue has one owner, so its pools are the context's own and need no atomic step.
#![allow(unsafe_code)]

use core::ptr::NonNull;
use core::slice;

use tinyvec::SliceVec;

use crate::blocks::cache::{Firehose, Holds, Key, Pinnable, Space};
use crate::blocks::stock::Stock;
use crate::blocks::storage::{Carver, room_for};
use crate::engine::Engine;
use crate::engine::descriptors::{Record, Ticket};
use crate::engine::regions::Span;
use crate::error::{Limit, Result};
use crate::transport::card::{Action, Card, CardLimits, Operation};

/// Buffers are aligned for any card.
const ALIGNMENT: usize = 64;

/// A pool.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Kind {
    /// Inline puts, zero-copy puts, and aligned zero-copy gets.
    #[default]
    Plain,
    /// The zero-copy half of a composed get.
    DirectHalf,
    /// Bounced puts.
    Bounce,
    /// Atomics, with 8 bytes for what they fetch.
    Fetch,
    /// Bounced gets, and the other half of a composed one.
    BouncedGet,
}

impl Kind {
    const ALL: [Self; 5] =
        [Self::Plain, Self::DirectHalf, Self::Bounce, Self::Fetch, Self::BouncedGet];

    const fn buffer_bytes(self, limits: &CardLimits) -> usize {
        match self {
            Self::Plain | Self::DirectHalf => 0,
            Self::Bounce | Self::BouncedGet => limits.bounce,
            Self::Fetch => size_of::<u64>(),
        }
    }

    /// Where its buffers start. Those of atomics come last, as they would misalign the others.
    const fn first_buffer(self, limits: &CardLimits) -> usize {
        match self {
            Self::Plain | Self::DirectHalf | Self::BouncedGet => 0,
            Self::Bounce => limits.depth * limits.bounce,
            Self::Fetch => 2 * limits.depth * limits.bounce,
        }
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Id {
    pub kind: Kind,
    index: u16,
}

pub type Unpack = fn(&mut Record, &Piece, &[u8]) -> Option<()>;

/// How a descriptor ends.
pub struct Callbacks {
    /// The card has ended its operation.
    pub complete: fn(&mut Engine<'_>, Id),
    /// Brings what was fetched into the record's buffer, from the descriptor's.
    pub unpack: Option<Unpack>,
    /// Gives it back, with all that it holds.
    pub free: fn(&mut Engine<'_>, Id),
}

/// The part of a transfer that a descriptor stands for.
#[derive(Clone, Copy, Default)]
pub struct Piece {
    pub ticket: Ticket,
    /// The whole transfer's.
    pub target: Span,
    pub offset: usize,
    pub len: usize,
    /// Bytes at the front that a direct half fetches, and how far too late they land.
    pub direct: usize,
    pub shift: usize,
    /// Unwanted bytes at the front of the descriptor's buffer.
    pub padding: usize,
}

/// What the card is asked to move, in offsets from the transfer's start. A widened get can begin
/// before that.
#[derive(Clone, Copy, Default)]
pub struct Run {
    pub remote: i64,
    /// In the record's buffer, unless the descriptor has its own.
    pub local: usize,
    pub len: usize,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Stage {
    #[default]
    Free,
    /// For its remote pin, or for room in the card's queue.
    Waiting,
    /// For room in the ring, as it goes by messages after all.
    Rerouted,
    Posted,
    /// For the other half.
    Ended,
}

#[derive(Clone, Copy, Default)]
pub struct Descriptor {
    pub stage: Stage,
    pub callbacks: Option<&'static Callbacks>,
    pub action: Option<Action>,
    pub piece: Piece,
    pub run: Run,
    pub remote: Holds,
    pub local: Holds,
    pub other_half: Option<Id>,
    /// It keeps its record from being locally complete.
    pub borrows: bool,
    pub has_failed: bool,
}

pub struct Queue<'s> {
    pub limits: CardLimits,
    /// Descriptors that have yet to be posted, oldest first. A direct half goes with its other.
    pub waiting: SliceVec<'s, Id>,
    /// For each rank, its pieces that have not ended.
    pub pieces: &'s mut [u32],
    card: &'s mut dyn Card,
    pools: [Stock<'s, Descriptor>; 5],
    buffers: NonNull<u8>,
    buffers_key: Key,
    buffers_space: Space,
}

// SAFETY: the buffers are plain bytes that only the queue and its card use.
unsafe impl Send for Queue<'_> {}

impl CardLimits {
    const fn buffer_bytes(&self) -> usize {
        self.depth * (2 * self.bounce + size_of::<u64>())
    }

    /// The most that one context's card takes of the budget's prepinned allowance, in one region.
    pub const fn prepinned_bytes(&self, page: usize) -> usize {
        self.buffer_bytes().next_multiple_of(page) + page
    }

    /// The bytes of storage that [`Context::attach_card`](crate::Context::attach_card) needs in a
    /// job of that many ranks, or zero if it would refuse the limits.
    pub const fn storage_bytes(&self, ranks: usize) -> usize {
        if self.check().is_err() {
            return 0;
        }
        room_for::<Queue<'_>>(1)
            + Kind::ALL.len() * (room_for::<Descriptor>(self.depth) + room_for::<u16>(self.depth))
            + room_for::<Id>(Kind::ALL.len() * self.depth)
            + room_for::<u32>(ranks)
            + self.buffer_bytes()
            + ALIGNMENT
    }
}

impl<'s> Queue<'s> {
    /// # Safety
    /// The storage stays mapped, and is used for nothing else, until [`Queue::close`].
    pub unsafe fn open(
        card: &'s mut dyn Card,
        ranks: usize,
        firehose: &Firehose<'_>,
        mut carver: Carver<'s>,
    ) -> Result<&'s mut Self> {
        let limits = card.limits();
        limits.check()?;
        Limit::Storage.admit(limits.storage_bytes(ranks), carver.0.len())?;
        let too_small = Limit::Storage.exhausted(carver.0.len());
        let carve = |card: &'s mut dyn Card, carver: &mut Carver<'s>| {
            let mut pools: [Stock<'_, _>; 5] = Default::default();
            for pool in &mut pools {
                *pool = Stock::new(carver.table(limits.depth)?, carver.table(limits.depth)?);
            }
            let buffers: &mut [u8] = carver.table(limits.buffer_bytes() + ALIGNMENT)?;
            let skip = buffers.as_ptr().addr().wrapping_neg() % ALIGNMENT;
            let queue = Self {
                limits,
                waiting: SliceVec::from_slice_len(carver.table(Kind::ALL.len() * limits.depth)?, 0),
                pieces: carver.table(ranks)?,
                card,
                pools,
                buffers: NonNull::from(&mut buffers[skip..]).cast(),
                buffers_key: 0,
                buffers_space: firehose.new_space(),
            };
            carver.place(queue)
        };
        let queue = carve(card, &mut carver).ok_or(too_small)?;
        let address = queue.buffers.as_ptr().expose_provenance();
        let memory = Pinnable::new(address, limits.buffer_bytes(), queue.buffers_space, 0);
        queue.buffers_key = firehose.prepin_with_key(memory)?;
        Ok(queue)
    }

    /// Unpins the buffers. Nothing is in flight.
    pub fn close(&mut self, firehose: &Firehose<'_>) {
        firehose.retire(self.buffers_space);
    }

    pub fn reaches(&self, rank: usize) -> bool {
        self.card.reaches(rank)
    }

    pub fn has(&self, kind: Kind) -> bool {
        self.pools[kind as usize].available() != 0
    }

    pub fn in_use(&self) -> usize {
        self.pools.iter().map(|pool| self.limits.depth - pool.available()).sum()
    }

    pub fn take(&mut self, kind: Kind, descriptor: Descriptor) -> Option<Id> {
        let (index, place) = self.pools[kind as usize].take()?;
        *place = descriptor;
        Some(Id { kind, index: index as u16 })
    }

    pub fn stop_waiting(&mut self, id: Id) {
        self.waiting.retain(|&other| other != id);
    }

    /// Gives what the descriptor was.
    pub fn give_back(&mut self, id: Id) -> Descriptor {
        self.pools[id.kind as usize].give_back(id.index.into());
        core::mem::take(self.at(id))
    }

    pub fn at(&mut self, id: Id) -> &mut Descriptor {
        &mut self.pools[id.kind as usize].items_mut()[usize::from(id.index)]
    }

    /// The first descriptor in use that `wanted` accepts.
    pub fn find(&self, wanted: impl Fn(Id, &Descriptor) -> bool) -> Option<Id> {
        Kind::ALL.into_iter().zip(&self.pools).find_map(|(kind, pool)| {
            let all =
                pool.items().iter().zip(0..=u16::MAX).map(|(it, index)| (Id { kind, index }, it));
            all.into_iter()
                .find(|&(id, it)| it.stage != Stage::Free && wanted(id, it))
                .map(|(id, _)| id)
        })
    }

    fn buffer_start(&self, Id { kind, index }: Id) -> NonNull<u8> {
        let offset =
            kind.first_buffer(&self.limits) + usize::from(index) * kind.buffer_bytes(&self.limits);
        // SAFETY: an id's index is below the depth, so this is inside the buffers.
        unsafe { self.buffers.add(offset) }
    }

    /// A descriptor's own buffer, which is empty while the card has it.
    pub fn buffer(&mut self, id: Id) -> &mut [u8] {
        let is_ours = self.at(id).stage != Stage::Posted;
        let len = if is_ours { id.kind.buffer_bytes(&self.limits) } else { 0 };
        // SAFETY: the bytes are initialised, and this descriptor's alone.
        unsafe { slice::from_raw_parts_mut(self.buffer_start(id).as_ptr(), len) }
    }

    /// Hands a waiting descriptor to the card, and says whether it took it. `remote` is the
    /// address of the transfer's start, with its key.
    ///
    /// # Safety
    /// The link is aborted before the record's loan ends, unless the operation has been reaped.
    pub unsafe fn post(
        &mut self,
        id: Id,
        record: &Record,
        remote: (u64, Key),
        firehose: &Firehose<'_>,
    ) -> bool {
        let Descriptor { action: Some(action), piece, run, local, .. } = *self.at(id) else {
            return false;
        };
        let lent = run.local..run.local + run.len;
        let (local, local_key) = if id.kind.buffer_bytes(&self.limits) == 0 {
            let is_allowed = action != Action::Get || record.is_sink();
            let Some(bytes) = record.locate(lent).filter(|_| is_allowed) else { return false };
            (bytes.cast(), local.first().map_or(0, |slot| firehose.entry(slot).1))
        } else {
            let Some(buffer) = self.buffer(id).get_mut(..run.len) else { return false };
            if let Some(data) = record.source(lent).filter(|_| action == Action::Put) {
                buffer.copy_from_slice(data);
            }
            (self.buffer_start(id), self.buffers_key)
        };
        let operation = Operation {
            id: (id.kind as u32) << 16 | u32::from(id.index),
            action,
            rank: piece.target.rank as usize,
            remote: remote.0.wrapping_add_signed(run.remote),
            remote_key: remote.1,
            local,
            local_key,
            len: run.len,
        };
        // SAFETY: the bytes are the descriptor's own until it is reaped, or else a part of the loan
        // that no other descriptor has, which the caller vouches for.
        let is_posted = unsafe { self.card.post(operation) };
        if is_posted {
            self.at(id).stage = Stage::Posted;
        }
        is_posted
    }

    /// A descriptor whose operation has ended.
    pub fn reap(&mut self) -> Option<Id> {
        loop {
            let (number, has_succeeded) = self.card.reap()?;
            let (pool, index) = (number as usize >> 16, number as u16);
            let descriptor =
                self.pools.get_mut(pool).and_then(|it| it.items_mut().get_mut(usize::from(index)));
            if let Some(descriptor) = descriptor.filter(|it| it.stage == Stage::Posted) {
                (descriptor.stage, descriptor.has_failed) = (Stage::Ended, !has_succeeded);
                return Some(Id { kind: Kind::ALL[pool], index });
            }
        }
    }

    /// Closes the link to a rank, which ends all that was posted to it in failure.
    pub fn abort(&mut self, rank: usize) {
        self.card.abort(rank);
        for descriptor in self.pools.iter_mut().flat_map(Stock::items_mut) {
            if descriptor.stage == Stage::Posted && descriptor.piece.target.rank as usize == rank {
                (descriptor.stage, descriptor.has_failed) = (Stage::Ended, true);
            }
        }
    }
}
