//! What C sets at start-up, on any system.

use standpipe_core::firehose::{Amount, Budget, Mode};
use standpipe_core::port::{AGENT, HOST};

use crate::arguments::given;
use crate::failure::Outcome;
use crate::pinner::{sp_amount, sp_budget, sp_pinner};

/// A rank's capacities: see docs/settings.md. Zero leaves the default, which on Linux follows the
/// `STANDPIPE_*` settings, and on firmware is just enough for messages.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct sp_limits {
    pub contexts: usize,
    /// Message numbers are below this.
    pub handlers: usize,
    pub ring_slots: usize,
    pub ring_bytes: usize,
    /// The most bytes in the payload of a message or a reply.
    pub medium: usize,
    pub descriptors: usize,
    pub allocations: usize,
    pub exposures: usize,
    pub teams: usize,
    pub scratch: usize,
    pub segment: u64,
}

/// A zeroed one, or a null pointer to one, means the defaults.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct sp_config {
    pub limits: sp_limits,
    /// With a `pin` hook, the rank has a cache of registrations.
    pub pinner: sp_pinner,
    /// That cache's limits, which are the same on every rank.
    pub budget: sp_budget,
}

/// The ranks of a window's two sides.
pub const SP_HOST: usize = 0;
pub const SP_AGENT: usize = 1;
const _: () = assert!(SP_HOST == HOST && SP_AGENT == AGENT);

impl sp_config {
    /// None without a pinner.
    pub(crate) fn pin_budget(&self) -> Outcome<Option<Budget>> {
        if self.pinner.pin.is_none() {
            return Ok(None);
        }
        given(self.pinner.unpin, "unpin")?;
        let amount = |sp_amount { bytes, regions }| Amount { bytes, regions };
        let (own, mut budget) = (self.budget, Budget::local(0, 0));
        (budget.victim, budget.peers) = (amount(own.victim), amount(own.peers));
        (budget.prepinned, budget.key_bytes) = (amount(own.prepinned), own.key_bytes);
        budget.mode = if own.by_pages { Mode::Pages } else { Mode::Regions };
        // C cannot make a `Buffer`.
        budget.buffers = 0;
        if own.page != 0 {
            budget.page = own.page;
        }
        if own.region_bytes != 0 {
            budget.region_bytes = own.region_bytes;
        }
        Ok(Some(budget))
    }
}
