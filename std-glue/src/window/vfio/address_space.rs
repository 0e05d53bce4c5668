//! Hands out I/O addresses in rotation.
//!
//! A device that keeps an address too long should fault, and not reach the next pin's memory. So an
//! address comes again only after all the others, and an unmapped page follows each mapping.

use std::collections::BTreeMap;
use std::ops::Range;

#[derive(Default)]
pub struct AddressSpace {
    /// The length of each mapping, by its address.
    taken: BTreeMap<u64, u64>,
    /// Where the next search starts, once there has been one.
    next: Option<u64>,
}

/// The first `most` bytes of the valid ranges that lie below `2^bits`, in whole pages and without
/// address 0. A valid range is its first and last address.
pub fn usable(valid: &[[u64; 2]], bits: u32, page: u64, mut most: u64) -> Vec<Range<u64>> {
    let cut = |&[first, last]: &[u64; 2]| {
        let start = first.max(1).checked_next_multiple_of(page)?;
        let end = last.min(u64::MAX >> (64 - bits)).saturating_add(1) / page * page;
        let len = end.saturating_sub(start).min(most);
        most -= len;
        (len != 0).then_some(start..start + len)
    };
    valid.iter().filter_map(cut).collect()
}

impl AddressSpace {
    /// Has the first search start at a place that follows from `seed`. The addresses of an earlier
    /// process, which a device may still have, are then unlikely to come soon.
    pub fn start_anywhere(&mut self, range: &Range<u64>, seed: u64) {
        self.next.get_or_insert(range.start + seed % (range.end - range.start));
    }

    pub fn take(&mut self, ranges: &[Range<u64>], len: u64, page: u64) -> Option<u64> {
        let from = |least: u64| {
            ranges.iter().find_map(|it| self.first_gap(it.start.max(least)..it.end, len, page))
        };
        let address = from(self.next.unwrap_or(0)).or_else(|| from(0))?;
        self.taken.insert(address, len);
        self.next = Some(address + len);
        Some(address)
    }

    fn first_gap(&self, range: Range<u64>, len: u64, page: u64) -> Option<u64> {
        let mut address = range.start.checked_next_multiple_of(page)?;
        let before = self.taken.range(..address).next_back();
        for (&start, &taken) in before.into_iter().chain(self.taken.range(address..)) {
            if address.checked_add(len)? < start {
                break;
            }
            address = address.max((start + taken + 1).checked_next_multiple_of(page)?);
        }
        (address.checked_add(len)? <= range.end).then_some(address)
    }

    pub fn has(&self, address: u64, len: u64) -> bool {
        self.taken.get(&address) == Some(&len)
    }

    pub fn give_back(&mut self, address: u64) {
        self.taken.remove(&address);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PAGE: u64 = 4096;
    /// As on x86, around the addresses of interrupts.
    const VALID: [[u64; 2]; 2] = [[0, 0xfedf_ffff], [0xfef0_0000, u64::MAX]];

    #[test]
    fn addresses_keep_to_the_valid_ranges_and_the_devices_width() {
        let ends = |bits, most| {
            Vec::from_iter(usable(&VALID, bits, PAGE, most).iter().map(|it| (it.start, it.end)))
        };
        assert_eq!(ends(28, u64::MAX), [(PAGE, 1 << 28)]);
        assert_eq!(ends(32, u64::MAX), [(PAGE, 0xfee0_0000), (0xfef0_0000, 1 << 32)]);
        assert_eq!(ends(64, 1 << 30), [(PAGE, PAGE + (1 << 30))]);
        assert_eq!(ends(12, u64::MAX), []);
    }

    #[test]
    fn an_address_comes_again_only_after_a_whole_lap() {
        let (ranges, mut space) = ([PAGE..9 * PAGE, 20 * PAGE..24 * PAGE], AddressSpace::default());
        let pages = [(); 9].map(|()| {
            let address = space.take(&ranges, 2 * PAGE, PAGE).unwrap();
            space.give_back(address);
            address / PAGE
        });
        assert_eq!(pages, [1, 3, 5, 7, 20, 22, 1, 3, 5]);
    }

    #[test]
    fn mappings_never_overlap_or_touch() {
        let (ranges, mut space) =
            ([PAGE..40 * PAGE, 41 * PAGE..90 * PAGE], AddressSpace::default());
        let (mut random, mut live, mut refusals) = (fastrand::Rng::with_seed(1), Vec::new(), 0);
        space.start_anywhere(&ranges[0], 12_345);
        for _ in 0..5000 {
            let len = random.u64(1..6) * PAGE;
            match space.take(&ranges, len, PAGE) {
                Some(at) => {
                    assert!(ranges.iter().any(|it| it.start <= at && at + len <= it.end));
                    assert!(live.iter().all(|it: &Range<u64>| at + len < it.start || it.end < at));
                    assert!(at.is_multiple_of(PAGE) && space.has(at, len));
                    live.push(at..at + len);
                }
                None => {
                    refusals += 1;
                    space.give_back(live.swap_remove(random.usize(..live.len())).start);
                }
            }
        }
        assert!((1000..4000).contains(&refusals), "{refusals}");
    }
}
