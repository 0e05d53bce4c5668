//! Lets tasks that wait for a shared context's lock use the `sleep` hook, beside the lock's holder.

use super::hooks::WindowHooks;
use crate::blocks::sync::{AtomicU32, RELAXED};
use crate::transport::bell::Bell;

/// A hook may have one semaphore or one task's handle for each context. A waiter for the lock can
/// then take the wake-up that was meant for the holder, which finds out after this many nanoseconds.
const LONGEST_SHARED_SLEEP: u64 = 10_000_000;

/// A bit for each context that is shared, modulo 32. Relaxed: the context's lock publishes it.
#[derive(Default)]
pub struct SharedContexts(AtomicU32);

impl SharedContexts {
    pub fn insert(&self, context: usize) {
        self.0.fetch_or(1 << (context % 32), RELAXED);
    }

    /// The longest that a context's owner may sleep, given its own limit.
    pub fn limit(&self, context: usize, nanoseconds: Option<u64>) -> Option<u64> {
        if self.0.load(RELAXED) & 1 << (context % 32) == 0 {
            return nanoseconds;
        }
        Some(nanoseconds.unwrap_or(u64::MAX).min(LONGEST_SHARED_SLEEP))
    }
}

/// Sleeps on a bell that nobody rings, and returns whether the hook has taken the other side's ring.
pub fn pause(hooks: &(impl WindowHooks + ?Sized), context: usize, nanoseconds: u64) -> bool {
    let state = AtomicU32::default();
    state.store(Bell::ASLEEP, RELAXED);
    hooks.sleep(context, Bell::new(&state, &[]), Some(nanoseconds))
}
