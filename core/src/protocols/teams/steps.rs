//! What a member sends and receives, step by step, in the bulk of each kind of collective.
//!
//! - A reduction goes up the tree. The butterfly halves it among its members, each of which ends up
//!   with a part of the result, and then doubles those back together. So each element is worked out
//!   once.
//! - A broadcast, or a reduction to one root, leaves out the steps that it has no need of.
//! - An all-gather collects blocks up the tree and through the butterfly.
//! - An all-to-all passes small blocks on by the bits of their distance, as Bruck's algorithm does,
//!   and swaps large ones between each pair.

use core::ops::Range;

use super::collective::{Collective, Pattern};
use super::roster::Roster;
use super::tree::{Edge, Hop, Tree};

/// Past this many bytes, passing a block on costs more than a step of its own.
const SMALL_BLOCK: usize = 256;

/// Some of a collective's bytes, in the order in which they travel.
#[derive(Clone)]
pub enum Portion {
    /// Bytes of the work area. The other variants are of the collective's buffer.
    Work(Range<usize>),
    Bytes(Range<usize>),
    /// The blocks of the members at these positions.
    Positions(Range<usize>),
    /// The blocks whose distance after this member's own has this bit set.
    Bit(u32),
}

/// A portion, and the rank of the job that it goes to or comes from.
pub type Leg = Option<(usize, Portion)>;

#[derive(Clone, Default)]
pub enum Step {
    #[default]
    Nothing,
    /// Copies a portion to the front of the work area.
    Stage(Portion),
    /// Copies a portion back from the front of the work area.
    Unstage(Portion),
    /// Swaps each block after this member's own with the one that is as far before it.
    Reflect,
    /// Sends and receives. What arrives replaces the portion, unless `are_theirs_first` says which
    /// operand of a reduction it is.
    Move { send: Leg, receive: Leg, are_theirs_first: Option<bool> },
}

pub struct Steps<'a, 's> {
    pub call: &'a Collective,
    pub roster: &'a Roster<'s>,
    pub tree: &'a Tree<'s>,
    /// The bytes of the work area.
    pub work: usize,
    /// The root's position.
    pub root: usize,
}

impl Steps<'_, '_> {
    pub fn block(&self) -> usize {
        self.call.len / self.roster.len()
    }

    /// The bytes in an element. Frames are cut at multiples of this.
    pub fn element(&self) -> usize {
        if let Pattern::Combine { element, .. } = self.call.pattern { element } else { 1 }
    }

    pub fn len(&self, portion: &Portion) -> usize {
        match *portion {
            Portion::Work(ref bytes) | Portion::Bytes(ref bytes) => bytes.len(),
            Portion::Positions(ref positions) => positions.len() * self.block(),
            Portion::Bit(bit) => {
                let (ranks, run) = (self.roster.len(), 1 << bit);
                (ranks / (2 * run) * run + (ranks % (2 * run)).saturating_sub(run)) * self.block()
            }
        }
    }

    /// Where byte `at` of a portion is in its memory, with the portion's bytes that follow it
    /// there.
    pub fn run(&self, portion: &Portion, at: usize) -> Range<usize> {
        let block = self.block();
        let rank = match *portion {
            Portion::Work(ref bytes) | Portion::Bytes(ref bytes) => {
                return bytes.start + at..bytes.end;
            }
            Portion::Positions(ref all) => self.roster.rank_at(all.start + at / block),
            Portion::Bit(bit) => {
                let (number, run) = (at / block, 1 << bit);
                (self.roster.rank + number / run * 2 * run + run + number % run) % self.roster.len()
            }
        };
        rank * block + at % block..(rank + 1) * block
    }

    /// The step at `index`, or `None` past the last.
    pub fn at(&self, index: usize) -> Option<Step> {
        match self.call.pattern {
            Pattern::Barrier => None,
            Pattern::Gather => self.tree.hop(index).map(|hop| self.gather(hop)),
            Pattern::Exchange => self.exchange(index),
            Pattern::Broadcast { .. } | Pattern::Combine { .. } => self.in_chunks(index),
        }
    }

    fn gather(&self, hop: Hop<'_>) -> Step {
        let leg =
            |edge: &Edge, all: &Range<usize>| Some((edge.peer, Portion::Positions(all.clone())));
        let (all, partners) = (0..self.roster.len(), self.tree.partners());
        let (send, receive) = match hop {
            Hop::FromChild(edge) => (None, leg(edge, &edge.theirs)),
            Hop::ToParent(edge) => (leg(edge, &edge.ours), None),
            Hop::FromParent(edge) => (None, leg(edge, &all)),
            Hop::Butterfly(level) => match partners.get(level) {
                Some(edge) => (leg(edge, &edge.ours), leg(edge, &edge.theirs)),
                None => (None, None),
            },
            Hop::ToChild(edge) => (leg(edge, &all), None),
        };
        Step::Move { send, receive, are_theirs_first: None }
    }

