//! The threads of this process, as `/proc` has them.

use std::fs;

/// `None` means that `/proc` does not say.
pub fn ids() -> Option<Vec<u32>> {
    let entries = fs::read_dir("/proc/self/task").ok()?;
    entries.map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect()
}
