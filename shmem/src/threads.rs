//! The threads of this process, as `/proc` has them.

use std::fs;

/// `None` means that `/proc` does not say.
pub fn ids() -> Option<Vec<u32>> {
    let entries = fs::read_dir("/proc/self/task").ok()?;
    entries.map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect()
}

/// Tells the threads of this library, and those that PMIx and UCX start for it, from the program's.
pub struct LibraryThreads {
    started_during_init: Vec<u32>,
}

impl LibraryThreads {
    /// `earlier` is what [`ids`] gave before the library started a thread.
    pub fn since(earlier: Option<Vec<u32>>) -> Self {
        let new = earlier.zip(ids()).map(|(earlier, mut now)| {
            now.retain(|id| !earlier.contains(id));
            now
        });
        Self { started_during_init: new.unwrap_or_default() }
    }

    /// Whether the caller is the program's only thread. In doubt it is not.
    pub fn are_the_only_others(&self) -> bool {
        // The program may have started a thread during `shmem_init` too.
        let is_ours = |id: &u32| self.started_during_init.contains(id) && blocks_signals(*id);
        ids().is_some_and(|all| all.iter().filter(|id| !is_ours(id)).count() == 1)
    }
}

fn blocks_signals(thread: u32) -> bool {
    // The standard signals, of which two cannot be blocked.
    const ALL: u64 = 0x7FFF_FFFF & !(1 << (libc::SIGKILL - 1) | 1 << (libc::SIGSTOP - 1));
    let status = fs::read_to_string(format!("/proc/self/task/{thread}/status")).unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigBlk:"));
    mask.and_then(|it| u64::from_str_radix(it.trim(), 16).ok()).is_some_and(|it| it & ALL == ALL)
}
