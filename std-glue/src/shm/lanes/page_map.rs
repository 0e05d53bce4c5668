//! Which pages of the host's pool are taken: a bit for each, which all ranks change.
//!
//! The lowest free run is taken, which keeps the pages in use under few page tables. A caller that
//! is frozen, or killed, costs the others only the bits that it has set.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

pub struct PageMap<'a> {
    pub words: &'a [AtomicU64],
    pub pages: usize,
}

/// The words that have a run's bits, each with its mask.
fn masks(run: Range<usize>) -> impl Iterator<Item = (usize, u64)> {
    (run.start / 64..run.end.div_ceil(64)).map(move |word| {
        let (first, end) = (run.start.max(64 * word), run.end.min(64 * word + 64));
        (word, u64::MAX >> (64 - (end - first)) << (first % 64))
    })
}

impl PageMap<'_> {
    /// The first of `count` pages in a row, which is at least one.
    pub fn take(&self, count: usize) -> Option<usize> {
        let mut first = 0;
        while first + count <= self.pages {
            let run = first..first + count;
            // No run starts before the last page of this one that is taken.
            let taken = masks(run.clone()).find_map(|(word, mask)| {
                let bits = self.words[word].load(Relaxed);
                let last = (bits & mask).checked_ilog2()?;
                Some(64 * word + (last + (bits >> last).trailing_ones()) as usize)
            });
            match taken {
                Some(after) => first = after,
                None if self.claim(run) => return Some(first),
                None => first += 1,
            }
        }
        None
    }

    /// Sets all of a run's bits, or none if another caller has got one first.
    fn claim(&self, run: Range<usize>) -> bool {
        masks(run.clone()).all(|(word, mask)| {
            // Acquires from the release in `give_back`, which follows the dropping of the pages.
            let set = |bits| (bits & mask == 0).then_some(bits | mask);
            let is_ours = self.words[word].fetch_update(Acquire, Relaxed, set).is_ok();
            if !is_ours && 64 * word > run.start {
                self.give_back(run.start..64 * word);
            }
            is_ours
        })
    }

    pub fn give_back(&self, run: Range<usize>) {
        for (word, mask) in masks(run) {
            // Releases to the acquire in `claim`.
            self.words[word].fetch_and(!mask, Release);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicBool;
    use std::{array, thread};

    use super::*;

    const PAGES: usize = 300;

    #[test]
    fn the_lowest_free_run_is_taken() {
        let words: [_; 5] = array::from_fn(|_| AtomicU64::new(0));
        let (map, mut rng) = (PageMap { words: &words, pages: PAGES }, fastrand::Rng::with_seed(1));
        let (mut model, mut held) = ([false; PAGES], Vec::new());
        for _ in 0..5000 {
            let count = 1 + rng.usize(..[4, 140][usize::from(rng.clone().bool())]);
            let lowest = model.windows(count).position(|run| !run.contains(&true));
            assert_eq!(map.take(count), lowest);
            if let Some(first) = lowest {
                model[first..first + count].fill(true);
                held.push(first..first + count);
            }
            if lowest.is_none() || rng.u32(..3) == 0 {
                let run = held.swap_remove(rng.usize(..held.len()));
                model[run.clone()].fill(false);
                map.give_back(run);
            }
        }
    }

    #[test]
    fn threads_never_share_a_page_and_leave_none_taken() {
        let words: [_; 5] = array::from_fn(|_| AtomicU64::new(0));
        let map = PageMap { words: &words, pages: PAGES };
        let owned: [_; PAGES] = array::from_fn(|_| AtomicBool::new(false));
        thread::scope(|scope| {
            for count in [3, 50, 70, 130] {
                let (map, owned) = (&map, &owned);
                scope.spawn(move || {
                    for first in (0..20_000).filter_map(|_| map.take(count)) {
                        let run = &owned[first..first + count];
                        assert!(run.iter().all(|page| !page.swap(true, Relaxed)));
                        run.iter().for_each(|page| page.store(false, Relaxed));
                        map.give_back(first..first + count);
                    }
                });
            }
        });
        assert_eq!(map.take(PAGES), Some(0));
    }
}
