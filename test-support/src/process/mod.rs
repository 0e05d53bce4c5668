//! Runs tests as real processes, with a bound on every wait.

mod command;
mod marks;
mod program;

use std::thread;
use std::time::{Duration, Instant};

pub use self::command::{Outcome, Running, command, read_in_background, run, state_of};
pub use self::marks::{MARKS_FOLDER, Marks, marks};
pub use self::program::{Program, case, join, rank_to_be, start_job, start_job_with};

/// A wait that takes this long has hung.
const HANG_GUARD: Duration = Duration::from_secs(60);

/// Waits until `holds` returns `true`, and fails the test if that hangs.
#[track_caller]
pub fn eventually(what: &str, holds: impl FnMut() -> bool) {
    by(Instant::now() + HANG_GUARD, what, holds);
}

/// Waits until `holds` returns `true`, and fails the test at the deadline.
#[track_caller]
pub fn by(deadline: Instant, what: &str, mut holds: impl FnMut() -> bool) {
    while !holds() {
        assert!(Instant::now() < deadline, "never happened: {what}");
        thread::sleep(Duration::from_millis(2));
    }
}
