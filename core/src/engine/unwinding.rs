//! What a panic in users' code does to the engine that called it.

use core::mem;

use super::Engine;
use super::shared::Shared;
use crate::transport::presence::Life;

/// Dropped only by a panic. Something is half done, so the rank cannot go on.
pub(super) struct Unwinding<'a>(pub &'a Shared<'a>);

impl Drop for Unwinding<'_> {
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

impl Engine<'_> {
    /// Runs something that calls hooks outside a poll. A panic ends the rank, as a handler's does.
    pub fn calling_hooks<R>(&mut self, act: impl FnOnce(&mut Self) -> R) -> R {
        let unwinding = Unwinding(self.shared);
        let result = act(self);
        mem::forget(unwinding);
        result
    }

    /// Runs something that takes buffers back. A panic aborts, as it must not stop half way.
    pub fn ending_loans(&mut self, act: impl FnOnce(&mut Self)) {
        let aborts = Aborts;
        act(self);
        mem::forget(aborts);
    }
}
