//! The agent of `SP_COHERENT_AGENT`, which has no code for caches or for a clock.

use standpipe_core::port::{Bell, WindowHooks};

use super::hooks::sp_agent_hooks;
use super::sp_agent_setup;
use crate::failure::{Failure, Outcome};

const FIRST_PHASE: u8 = 0xC0;

macro_rules! symbol {
    ($call:literal) => {
        concat!("sp_coherent_agent_", $call)
    };
}

#[path = "calls/mod.rs"]
mod calls;

struct Hooks(sp_agent_hooks);

impl Hooks {
    /// A set-up's hooks and its heartbeat.
    #[inline(always)]
    fn of(setup: &sp_agent_setup) -> Outcome<(Self, u32)> {
        let hooks = setup.hooks;
        if hooks.clean.is_some() || hooks.invalidate.is_some() || setup.heartbeat_ms != 0 {
            return Err(Failure::CoherentAgent);
        }
        Ok((Self(hooks), 0))
    }
}

impl WindowHooks for Hooks {
    #[inline(always)]
    fn ring(&self) {
        self.0.ring();
    }

    #[inline(always)]
    fn sleep(&self, context: usize, bell: Bell<'_>, nanoseconds: Option<u64>) -> bool {
        self.0.sleep(context, bell, nanoseconds)
    }
}
