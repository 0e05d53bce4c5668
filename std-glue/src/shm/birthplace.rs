//! Tells a forked child from the process that made something.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

/// Relaxed: it changes only while the process has one thread.
static FORKS: AtomicU32 = AtomicU32::new(0);

/// The process in which something was made.
#[derive(Clone, Copy)]
pub struct Birthplace(u32);

impl Birthplace {
    pub fn here() -> Self {
        Self(FORKS.load(Relaxed))
    }

    pub fn is_an_ancestor(self) -> bool {
        self.0 != FORKS.load(Relaxed)
    }
}

/// A child calls it, before anything else runs there.
pub fn count_fork() {
    FORKS.fetch_add(1, Relaxed);
}
