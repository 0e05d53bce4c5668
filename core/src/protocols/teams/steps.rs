//! The terms in which a pattern says what a member does with data that is too large for the round.

use core::ops::Range;

use super::collective::Collective;
use super::patterns::Route;
use super::roster::Roster;
use super::tree::Tree;

/// One of a collective's buffers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Space {
    /// The input, where that is not in place.
    From,
    /// The output, or the one buffer of a collective that works in place.
    Into,
    /// The part of the team's work area that the plan has asked for.
    Area,
}

/// Some of a buffer's bytes, in the order in which they travel.
#[derive(Clone, PartialEq, Eq)]
pub enum Portion {
    Bytes(Space, Range<usize>),
    /// Bytes of the blocks, as if those were in the order of their members' positions.
    Positions(Space, Range<usize>),
    /// The blocks whose distance after this member's own has this bit set.
    Bit(Space, u32),
}

impl Portion {
    pub fn space(&self) -> Space {
        let (Self::Bytes(space, _) | Self::Positions(space, _) | Self::Bit(space, _)) = self;
        *space
    }
}

/// A portion, and the rank of the job that it goes to or comes from.
pub type Leg = Option<(usize, Portion)>;

/// Work that involves nobody else. It gets the number of its step.
pub type LocalWork = fn(&Steps<'_, '_>, &mut Memory<'_>, usize);

/// A member sends and receives at once. The two portions are the same, and then fit what the plan
/// leaves of the work area, or else they are apart.
#[derive(Clone, Default)]
pub struct Step {
    pub send: Leg,
    pub receive: Leg,
    /// What arrives replaces the portion, unless this says which operand of a reduction it is.
    pub are_theirs_first: Option<bool>,
    /// The other operand, if that is not in the portion yet.
    pub operand: Option<Portion>,
    /// It runs while the step waits, so it writes neither portion.
    pub local: Option<LocalWork>,
    /// It is the first step of whoever receives in it, so the round stands for the receiver's asking.
    pub is_first: bool,
}

/// How a collective goes on after its round.
#[derive(Clone, Copy)]
pub struct Plan {
    /// The step with a number, or `None` past the last.
    pub step: fn(&Steps<'_, '_>, usize) -> Option<Step>,
    /// The bytes in a block, or in the longest if they differ.
    pub block: usize,
    /// The bytes of [`Space::Area`].
    pub area: usize,
    /// The blocks differ, and the work area starts with [`Steps::ends`].
    pub is_uneven: bool,
    /// Receivers can take the data of a step that [is first](Step::is_first) as soon as its sender's
    /// round has ended.
    pub starts_unasked: bool,
}

impl Plan {
    #[inline]
    pub fn new(step: fn(&Steps<'_, '_>, usize) -> Option<Step>, block: usize) -> Self {
        Self { step, block, area: 0, is_uneven: false, starts_unasked: true }
    }

    /// The bytes of the tables of uneven blocks, which any work area has room for.
    pub const fn room_for_ends(ranks: usize) -> usize {
        2 * ranks * size_of::<u64>()
    }
}

/// A collective's buffers.
pub struct Memory<'m> {
    pub from: &'m [u8],
    pub into: &'m mut [u8],
    pub area: &'m mut [u8],
}

impl Memory<'_> {
    pub fn source(&self, space: Space) -> &[u8] {
        match space {
            Space::From => self.from,
            Space::Into => self.into,
            Space::Area => self.area,
        }
    }

    pub fn sink(&mut self, space: Space) -> &mut [u8] {
        if space == Space::Area { self.area } else { self.into }
    }

    /// Two different buffers.
    pub fn pair(&mut self, source: Space, sink: Space) -> (&[u8], &mut [u8]) {
        match (source, sink) {
            (Space::From, _) => (self.from, self.sink(sink)),
            (Space::Into, _) => (self.into, self.area),
            (Space::Area, _) => (self.area, self.into),
        }
    }
}

