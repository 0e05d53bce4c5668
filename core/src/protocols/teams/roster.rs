//! Who is in a team, and how its members fall into hosts.
//!
//! A member has a *rank* in the team, and a *position*: its place once the members are sorted by
//! host. A *group* is the positions of one host, or a single one if the team has only one host.

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};

use super::hosts::Hosts;
use crate::blocks::storage::{Carver, Untouched};

#[derive(Default)]
pub struct Roster<'s> {
    /// The job's rank for each of the team's, the team's rank at each position, and each group's
    /// first position followed by the end of the last.
    table: Untouched<'s>,
    len: usize,
    groups: usize,
    /// This member's rank and position.
    pub rank: usize,
    pub position: usize,
}

impl<'s> Roster<'s> {
    const fn bytes(ranks: usize) -> usize {
        (3 * ranks + 1) * size_of::<u32>()
    }

    pub const fn room_for(ranks: usize) -> usize {
        Untouched::room_for(Self::bytes(ranks))
    }

    pub fn carve(&mut self, ranks: usize, carver: &mut Carver<'s>) -> Option<()> {
        self.table.carve(carver, Self::bytes(ranks))
    }

    /// `all` are ranks of the job, in the team's order, and `own` is one of them.
    pub fn fill(
        &mut self,
        hosts: &Hosts<'_>,
        own: usize,
        all: impl ExactSizeIterator<Item = usize>,
    ) {
        let len = all.len();
        let words = 2 * len + len.max(hosts.count) + 1;
        let (members, rest) =
            cast_slice_mut::<_, u32>(self.table.front(4 * words)).split_at_mut(len);
        let (order, starts) = rest.split_at_mut(len);
        members.iter_mut().zip(all).for_each(|(member, rank)| *member = rank as u32);

        // A counting sort, which leaves each host's start in its place.
        starts.fill(0);
        members.iter().for_each(|&member| starts[hosts.host_of(member as usize)] += 1);
        (1..starts.len()).for_each(|host| starts[host] += starts[host - 1]);
        for (rank, &member) in members.iter().enumerate().rev() {
            let position = &mut starts[hosts.host_of(member as usize)];
            *position -= 1;
            order[*position as usize] = rank as u32;
            if member as usize == own {
                (self.rank, self.position) = (rank, *position as usize);
            }
        }
        (self.len, self.groups) = (len, 0);
        for host in 1..starts.len() {
            if starts[host] != starts[self.groups] {
                self.groups += 1;
                starts[self.groups] = starts[host];
            }
        }
        if self.groups == 1 {
            self.groups = len;
            starts.iter_mut().zip(0..).for_each(|(start, position)| *start = position);
        }
    }

    pub fn clear(&mut self) {
        self.len = 0;
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    fn words(&self) -> &[u32] {
        cast_slice(self.table.used())
    }

    /// The job's rank for each of the team's.
    pub fn members(&self) -> &[u32] {
        &self.words()[..self.len]
    }

    /// The team's rank at each position.
    pub fn order(&self) -> &[u32] {
        &self.words()[self.len..2 * self.len]
    }

    /// The first position of each group, and then the end of the last.
    pub fn starts(&self) -> &[u32] {
        &self.words()[2 * self.len..][..=self.groups]
    }

    /// The team's rank for one of the job's.
    pub fn rank_of(&self, member: usize) -> Option<usize> {
        self.members().iter().position(|&other| other as usize == member)
    }
}

/// A member's colour and key in a split. The fields are in the order in which they sort.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(C)]
pub(super) struct SplitKey {
    /// The colour plus one, or zero for a member that stays out.
    pub colour: u64,
    pub key: i32,
    /// The member's rank in the parent.
    pub rank: u32,
}
