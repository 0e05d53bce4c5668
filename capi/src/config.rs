//! What C sets at start-up, on any system.

use standpipe_core::port::{AGENT, HOST};

use crate::pinner::{sp_budget, sp_pinner};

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
