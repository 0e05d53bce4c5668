//! A pinner that fails the test when the budget is passed, or a pin is not undone exactly once.

use std::ops::Range;
use std::sync::Mutex;

use standpipe_core::Result;
use standpipe_core::firehose::{Amount, Budget, Firehose, Key, Mode, Pinner, Region};

use crate::cache::PAGE;

/// One page of one pin. A pin's key is the number of its first record.
struct Record {
    key: Key,
    page: usize,
    is_pinned: bool,
}

pub struct Ledger {
    budget: Budget,
    /// Never locked across an atomic step, and unknown to loom, so it orders nothing in a model.
    records: Mutex<Vec<Record>>,
}

pub fn pages_of(region: Region) -> Range<usize> {
    region.address / PAGE..(region.address + region.len) / PAGE
}

impl Ledger {
    pub fn new(budget: Budget) -> Self {
        Self { budget, records: Mutex::default() }
    }

    pub fn pinned(&self) -> Amount {
        let records = self.records.lock().unwrap();
        let mut keys: Vec<_> = records.iter().filter(|it| it.is_pinned).map(|it| it.key).collect();
        let bytes = keys.len() * PAGE;
        if self.budget.mode == Mode::Regions {
            keys.dedup();
        }
        Amount { bytes, regions: keys.len() }
    }

    pub fn is_pinned(&self, page: usize) -> bool {
        self.records.lock().unwrap().iter().any(|record| record.page == page && record.is_pinned)
    }

    pub fn has_ever_pinned(&self, page: usize) -> bool {
        self.records.lock().unwrap().iter().any(|record| record.page == page)
    }

    /// Checks that a held region has `wanted` and is pinned. Names the records that surely are its.
    pub fn check_held(&self, (region, key): (Region, Key), wanted: &Range<usize>) -> Vec<usize> {
        let (records, held) = (self.records.lock().unwrap(), pages_of(region));
        assert!(held.start <= wanted.start && wanted.end <= held.end, "{held:?} for {wanted:?}");
        let record_of = |page| {
            // In page mode only the first page's key is known.
            let has_key = self.budget.mode == Mode::Regions || page == held.start;
            let is_its =
                |it: &Record| it.is_pinned && it.page == page && (!has_key || it.key == key);
            let mut found = (0..records.len()).filter(|&number| is_its(&records[number]));
            let first = found.next().expect("a held page is pinned");
            found.next().is_none().then_some(first)
        };
        held.clone().filter_map(record_of).collect()
    }

    /// Checks the accounts of a cache that is at rest.
    pub fn check_usage(&self, cache: &Firehose<'_>) {
        assert_eq!(cache.usage().pinned, self.pinned());
    }

    /// The numbers of the records of a pin, or of a part of it.
    pub fn numbers(&self, region: Region, key: Key) -> Range<usize> {
        let (pages, first) = (pages_of(region), self.records.lock().unwrap()[key].page);
        key + pages.start - first..key + pages.end - first
    }
}

impl Pinner for Ledger {
    fn pin(&self, region: Region) -> Result<Key> {
        let mut records = self.records.lock().unwrap();
        let key = records.len();
        records.extend(pages_of(region).map(|page| Record { key, page, is_pinned: true }));
        drop(records);
        let (pinned, most) = (self.pinned(), self.budget.total());
        assert!(pinned.bytes <= most.bytes && pinned.regions <= most.regions, "over the budget");
        Ok(key)
    }

    fn unpin(&self, region: Region, key: Key) {
        let numbers = self.numbers(region, key);
        for record in &mut self.records.lock().unwrap()[numbers] {
            assert_eq!(record.key, key, "unpinned more than was pinned");
            assert!(std::mem::take(&mut record.is_pinned), "unpinned twice");
        }
    }
}

impl Drop for Ledger {
    fn drop(&mut self) {
        assert!(std::thread::panicking() || self.pinned().bytes == 0, "a pin was never undone");
    }
}
