//! The threads of a rank that sleep, without a context, until its memory changes.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64, fence};
use std::time::Duration;

use rustix::thread::futex;

use super::Control;

/// The threads of one rank that are asleep in a [`MemoryWait`](crate::MemoryWait).
///
/// Each names the **places** that it watches: a range of numbers, such as offsets in the segment,
/// that it and the writers agree on. A write to other places wakes nobody.
#[repr(C)]
pub struct Sleepers {
    watched: AtomicU64,
    /// The futex. It counts wake-ups.
    wakes: AtomicU32,
}

impl Sleepers {
    /// Wakes the sleepers if one may be watching these places, which have just been written.
    ///
    /// It needs no fence before it. A write that is still on its way while a thread falls asleep is
    /// found at the end of that thread's first nap.
    #[inline]
    pub fn wake(&self, places: Range<u64>) {
        if overlaps(self.watched.load(Relaxed), places) {
            self.wake_all();
        }
    }

    /// Wakes the sleepers, whatever they watch.
    pub fn wake_all(&self) {
        // Its partner is the fence in `announce`.
        fence(SeqCst);
        // Acquires from `announce`, so the count changes after each announcer has read it.
        if self.watched.load(Relaxed) != 0 && self.watched.swap(0, Acquire) != 0 {
            // Releases the writes to the acquire in `wakes`.
            self.wakes.fetch_add(1, Release);
            // The wake fails only for a bad address.
            let _ = futex::wake(&self.wakes, futex::Flags::empty(), i32::MAX as u32);
        }
    }

    /// For code in another language that spares itself the call of [`Sleepers::wake`]. The word is
    /// zero while nobody sleeps. Otherwise its low half is the first watched place, modulo 2^32, and
    /// its high half is how many places are watched.
    pub fn watched(&self) -> &AtomicU64 {
        &self.watched
    }

    /// Adds places, and gives the count of wake-ups to sleep on. The caller then looks once more.
    pub(crate) fn announce(&self, places: &Range<u64>) -> u32 {
        let wakes = self.wakes();
        let _ = self.watched.fetch_update(Release, Relaxed, |old| Some(widen(old, places)));
        // Its partner is the fence in `wake_all`.
        fence(SeqCst);
        wakes
    }

    pub(crate) fn wakes(&self) -> u32 {
        self.wakes.load(Acquire)
    }

    pub(crate) fn sleep(&self, wakes: u32, at_most: Duration) {
        let timeout = at_most.try_into().ok();
        // However it returns, the caller looks again.
        let _ = futex::wait(&self.wakes, futex::Flags::empty(), wakes, timeout.as_ref());
    }
}

impl Control {
    /// Those of the local rank with this index.
    pub(in crate::shm) fn sleepers(&self, index: usize) -> &Sleepers {
        &self.endpoint_block(index).sleepers
    }
}

#[inline]
fn overlaps(watched: u64, Range { start, end }: Range<u64>) -> bool {
    let last_from_first = (end.wrapping_sub(1) as u32).wrapping_sub(watched as u32);
    watched != 0
        && start < end
        && u64::from(last_from_first) < (watched >> 32).saturating_add(end - start - 1)
}

/// The word for the least range that has both.
fn widen(watched: u64, places: &Range<u64>) -> u64 {
    let [old_first, mut first] = [watched, places.start].map(|it| u64::from(it as u32));
    let mut end = first.saturating_add(places.end.saturating_sub(places.start).max(1));
    if watched != 0 {
        (first, end) = (first.min(old_first), end.max(old_first + (watched >> 32)));
    }
    (end - first).min(u32::MAX.into()) << 32 | first
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_matches_exactly_the_ranges_that_it_touches() {
        for base in [0, 1000, (1 << 32) - 12, 5 << 32] {
            let watched = widen(0, &(base + 8..base + 16));
            for (start, len) in (0..24).flat_map(|start| (0..24).map(move |len| (start, len))) {
                let touches = len != 0 && start < 16 && start + len > 8;
                assert_eq!(overlaps(watched, base + start..base + start + len), touches);
                assert!(!overlaps(0, base + start..base + start + len));
            }
        }
    }

    #[test]
    fn a_second_sleeper_keeps_the_places_of_the_first() {
        let watched = widen(widen(0, &(800..808)), &(64..72));
        let matches = [56, 64, 800, 808].map(|at| overlaps(watched, at..at + 8));
        assert_eq!(matches, [false, true, true, false]);
        assert!(overlaps(widen(watched, &(0..u64::MAX)), 1 << 40..(1 << 40) + 8));
    }
}
