//! What the topics share.

mod cluster;
mod made_up;
mod memory;
mod network;

use std::time::{Duration, Instant};

pub use standpipe_test_support::process::{Program, by, case, join, marks};

pub use self::cluster::*;
pub use self::made_up::*;
pub use self::memory::*;
pub use self::network::*;

/// The host of each rank.
pub const TWO_ON_EACH: &[usize] = &[0, 0, 1, 1];
/// Without a neighbour to watch, a rank sleeps until it is woken.
pub const ONE_ON_EACH: &[usize] = &[0, 1];

/// The bound on a test's waits. It ends before TCP's keepalive would, so that no test passes by that.
const TIMEOUT: Duration = Duration::from_secs(30);

#[track_caller]
pub fn eventually(what: &str, holds: impl FnMut() -> bool) {
    by(Instant::now() + TIMEOUT, what, holds);
}
