//! A context's card, with its five pools of descriptors and their registered buffers.
//!
//! A card's queue has one owner, so its pools are the context's own and need no atomic step.
#![allow(unsafe_code)]

use core::ptr::NonNull;
use core::slice;

use tinyvec::SliceVec;

use super::descriptor::{Descriptor, Id, Kind, Stage};
use crate::blocks::cache::{Firehose, Granting, Holder, Holds, Key, Payer, Pinnable, Space};
use crate::blocks::stock::Stock;
use crate::blocks::storage::{Carver, room_for};
use crate::engine::operations::{DeviceLoan, Records};
use crate::error::{Limit, Result};
use crate::protocols::memory::Memory;
use crate::transport::card::{Action, CardLimits, Operation};
use crate::transport::platform::{Card, CardPort};

/// Buffers are aligned for any card.
const ALIGNMENT: usize = 64;

/// An operation that the card has. Protocols can edit descriptors, so soundness rests on this alone.
struct Posted {
    rank: u32,
    /// Its record's loan, unless it moves bytes of the descriptor's own.
    loan: Option<DeviceLoan>,
}

pub struct Queue<'s> {
    limits: CardLimits,
    /// Descriptors that have yet to be posted, oldest first. A direct half goes with its other.
    pub waiting: SliceVec<'s, Id>,
    card: &'s mut dyn Card,
    pools: [Stock<'s, Descriptor>; 5],
    posted: &'s mut [Option<Posted>],
    buffers: NonNull<u8>,
    /// Held, so that no invalidation of their neighbours takes their pin.
    buffers_pin: Holds,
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

    /// The bytes of storage that [`Context::attach_card`](crate::Context::attach_card) needs, which
    /// are the same at any number of ranks, or zero if it would refuse the limits.
    pub const fn storage_bytes(&self, ranks: usize) -> usize {
        let _ = ranks;
        if self.check().is_err() {
            return 0;
        }
        room_for::<Queue<'_>>(1)
            + Kind::ALL.len() * (room_for::<Descriptor>(self.depth) + room_for::<u16>(self.depth))
            + room_for::<Id>(Kind::ALL.len() * self.depth)
            + room_for::<Option<Posted>>(Kind::ALL.len() * self.depth)
            + self.buffer_bytes()
            + ALIGNMENT
    }
}

