//! When a side without a doorbell may nap.
//!
//! A wait spins for less time than a nap takes. So a side whose peer naps would nap too, and the two
//! would go on taking turns, at a nap for each message. Instead a wait stays awake for two naps.

use std::cell::Cell;
use std::thread;
use std::time::{Duration, Instant};

/// The longest that a side without a doorbell sleeps between two looks.
pub const NAP: Duration = Duration::from_micros(200);

thread_local! {
    /// A wait gives way between its spinning and its first sleep.
    static GAVE_WAY: Cell<Option<Instant>> = const { Cell::new(None) };
}

pub fn give_way() {
    thread::yield_now();
    GAVE_WAY.set(Some(Instant::now()));
}

/// Whether this thread's wait is too young for a nap. If so, it has offered its core to others.
pub fn is_put_off() -> bool {
    let is_young = GAVE_WAY.get().is_some_and(|it| it.elapsed() < 2 * NAP);
    if is_young {
        thread::yield_now();
    }
    is_young
}

#[test]
fn a_nap_is_put_off_only_just_after_giving_way() {
    assert!(!is_put_off());
    // The thread can lose its core in between, but not every time.
    assert!((0..100).any(|_| {
        give_way();
        is_put_off()
    }));
    thread::sleep(2 * NAP);
    assert!(!is_put_off());
}
