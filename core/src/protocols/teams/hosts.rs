//! Which ranks share a host.

use crate::blocks::storage::{Carver, room_for};
use crate::engine::setup::Setup;
use crate::transport::platform::Neighbours;

/// Where a rank runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Location {
    /// Hosts are numbered from zero, in the order of their lowest ranks.
    pub host: usize,
    /// The rank's place among the ranks of that host, in order of rank.
    pub place: usize,
    /// How many ranks that host has.
    pub ranks: usize,
}

#[derive(Clone, Copy, Default)]
struct Placement {
    host: u16,
    place: u16,
    /// The highest place on the host.
    last_place: u16,
}

pub struct Hosts<'s> {
    placements: &'s [Placement],
    pub count: usize,
}

impl<'s> Hosts<'s> {
    pub const fn room_for(setup: &Setup) -> usize {
        room_for::<Self>(1) + room_for::<Placement>(setup.ranks)
    }

    /// Without neighbours, each rank has a host to itself.
    pub fn carve(
        ranks: usize,
        neighbours: Option<&dyn Neighbours>,
        carver: &mut Carver<'s>,
    ) -> Option<&'s Self> {
        let (placements, mut hosts): (&mut [Placement], usize) = (carver.table(ranks)?, 0);
        let first = |rank: usize| neighbours.map_or(rank, |all| all.first_on_host(rank).min(rank));
        for rank in 0..ranks {
            if first(rank) == rank {
                (placements[rank].host, hosts) = (hosts as u16, hosts + 1);
            } else {
                let first = &mut placements[first(rank)];
                first.last_place += 1;
                placements[rank] = Placement { place: first.last_place, ..*first };
            }
        }
        for rank in 0..ranks {
            placements[rank].last_place = placements[first(rank)].last_place;
        }
        Some(carver.place(Self { placements, count: hosts })?)
    }

    pub fn host_of(&self, rank: usize) -> usize {
        self.placements[rank].host.into()
    }

    pub fn locate(&self, rank: usize) -> Option<Location> {
        let Placement { host, place, last_place, .. } = *self.placements.get(rank)?;
        Some(Location {
            host: host.into(),
            place: place.into(),
            ranks: usize::from(last_place) + 1,
        })
    }
}
