//! Allocation in the segment. The table lives outside it, where no peer can write.
//!
//! Symmetric blocks fill from the bottom, by a rule that looks at symmetric blocks alone, so every
//! rank picks the same offset. Blocks of one rank fill from the top, and stay above them.
//! A restarted rank has lost its blocks, so each era's symmetric blocks start above all older ones.

use tinyvec::SliceVec;

use super::teams::Objection;

const LINE: u64 = 64;
const PAGE: u64 = 4096;

#[derive(Clone, Copy, Default)]
pub struct Block {
    pub offset: u64,
    pub len: u64,
}

impl Block {
    /// An empty block takes a byte too, so that each has an offset of its own.
    #[cfg_attr(target_os = "none", inline(never))]
    fn end(&self) -> u64 {
        self.offset.saturating_add(self.len.max(1))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Symmetric,
    Local,
}

#[derive(Default)]
pub struct Heap<'s> {
    /// In order of offset.
    blocks: SliceVec<'s, Block>,
    symmetric: usize,
    size: u64,
    /// Symmetric blocks of earlier eras are below this on every rank, and new ones go above it.
    floor: u64,
    era: u32,
}

impl<'s> Heap<'s> {
    pub fn new(table: &'s mut [Block], size: u64) -> Self {
        Self { blocks: SliceVec::from_slice_len(table, 0), size, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.blocks.is_empty()
    }

    /// Where this rank's symmetric blocks end, if the ranks have yet to agree on a floor for `era`.
    pub fn top_before(&self, era: u32) -> Option<u64> {
        (era != self.era).then(|| self.blocks[..self.symmetric].last().map_or(0, Block::end))
    }

    pub fn rebase(&mut self, era: u32, floor: u64) {
        // It is the peers' word.
        (self.era, self.floor) = (era, floor.min(self.size));
    }

    /// Where the next symmetric block of `len` bytes goes, on every rank that has room.
    pub fn place_symmetric(&self, len: u64) -> Block {
        let after = |end: u64| Block { offset: end.next_multiple_of(alignment(len)), len };
        let mut candidate = after(self.floor);
        for block in self.blocks[..self.symmetric].iter().filter(|it| it.offset >= self.floor) {
            if candidate.end() <= block.offset {
                break;
            }
            candidate = after(block.end());
        }
        candidate
    }

    /// The highest place for a local block. If there is none, `insert` refuses the result.
    pub fn place_local(&self, len: u64) -> Block {
        let below = |start: u64| Block {
            offset: start.saturating_sub(len.max(1)) & !(alignment(len) - 1),
            len,
        };
        let mut candidate = below(self.size);
        for block in self.blocks[self.symmetric..].iter().rev() {
            if candidate.offset >= block.end() {
                break;
            }
            candidate = below(block.offset);
        }
        candidate
    }

    pub fn insert(&mut self, kind: Kind, block: Block) -> Result<(), Objection> {
        let place = self.blocks.partition_point(|other| other.offset < block.offset);
        let floor = place.checked_sub(1).map_or(0, |before| self.blocks[before].end());
        let ceiling = self.blocks.get(place).map_or(self.size, |after| after.offset);
        let on_its_side =
            if kind == Kind::Symmetric { place <= self.symmetric } else { place >= self.symmetric };
        if block.offset < floor || block.end() > ceiling || !on_its_side {
            return Err(Objection::SegmentFull);
        }
        if self.blocks.len() == self.blocks.capacity() {
            return Err(Objection::TooManyAllocations);
        }
        // The vector's own `insert` and `remove` rotate, which takes half a kilobyte of flash.
        let end = self.blocks.len();
        self.blocks.push(block);
        self.blocks.copy_within(place..end, place + 1);
        self.blocks[place] = block;
        self.symmetric += usize::from(kind == Kind::Symmetric);
        Ok(())
    }

    pub fn contains(&self, kind: Kind, block: Block) -> bool {
        self.find(kind, block).is_some()
    }

    fn find(&self, kind: Kind, block: Block) -> Option<usize> {
        let place = self.blocks.binary_search_by_key(&block.offset, |other| other.offset).ok()?;
        let same_kind = (place < self.symmetric) == (kind == Kind::Symmetric);
        (same_kind && self.blocks[place].len == block.len).then_some(place)
    }

    pub fn remove(&mut self, kind: Kind, block: Block) {
        if let Some(place) = self.find(kind, block) {
            self.blocks.copy_within(place + 1.., place);
            self.blocks.pop();
            self.symmetric -= usize::from(kind == Kind::Symmetric);
        }
    }
}

fn alignment(len: u64) -> u64 {
    if len >= PAGE { PAGE } else { LINE }
}
