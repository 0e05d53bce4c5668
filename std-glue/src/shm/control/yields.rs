//! Whether yielding pays on this host.
//!
//! Among ranks that wait, a yield is the cheapest way to hand a core over. Beside a busy task it
//! gives a whole time slice away, whereas a sleeper that is woken runs at once. So each yield is
//! timed, and a long one starts a pause, in which the host's waits sleep instead.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::Control;

/// Times are in nanoseconds. A yield is long if it takes this much for each rank on a core, and one more.
const TURN: u64 = 200_000;
const FIRST_PAUSE: u64 = 4_000_000;
/// A pause doubles this often while the load lasts, to about a second.
const DOUBLINGS: u64 = 8;
/// The low bits of a pause's end, which say how often it has doubled.
const LEVEL: u64 = 0xF;

/// When the last pause ends. Relaxed: it only chooses between two right ways to wait.
#[derive(Default)]
#[repr(transparent)]
pub struct YieldPause(AtomicU64);

impl YieldPause {
    pub fn is_on(&self, now: impl FnOnce() -> u64) -> bool {
        let end = self.0.load(Relaxed);
        // A rank in another time namespace may have set an end that is far away.
        end != 0 && (1..=2 * (FIRST_PAUSE << DOUBLINGS)).contains(&end.wrapping_sub(now()))
    }

    pub fn note_yield(&self, began: u64, ended: u64, ranks_per_core: usize) {
        if ended - began < TURN * (ranks_per_core as u64 + 1) {
            return;
        }
        let last = self.0.load(Relaxed);
        let level = match began.checked_sub(last) {
            // Another rank has met the same load.
            None if self.is_on(|| began) => return,
            Some(calm) if calm < FIRST_PAUSE << (last & LEVEL) => DOUBLINGS.min((last & LEVEL) + 1),
            _ => 0,
        };
        self.0.store((ended + (FIRST_PAUSE << level)) & !LEVEL | level, Relaxed);
    }
}

impl Control {
    pub(in crate::shm) fn yield_pause(&self) -> &YieldPause {
        &self.header().yield_pause
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    /// Has a yield of 3 ms begin now, and gives the whole milliseconds of the pause after it.
    fn pause_after_long_yield(pause: &YieldPause, now: &mut u64) -> usize {
        pause.note_yield(*now, *now + 3 * MS, 2);
        *now += 3 * MS;
        let length = (0..).take_while(|ms| pause.is_on(|| *now + ms * MS + MS / 2)).count();
        *now += (length as u64 + 1) * MS;
        length
    }

    #[test]
    fn pauses_grow_while_the_load_lasts_and_start_again_after_it() {
        let (pause, mut now) = (YieldPause::default(), 1000 * MS);
        let lengths = [(); 10].map(|()| pause_after_long_yield(&pause, &mut now));
        assert_eq!(lengths, [4, 8, 16, 32, 64, 128, 256, 512, 1024, 1024]);
        now += 2000 * MS;
        assert_eq!(pause_after_long_yield(&pause, &mut now), 4);
    }

    #[test]
    fn a_turn_of_every_rank_on_the_core_is_no_load() {
        let pause = YieldPause::default();
        pause.note_yield(1000 * MS, 1003 * MS, 32);
        assert!(!pause.is_on(|| 1003 * MS));
    }
}
