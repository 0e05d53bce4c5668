//! How many of a context's polls reach UCX, and how many of its sleeps watch UCX.
//!
//! A poll of UCX takes locks, and over TCP a system call, which is longer than a round trip on the
//! host. So the longer a link has been silent, the more polls pass it by. The delay that this adds
//! is a few hundredths of the silence.

/// Empty polls that all reach UCX: enough for a round trip on a card.
const EAGER_POLLS: u32 = 64;
/// Some microseconds of spinning. A context that polls less often hears from its progress thread.
const LONGEST_REST: u32 = 4096;
/// This many wake-ups in a row that bring no traffic show a descriptor that is always readable. It
/// is while a TCP connection waits for a peer that is stopped.
const FUTILE_WAKEUPS: u32 = 4;

#[derive(Default)]
pub struct Pace {
    empty_polls: u32,
    /// The polls between two that reach UCX, and those that are left before the next.
    rest: u32,
    left: u32,
    futile_wakeups: u32,
}

impl Pace {
    /// Counts a poll, and says whether it can pass the link by.
    #[inline]
    pub fn skips(&mut self) -> bool {
        self.left.checked_sub(1).map(|left| self.left = left).is_some()
    }

    /// Has the next poll reach UCX.
    pub fn end_rest(&mut self) {
        self.left = 0;
    }

    /// Whether the next sleep is a short one that does not watch UCX.
    pub fn must_nap(&self) -> bool {
        self.futile_wakeups >= FUTILE_WAKEUPS
    }

    /// Follows a sleep. A wake-up by UCX counts as futile until there is traffic.
    pub fn note_wakeup(&mut self, is_by_ucx: bool) {
        self.futile_wakeups = if is_by_ucx { self.futile_wakeups + 1 } else { 0 };
    }

    /// Follows a poll that has reached UCX.
    pub fn note_poll(&mut self, has_had_traffic: bool) {
        if has_had_traffic {
            *self = Self::default();
        } else if self.empty_polls < EAGER_POLLS {
            self.empty_polls += 1;
        } else {
            self.rest = LONGEST_REST.min(self.rest + self.rest / 32 + 1);
            self.left = self.rest;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rest_is_a_small_part_of_the_silence_and_traffic_ends_it() {
        let (mut pace, mut reached, mut last) = (Pace::default(), 0, 0);
        for poll in 0..1_000_000 {
            if !pace.skips() {
                assert!(poll - last <= 1 + poll / 8 && poll - last <= LONGEST_REST + 1);
                (reached, last) = (reached + 1, poll);
                pace.note_poll(false);
            }
        }
        assert!((250..500).contains(&reached), "{reached}");
        pace.note_poll(true);
        assert!(!pace.skips());
    }
}
