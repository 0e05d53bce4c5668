//! What the links of a rank have in common.

use std::sync::Arc;
use std::time::Duration;

use bytemuck::Zeroable;
use standpipe_core::Life;

use super::packet::Header;
use crate::shm::Control;

pub struct Terms {
    pub control: Arc<Control>,
    pub token: u64,
    pub rank: usize,
    /// For each rank, whether links reach it.
    pub is_far: Vec<bool>,
    pub max_frame: usize,
    pub shares_packets: bool,
    /// Put and get are UCX's own even where no card does them.
    pub force_card: bool,
    /// The longest sleep, if the rank has to look for deaths on its host.
    pub patrol: Option<Duration>,
}

impl Terms {
    pub fn ranks(&self) -> usize {
        self.is_far.len()
    }

    /// For a packet from one of this rank's endpoints, with a notice about `rank`.
    pub fn header(&self, from: usize, notice: u32, rank: usize) -> Header {
        let (token, from, rank) = (self.token, from as u32, rank as u32);
        Header { token, from, notice, rank, ..Header::zeroed() }
    }

    /// The nearest living rank on each side of this one, where that is on another host.
    pub fn far_neighbours(&self) -> impl Iterator<Item = usize> {
        let ranks = self.ranks();
        let nearest = move |step| {
            let mut others = (1..ranks).map(|steps| (self.rank + steps * step) % ranks);
            others.find(|&rank| self.control.life(rank) == Life::Alive)
        };
        [1, ranks - 1].into_iter().filter_map(nearest).filter(|&rank| self.is_far[rank])
    }
}
