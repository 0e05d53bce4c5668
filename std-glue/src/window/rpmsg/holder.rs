//! Names the process that has an endpoint's device open.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{FlockOperation, flock, major, minor};

/// Takes a lock, only so that `/proc/locks` shows this process to every user.
pub fn publish(device: &File) {
    let _ = flock(device, FlockOperation::NonBlockingLockShared);
}

pub fn find(node: &Path) -> Option<u32> {
    by_lock(node).or_else(|| by_descriptor(node))
}

fn by_lock(node: &Path) -> Option<u32> {
    let facts = fs::metadata(node).ok()?;
    let file = format!("{:02x}:{:02x}:{}", major(facts.dev()), minor(facts.dev()), facts.ino());
    fs::read_to_string("/proc/locks").ok()?.lines().find_map(|line| {
        match Vec::from_iter(line.split_whitespace())[..] {
            [_, "FLOCK", _, _, pid, locked, ..] if locked == file => pid.parse().ok(),
            _ => None,
        }
    })
}

/// For a program that takes no lock. It finds only those that this user may look into.
fn by_descriptor(node: &Path) -> Option<u32> {
    let entries = |folder: &str| fs::read_dir(folder).into_iter().flatten().flatten();
    let has_it = |pid: &u32| {
        entries(&format!("/proc/{pid}/fd"))
            .any(|it| fs::read_link(it.path()).is_ok_and(|file| file == node))
    };
    entries("/proc").filter_map(|it| it.file_name().to_str()?.parse().ok()).find(has_it)
}
