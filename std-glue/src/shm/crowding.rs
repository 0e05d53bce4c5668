//! Whether a rank has to share its cores, where each rank was bound before it started.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use bytemuck::{Pod, Zeroable};
use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity};

type Mask = [u64; CpuSet::MAX_CPU / 64];

/// The processors that a rank may use.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct CpuAllowance {
    mask: Mask,
    /// The tightest quota of the rank's cgroups, in whole cores.
    quota: u64,
    /// The inode of the cgroup that has that quota.
    cgroup: u64,
}

impl CpuAllowance {
    /// The allowance of a process, or with `None` of the calling thread.
    pub fn of(process: Option<Pid>) -> Self {
        // The call fails on a machine with more cores than a mask has bits.
        let (allowed, mut mask) = (sched_getaffinity(process), Mask::default());
        (0..CpuSet::MAX_CPU)
            .filter(|&core| allowed.as_ref().map_or(true, |it| it.is_set(core)))
            .for_each(|core| mask[core / 64] |= 1 << (core % 64));
        let process = process.map_or("self".into(), |it| it.as_raw_pid().to_string());
        let memberships = fs::read_to_string(format!("/proc/{process}/cgroup")).unwrap_or_default();
        let (quota, cgroup) =
            tightest_quota(Path::new("/sys/fs/cgroup"), &memberships).unwrap_or((u64::MAX, 0));
        Self { mask, quota, cgroup }
    }

    /// Whether contexts outnumber cores: on the whole host, on this rank's own cores, or under its
    /// quota. `host` has the allowance of each rank there, this one included.
    pub fn is_crowded(&self, host: &[Self], contexts: usize) -> bool {
        let cores = |mask: Mask| mask.iter().map(|word| u64::from(word.count_ones())).sum();
        let merged = |one: Mask, other: &Self| std::array::from_fn(|at| one[at] | other.mask[at]);
        let confined = host.iter().filter(|other| merged(self.mask, other) == self.mask);
        let ranks_and_cores = [
            (host.len(), cores(host.iter().fold(self.mask, merged))),
            (confined.count(), cores(self.mask)),
            (host.iter().filter(|other| other.cgroup == self.cgroup).count(), self.quota),
        ];
        ranks_and_cores.into_iter().any(|(ranks, cores)| (ranks * contexts) as u64 > cores)
    }
}

/// The least quota of a process's cgroups and their ancestors, in either version, and its cgroup.
fn tightest_quota(root: &Path, memberships: &str) -> Option<(u64, u64)> {
    let hierarchies = memberships.lines().filter_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let (mount, files) = match controllers {
            "" => ("", &["cpu.max"][..]),
            _ if controllers.split(',').any(|it| it == "cpu") => {
                ("cpu", &["cpu.cfs_quota_us", "cpu.cfs_period_us"][..])
            }
            _ => return None,
        };
        Some((root.join(mount), files, Path::new(path.trim_start_matches('/'))))
    });
    let quotas = hierarchies.flat_map(|(mount, files, path)| {
        path.ancestors().filter_map(move |group| quota_of(&mount.join(group), files))
    });
    // Of equal quotas the outermost counts, as the most ranks share it.
    quotas.reduce(|inner, outer| if outer.0 <= inner.0 { outer } else { inner })
}

/// The files hold a quota and a period. Without a limit the quota is `max` or -1.
fn quota_of(cgroup: &Path, files: &[&str]) -> Option<(u64, u64)> {
    let text = files.iter().map(|file| fs::read_to_string(cgroup.join(file)).ok());
    let text: String = text.collect::<Option<_>>()?;
    let mut numbers = text.split_whitespace().map(|word| word.parse::<u64>().ok());
    let cores = numbers.next()??.checked_div(numbers.next()??)?;
    Some((cores.max(1), fs::metadata(cgroup).ok()?.ino()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bound(cores: u64) -> CpuAllowance {
        let mut allowance = CpuAllowance { quota: u64::MAX, ..Zeroable::zeroed() };
        allowance.mask[0] = cores;
        allowance
    }

    fn crowded(host: &[CpuAllowance], contexts: usize) -> Vec<bool> {
        host.iter().map(|own| own.is_crowded(host, contexts)).collect()
    }

    #[test]
    fn ranks_are_crowded_only_where_they_have_to_share_a_core() {
        assert_eq!(crowded(&[0b01, 0b10].map(bound), 1), [false; 2]);
        assert_eq!(crowded(&[0b11, 0b11].map(bound), 1), [false; 2]);
        assert_eq!(crowded(&[0b01, 0b10].map(bound), 2), [true; 2]);
        assert_eq!(crowded(&[0b011, 0b110, 0b101, 0b011].map(bound), 1), [true; 4]);
        assert_eq!(crowded(&[0b1, 0b1, 0xff].map(bound), 1), [true, true, false]);
    }

    #[test]
    fn a_quota_is_shared_by_the_ranks_of_its_cgroup() {
        let in_cgroup = |cgroup| CpuAllowance { quota: 1, cgroup, ..bound(0xff) };
        assert_eq!(crowded(&[7, 7, 8].map(in_cgroup), 1), [true, true, false]);
    }

    #[test]
    fn the_tightest_quota_is_found_in_either_version() {
        let root = tempfile::TempDir::new().unwrap();
        for (file, text) in [
            ("job/cpu.max", "250000 100000\n"),
            ("job/step/cpu.max", "400000 100000\n"),
            ("job/step/task/cpu.max", "max 100000\n"),
            ("cpu/cpu.cfs_quota_us", "-1\n"),
            ("cpu/cpu.cfs_period_us", "100000\n"),
            ("cpu/old/cpu.cfs_quota_us", "50000\n"),
            ("cpu/old/cpu.cfs_period_us", "100000\n"),
        ] {
            let file = root.path().join(file);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, text).unwrap();
        }
        let inode = |cgroup| fs::metadata(root.path().join(cgroup)).unwrap().ino();
        let quota = |memberships| tightest_quota(root.path(), memberships);
        assert_eq!(quota("0::/job/step/task\n"), Some((2, inode("job"))));
        assert_eq!(quota("3:cpuset:/job\n2:cpu,cpuacct:/old\n"), Some((1, inode("cpu/old"))));
        assert_eq!(quota("2:cpu,cpuacct:/\n0::/\n"), None);
    }
}
