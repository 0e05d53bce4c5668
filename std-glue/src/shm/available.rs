//! How much memory the host and this process's cgroups have, and how much of it is left.
//!
//! A send may ask, so only the first call uses the heap.

use std::ffi::{CStr, CString};
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::sync::LazyLock;
use std::{fs, str};

use rustix::fs::{Mode, OFlags, open};

/// Version 1 shows no limit as a number near 2^63.
const NO_LIMIT: u64 = 1 << 62;

static CGROUPS: LazyLock<Vec<Cgroup>> = LazyLock::new(Cgroup::find_all);

/// The bytes that could be had now without the kernel killing something.
pub fn available() -> u64 {
    let host = meminfo(["MemAvailable:", "SwapFree:"]).unwrap_or(u64::MAX);
    CGROUPS.iter().filter_map(Cgroup::available).fold(host, u64::min)
}

/// The bytes that there are in all.
pub fn capacity() -> u64 {
    let host = meminfo(["MemTotal:", "SwapTotal:"]).unwrap_or(u64::MAX);
    CGROUPS.iter().filter_map(Cgroup::limit).fold(host, u64::min)
}

/// The sum of two fields of `/proc/meminfo`, in bytes.
fn meminfo(fields: [&str; 2]) -> Option<u64> {
    Some(sum_of(c"/proc/meminfo", fields)? << 10)
}

/// The sum of two fields of a file of names and numbers.
fn sum_of(file: &CStr, fields: [&str; 2]) -> Option<u64> {
    parse(file, |text| {
        let value = |field: &str| -> Option<u64> {
            text.split_ascii_whitespace().skip_while(|word| *word != field).nth(1)?.parse().ok()
        };
        Some(value(fields[0])? + value(fields[1])?)
    })
}

fn number_in(file: &CStr) -> Option<u64> {
    parse(file, |text| text.trim().parse().ok())
}

/// Parses the first page of one of the kernel's files, which has all that is needed here.
fn parse(file: &CStr, parse: impl FnOnce(&str) -> Option<u64>) -> Option<u64> {
    let file = open(file, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty()).ok()?;
    let mut text = [0; 4096];
    let len = rustix::io::read(file, &mut text[..]).ok()?;
    parse(str::from_utf8(&text[..len]).ok()?)
}

/// The files of one of the memory cgroups that this process is in.
struct Cgroup {
    limit: CString,
    usage: CString,
    statistics: CString,
    /// The statistics of files' pages, which the kernel can drop to make room.
    cache: [&'static str; 2],
}

impl Cgroup {
    /// This process's cgroup and its ancestors, in either version.
    fn find_all() -> Vec<Self> {
        let memberships = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        let mut groups = Vec::new();
        for line in memberships.lines() {
            let (root, limit, usage, cache, path) = match line.splitn(3, ':').collect::<Vec<_>>()[..]
            {
                [_, "", path] => (
                    "/sys/fs/cgroup",
                    "memory.max",
                    "memory.current",
                    ["active_file", "inactive_file"],
                    path,
                ),
                [_, "memory", path] => (
                    "/sys/fs/cgroup/memory",
                    "memory.limit_in_bytes",
                    "memory.usage_in_bytes",
                    ["total_active_file", "total_inactive_file"],
                    path,
                ),
                _ => continue,
            };
            let folders = Path::new(path.trim_start_matches('/')).ancestors();
            groups.extend(folders.map(|it| Path::new(root).join(it)).filter_map(|folder| {
                let file = |name| CString::new(folder.join(name).into_os_string().into_vec()).ok();
                let (statistics, has_files) = (file("memory.stat")?, folder.join(limit).exists());
                has_files.then_some(Self {
                    limit: file(limit)?,
                    usage: file(usage)?,
                    statistics,
                    cache,
                })
            }));
        }
        groups
    }

    fn limit(&self) -> Option<u64> {
        number_in(&self.limit).filter(|&limit| limit < NO_LIMIT)
    }

    /// The usage includes the kernel's own, such as page tables.
    fn available(&self) -> Option<u64> {
        let (limit, usage) = (self.limit()?, number_in(&self.usage).unwrap_or(0));
        let cache = sum_of(&self.statistics, self.cache).unwrap_or(0);
        Some(limit.saturating_sub(usage.saturating_sub(cache)))
    }
}
