//! Two bits of state for each rank of the job.
//!
//! A summary has a bit for each word in which a rank has left, so those ranks are found without a
//! scan. A log of them would have a gap if its writer were killed half way.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

const RANKS_PER_WORD: usize = 32;
/// The upper bit of each state, which says that the rank has left.
const HAS_LEFT: u64 = 0xaaaa_aaaa_aaaa_aaaa;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Absent,
    Joined,
    Finished,
    Lost,
}

impl State {
    fn in_word(word: u64, rank: usize) -> Self {
        [Self::Absent, Self::Joined, Self::Finished, Self::Lost][(word >> shift(rank)) as usize % 4]
    }
}

fn shift(rank: usize) -> usize {
    2 * (rank % RANKS_PER_WORD)
}

pub struct Lives<'a> {
    summary: &'a [AtomicU64],
    states: &'a [AtomicU64],
}

impl<'a> Lives<'a> {
    pub fn words(ranks: usize) -> usize {
        ranks.div_ceil(64 * RANKS_PER_WORD) + ranks.div_ceil(RANKS_PER_WORD)
    }

    pub fn new(words: &'a [AtomicU64], ranks: usize) -> Self {
        let (summary, states) = words.split_at(ranks.div_ceil(64 * RANKS_PER_WORD));
        Self { summary, states }
    }

    pub fn state(&self, rank: usize) -> State {
        // Acquires the rank's last frames from the update in `advance`.
        State::in_word(self.states[rank / RANKS_PER_WORD].load(Acquire), rank)
    }

    /// Moves a rank on to a later state, unless it has left. An error has the state that it keeps.
    pub fn advance(&self, rank: usize, next: State) -> Result<(), State> {
        let word = rank / RANKS_PER_WORD;
        if next != State::Joined {
            // Relaxed: the update below releases the bit.
            self.summary[word / 64].fetch_or(1 << (word % 64), Relaxed);
        }
        let advanced = |states| {
            let now = State::in_word(states, rank);
            (matches!(now, State::Absent | State::Joined) && now != next)
                .then_some(states & !(3 << shift(rank)) | (next as u64) << shift(rank))
        };
        // Releases the rank's last frames to the acquire in `state`.
        let before = self.states[word].fetch_update(AcqRel, Acquire, advanced);
        before.map(drop).map_err(|states| State::in_word(states, rank))
    }

    /// The lowest rank, from `from` on, that has finished or is lost.
    pub fn next_departed(&self, from: usize) -> Option<usize> {
        let mut word = from / RANKS_PER_WORD;
        loop {
            // Relaxed, twice: a bell publishes a loss, and `state` acquires what came before it.
            let marked = self.summary.get(word / 64)?.load(Relaxed) >> (word % 64);
            if marked == 0 {
                word = (word / 64 + 1) * 64;
                continue;
            }
            word += marked.trailing_zeros() as usize;
            let skipped = 2 * from.saturating_sub(word * RANKS_PER_WORD);
            let departed = self.states.get(word)?.load(Relaxed) & HAS_LEFT & u64::MAX << skipped;
            if departed != 0 {
                return Some(word * RANKS_PER_WORD + departed.trailing_zeros() as usize / 2);
            }
            word += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_ranks_that_have_left_are_found_from_any_rank() {
        for (seed, ranks) in (0..).zip([1, 31, 32, 33, 2048, 2049, 10_000]) {
            let words = Vec::from_iter((0..Lives::words(ranks)).map(|_| AtomicU64::new(0)));
            let (lives, mut rng) = (Lives::new(&words, ranks), fastrand::Rng::with_seed(seed));
            let mut departed = BTreeSet::new();
            for next in [State::Joined, State::Finished, State::Lost].repeat(5) {
                let rank = rng.usize(..ranks);
                let before = lives.state(rank);
                let is_kept = departed.contains(&rank) || before == next;
                assert_eq!(lives.advance(rank, next).err(), is_kept.then_some(before));
                assert_eq!(lives.state(rank), if is_kept { before } else { next });
                departed.extend((next != State::Joined).then_some(rank));
            }
            for from in 0..=ranks {
                assert_eq!(lives.next_departed(from), departed.range(from..).next().copied());
            }
        }
    }
}