    /// The step of a broadcast or a reduction, which go in chunks. A chunk is what the work area
    /// holds, which is also about what stays in the cache.
    fn in_chunks(&self, index: usize) -> Option<Step> {
        let (each, len) = (self.tree.hops() + 2, self.work - self.work % self.element());
        let start = (index / each).checked_mul(len).filter(|&start| start < self.call.len)?;
        let chunk = start..start + len.min(self.call.len - start);
        // With one root, the others' buffers stay as they are.
        let is_staged = matches!(self.call.pattern, Pattern::Combine { root: Some(_), .. });
        let portion = |elements: Range<usize>| {
            let (from, to) = (elements.start * self.element(), elements.end * self.element());
            if is_staged {
                Portion::Work(from..to)
            } else {
                Portion::Bytes(start + from..start + to)
            }
        };
        Some(match (index % each).checked_sub(1).map(|index| self.tree.hop(index)) {
            Some(Some(hop)) => self.spread(hop, chunk.len() / self.element(), portion),
            None if is_staged => Step::Stage(Portion::Bytes(chunk)),
            _ if is_staged && self.root == self.roster.position => {
                Step::Unstage(Portion::Bytes(chunk))
            }
            _ => Step::Nothing,
        })
    }

    fn spread(
        &self,
        hop: Hop<'_>,
        elements: usize,
        portion: impl Fn(Range<usize>) -> Portion,
    ) -> Step {
        let (has_source, has_sink) = match self.call.pattern {
            Pattern::Combine { root, .. } => (false, root.is_some()),
            _ => (true, false),
        };
        // Whether some positions have something to bring, and whether they lack the result.
        let brings = |side: &Range<usize>| !has_source || side.contains(&self.root);
        let lacks = |side: &Range<usize>| match side.contains(&self.root) {
            true => !has_source,
            false => !has_sink,
        };
        let (partners, mut parts) = (self.tree.partners(), [0..elements, 0..elements]);
        let (edge, is_up, sends, receives) = match hop {
            Hop::FromChild(edge) => (edge, true, false, true),
            Hop::ToParent(edge) => (edge, true, true, false),
            Hop::FromParent(edge) => (edge, false, false, true),
            Hop::ToChild(edge) => (edge, false, true, false),
            Hop::Butterfly(step) => {
                let level = step.min(2 * partners.len() - 1 - step);
                parts = halves(&partners[..=level], elements);
                (&partners[level], step == level, true, true)
            }
        };
        // On the way up each end gets the elements that it keeps, and on the way down the other's.
        let [ours, theirs] = parts;
        let (sent, received) = if is_up { (theirs, ours) } else { (ours, theirs) };
        let leg = |may_flow: bool, from, to, elements| {
            (may_flow && if is_up { brings(from) } else { lacks(to) })
                .then(|| (edge.peer, portion(elements)))
        };
        Step::Move {
            send: leg(sends, &edge.ours, &edge.theirs, sent),
            receive: leg(receives, &edge.theirs, &edge.ours, received),
            are_theirs_first: (is_up && !has_source).then_some(edge.are_theirs_first()),
        }
    }

    fn exchange(&self, index: usize) -> Option<Step> {
        let (own, ranks, block) = (self.roster.rank, self.roster.len(), self.block());
        let member = |rank: usize| self.roster.member(rank % ranks);
        let (number, bits) = (index / 2, ranks.next_power_of_two().ilog2() as usize);
        let (to, from, portion) = if block <= SMALL_BLOCK && ranks / 2 * block <= self.work {
            if number >= bits {
                return (index == 2 * bits).then_some(Step::Reflect);
            }
            (own + (1 << number), own + ranks - (1 << number), Portion::Bit(number as u32))
        } else {
            let pieces = block.div_ceil(self.work);
            let (turn, skip) = (number / pieces, number % pieces * self.work);
            let (other, len) = ((turn + ranks - own) % ranks, self.work.min(block - skip));
            if turn >= ranks || other == own {
                return (turn < ranks).then_some(Step::Nothing);
            }
            (other, other, Portion::Bytes(other * block + skip..other * block + skip + len))
        };
        if index.is_multiple_of(2) {
            return Some(Step::Stage(portion));
        }
        let send = Some((member(to), Portion::Work(0..self.len(&portion))));
        Some(Step::Move { send, receive: Some((member(from), portion)), are_theirs_first: None })
    }
}

/// The elements that this member keeps after halving with these partners, and those that the last
/// of them keeps.
fn halves(partners: &[Edge], elements: usize) -> [Range<usize>; 2] {
    partners.iter().fold([0..elements, 0..0], |[kept, _], edge| {
        let middle = kept.start + kept.len() / 2;
        let [low, high] = [kept.start..middle, middle..kept.end];
        if edge.are_theirs_first() { [high, low] } else { [low, high] }
    })
}
