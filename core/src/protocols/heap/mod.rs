//! Allocation in the segment. The table lives outside it, where no peer can write.
//!
//! Symmetric blocks fill from the bottom, by a rule that looks at symmetric blocks alone, so every
//! rank picks the same offset. Blocks of one rank fill from the top, and stay above them. A
//! restarted rank has lost its blocks, so each restart epoch's symmetric blocks start above all
//! older ones.

mod quarantine;

use tinyvec::SliceVec;

use self::quarantine::Quarantine;
use super::teams::ErrorCode;
use super::{Bytes, Part, Protocol};
use crate::blocks::compact::{shift_in, shift_out};
use crate::blocks::generations::Generations;
pub use crate::blocks::generations::Kind;
use crate::blocks::storage::{Carver, room_for};
use crate::engine::setup::{Limits, Setup};
use crate::transport::ring::Geometry;

pub static HOOKS: Protocol = Protocol {
    bytes: Some(bytes),
    open: Some(|worker, opening| {
        if let Some(carver) = &mut opening.first_context {
            let generations = worker.shared.platform.generations(worker.rank());
            let heap = Heap::carve(&worker.shared.setup.limits, generations, carver)?;
            worker.heap = Some(carver.place(heap)?);
        }
        Some(())
    }),
    ..Protocol::new(Part::Heap)
};

pub const fn bytes(setup: &Setup, _: Geometry) -> Bytes {
    let blocks = room_for::<Block>(setup.limits.allocations)
        + room_for::<Block>(Heap::quarantined(&setup.limits));
    Bytes { first_context: room_for::<Heap<'_>>(1) + blocks, ..Bytes::NONE }
}

const LINE: u64 = 64;
const PAGE: u64 = 4096;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Block {
    pub offset: u64,
    pub len: u64,
    /// That of its pointers.
    pub generation: u32,
}

impl Block {
    /// An empty block takes a byte too, so that each has an offset of its own.
    #[cfg_attr(target_os = "none", inline(never))]
    fn end(&self) -> u64 {
        self.offset.saturating_add(self.len.max(1))
    }
}

#[derive(Default)]
pub struct Heap<'s> {
    /// In order of offset.
    blocks: SliceVec<'s, Block>,
    symmetric: usize,
    size: u64,
    /// Symmetric blocks of earlier restart epochs are below this on every rank, and new ones go
    /// above it.
    floor: u64,
    restart_epoch: u32,
    generations: Option<&'s Generations>,
    /// For each kind, that of the last block whose allocation has succeeded.
    last_generation: [u32; 2],
    quarantine: Quarantine<'s>,
}

impl<'s> Heap<'s> {
    const fn quarantined(limits: &Limits) -> usize {
        if limits.allocations < quarantine::BLOCKS {
            limits.allocations
        } else {
            quarantine::BLOCKS
        }
    }

    fn carve(
        limits: &Limits,
        generations: Option<&'s Generations>,
        carver: &mut Carver<'s>,
    ) -> Option<Self> {
        let blocks = SliceVec::from_slice_len(carver.table(limits.allocations)?, 0);
        let quarantine = Quarantine::new(carver.table(Self::quarantined(limits))?);
        Some(Self { blocks, size: limits.segment, generations, quarantine, ..Self::default() })
    }

    pub fn is_empty(&self) -> bool {
        self.blocks.is_empty()
    }

    /// Where this rank's symmetric blocks end, if the ranks have yet to agree on a floor for `restart_epoch`.
    pub fn top_before(&self, restart_epoch: u32) -> Option<u64> {
        (restart_epoch != self.restart_epoch)
            .then(|| self.blocks[..self.symmetric].last().map_or(0, Block::end))
    }

    pub fn rebase(&mut self, restart_epoch: u32, floor: u64) {
        // It is the peers' word.
        (self.restart_epoch, self.floor) = (restart_epoch, floor.min(self.size));
    }

    /// The next block of `len` bytes in this restart epoch. If there is no room, `insert` refuses
    /// it.
    pub fn place(&self, kind: Kind, len: u64, restart_epoch: u32) -> Block {
        let (block, live) = match kind {
            Kind::Symmetric => (self.place_symmetric(len), self.symmetric),
            Kind::Local => (self.place_local(len), self.blocks.len() - self.symmetric),
        };
        let next = |all: &Generations| all.next(kind, self.last_generation[kind as usize], live);
        Block { generation: self.generations.map_or(restart_epoch, next), ..block }
    }

