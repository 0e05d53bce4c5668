//! A pinner whose registrations are plain data, so that loom sees each use that is not ordered
//! after its pin and before its unpin.
#![allow(unsafe_code)]

use std::ops::Range;

use standpipe_core::Result;
use standpipe_core::firehose::{Budget, Key, Pin, Pinner, Region};
use standpipe_loom_tests::{Ledger, zeroed};

use super::plain::Plain;

/// More pages than any model pins.
const RECORDS: usize = 16;

pub struct Device {
    pub ledger: Ledger,
    /// Whether each record of the ledger is pinned.
    is_pinned: Vec<Plain>,
    /// With room for one region, the budget holds only if all pins and unpins are ordered.
    calls: Option<Plain>,
}

// SAFETY: loom runs one thread at a time, and panics before an access that races.
unsafe impl Sync for Device {}

impl Device {
    pub fn new(budget: Budget) -> Self {
        let calls = (budget.total().regions == 1).then(Plain::default);
        Self { ledger: Ledger::new(budget), is_pinned: zeroed(RECORDS), calls }
    }

    pub fn transfer(&self, pin: &Pin<'_>, wanted: &Range<usize>) {
        self.transfer_with((pin.region(), pin.key()), wanted);
    }

    pub fn transfer_with(&self, entry: (Region, Key), wanted: &Range<usize>) {
        for number in self.ledger.check_held(entry, wanted) {
            assert_eq!(self.is_pinned[number].get(), 1);
        }
    }

    fn record(&self, region: Region, key: Key, is_pinned: bool) {
        self.calls.iter().for_each(|calls| calls.set(calls.get() + 1));
        self.ledger.numbers(region, key).for_each(|it| self.is_pinned[it].set(is_pinned.into()));
    }
}

impl Pinner for Device {
    fn pin(&self, region: Region) -> Result<Key> {
        self.ledger.pin(region).inspect(|&key| self.record(region, key, true))
    }

    fn unpin(&self, region: Region, key: Key) {
        self.ledger.unpin(region, key);
        self.record(region, key, false);
    }
}
