//! Small caches, and memory that is named in pages.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr;

use standpipe_core::firehose::{Access, Amount, Budget, Firehose, Holder, Mode, Pinnable, Region};

use crate::ledger::Ledger;

pub const PAGE: usize = 64;
pub const MODES: [Mode; 2] = [Mode::Regions, Mode::Pages];
pub const HOLDERS: usize = 4;

pub fn room(pages: usize, regions: usize) -> Amount {
    Amount { bytes: pages * PAGE, regions }
}

/// All for local pins, of up to four pages each.
pub fn budget(mode: Mode, pages: usize, regions: usize) -> Budget {
    let mut budget = Budget::local(pages * PAGE, regions);
    (budget.mode, budget.page, budget.region_bytes) = (mode, PAGE, 4 * PAGE);
    budget
}

/// Runs `test`, and checks that dropping the cache unpins all that is left.
pub fn with_cache(
    budget: Budget,
    test: impl for<'f> FnOnce(&'f Firehose<'f>, &mut Holder<'f>, &Ledger),
) {
    let ledger = Ledger::new(budget);
    let mut storage = vec![MaybeUninit::uninit(); Firehose::storage_bytes(&budget, HOLDERS)];
    let cache = Firehose::new(budget, HOLDERS, &ledger, &mut storage).unwrap();
    test(&cache, &mut cache.holder().unwrap(), &ledger);
    drop(cache);
    assert_eq!(ledger.pinned(), []);
}

/// Made-up addresses, which hash the same in every run.
pub fn bytes(range: Range<usize>, access: Access) -> Pinnable<'static> {
    // SAFETY: the ledger only keeps books, and there is no device.
    unsafe { Pinnable::raw(ptr::without_provenance(range.start), range.len(), access) }
}

pub fn pages(range: Range<usize>) -> Pinnable<'static> {
    bytes(range.start * PAGE..range.end * PAGE, Access::Write)
}

pub fn invalidate(cache: &Firehose<'_>, pages: Range<usize>) {
    cache.invalidate(ptr::without_provenance(pages.start * PAGE), pages.len() * PAGE);
}

pub fn pages_of(region: Region) -> Range<usize> {
    region.address / PAGE..(region.address + region.len) / PAGE
}

/// Pins and releases, and says what the pin covered.
pub fn touch(holder: &mut Holder<'_>, range: Range<usize>) -> Range<usize> {
    let pin = holder.pin(pages(range)).unwrap();
    let covered = pages_of(pin.region());
    holder.release(pin);
    covered
}

/// Real memory that starts on a page, and that page's number.
pub fn memory(pages: usize) -> (&'static mut [u8], usize) {
    let all = vec![0; (pages + 1) * PAGE].leak();
    let padding = all.as_ptr().align_offset(PAGE);
    let memory = &mut all[padding..][..pages * PAGE];
    let first = memory.as_ptr().addr() / PAGE;
    (memory, first)
}
