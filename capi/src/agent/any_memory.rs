//! The agent that has every hook.

use super::hooks::sp_agent_hooks as Hooks;
use super::sp_agent_setup;
use crate::failure::Outcome;

const FIRST_PHASE: u8 = 0xA0;

macro_rules! symbol {
    ($call:literal) => {
        concat!("sp_agent_", $call)
    };
}

#[path = "calls/mod.rs"]
mod calls;

impl Hooks {
    /// A set-up's hooks and its heartbeat.
    #[inline(always)]
    fn of(setup: &sp_agent_setup) -> Outcome<(Self, u32)> {
        Ok((setup.hooks, setup.heartbeat_ms))
    }
}