/// What a member's steps are worked out from.
pub struct Steps<'a, 's> {
    pub call: &'a Collective,
    pub roster: &'a Roster<'s>,
    pub tree: &'a Tree<'s>,
    pub route: Route,
    /// The bytes of the work area.
    pub work: usize,
    /// As in the [`Plan`].
    pub block: usize,
    /// Where uneven blocks end, and otherwise empty: by rank for those that come, and then for those
    /// that go. An all-gather's second table has the ends by position instead.
    pub ends: &'a [u64],
}

impl Steps<'_, '_> {
    /// A leg to or from a rank of the team.
    pub fn leg(&self, rank: usize, portion: Portion) -> Leg {
        Some((self.roster.member(rank), portion))
    }

    /// Where block `index` starts, by the first table or the second.
    fn start(&self, table: usize, index: usize) -> usize {
        match index.checked_sub(1) {
            Some(last) if !self.ends.is_empty() => {
                self.ends[table * self.roster.len() + last] as usize
            }
            _ => index * self.block,
        }
    }

    /// Where the block from a member goes, in a member that gets one from it.
    pub fn incoming(&self, rank: usize) -> Range<usize> {
        match self.route {
            Route::Scatter if self.ends.is_empty() => 0..self.block,
            _ => self.start(0, rank)..self.start(0, rank + 1),
        }
    }

    /// Where the block for a member is, in a member that has one for it.
    pub fn outgoing(&self, rank: usize) -> Range<usize> {
        match self.route {
            Route::AllGather => 0..self.incoming(self.roster.rank).len(),
            Route::Gather if self.ends.is_empty() => 0..self.block,
            _ => self.start(1, rank)..self.start(1, rank + 1),
        }
    }

    /// The bytes of the blocks at some positions, for [`Portion::Positions`].
    pub fn at_positions(&self, positions: &Range<usize>) -> Range<usize> {
        self.start(1, positions.start)..self.start(1, positions.end)
    }

    pub fn len(&self, portion: &Portion) -> usize {
        match *portion {
            Portion::Bytes(_, ref bytes) | Portion::Positions(_, ref bytes) => bytes.len(),
            Portion::Bit(_, bit) => {
                let (ranks, run) = (self.roster.len(), 1 << bit);
                (ranks / (2 * run) * run + (ranks % (2 * run)).saturating_sub(run)) * self.block
            }
        }
    }

    /// Where byte `at` of a portion is in its buffer, with bytes of the portion that follow it there.
    /// The range can go on past the portion's end.
    pub fn run(&self, portion: &Portion, at: usize) -> Range<usize> {
        let (ranks, block) = (self.roster.len(), self.block);
        match *portion {
            Portion::Positions(_, ref bytes) if !self.roster.is_on_one_host() => {
                let at = bytes.start + at;
                let position = match self.ends.get(ranks..) {
                    Some(ends) => ends.partition_point(|&end| end <= at as u64),
                    None => at / block,
                };
                let rank = self.roster.rank_at(position);
                self.start(0, rank) + (at - self.start(1, position))..self.start(0, rank + 1)
            }
            Portion::Bytes(_, ref bytes) | Portion::Positions(_, ref bytes) => {
                bytes.start + at..bytes.end
            }
            Portion::Bit(_, bit) => {
                let (number, run) = (at / block, 1 << bit);
                let rank = (self.roster.rank + number / run * 2 * run + run + number % run) % ranks;
                rank * block + at % block..(rank + 1) * block
            }
        }
    }

    /// Calls `each` for every run among some bytes of a portion, with the run's place in its buffer
    /// and its place among those bytes.
    pub fn each_run(
        &self,
        portion: &Portion,
        bytes: Range<usize>,
        mut each: impl FnMut(Range<usize>, Range<usize>),
    ) {
        let mut done = 0;
        while done < bytes.len() {
            let run = self.run(portion, bytes.start + done);
            let next = bytes.len().min(done + run.len());
            each(run.start..run.start + (next - done), done..next);
            done = next;
        }
    }
}
