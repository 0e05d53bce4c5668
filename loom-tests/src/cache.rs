//! Tiny registration caches, over addresses that nothing ever touches.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr;

use standpipe_core::firehose::{Access, Amount, Budget, Firehose, Holder, Pinnable, Pinner};
use standpipe_core::internal::{Granting, Payer};

pub const PAGE: usize = 64;

/// Room for `victim` local regions and for `peers` more, of up to `pages` each.
pub fn budget(victim: usize, peers: usize, pages: usize) -> Budget {
    let amount = |regions| Amount { bytes: regions * pages * PAGE, regions };
    let mut budget = Budget::local(0, 0);
    (budget.victim, budget.peers) = (amount(victim), amount(peers));
    (budget.page, budget.region_bytes, budget.buffers) = (PAGE, pages * PAGE, 1);
    budget
}

pub fn storage(budget: &Budget, holders: usize) -> Vec<MaybeUninit<u8>> {
    vec![MaybeUninit::uninit(); Firehose::storage_bytes(budget, holders)]
}

/// Runs `scenario` on a cache with `N` holders, and then drops the cache.
pub fn with_cache<const N: usize>(
    budget: Budget,
    pinner: &dyn Pinner,
    scenario: impl for<'f> FnOnce(&'f Firehose<'f>, [Holder<'f>; N]),
) {
    let mut storage = storage(&budget, N);
    let cache = Firehose::new(budget, N, pinner, &mut storage).unwrap();
    scenario(&cache, std::array::from_fn(|_| cache.holder().unwrap()));
}

#[cfg_attr(loom, allow(unused_unsafe))]
pub fn pages(range: &Range<usize>) -> Pinnable<'static> {
    let start = ptr::without_provenance(range.start * PAGE);
    // SAFETY: the pinners of these checks only keep books, and there is no device.
    unsafe { Pinnable::raw(start, range.len() * PAGE, Access::Write) }
}

pub fn invalidate(cache: &Firehose<'_>, range: &Range<usize>) {
    cache.invalidate(ptr::without_provenance(range.start * PAGE), range.len() * PAGE);
}

/// What the target of a move does with a new range. Says which slot the peer now holds.
pub fn grant(holder: &mut Holder<'_>, range: &Range<usize>) -> Option<usize> {
    let (holds, mut granted) = (holder.acquire(pages(range), Payer::Peers).ok()?, None);
    holder.grant(holds, |slot| granted = Some(slot));
    granted
}
