//! Tells a forked child from the process that made something.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

/// The forks between the first process and this one. Relaxed: the count changes only while the
/// process has one thread.
static FORKS: AtomicU32 = AtomicU32::new(0);

/// Identifies the process in which a value was made, among that process's forked descendants.
#[derive(Clone, Copy)]
pub struct ForkGeneration(u32);

impl ForkGeneration {
    pub fn current() -> Self {
        Self(FORKS.load(Relaxed))
    }

    pub fn is_inherited(self) -> bool {
        self.0 != FORKS.load(Relaxed)
    }
}

/// Starts a new generation. A forked child calls this before anything else runs there.
pub fn count_fork() {
    FORKS.fetch_add(1, Relaxed);
}
