//! How much shared memory the host can back. Past that, the kernel would answer with a signal.

use std::fs;
use std::os::fd::BorrowedFd;
use std::path::Path;

use rustix::process::{Resource, getrlimit};

use crate::{JobError, Result};

const LARGEST_DEFAULT_SEGMENT: u64 = if usize::BITS > 32 { 4 << 30 } else { 64 << 20 };

/// A rank's share of what the host can back, in whole MiB, up to a cap.
pub fn default_segment(ranks: usize) -> u64 {
    share_of(shareable(), ranks)
}

pub fn share_of(shareable: u64, ranks: usize) -> u64 {
    LARGEST_DEFAULT_SEGMENT.min((shareable / ranks as u64) >> 20 << 20)
}

/// What the segments on this host can have together.
pub fn shareable() -> u64 {
    // Half is left for the rings and for the program itself. A rank maps its own segment twice.
    let limits = [(Resource::As, 4), (Resource::Fsize, 2)]
        .map(|(limit, parts)| Some(getrlimit(limit).current? / parts));
    limits.into_iter().flatten().fold(capacity(), u64::min)
}

/// Refuses segments that could never all be filled.
pub fn check_capacity(bytes: u64) -> Result<()> {
    let most = capacity();
    if bytes > most {
        return Err(JobError::Memory { bytes, limit: "the memory of this host or cgroup", most });
    }
    Ok(())
}

/// Whether the host could supply this much now, without killing something.
pub fn is_available(bytes: u64) -> bool {
    meminfo(["MemAvailable:", "SwapFree:"]).is_none_or(|available| bytes <= available)
        && cgroups().iter().all(|group| bytes <= group.limit.saturating_sub(group.held))
}

/// Sets a file's size, without the SIGXFSZ that passing the limit would raise.
pub fn grow(file: BorrowedFd<'_>, bytes: u64) -> Result<()> {
    if let Some(most) = getrlimit(Resource::Fsize).current.filter(|&most| bytes > most) {
        return Err(JobError::Memory { bytes, limit: "the file size limit (ulimit -f)", most });
    }
    rustix::fs::ftruncate(file, bytes)
        .map_err(JobError::system(format_args!("size shared memory to {bytes} bytes")))
}

fn capacity() -> u64 {
    cgroups()
        .iter()
        .map(|group| group.limit)
        .fold(meminfo(["MemTotal:", "SwapTotal:"]).unwrap_or(u64::MAX), u64::min)
}

/// The sum of two fields of `/proc/meminfo`, in bytes.
fn meminfo(fields: [&str; 2]) -> Option<u64> {
    Some(sum_of(Path::new("/proc/meminfo"), fields)? << 10)
}

/// The sum of two fields of a file of names and numbers.
fn sum_of(file: &Path, fields: [&str; 2]) -> Option<u64> {
    let text = fs::read_to_string(file).ok()?;
    let value = |field: &str| -> Option<u64> {
        text.split_whitespace().skip_while(|word| *word != field).nth(1)?.parse().ok()
    };
    Some(value(fields[0])? + value(fields[1])?)
}

/// One of the memory cgroups that this process is in.
struct Cgroup {
    limit: u64,
    /// Anonymous and shared memory, which the kernel cannot drop to make room.
    held: u64,
}

/// This process's cgroup and its ancestors, in either version, as far as they have limits.
fn cgroups() -> Vec<Cgroup> {
    let memberships = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let mut groups = Vec::new();
    for line in memberships.lines() {
        let (root, limit, held, path) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", path] => ("/sys/fs/cgroup", "memory.max", ["anon", "shmem"], path),
            [_, "memory", path] => (
                "/sys/fs/cgroup/memory",
                "memory.limit_in_bytes",
                ["total_rss", "total_shmem"],
                path,
            ),
            _ => continue,
        };
        groups.extend(Path::new(path.trim_start_matches('/')).ancestors().filter_map(|group| {
            let folder = Path::new(root).join(group);
            let limit = fs::read_to_string(folder.join(limit)).ok()?.trim().parse().ok()?;
            Some(Cgroup { limit, held: sum_of(&folder.join("memory.stat"), held).unwrap_or(0) })
        }));
    }
    groups
}
