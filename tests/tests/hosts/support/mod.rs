//! What the topics share.

mod marks;
mod memory;
mod network;
mod program;

use std::thread;
use std::time::{Duration, Instant};

pub use self::marks::*;
pub use self::memory::*;
pub use self::network::*;
pub use self::program::*;

/// The host of each rank.
pub const TWO_ON_EACH: &[usize] = &[0, 0, 1, 1];
/// Without a neighbour to watch, a rank sleeps until it is woken.
pub const ONE_ON_EACH: &[usize] = &[0, 1];

/// Only a guard against hangs.
const PATIENCE: Duration = Duration::from_secs(30);

#[track_caller]
pub fn eventually(what: &str, is_so: impl FnMut() -> bool) {
    by(Instant::now() + PATIENCE, what, is_so);
}

#[track_caller]
pub fn by(deadline: Instant, what: &str, mut is_so: impl FnMut() -> bool) {
    while !is_so() {
        assert!(Instant::now() < deadline, "still waiting until {what}");
        thread::sleep(Duration::from_millis(2));
    }
}
