//! Finds out why a card has refused memory, and keeps it from being asked for the same again.
//!
//! UCX gives one status for every cause, and logs two errors each time.

use std::collections::VecDeque;
use std::fs;
use std::ops::Range;
use std::time::{Duration, Instant};

use standpipe_core::firehose::Region;
use standpipe_core::{Error, Limit};

use crate::firehose::memlock_limit;

/// How long a mapping is taken to stay read-only, before the kernel is asked again.
const TRUSTED_FOR: Duration = Duration::from_secs(1);
const MOST_MAPPINGS: usize = 64;
const READ_ONLY: Error = Error::PinRefused { code: libc::EACCES };

pub struct Refusals {
    /// How many devices register each region.
    cards: usize,
    pinned: usize,
    /// What can be pinned at most: the budget, or less once the memlock limit has been reached.
    ceiling: usize,
    /// UCX registers everything for writing, so it cannot have these. Each has the time at which
    /// it was last seen.
    read_only: VecDeque<(Range<usize>, Instant)>,
    /// The last region that was refused for no known cause.
    unexplained: Option<Region>,
}

impl Refusals {
    pub fn new(cards: usize, budget_bytes: usize) -> Self {
        let read_only = VecDeque::new();
        Self { cards, pinned: 0, ceiling: budget_bytes, read_only, unexplained: None }
    }

    fn exhausted(&self) -> Error {
        Error::Exhausted { limit: Limit::LockedMemory, capacity: self.ceiling }
    }

    /// Counts a region as pinned, unless it is known that the card would refuse it.
    pub fn admit(&mut self, region: Region) -> Result<(), Error> {
        if let Some(place) = self.read_only.iter().position(|it| overlaps(&it.0, region)) {
            let is_trusted = !region.writable && self.read_only[place].1.elapsed() < TRUSTED_FOR;
            if is_trusted || self.read_only.remove(place).is_some_and(|_| self.learn(region)) {
                return Err(READ_ONLY);
            }
        }
        let pinned = Some(self.pinned + region.len).filter(|&pinned| pinned <= self.ceiling);
        self.pinned = pinned.ok_or(self.exhausted())?;
        Ok(())
    }

    pub fn unpinned(&mut self, region: Region) {
        self.pinned -= region.len;
    }

    /// Says whether a region has read-only memory, which it then remembers.
    fn learn(&mut self, region: Region) -> bool {
        let Some(mapping) = read_only_mapping(region) else { return false };
        self.read_only.truncate(MOST_MAPPINGS - 1);
        self.read_only.push_front((mapping, Instant::now()));
        true
    }

    /// The error for a region that was admitted, and that UCX has refused with this `status`.
    pub fn explain(&mut self, region: Region, status: i32) -> Error {
        self.explain_within(region, status, unused_memlock())
    }

    fn explain_within(&mut self, region: Region, status: i32, unused: Option<usize>) -> Error {
        self.unpinned(region);
        if self.learn(region) {
            return READ_ONLY;
        }
        match unused.map(|bytes| bytes / self.cards.max(1)) {
            Some(room) if room < region.len => self.ceiling = self.pinned + room,
            // A card has limits of its own, so the cache gets to evict once.
            _ if self.unexplained.replace(region) == Some(region) => {
                return Error::PinRefused { code: status };
            }
            _ => {}
        }
        self.exhausted()
    }
}

fn overlaps(addresses: &Range<usize>, region: Region) -> bool {
    addresses.start < region.address + region.len && region.address < addresses.end
}

/// A mapping in a region that cannot be written.
fn read_only_mapping(region: Region) -> Option<Range<usize>> {
    String::from_utf8_lossy(&fs::read("/proc/self/maps").ok()?).lines().find_map(|line| {
        let (addresses, rights) = line.split_once(' ')?;
        let (start, end) = addresses.split_once('-')?;
        let [start, end] = [start, end].map(|it| usize::from_str_radix(it, 16).ok());
        Some(start?..end?).filter(|it| overlaps(it, region) && rights.get(1..2) == Some("-"))
    })
}

/// What is left of the memlock limit, against which the kernel counts each card's registrations.
fn unused_memlock() -> Option<usize> {
    let (limit, status) = (memlock_limit()?, fs::read_to_string("/proc/self/status").ok()?);
    let kibibytes: usize =
        status.split_once("VmPin:")?.1.split_whitespace().next()?.parse().ok()?;
    Some(limit.saturating_sub(kibibytes << 10))
}

#[cfg(test)]
mod tests {
    use memmap2::MmapMut;

    use super::*;

    const PAGE: usize = 1 << 16;
    const STATUS: i32 = -3;

    fn pages(memory: &[u8], pages: Range<usize>) -> Region {
        let address = memory.as_ptr().addr() + pages.start * PAGE;
        Region { address, len: pages.len() * PAGE, writable: false }
    }

    fn refuse(refusals: &mut Refusals, region: Region, unused: Option<usize>) -> Error {
        refusals.admit(region).unwrap();
        refusals.explain_within(region, STATUS, unused)
    }

    #[test]
    fn a_read_only_mapping_is_refused_once_for_as_long_as_it_is_read_only() {
        let memory = MmapMut::map_anon(8 * PAGE).unwrap().make_read_only().unwrap();
        let mut refusals = Refusals::new(1, usize::MAX);
        assert_eq!(refuse(&mut refusals, pages(&memory, 0..1), Some(0)), READ_ONLY);
        for _ in 0..2 {
            assert_eq!(refusals.admit(pages(&memory, 5..8)), Err(READ_ONLY));
            refusals.read_only[0].1 -= TRUSTED_FOR;
        }
        let memory = memory.make_mut().unwrap();
        assert_eq!(refusals.admit(pages(&memory, 5..8)), Ok(()));
    }

    #[test]
    fn the_memlock_limit_is_reached_once_and_counts_each_card() {
        let (memory, mut refusals) = (vec![0; 8 * PAGE], Refusals::new(2, usize::MAX));
        refusals.admit(pages(&memory, 0..3)).unwrap();
        let full = Error::Exhausted { limit: Limit::LockedMemory, capacity: 4 * PAGE };
        assert_eq!(refuse(&mut refusals, pages(&memory, 3..5), Some(2 * PAGE)), full);
        assert_eq!(refusals.admit(pages(&memory, 5..7)), Err(full));
        refusals.unpinned(pages(&memory, 0..3));
        assert_eq!(refusals.admit(pages(&memory, 3..7)), Ok(()));
    }

    #[test]
    fn any_other_refusal_is_a_limit_only_once() {
        let (memory, mut refusals) = (vec![0; PAGE], Refusals::new(1, usize::MAX));
        let [first, second] = [(); 2].map(|()| refuse(&mut refusals, pages(&memory, 0..1), None));
        assert!(matches!(first, Error::Exhausted { .. }), "{first:?}");
        assert_eq!(second, Error::PinRefused { code: STATUS });
    }
}
