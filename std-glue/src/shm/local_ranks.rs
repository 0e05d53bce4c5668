//! Which ranks of a job are on this host.

use std::sync::Arc;

/// A host's ranks, in order. A rank's place in that order is its *index*, by which the host's file
/// is laid out.
#[derive(Clone)]
pub struct LocalRanks(Arc<[u32]>);

impl LocalRanks {
    /// Returns `None` unless there are some ranks, and they ascend.
    pub fn new(ranks: impl IntoIterator<Item = u32>) -> Option<Self> {
        let ranks = Arc::from_iter(ranks);
        (!ranks.is_empty() && ranks.is_sorted_by(|one, next| one < next)).then_some(Self(ranks))
    }

    /// Every rank of a job.
    pub fn all(ranks: usize) -> Self {
        Self((0..ranks as u32).collect())
    }

    pub fn only(rank: usize) -> Self {
        Self([rank as u32].into())
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn index_of(&self, rank: usize) -> Option<usize> {
        // Most launchers give a host consecutive ranks, which need no search.
        let distance = rank.checked_sub(*self.0.first()? as usize)?;
        if self.0.get(distance).is_some_and(|&it| it as usize == rank) {
            return Some(distance);
        }
        self.0.binary_search(&rank.try_into().ok()?).ok()
    }

    pub fn rank_at(&self, index: usize) -> usize {
        self.0[index] as usize
    }

    pub fn contains(&self, rank: usize) -> bool {
        self.index_of(rank).is_some()
    }

    /// The lowest of the ranks from `from` on.
    pub fn next(&self, from: usize) -> Option<usize> {
        self.0.get(self.0.partition_point(|&it| (it as usize) < from)).map(|&it| it as usize)
    }

    pub fn iter(&self) -> impl Iterator<Item = usize> + Clone {
        self.0.iter().map(|&rank| rank as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rank_has_an_index_if_and_only_if_it_is_listed() {
        for ranks in [&[0, 1, 2][..], &[5, 6, 9, 10], &[1, 4, 7], &[3]] {
            let local = LocalRanks::new(ranks.iter().copied()).unwrap();
            for rank in 0..12 {
                assert_eq!(local.index_of(rank), ranks.iter().position(|&it| it as usize == rank));
            }
        }
        for ranks in [&[][..], &[1, 1], &[2, 1]] {
            assert!(LocalRanks::new(ranks.iter().copied()).is_none());
        }
    }
}
