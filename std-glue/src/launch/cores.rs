//! Divides the allowed cores among the ranks.

use std::{fs, io};

use rustix::thread::{CpuSet, sched_getaffinity};

/// The cores that this thread may use, with hardware threads of one core side by side.
pub struct Cores(Vec<usize>);

impl Cores {
    pub fn allowed() -> io::Result<Self> {
        let allowed = sched_getaffinity(None)?;
        let mut cores: Vec<_> = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).collect();
        // x86 numbers siblings far apart, so plain ranges would have ranks compete for a core.
        cores.sort_by_cached_key(|&core| first_sibling(core).unwrap_or(core));
        Ok(Self(cores))
    }

    pub fn set_for(&self, rank: usize, ranks: usize) -> CpuSet {
        let mut set = CpuSet::new();
        for &core in self.share(rank, ranks) {
            set.set(core);
        }
        set
    }

    fn share(&self, rank: usize, ranks: usize) -> &[usize] {
        let count = self.0.len();
        if ranks <= count {
            &self.0[rank * count / ranks..(rank + 1) * count / ranks]
        } else {
            // In turn, so that neighbouring ranks can run at the same time.
            std::slice::from_ref(&self.0[rank % count])
        }
    }
}

fn first_sibling(core: usize) -> Option<usize> {
    let path = format!("/sys/devices/system/cpu/cpu{core}/topology/thread_siblings_list");
    let siblings = fs::read_to_string(path).ok()?;
    siblings.trim().split([',', '-']).next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::Cores;

    fn shares(cores: &[usize], ranks: usize) -> Vec<Vec<usize>> {
        let cores = Cores(cores.to_vec());
        (0..ranks).map(|rank| cores.share(rank, ranks).to_vec()).collect()
    }

    #[test]
    fn shares_cover_the_cores_and_differ_by_one_at_most() {
        assert_eq!(shares(&[0, 4, 1, 5], 2), [[0, 4], [1, 5]]);
        assert_eq!(shares(&[2, 3, 5, 8, 9], 2), [&[2, 3][..], &[5, 8, 9]]);
    }

    #[test]
    fn surplus_ranks_take_the_cores_in_turn() {
        assert_eq!(shares(&[3, 7], 5), [[3], [7], [3], [7], [3]]);
    }
}
