//! Finds out that the peer has stopped, and keeps this side from seeming so.

use super::format::word::BEAT;
use super::format::{self, parameter};
use super::handshake::Handshake;
use super::hooks::WindowHooks;
use crate::blocks::sync::RELAXED;
use crate::transport::platform::NO_CLOCK;

const MILLISECOND: u64 = 1_000_000;
/// Wake-ups per heartbeat timeout, using the shorter of the two sides' timeouts.
const WAKE_UPS: u64 = 4;

/// Watches the peer's count of beats.
pub struct Watchdog {
    count: u32,
    /// When that count was first seen.
    since: u64,
}

impl Watchdog {
    #[inline(always)]
    pub fn new(hooks: &(impl WindowHooks + ?Sized)) -> Self {
        Self { count: 0, since: hooks.now() }
    }

    /// Gives a peer that seems silent a quarter of the timeout more, and returns `true`, unless it has had
    /// that at this count, which `extended` remembers.
    pub fn extend(
        &mut self,
        handshake: &Handshake<'_, impl WindowHooks + ?Sized>,
        extended: &mut Option<u32>,
    ) -> bool {
        let spent = u64::from(handshake.own_heartbeat()) * (MILLISECOND - MILLISECOND / WAKE_UPS);
        let is_first = extended.replace(self.count) != Some(self.count);
        if is_first {
            self.since = handshake.hooks.now().wrapping_sub(spent);
        }
        is_first
    }

    /// Runs `poll`, which fetches the peer's header, and also returns whether the count has stood
    /// still for longer than this side's heartbeat timeout.
    #[inline(always)]
    pub fn watch<T>(
        &mut self,
        handshake: &Handshake<'_, impl WindowHooks + ?Sized>,
        poll: impl FnOnce() -> T,
    ) -> (T, bool) {
        let (timeout, hooks) = (handshake.own_heartbeat(), handshake.hooks);
        // The time first, so that a pause of this side in between does not count against the peer.
        let now = if timeout == 0 { NO_CLOCK } else { hooks.now() };
        let polled = poll();
        if now == NO_CLOCK {
            return (polled, false);
        }
        // Relaxed: the count publishes nothing.
        let count = handshake.peer_header()[0][BEAT].load(RELAXED);
        if count != self.count {
            *self = Self { count, since: hooks.now() };
            return (polled, false);
        }
        (polled, now > self.since.wrapping_add(u64::from(timeout) * MILLISECOND))
    }
}

/// The nanoseconds for which this side may sleep without missing a heartbeat, either way.
#[inline(always)]
pub fn longest_sleep(handshake: &Handshake<'_, impl WindowHooks + ?Sized>) -> Option<u64> {
    let own = handshake.own_heartbeat();
    let peer = format::heartbeat(handshake.peer_parameter(parameter::HEARTBEAT));
    // Zero, which is no timeout, wraps to the greatest number and back.
    let shorter = own.wrapping_sub(1).min(peer.wrapping_sub(1)).wrapping_add(1);
    (shorter != 0).then(|| u64::from(shorter) * (MILLISECOND / WAKE_UPS))
}
