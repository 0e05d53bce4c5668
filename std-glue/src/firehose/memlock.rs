//! What follows from the limit on locked memory.

use rustix::io::Errno;
use rustix::param::page_size;
use rustix::process::{Resource, getrlimit};
use standpipe_core::firehose::Budget;
use standpipe_core::{Error, Limit};

use crate::advice;

/// The largest default budget. Every rank of a host may pin this much, and the index takes 16 bytes
/// for each page.
const MOST_BYTES: usize = 256 << 20;
/// Each locked region can add two mappings, and `vm.max_map_count` is 65,530 by default.
const MOST_REGIONS: usize = 1 << 14;

/// A budget for local pins that follows the soft memlock limit (`ulimit -l`), in system pages.
///
/// The budget has three quarters of the limit, which leaves some to the rest of the process, and at
/// most 256 MiB and 16,384 regions. A pin of `region_bytes` fits, also after [`Budget::shared`].
/// Under a limit of less than six pages the budget is empty, and refuses every pin.
///
/// The budget is meant for one cache in a process, and takes no account of `CAP_IPC_LOCK`.
pub fn default_budget() -> Budget {
    budget_within(memlock_limit().unwrap_or(usize::MAX), page_size())
}

fn budget_within(limit: usize, page: usize) -> Budget {
    // `Budget::shared` leaves one quarter for local pins.
    let quarter = (limit / 4 * 3).min(MOST_BYTES) / 4 / page * page;
    let mut budget = Budget::local(4 * quarter, (4 * quarter / page).min(MOST_REGIONS));
    budget.page = page;
    budget.region_bytes = budget.region_bytes.min(quarter).max(page);
    budget
}

/// The soft limit on locked memory, if there is one.
pub fn memlock_limit() -> Option<usize> {
    getrlimit(Resource::Memlock).current.and_then(|bytes| bytes.try_into().ok())
}

/// The error for a pin that the kernel refused. Where there is no limit, the error does not blame
/// one.
pub fn refusal(errno: Errno, suggests_limit: bool) -> Error {
    // A cache can run without a job.
    advice::install();
    match memlock_limit().filter(|_| suggests_limit) {
        Some(capacity) => Error::Exhausted { limit: Limit::LockedMemory, capacity },
        None => Error::PinRefused { code: errno.raw_os_error() },
    }
}

#[cfg(test)]
mod tests {
    use standpipe_core::firehose::{Amount, Firehose};

    use super::*;

    #[test]
    fn every_limit_gives_a_valid_budget_whose_largest_pin_fits() {
        for page in [4 << 10, 16 << 10, 64 << 10, 256 << 10] {
            for limit in (0..4 << 20).step_by(1000).chain([1 << 30, usize::MAX]) {
                let budget = budget_within(limit, page);
                assert_ne!(Firehose::storage_bytes(&budget, 1), 0, "{budget:?}");
                assert!(budget.total().bytes <= limit, "{budget:?}");
                let Amount { bytes, regions } = budget.shared().victim;
                let fits = budget.region_bytes <= bytes && budget.region_bytes / page <= regions;
                assert!(fits || limit < 6 * page, "{budget:?}");
            }
        }
    }

    #[test]
    fn the_usual_limits_give_these_budgets() {
        for (limit, expected) in [
            (0, (0, 0, 4 << 10)),
            (64 << 10, (48 << 10, 12, 12 << 10)),
            (8 << 20, (6 << 20, 1536, 128 << 10)),
            (usize::MAX, (256 << 20, 16_384, 128 << 10)),
        ] {
            let Budget { victim, region_bytes, .. } = budget_within(limit, 4096);
            assert_eq!((victim.bytes, victim.regions, region_bytes), expected);
        }
    }
}
