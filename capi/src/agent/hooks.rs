//! An agent's hooks, as C functions.

use core::ffi::c_void;

use standpipe_core::port::{AtomicU32, Bell, NO_CLOCK, WindowHooks};

use crate::context::SP_FOREVER;

/// The doorbell, clock and caches of an agent. Any can be null, and only `sleep` may wait.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sp_agent_hooks {
    pub user: *mut c_void,
    /// Interrupts the host.
    pub ring: Option<extern "C" fn(user: *mut c_void)>,
    /// Blocks until the host's interrupt, or for at most that long unless it is `SP_FOREVER`. An
    /// interrupt that came first has to end it, as a task notification does. It may return early.
    pub sleep: Option<extern "C" fn(user: *mut c_void, nanoseconds: u64)>,
    /// A monotonic clock in nanoseconds, which only `heartbeat_ms` needs.
    pub now: Option<extern "C" fn(user: *mut c_void) -> u64>,
    /// As in `sp_window_hooks`, for caches that are not coherent.
    pub clean: Option<extern "C" fn(user: *mut c_void, start: *const c_void, len: usize)>,
    pub invalidate: Option<extern "C" fn(user: *mut c_void, start: *const c_void, len: usize)>,
}

// SAFETY: `user` is only handed back to the hooks, which an interrupt may call too.
unsafe impl Sync for sp_agent_hooks {}

impl WindowHooks for sp_agent_hooks {
    fn ring(&self) {
        if let Some(ring) = self.ring {
            ring(self.user);
        }
    }

    fn now(&self) -> u64 {
        self.now.map_or(NO_CLOCK, |now| now(self.user))
    }

    fn sleep(&self, _context: usize, _bell: Bell<'_>, nanoseconds: Option<u64>) -> bool {
        if let Some(sleep) = self.sleep {
            sleep(self.user, nanoseconds.unwrap_or(SP_FOREVER));
        }
        true
    }

    fn clean(&self, lines: &[AtomicU32]) {
        if let Some(clean) = self.clean {
            clean(self.user, lines.as_ptr().cast(), size_of_val(lines));
        }
    }

    fn invalidate(&self, lines: &[AtomicU32]) {
        if let Some(invalidate) = self.invalidate {
            invalidate(self.user, lines.as_ptr().cast(), size_of_val(lines));
        }
    }
}
