//! Which ranks share a host.

use crate::blocks::storage::{Carver, room_for};
use crate::engine::setup::Setup;
use crate::transport::platform::{Neighbours, Placement};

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

impl Location {
    pub(crate) fn of(hosts: &dyn Placement, rank: usize) -> Self {
        let host = hosts.host_of(rank);
        let first = hosts.first_position(host);
        Self {
            host,
            place: hosts.position_of(rank) - first,
            ranks: hosts.first_position(host + 1) - first,
        }
    }
}

/// Row `i` has the answer of each method of [`Placement`] for the argument `i`.
#[derive(Clone, Copy, Default)]
struct Row {
    host: u32,
    first_position: u32,
    position: u32,
    rank: u32,
}

/// The placement of a job whose platform has none to give.
struct Table<'s> {
    rows: &'s [Row],
    hosts: usize,
}

pub const fn room_for_hosts(setup: &Setup) -> usize {
    room_for::<Table<'_>>(1) + room_for::<Row>(setup.ranks + 1)
}

/// The platform's placement, or else a table. Without neighbours, each rank has a host to itself.
pub fn find_hosts<'s>(
    ranks: usize,
    neighbours: Option<&'s dyn Neighbours>,
    carver: &mut Carver<'s>,
) -> Option<&'s dyn Placement> {
    if let Some(given) = neighbours.and_then(Neighbours::placement) {
        return Some(given);
    }
    let (rows, mut hosts): (&mut [Row], u32) = (carver.table(ranks + 1)?, 0);
    // A counting sort. At first a position is within its host, and a host counts its own ranks.
    for rank in 0..ranks {
        let first = neighbours.map_or(rank, |all| all.first_on_host(rank));
        let host = if first < rank { rows[first].host } else { hosts };
        hosts = hosts.max(host + 1);
        (rows[rank].host, rows[rank].position) = (host, rows[host as usize].first_position);
        rows[host as usize].first_position += 1;
    }
    let mut before = 0;
    for row in &mut *rows {
        (row.first_position, before) = (before, before + row.first_position);
    }
    for rank in 0..ranks {
        rows[rank].position += rows[rows[rank].host as usize].first_position;
        rows[rows[rank].position as usize].rank = rank as u32;
    }
    Some(carver.place(Table { rows, hosts: hosts as usize })?)
}

impl Placement for Table<'_> {
    fn hosts(&self) -> usize {
        self.hosts
    }

    fn host_of(&self, rank: usize) -> usize {
        self.rows[rank].host as usize
    }

    fn first_position(&self, host: usize) -> usize {
        self.rows[host].first_position as usize
    }

    fn position_of(&self, rank: usize) -> usize {
        self.rows[rank].position as usize
    }

    fn rank_at(&self, position: usize) -> usize {
        self.rows[position].rank as usize
    }
}
