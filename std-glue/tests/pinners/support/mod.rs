//! What the topics share.

mod mapping;
mod process;
mod ring;

use standpipe::firehose::{Budget, Firehose, Mode, Pinner};

pub use self::mapping::*;
pub use self::process::*;
pub use self::ring::*;

pub const THREADS: usize = 4;

/// The bytes in that many of the system's pages.
pub fn pages(count: usize) -> usize {
    count * rustix::param::page_size()
}

/// For pins of up to four pages.
pub fn budget(mode: Mode, page_count: usize, regions: usize) -> Budget {
    let mut budget = Budget::local(pages(page_count), regions);
    (budget.mode, budget.page, budget.region_bytes) = (mode, pages(1), pages(4));
    budget
}

pub fn cache(budget: Budget, pinner: &dyn Pinner) -> Firehose<'_> {
    let storage = Box::new_uninit_slice(Firehose::storage_bytes(&budget, THREADS));
    Firehose::new(budget, THREADS, pinner, Box::leak(storage)).unwrap()
}