impl<'s> Queue<'s> {
    pub fn open(port: CardPort<'s>, ranks: usize, holder: &mut Holder<'_>) -> Result<&'s mut Self> {
        let (card, storage) = port.into_parts();
        let mut carver = Carver(storage);
        let (limits, firehose) = (card.limits(), holder.firehose());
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
                card,
                pools,
                posted: carver.table(Kind::ALL.len() * limits.depth)?,
                buffers: NonNull::from(&mut buffers[skip..]).cast(),
                buffers_pin: Holds::default(),
                buffers_space: firehose.new_space(),
            };
            carver.place(queue)
        };
        let queue = carve(card, &mut carver).ok_or(too_small)?;
        let address = queue.buffers.as_ptr().expose_provenance();
        let memory = Pinnable::new(address, limits.buffer_bytes(), queue.buffers_space, 0);
        firehose.prepin(memory)?;
        queue.buffers_pin = holder.acquire(memory, Payer::Victim)?;
        Ok(queue)
    }

    /// Unpins the buffers. Nothing is in flight.
    pub fn close(&mut self, holder: &mut Holder<'_>) {
        holder.release_holds(core::mem::take(&mut self.buffers_pin));
        holder.firehose().retire(self.buffers_space);
    }

    pub fn limits(&self) -> CardLimits {
        self.limits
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
        // `retain` would link a rotation.
        while let Some(place) = self.waiting.iter().position(|&other| other == id) {
            self.waiting.copy_within(place + 1.., place);
            self.waiting.pop();
        }
    }

    pub fn give_back(&mut self, id: Id) {
        self.pools[id.kind as usize].give_back(id.index.into());
        *self.at(id) = Descriptor::default();
    }

    pub fn give_back_other_half(&mut self, id: Id) {
        if let Some(half) = self.at(id).other_half.take() {
            self.give_back(half);
        }
    }

    pub fn at(&mut self, id: Id) -> &mut Descriptor {
        &mut self.pools[id.kind as usize].items_mut()[usize::from(id.index)]
    }

    /// The first descriptor in use that `wanted` accepts.
    pub fn find(&self, wanted: impl Fn(Id, &Descriptor) -> bool) -> Option<Id> {
        let pools = Kind::ALL.into_iter().zip(&self.pools);
        pools.filter(|(_, pool)| pool.available() != self.limits.depth).find_map(|(kind, pool)| {
            let all =
                pool.items().iter().zip(0..=u16::MAX).map(|(it, index)| (Id { kind, index }, it));
            all.into_iter()
                .find(|&(id, it)| it.stage != Stage::Free && wanted(id, it))
                .map(|(id, _)| id)
        })
    }

    /// The rank of a piece that has not ended: this rank, or with `None` any.
    pub fn busy_rank(&self, rank: Option<usize>) -> Option<usize> {
        let rank_of = |it: &Descriptor| it.piece.target.rank as usize;
        let id = self.find(|_, it| rank.is_none_or(|rank| rank_of(it) == rank))?;
        Some(rank_of(&self.pools[id.kind as usize].items()[usize::from(id.index)]))
    }

    fn buffer_start(&self, Id { kind, index }: Id) -> NonNull<u8> {
        let offset =
            kind.first_buffer(&self.limits) + usize::from(index) * kind.buffer_bytes(&self.limits);
        // SAFETY: `entry` has checked the index against the depth, so this is inside the buffers.
        unsafe { self.buffers.add(offset) }
    }

    /// A descriptor's own buffer, which is empty while the card has it.
    pub fn buffer(&mut self, id: Id) -> &mut [u8] {
        let is_ours = self.entry(id).is_none();
        let len = if is_ours { id.kind.buffer_bytes(&self.limits) } else { 0 };
        // SAFETY: the bytes are initialised, and this descriptor's alone.
        unsafe { slice::from_raw_parts_mut(self.buffer_start(id).as_ptr(), len) }
    }

    /// Hands a waiting descriptor to the card, and says whether it took it. `remote` is the
    /// address of the transfer's start, with its key.
    pub fn post(
        &mut self,
        id: Id,
        records: &mut Records<'_>,
        remote: (u64, Key),
        (firehose, memory): (&Firehose<'_>, &Memory<'_>),
    ) -> bool {
        let Descriptor { action: Some(action), piece, run, held, .. } = *self.at(id) else {
            return false;
        };
        if self.entry(id).is_some() {
            return false;
        }
        let Some(record) = records.get(piece.ticket) else { return false };
        let lent = run.local..run.local + run.len;
        let (local, pin) = if id.kind.buffer_bytes(&self.limits) == 0 {
            let is_allowed = matches!(action, Action::Put | Action::PutInline) || record.is_sink();
            let Some(bytes) = record.locate(lent).filter(|_| is_allowed) else { return false };
            // The program's view of the segment is the same memory at other addresses.
            let own = || memory.own_at(bytes.addr().get(), bytes.len());
            let own = held.is_own_block.then(own).flatten();
            (own.map_or(bytes.cast(), |(_, bytes)| bytes.as_ptr()), held.local)
        } else {
            let Some(buffer) = self.buffer(id).get_mut(..run.len) else { return false };
            if action == Action::Put
                && let Some(data) = record.source(lent)
            {
                buffer.copy_from_slice(data);
            }
            (self.buffer_start(id), self.buffers_pin)
        };
        let operation = Operation {
            id: (id.kind as u32) << 16 | u32::from(id.index),
            action,
            rank: piece.target.rank as usize,
            remote: remote.0.wrapping_add_signed(run.remote),
            remote_key: remote.1,
            local,
            local_key: pin.first().map_or(0, |slot| firehose.entry(slot).1),
            len: run.len,
        };
        // SAFETY: the bytes are the descriptor's own until it is reaped, or else a part of the loan
        // that no other descriptor has, which a device loan keeps valid for as long.
        let is_posted = unsafe { self.card.post(operation) };
        if is_posted {
            self.at(id).stage = Stage::Posted;
            let borrows = id.kind.buffer_bytes(&self.limits) == 0 && action != Action::PutInline;
            let loan = if borrows { records.lend_to_device(piece.ticket) } else { None };
            *self.entry(id) = Some(Posted { rank: piece.target.rank, loan });
        }
        is_posted
    }

    /// A descriptor's entry in `posted`.
    fn entry(&mut self, Id { kind, index }: Id) -> &mut Option<Posted> {
        &mut self.posted[kind as usize * self.limits.depth..][..self.limits.depth]
            [usize::from(index)]
    }

    /// Notes that the card no longer has a descriptor's operation.
    fn end(&mut self, id: Id, has_failed: bool, records: &mut Records<'_>) {
        let descriptor = self.at(id);
        (descriptor.stage, descriptor.has_failed) = (Stage::Ended, has_failed);
        if let Some(loan) = self.entry(id).take().and_then(|it| it.loan) {
            records.return_loan(loan);
        }
    }

    /// A descriptor whose operation has ended.
    pub fn reap(&mut self, records: &mut Records<'_>) -> Option<Id> {
        loop {
            let (number, has_succeeded) = self.card.reap()?;
            let (pool, index) = (number as usize >> 16, number as u16);
            if let Some(&kind) = Kind::ALL.get(pool)
                && usize::from(index) < self.limits.depth
                && self.entry(Id { kind, index }).is_some()
            {
                self.end(Id { kind, index }, !has_succeeded, records);
                return Some(Id { kind, index });
            }
        }
    }

    /// Closes the link to a rank, which ends all that was posted to it in failure.
    pub fn abort(&mut self, rank: usize, records: &mut Records<'_>) {
        self.card.abort(rank);
        for at in 0..self.posted.len() {
            let id = Id {
                kind: Kind::ALL[at / self.limits.depth],
                index: (at % self.limits.depth) as u16,
            };
            if self.entry(id).as_ref().is_some_and(|it| it.rank as usize == rank) {
                self.end(id, true, records);
            }
        }
    }
}