    /// Notes that a block's allocation has succeeded: for a symmetric one, on every rank.
    pub fn confirm(&mut self, kind: Kind, block: &Block) {
        self.last_generation[kind as usize] = block.generation;
    }

    /// Keeps new local blocks away from one that has been freed, for a while.
    pub fn quarantine(&mut self, block: Block) {
        self.quarantine.add(block);
    }

    /// Where the next symmetric block of `len` bytes goes, on every rank that has room.
    fn place_symmetric(&self, len: u64) -> Block {
        let mask = alignment(len) - 1;
        let after = |end: u64| Block { offset: (end + mask) & !mask, len, generation: 0 };
        let mut candidate = after(self.floor);
        for block in self.blocks[..self.symmetric].iter().filter(|it| it.offset >= self.floor) {
            if candidate.end() <= block.offset {
                break;
            }
            candidate = after(block.end());
        }
        candidate
    }

    /// The highest place for a local block that is outside the quarantine, if that takes no more than
    /// an eighth of the segment from the room for symmetric blocks.
    fn place_local(&self, len: u64) -> Block {
        let highest = self.place_below(self.size, len);
        let mut candidate = highest;
        while let Some(freed) = self.quarantine.overlap(candidate) {
            if candidate.offset == 0 {
                return highest;
            }
            candidate = self.place_below(freed.offset, len);
        }
        let is_near = highest.offset - candidate.offset <= self.size / 8;
        if is_near && self.position(Kind::Local, &candidate).is_some() {
            candidate
        } else {
            highest
        }
    }

    fn place_below(&self, ceiling: u64, len: u64) -> Block {
        let below = |start: u64| Block {
            offset: start.saturating_sub(len.max(1)) & !(alignment(len) - 1),
            len,
            generation: 0,
        };
        let mut candidate = below(ceiling);
        for block in self.blocks[self.symmetric..].iter().rev().filter(|it| it.offset < ceiling) {
            if candidate.offset >= block.end() {
                break;
            }
            candidate = below(block.offset);
        }
        candidate
    }

    /// The index of the first block at or past an offset.
    fn first_from(&self, offset: u64) -> usize {
        self.blocks.partition_point(|other| other.offset < offset)
    }

    /// A block's index in the table, if its bytes are free and on its kind's side.
    fn position(&self, kind: Kind, block: &Block) -> Option<usize> {
        let place = self.first_from(block.offset);
        let floor = place.checked_sub(1).map_or(0, |before| self.blocks[before].end());
        let ceiling = self.blocks.get(place).map_or(self.size, |after| after.offset);
        let on_its_side =
            if kind == Kind::Symmetric { place <= self.symmetric } else { place >= self.symmetric };
        (block.offset >= floor && block.end() <= ceiling && on_its_side).then_some(place)
    }

    pub fn insert(&mut self, kind: Kind, block: &Block) -> Result<(), ErrorCode> {
        let place = self.position(kind, block).ok_or(ErrorCode::SegmentFull)?;
        if self.blocks.len() == self.blocks.capacity() {
            return Err(ErrorCode::TooManyAllocations);
        }
        self.blocks.set_len(self.blocks.len() + 1);
        shift_in(&mut self.blocks[place..], *block);
        self.symmetric += usize::from(kind == Kind::Symmetric);
        self.generations.inspect(|all| all.insert(block.generation));
        Ok(())
    }

    pub fn contains(&self, kind: Kind, block: &Block) -> bool {
        self.find(kind, block).is_some()
    }

    fn find(&self, kind: Kind, block: &Block) -> Option<usize> {
        let place = self.first_from(block.offset);
        let same_kind = (place < self.symmetric) == (kind == Kind::Symmetric);
        (same_kind && self.blocks.get(place) == Some(block)).then_some(place)
    }

    pub fn remove(&mut self, kind: Kind, block: &Block) {
        if let Some(place) = self.find(kind, block) {
            shift_out(&mut self.blocks[place..]);
            self.blocks.set_len(self.blocks.len() - 1);
            self.symmetric -= usize::from(kind == Kind::Symmetric);
            self.generations.inspect(|all| all.remove(block.generation));
        }
    }
}

fn alignment(len: u64) -> u64 {
    if len >= PAGE { PAGE } else { LINE }
}
