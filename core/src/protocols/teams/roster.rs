//! Who is in a team, and how its members fall into hosts.
//!
//! A member has a *rank* in the team, and a *position*: its place once the members are sorted by
//! host. A *group* is the positions of one host, or a single one if the team has only one host.

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};

use crate::blocks::compact::swap;
use crate::blocks::storage::{Carver, Untouched};
use crate::engine::Engine;
use crate::transport::platform::Placement;

/// Row `i` has the answer of each look-up for the argument `i`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Row {
    member: u32,
    rank_at: u32,
    position: u32,
    start: u32,
    /// The team's ranks, in the order of their ranks in the job.
    by_member: u32,
}

#[derive(Default)]
pub struct Roster<'s> {
    /// The world has the job's own placement, and so needs no rows.
    world: Option<&'s dyn Placement>,
    rows: Untouched<'s>,
    len: usize,
    /// How many hosts the members have.
    hosts: usize,
    /// This member's rank, its position, and its host's number among those.
    pub rank: usize,
    pub position: usize,
    host: usize,
    /// The members are the sides of a window, whose format fixes the steps of the collectives that it
    /// has.
    pub is_on_window: bool,
}

impl<'s> Roster<'s> {
    /// For a team other than the world.
    pub const fn room_for(ranks: usize) -> usize {
        Untouched::room_for(ranks * size_of::<Row>())
    }

    pub fn carve(&mut self, ranks: usize, carver: &mut Carver<'s>) -> Option<()> {
        self.rows.carve(carver, ranks * size_of::<Row>())
    }

    pub fn fill_world(&mut self, hosts: &'s dyn Placement, own: usize, ranks: usize) {
        (self.world, self.len, self.hosts) = (Some(hosts), ranks, hosts.hosts());
        (self.rank, self.position, self.host) = (own, hosts.position_of(own), hosts.host_of(own));
    }

    /// `all` has the members' ranks in the job, in the team's order, and `own` is one of them. It is
    /// used up.
    pub(super) fn fill(&mut self, hosts: &dyn Placement, own: usize, all: &mut [SplitKey]) {
        let rows: &mut [Row] = cast_slice_mut(self.rows.front(all.len() * size_of::<Row>()));
        for (rank, it) in all.iter_mut().enumerate() {
            rows[rank].member = it.rank;
            (it.colour, it.key) = (hosts.host_of(it.rank as usize) as u64, rank as i32);
        }
        sort(all);
        (self.len, self.hosts) = (all.len(), 0);
        let mut last_host = u64::MAX;
        for (position, it) in all.iter_mut().enumerate() {
            let rank = it.key as usize;
            (rows[position].rank_at, rows[rank].position) = (rank as u32, position as u32);
            if it.colour != last_host {
                (rows[self.hosts].start, self.hosts) = (position as u32, self.hosts + 1);
            }
            if it.rank as usize == own {
                (self.rank, self.position, self.host) = (rank, position, self.hosts - 1);
            }
            (last_host, it.colour) = (it.colour, it.rank.into());
        }
        sort(all);
        rows.iter_mut().zip(all).for_each(|(row, it)| row.by_member = it.key as u32);
    }

    pub fn clear(&mut self) {
        self.len = 0;
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether the team is two members that share rings. It is right once they have had a round.
    pub fn is_pair_on_rings(&self, engine: &Engine<'_>) -> bool {
        self.len == 2 && engine.wire.has_ring_to(self.member(1 - self.rank))
    }

    /// If so, each member's position is its rank.
    #[inline]
    pub fn is_on_one_host(&self) -> bool {
        self.hosts == 1
    }

    #[cfg_attr(target_os = "none", inline(never))]
    fn rows(&self) -> &[Row] {
        cast_slice(&self.rows.used()[..self.len * size_of::<Row>()])
    }

    /// The job's rank for one of the team's.
    pub fn member(&self, rank: usize) -> usize {
        self.world.map_or_else(|| self.rows()[rank].member as usize, |_| rank)
    }

    /// The team's rank for one of the job's.
    pub fn rank_of(&self, member: usize) -> Option<usize> {
        if self.world.is_some() {
            return (member < self.len).then_some(member);
        }
        let rows = self.rows();
        let at = rows.binary_search_by_key(&member, |row| self.member(row.by_member as usize));
        Some(rows[at.ok()?].by_member as usize)
    }

    /// The team's rank at a position.
    #[inline]
    pub fn rank_at(&self, position: usize) -> usize {
        match self.world {
            _ if self.hosts == 1 => position,
            Some(hosts) => hosts.rank_at(position),
            None => self.rows()[position].rank_at as usize,
        }
    }

    /// The position of one of the team's ranks.
    pub fn position_of(&self, rank: usize) -> usize {
        self.world.map_or_else(|| self.rows()[rank].position as usize, |it| it.position_of(rank))
    }

    /// This member's group, and how many there are.
    pub fn groups(&self) -> (usize, usize) {
        if self.hosts == 1 { (self.position, self.len) } else { (self.host, self.hosts) }
    }

    /// The first position of a group, or after the last group the end of all.
    pub fn start(&self, group: usize) -> usize {
        match self.world {
            _ if self.hosts == 1 => group,
            Some(hosts) => hosts.first_position(group),
            None if group == self.hosts => self.len,
            None => self.rows()[group].start as usize,
        }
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

#[inline(never)]
fn precedes(all: &[SplitKey], one: usize, other: usize) -> bool {
    all[one] < all[other]
}

/// A heapsort, as the library's sort takes over 3 KiB of flash.
pub(super) fn sort(all: &mut [SplitKey]) {
    for step in (0..all.len() + all.len() / 2).rev() {
        // The first steps build the heap. Each of the others moves its top to the end.
        let (mut at, end) = (step.saturating_sub(all.len()), step.min(all.len()));
        if (1..all.len()).contains(&step) {
            swap(all, 0, step);
        }
        while 2 * at + 1 < end {
            let left = 2 * at + 1;
            let child = left + usize::from(left + 1 < end && precedes(all, left, left + 1));
            if !precedes(all, at, child) {
                break;
            }
            swap(all, at, child);
            at = child;
        }
    }
}
