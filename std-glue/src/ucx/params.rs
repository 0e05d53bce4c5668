//! What the links of a rank have in common.

use std::sync::Arc;
use std::time::Duration;

use bytemuck::Zeroable;
use standpipe_core::Life;

use super::packet::Header;
use crate::shm::{Control, LocalRanks};

pub struct LinkParams {
    pub control: Arc<Control>,
    pub token: u64,
    pub rank: usize,
    /// The ranks that rings reach. Links reach all others.
    pub near: LocalRanks,
    pub max_frame: usize,
    pub shares_packets: bool,
    /// Put and get are UCX's own even where no card does them.
    pub force_card: bool,
    /// The longest sleep, if the rank has to make liveness checks on its host.
    pub liveness_interval: Option<Duration>,
    pub exit: fn(u8) -> !,
}

impl LinkParams {
    pub fn ranks(&self) -> usize {
        self.control.ranks()
    }

    /// Whether links reach a rank.
    pub fn is_remote(&self, rank: usize) -> bool {
        rank < self.ranks() && !self.near.contains(rank)
    }

    /// The header of a packet from this rank's endpoint `from`, whose kind is about `rank`.
    pub fn header(&self, from: usize, kind: u32, rank: usize) -> Header {
        let (token, from, rank) = (self.token, from as u32, rank as u32);
        Header { token, from, kind, rank, ..Header::zeroed() }
    }

    /// Whether `endpoint` forwards the loss of `parted`. Context 0 does, for the ranks that never
    /// talked to the lost one. A context also parts with a rank that has finished, which is not
    /// forwarded.
    pub fn passes_on_loss(&self, endpoint: usize, parted: usize) -> bool {
        endpoint < self.ranks()
            && parted < self.ranks()
            && self.control.life(self.rank) == Life::Alive
            && self.control.life(parted) == Life::Lost
    }

    /// The nearest living rank on each side of this one, where that is on another host.
    pub fn remote_neighbours(&self) -> impl Iterator<Item = usize> {
        let ranks = self.ranks();
        let nearest = move |step| {
            let mut others = (1..ranks).map(|steps| (self.rank + steps * step) % ranks);
            others.find(|&rank| self.control.life(rank) == Life::Alive)
        };
        [1, ranks - 1].into_iter().filter_map(nearest).filter(|&rank| self.is_remote(rank))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loss_is_passed_on_to_the_nearest_living_ranks_and_a_finish_is_not() {
        let params = LinkParams {
            control: Arc::new(Control::create(5).unwrap()),
            token: 0,
            rank: 0,
            near: LocalRanks::new([0, 1, 4]).unwrap(),
            max_frame: 0,
            shares_packets: true,
            force_card: false,
            liveness_interval: None,
            exit: |_| unreachable!(),
        };
        params.control.leave(1, Life::Finished);
        params.control.leave(4, Life::Lost);
        assert!(!params.passes_on_loss(0, 1));
        assert!(params.passes_on_loss(0, 4));
        assert_eq!(Vec::from_iter(params.remote_neighbours()), [2, 3]);
    }
}
