//! What a panic in users' code does to the engine that called it.

use core::mem;

use super::shared::Shared;
use crate::transport::presence::Life;

struct LeavesJob<'a>(&'a Shared<'a>);

impl Drop for LeavesJob<'_> {
    fn drop(&mut self) {
        self.0.platform.handler_panicked();
        self.0.leave(Life::Lost);
    }
}

struct Aborts;

impl Drop for Aborts {
    fn drop(&mut self) {
        panic!("a panic would leave a buffer with a transfer that is still running");
    }
}

/// Runs something that calls users' code. A panic leaves work half done, so it ends the rank.
#[inline(always)]
pub fn leave_on_panic<R>(shared: &Shared<'_>, act: impl FnOnce() -> R) -> R {
    let guard = LeavesJob(shared);
    let result = act();
    mem::forget(guard);
    result
}

/// Runs something that takes buffers back, which must not stop half way.
#[inline(always)]
pub fn abort_on_panic(act: impl FnOnce()) {
    let guard = Aborts;
    act();
    mem::forget(guard);
}
