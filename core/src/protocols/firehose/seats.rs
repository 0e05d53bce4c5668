//! Gives a few places in a table to the peers that are in use, out of a job of any size.

use crate::blocks::storage::{Carver, room_for};

/// Seats for some of the peers below a number. If there is one for each, a peer's is its own number.
pub struct Seats<'s> {
    count: usize,
    /// For each seat, one more than the peer that had it last. It is empty if each has its own.
    holders: &'s mut [u32],
    hand: usize,
}

impl<'s> Seats<'s> {
    const fn listed(count: usize, peers: usize) -> usize {
        if count < peers { count } else { 0 }
    }

    pub const fn room_for(count: usize, peers: usize) -> usize {
        room_for::<u32>(Self::listed(count, peers))
    }

    pub fn carve(count: usize, peers: usize, carver: &mut Carver<'s>) -> Option<Self> {
        Some(Self { count, holders: carver.table(Self::listed(count, peers))?, hand: 0 })
    }

    pub fn count(&self) -> usize {
        self.count
    }

    /// The peer that has a seat, which has been taken.
    pub fn holder(&self, seat: usize) -> usize {
        self.holders.get(seat).map_or(seat, |&holder| (holder as usize).wrapping_sub(1))
    }

    /// The first seat that `wanted` accepts, going round from a peer's likeliest.
    fn search(&self, peer: usize, wanted: impl Fn(usize) -> bool) -> Option<usize> {
        let home = peer.checked_rem(self.count)?;
        (home..self.count).chain(0..home).find(|&seat| wanted(seat))
    }

    pub fn find(&self, peer: usize) -> Option<usize> {
        self.search(peer, |seat| self.holder(seat) == peer)
    }

    /// A seat for a peer: its own, or else one whose holder has no use for it.
    pub fn take(&mut self, peer: usize, is_unused: impl Fn(usize) -> bool) -> Option<usize> {
        let seat = self.find(peer).or_else(|| self.search(peer, is_unused))?;
        if let Some(holder) = self.holders.get_mut(seat) {
            *holder = peer as u32 + 1;
        }
        Some(seat)
    }

    /// Each seat in turn, for a caller that has to have one vacated.
    pub fn next_in_turn(&mut self) -> usize {
        self.hand = if self.hand + 1 < self.count { self.hand + 1 } else { 0 };
        self.hand
    }
}
