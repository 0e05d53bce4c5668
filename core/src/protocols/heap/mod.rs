//! Allocation in the segment. The table lives outside it, where no peer can write.
//!
//! Symmetric blocks fill from the bottom, by a rule that looks at symmetric blocks alone, so every
//! rank picks the same offset. Blocks of one rank fill from the top, and stay above them. A
//! restarted rank has lost its blocks, so each restart epoch's symmetric blocks start above all
//! older ones.

#[cfg(test)]
mod tests;
mod tree;

use core::ops::Range;

use self::tree::{Link, NONE, Node, Nodes};
use super::teams::ErrorCode;
use super::{Bytes, Part, Protocol, Worker};
pub use crate::blocks::generations::Kind;
use crate::blocks::generations::{Generations, Supply};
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
    let blocks = room_for::<Node>(setup.limits.allocations);
    Bytes { first_context: room_for::<Heap<'_>>(1) + blocks, ..Bytes::NONE }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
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
    nodes: Nodes<'s>,
    /// Each kind's tree.
    roots: [Link; 2],
    size: u64,
    /// Symmetric blocks of earlier restart epochs are below this on every rank, and new ones go
    /// above it.
    floor: u64,
    restart_epoch: u32,
    generations: Option<&'s Generations>,
    /// Each kind's generations.
    supplies: [Supply; 2],
}

impl<'s> Heap<'s> {
    fn carve(
        limits: &Limits,
        generations: Option<&'s Generations>,
        carver: &mut Carver<'s>,
    ) -> Option<Self> {
        let (nodes, size) = (Nodes::carve(limits.allocations, carver)?, limits.segment);
        let supplies = [Kind::Local, Kind::Symmetric].map(Supply::new);
        Some(Self { nodes, size, generations, supplies, ..Self::default() })
    }

    /// Whether it has ever had a block.
    pub fn is_used(&self) -> bool {
        self.nodes.peak() != 0
    }

    /// Where this rank's symmetric blocks end, if the ranks have yet to agree on a floor for `restart_epoch`.
    pub fn top_before(&self, restart_epoch: u32) -> Option<u64> {
        (restart_epoch != self.restart_epoch).then(|| self.middle().start)
    }

    pub fn rebase(&mut self, restart_epoch: u32, floor: u64) {
        // It is the peers' word.
        (self.restart_epoch, self.floor) = (restart_epoch, floor.min(self.size));
    }

    /// The next block of `len` bytes in this restart epoch. If there is no room, `insert` refuses
    /// it.
    pub fn place(&self, kind: Kind, len: u64, restart_epoch: u32) -> Block {
        let offset = match kind {
            Kind::Symmetric => self.search(kind, self.floor..self.size, len),
            Kind::Local => self.search(kind, self.middle().start..self.size, len),
        };
        // Ranks compare the offset of a symmetric block even if one of them has no room for it.
        let offset = offset.unwrap_or(tree::align_up(self.floor.max(self.middle().start), len));
        let generation =
            self.generations.map_or(restart_epoch, |_| self.supplies[kind as usize].next());
        Block { offset, len, generation }
    }

    /// Notes that the last block of a kind may be in use: for a symmetric one, on any rank.
    pub fn confirm(&mut self, kind: Kind) {
        self.generations.inspect(|all| self.supplies[kind as usize].advance(all));
    }

    fn search(&self, kind: Kind, within: Range<u64>, len: u64) -> Option<u64> {
        self.nodes.place(self.roots[kind as usize], within, len, kind)
    }

    /// From the end of the symmetric blocks to the start of the local ones.
    fn middle(&self) -> Range<u64> {
        let bounds = |kind: Kind| self.nodes.get(self.roots[kind as usize]).map(Node::bounds);
        bounds(Kind::Symmetric).map_or(0, |it| it.end)
            ..bounds(Kind::Local).map_or(self.size, |it| it.start)
    }

    /// Adds the block that [`Heap::place`] has just given.
    pub fn insert(&mut self, kind: Kind, block: &Block) -> Result<(), ErrorCode> {
        let middle = self.middle();
        let is_on_its_side = match kind {
            Kind::Symmetric => block.end() <= middle.end,
            Kind::Local => block.offset >= middle.start && block.end() <= self.size,
        };
        if !is_on_its_side || self.search(kind, block.offset..block.end(), block.len).is_none() {
            return Err(ErrorCode::SegmentFull);
        }
        if self.generations.is_some() && block.generation == 0 {
            return Err(ErrorCode::TooManyAllocations);
        }
        let root = &mut self.roots[kind as usize];
        *root = self.nodes.insert(*root, block).ok_or(ErrorCode::TooManyAllocations)?;
        self.generations.inspect(|all| all.insert(block.generation));
        Ok(())
    }

    /// The live block that has the byte at `offset`.
    pub fn holding(&self, offset: u64) -> Option<Block> {
        self.nodes.get(self.find(offset).1).filter(|node| node.is_live()).map(Node::block)
    }

    pub fn contains(&self, kind: Kind, block: &Block) -> bool {
        self.find(block.offset).0 == kind && self.holding(block.offset) == Some(*block)
    }

    /// Ends the life of a block that it [contains](Heap::contains), whose pointers become stale. The
    /// block keeps its place until [`Worker::release_block`].
    pub fn kill(&mut self, kind: Kind, block: &Block) {
        let link = self.find(block.offset).1;
        self.nodes.kill(link);
        self.generations.inspect(|all| self.supplies[kind as usize].retire(all, block.generation));
    }

    fn release(&mut self, offset: u64) {
        let (kind, link) = self.find(offset);
        if link != NONE {
            self.roots[kind as usize] = self.nodes.remove(self.roots[kind as usize], link);
        }
    }

    /// The side that an offset is on, and the node that has it, if any has.
    fn find(&self, offset: u64) -> (Kind, Link) {
        let kind = if offset < self.middle().start { Kind::Symmetric } else { Kind::Local };
        (kind, self.nodes.holding(self.roots[kind as usize], offset))
    }
}

impl Worker<'_> {
    /// Gives up the place and the pages of a block that has been [killed](Heap::kill). Every rank
    /// releases a symmetric block between the same two allocations.
    pub fn release_block(&mut self, offset: u64, len: u64) {
        if let Some(heap) = &mut self.heap {
            heap.release(offset);
        }
        self.shared.platform.unback(offset, len);
    }
}
