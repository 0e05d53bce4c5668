//! Who exchanges with whom in a team, in log N steps.
//!
//! Each group is a binomial tree under its first member, so that one member speaks for a host. The
//! groups past the largest power of two fold into their neighbours. The rest are the *butterfly*,
//! in which each has a partner for each bit of its number.

use core::ops::Range;

use tinyvec::SliceVec;

use super::roster::Roster;
use crate::blocks::storage::{Carver, room_for};

#[derive(Clone, Default)]
pub struct Edge {
    /// A rank of the job.
    pub peer: usize,
    /// The positions that each end speaks for. Between a child and its parent, only the child's.
    pub ours: Range<usize>,
    pub theirs: Range<usize>,
    /// Its place among [`Tree::edges`].
    pub number: u8,
    /// The cells in which each end posts for the other. An even one is for the parent or for a level
    /// of the butterfly, and an odd one for the child at some distance.
    pub our_cell: u8,
    pub their_cell: u8,
}

impl Edge {
    /// Operands are combined in the order of their positions.
    #[inline]
    pub fn are_theirs_first(&self) -> bool {
        self.theirs.start < self.ours.start
    }
}

/// One step of a walk up the tree, through the butterfly, and down again.
#[derive(Clone, Copy)]
pub enum Hop<'t> {
    FromChild(&'t Edge),
    ToParent(&'t Edge),
    FromParent(&'t Edge),
    /// The number of a step in the butterfly, which has two steps for each partner.
    Butterfly(usize),
    ToChild(&'t Edge),
}

#[derive(Default)]
pub struct Tree<'s> {
    /// The children, nearest first. Then the parent, or else the partners.
    edges: SliceVec<'s, Edge>,
    children: usize,
    has_parent: bool,
}

impl<'s> Tree<'s> {
    /// The most edges that a member has, in any team of a job of that size.
    pub const fn most_edges(ranks: usize) -> usize {
        let most = 2 * ranks.next_power_of_two().ilog2() as usize;
        if most < ranks { most } else { ranks - 1 }
    }

    /// Every [`Edge::our_cell`] in a job of that size is below this.
    pub const fn most_cells(ranks: usize) -> usize {
        cell_for_child(ranks) as usize + 1
    }

    pub const fn room_for(ranks: usize) -> usize {
        room_for::<Edge>(Self::most_edges(ranks))
    }

    pub fn carve(&mut self, ranks: usize, carver: &mut Carver<'s>) -> Option<()> {
        self.edges = SliceVec::from_slice_len(carver.table(Self::most_edges(ranks))?, 0);
        Some(())
    }

    pub fn grow(&mut self, roster: &Roster<'_>) {
        let (own, (group, groups)) = (roster.position, roster.groups());
        let start = |group: usize| roster.start(group);
        let (place, end) = (own - start(group), start(group + 1));
        let peer = |position: usize| roster.member(roster.rank_at(position));
        let child = |theirs: Range<usize>| Edge {
            peer: peer(theirs.start),
            our_cell: cell_for_child(theirs.start - own),
            theirs,
            ..Edge::default()
        };

        self.edges.clear();
        let reach =
            if place == 0 { end - own } else { (1 << place.trailing_zeros()).min(end - own) };
        let mut distance = 1;
        while distance < reach {
            self.push(child(own + distance..own + reach.min(2 * distance)));
            distance *= 2;
        }
        let folded = groups - (1 << groups.ilog2());
        let parent = match (place, group < 2 * folded) {
            (0, false) => None,
            (0, true) if group % 2 == 1 => Some(start(group - 1)),
            (0, true) => {
                self.push(child(end..start(group + 2)));
                None
            }
            _ => Some(own - (1 << place.trailing_zeros())),
        };
        (self.children, self.has_parent) = (self.edges.len(), parent.is_some());
        if let Some(parent) = parent {
            return self.push(Edge {
                peer: peer(parent),
                ours: own..own + reach,
                their_cell: cell_for_child(own - parent),
                ..Edge::default()
            });
        }
        let number = if group < 2 * folded { group / 2 } else { group - folded };
        let first = |number: usize| start(number + number.min(folded));
        for bit in 0..groups.ilog2() {
            let side =
                |number: usize| first(number >> bit << bit)..first(((number >> bit) + 1) << bit);
            let partner = number ^ 1 << bit;
            self.push(Edge {
                peer: peer(first(partner)),
                ours: side(number),
                theirs: side(partner),
                our_cell: 2 * bit as u8,
                their_cell: 2 * bit as u8,
                ..Edge::default()
            });
        }
    }

    fn push(&mut self, edge: Edge) {
        self.edges.push(Edge { number: self.edges.len() as u8, ..edge });
    }

    #[inline]
    pub fn edges(&self) -> &[Edge] {
        &self.edges
    }

    #[inline]
    pub fn children(&self) -> &[Edge] {
        &self.edges[..self.children]
    }

    #[inline]
    pub fn has_parent(&self) -> bool {
        self.has_parent
    }

    /// The partners in the butterfly, or else the parent.
    #[inline]
    pub fn partners(&self) -> &[Edge] {
        &self.edges[self.children..]
    }

    pub fn hops(&self) -> usize {
        2 * self.edges.len()
    }

    /// The hop at `index`, or `None` past the last.
    #[inline]
    pub fn hop(&self, index: usize) -> Option<Hop<'_>> {
        let (children, others) = self.edges.split_at(self.children);
        let Some(index) = index.checked_sub(children.len()) else {
            return Some(Hop::FromChild(&children[index]));
        };
        match index.checked_sub(2 * others.len()) {
            Some(index) => children.iter().rev().nth(index).map(Hop::ToChild),
            None if !self.has_parent => Some(Hop::Butterfly(index)),
            None if index == 0 => Some(Hop::ToParent(&others[0])),
            None => Some(Hop::FromParent(&others[0])),
        }
    }
}

/// The children on a host are at powers of two, and a group that folds in is further than any.
const fn cell_for_child(distance: usize) -> u8 {
    2 * distance.next_power_of_two().ilog2() as u8 + 1
}
