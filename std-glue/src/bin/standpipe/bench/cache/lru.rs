//! Exact least-recently-used replacement, the yardstick for hit rates.

use std::collections::{BTreeMap, HashMap};

#[derive(Default)]
pub struct Lru {
    capacity: usize,
    now: u64,
    last_use: HashMap<usize, u64>,
    by_last_use: BTreeMap<u64, usize>,
}

impl Lru {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, ..Self::default() }
    }

    /// Uses a region, and returns `true` if it was cached.
    pub fn visit(&mut self, region: usize) -> bool {
        self.now += 1;
        let previous = self.last_use.insert(region, self.now);
        if let Some(then) = previous {
            self.by_last_use.remove(&then);
        }
        self.by_last_use.insert(self.now, region);
        if self.by_last_use.len() > self.capacity
            && let Some((_, oldest)) = self.by_last_use.pop_first()
        {
            self.last_use.remove(&oldest);
        }
        previous.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hit_saves_a_region_from_the_next_eviction() {
        let mut lru = Lru::new(2);
        let hits = [1, 2, 1, 3, 1, 2, 3].map(|region| lru.visit(region));
        assert_eq!(hits, [false, false, true, false, true, false, false]);
    }
}
