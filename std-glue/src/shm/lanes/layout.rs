//! The sizes of a host's lanes, and where they are in its file: the accounts and the page map, the
//! homes of every pair, each context's reserve, and then the pool. Endpoints have their local numbers.

use rustix::param::page_size;
use standpipe_core::Limits;
use standpipe_core::port::LanePool;

use super::Accounts;
use crate::Result;

/// A lane that outgrows a core's own cache is twice as fast: its lines come from the shared cache,
/// instead of from the other core.
const FASTEST_AREA: usize = 2 << 20;
/// By default the largest lane has the host's contexts' part of this area, and of these slots. So a
/// few of them fit a budget.
const AREA_FOR_ALL: usize = 8 << 20;
const SLOTS_FOR_ALL: usize = 1 << 15;
/// With fewer slots, a receiver cannot keep its distance from a flooding sender.
const LEAST_SLOTS: usize = 128;

/// A context's budget for large lanes is its part of the host's, within these bounds. It is raised
/// to hold a few of the largest.
const HOST_BUDGET: u64 = 96 << 20;
const LEAST_BUDGET: u64 = 768 << 10;
const MOST_BUDGET: u64 = 16 << 20;
const LARGEST_LANES_IN_BUDGET: u64 = 3;
/// Room in the pool for a context's slabs that are partly used.
const SLACK: u64 = 1 << 20;
/// A place has 31 bits, and the reserves take places too.
const MOST_POOL: u64 = if usize::BITS > 32 { 64 << 30 } else { 512 << 20 };

/// The homes are square tiles of pairs with this side, 1 MiB each. An endpoint's are in one row and
/// one column of tiles, so they take few page tables.
const TILE: usize = 32;

/// Sets the sizes of the largest lane that the user has left open, for a host of `endpoints`.
pub fn choose_largest(limits: &mut Limits, are_slots_set: bool, endpoints: usize) {
    let parts = endpoints.next_power_of_two();
    if limits.ring_bytes == 0 {
        limits.ring_bytes = (AREA_FOR_ALL / parts).min(FASTEST_AREA);
    }
    if !are_slots_set {
        limits.ring_slots = (SLOTS_FOR_ALL / parts).clamp(LEAST_SLOTS, limits.ring_slots);
    }
}

/// Offsets in the file. Each part starts on a page, and so does each reserve.
#[derive(Clone, Copy)]
pub struct LaneLayout {
    pub(super) endpoints: usize,
    pub(super) budget: u64,
    pub start: u64,
    homes: u64,
    pub(super) reserves: u64,
    pub(super) reserve_bytes: u64,
    pub(super) pool: u64,
    pub end: u64,
}

impl LaneLayout {
    pub fn new(start: u64, endpoints: usize, limits: &Limits) -> Result<Self> {
        let largest = limits.geometry()?;
        let (count, page) = (endpoints as u64, page_size() as u64);
        let budget = (HOST_BUDGET / count).clamp(LEAST_BUDGET, MOST_BUDGET);
        let budget = budget.max(LARGEST_LANES_IN_BUDGET * largest.half_bytes() as u64 / 2);
        // Beside its budget, each lane of a context can have a block, and all of its slots.
        let lane = largest.max_frame() as u64 + 64 * limits.ring_slots as u64 + 2 * page;
        let each = budget + SLACK + 2 * count * lane;
        let pool_pages = (count * each).min(MOST_POOL) / page;
        let front = size_of::<Accounts>() as u64 + pool_pages.div_ceil(64) * 8;
        let homes = start + front.next_multiple_of(page);
        let (side, tiles) = (endpoints.min(TILE) as u64, endpoints.div_ceil(TILE) as u64);
        let home_bytes = tiles * (tiles + 1) * side * side * LanePool::HALF_BYTES as u64;
        let reserves = homes + home_bytes.next_multiple_of(page);
        let reserve_bytes =
            (64 * u64::from(LanePool::reserve_lines(largest))).next_multiple_of(page);
        let pool = reserves + count * reserve_bytes;
        let end = pool + pool_pages * page;
        Ok(Self { endpoints, budget, start, homes, reserves, reserve_bytes, pool, end })
    }

    /// The two halves of a pair are neighbours, so that they share a page.
    pub(super) fn half(&self, from: usize, to: usize) -> usize {
        let (low, high, side) = (from.min(to), from.max(to), self.endpoints.min(TILE));
        let tile = high / side * (high / side + 1) / 2 + low / side;
        let pair = (tile * side + high % side) * side + low % side;
        self.homes as usize + (2 * pair + usize::from(from > to)) * LanePool::HALF_BYTES
    }

    pub(super) fn home_bytes(&self) -> u64 {
        self.reserves - self.homes
    }

    pub(super) fn reserve(&self, endpoint: usize) -> u64 {
        self.reserves + endpoint as u64 * self.reserve_bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Config;

    #[test]
    fn every_half_has_a_place_of_its_own_among_the_homes() {
        for count in [1, 7, 32, 33, 100] {
            let layout = LaneLayout::new(0, count, &Config::default().limits).unwrap();
            let mut starts =
                Vec::from_iter((0..count * count).map(|it| layout.half(it / count, it % count)));
            starts.sort_unstable();
            starts.push(layout.reserves as usize);
            assert!(starts[0] >= layout.homes as usize);
            assert!(starts.windows(2).all(|pair| pair[0] + LanePool::HALF_BYTES <= pair[1]));
        }
    }
}
