//! A set of numbers, as its runs.

use std::collections::BTreeMap;
use std::ops::Range;

/// Each call takes log n steps for each run that it changes. No range that is passed is empty.
#[derive(Default)]
pub struct Ranges {
    /// From the start of each run to its end. No two runs touch.
    runs: BTreeMap<usize, usize>,
    total: usize,
}

impl Ranges {
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Range<usize>> {
        self.runs.iter().map(|(&start, &end)| start..end)
    }

    /// How many numbers it has.
    pub fn total(&self) -> usize {
        self.total
    }

    pub fn covers(&self, range: &Range<usize>) -> bool {
        self.last_before(range.end)
            .is_some_and(|run| run.start <= range.start && range.end <= run.end)
    }

    pub fn overlaps(&self, range: &Range<usize>) -> bool {
        self.last_before(range.end).is_some_and(|run| run.end > range.start)
    }

    /// The gap that has `number`, which is not in the set. The last gap ends at `limit`.
    pub fn gap_at(&self, number: usize, limit: usize) -> Range<usize> {
        let next = self.runs.range(number..).next();
        self.last_before(number).map_or(0, |run| run.end)..next.map_or(limit, |(&start, _)| start)
    }

    pub fn insert(&mut self, mut range: Range<usize>) {
        while let Some(run) = self.last_before(range.end + 1).filter(|it| it.end >= range.start) {
            range = range.start.min(run.start)..range.end.max(run.end);
            self.take(&run);
        }
        self.put(range);
    }

    pub fn remove(&mut self, range: &Range<usize>) {
        while let Some(run) = self.last_before(range.end).filter(|it| it.end > range.start) {
            self.take(&run);
            self.put(run.start..range.start);
            self.put(range.end..run.end);
        }
    }

    /// The last run that starts before `number`.
    fn last_before(&self, number: usize) -> Option<Range<usize>> {
        self.runs.range(..number).next_back().map(|(&start, &end)| start..end)
    }

    fn put(&mut self, run: Range<usize>) {
        if !run.is_empty() {
            self.total += run.len();
            self.runs.insert(run.start, run.end);
        }
    }

    fn take(&mut self, run: &Range<usize>) {
        self.total -= run.len();
        self.runs.remove(&run.start);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_a_flag_for_each_number() {
        const LIMIT: usize = 100;
        let (mut set, mut model) = (Ranges::default(), [false; LIMIT]);
        let mut rng = fastrand::Rng::with_seed(5);
        for _ in 0..5000 {
            let start = rng.usize(..LIMIT);
            let range = start..LIMIT.min(start + rng.usize(1..12));
            assert_eq!(set.covers(&range), !model[range.clone()].contains(&false));
            assert_eq!(set.overlaps(&range), model[range.clone()].contains(&true));
            if !model[start] {
                let before = model[..start].iter().rposition(|&it| it).map_or(0, |at| at + 1);
                let after = (start..LIMIT).find(|&at| model[at]).unwrap_or(LIMIT);
                assert_eq!(set.gap_at(start, LIMIT), before..after);
            }
            let is_added = rng.bool();
            model[range.clone()].fill(is_added);
            if is_added {
                set.insert(range)
            } else {
                set.remove(&range)
            }
            assert_eq!(set.total(), model.iter().filter(|&&it| it).count());
            assert_eq!(set.iter().len(), model.chunk_by(PartialEq::eq).filter(|it| it[0]).count());
        }
    }
}
