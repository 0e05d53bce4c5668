//! A frame's checksum: a polynomial, modulo 2³², over the frame's pairs of words.
//!
//! A word costs one instruction on Arm, and a host works on sixteen pairs at once. Any one changed
//! word shows. A product carries a change only upwards, so changes in top bits alone, as between
//! floating-point numbers, would soon cancel. Each pair's second word therefore has its halves swapped.

use core::ptr;

use crate::blocks::FAST_PATHS;
use crate::blocks::copy::{ROW_PAIRS, RowSums};
use crate::transport::ring::Word;

/// One more than a multiple of four, so that a run of equal changes loses the fewest bits.
const MULTIPLIER: u32 = 0x9E37_79B5;

/// A frame's checksum so far.
#[derive(Clone, Copy)]
pub struct Checksum(pub u32);

impl Checksum {
    /// Covers the frame's place in its lane, so that the frame of an earlier lap does not pass.
    #[inline(always)]
    pub fn new(position: u32, tag: u32, len: u32) -> Self {
        Self(!position).add_at(0, tag).add_at(1, len)
    }

    /// Adds the frame's word with this index, of which only the parity matters.
    #[inline(always)]
    #[must_use]
    pub fn add_at(self, index: usize, word: u32) -> Self {
        Self(match index % 2 {
            0 => self.0.wrapping_mul(MULTIPLIER).wrapping_add(word),
            _ => self.0.wrapping_add(word.rotate_left(16)),
        })
    }

    /// Adds the word that has this place in a lane, where each frame starts at a multiple of 8 bytes.
    #[inline(always)]
    #[must_use]
    pub fn add_in_place(self, place: &Word, word: u32) -> Self {
        self.add_at(ptr::from_ref(place).addr() / 4, word)
    }

    /// Adds words, of which the first starts a pair.
    #[must_use]
    pub fn add_all(mut self, mut words: &[u32]) -> Self {
        if FAST_PATHS && let (rows @ [_, ..], rest) = words.as_chunks::<{ 2 * ROW_PAIRS }>() {
            (self, words) = (self.add_rows(|sums| sums.add(bytemuck::must_cast_slice(rows))), rest);
        }
        while let [first, second, rest @ ..] = words {
            (self, words) = (self.add_at(0, *first).add_at(1, *second), rest);
        }
        words.first().map_or(self, |&last| self.add_at(0, last))
    }

    /// Adds the rows that `add` puts into the sums, of which the first starts a pair.
    #[inline(always)]
    #[must_use]
    pub fn add_rows(self, add: impl FnOnce(&mut RowSums)) -> Self {
        let multiplier = const { MULTIPLIER.wrapping_pow(ROW_PAIRS as u32) };
        let mut sums = RowSums { multiplier, columns: [0; ROW_PAIRS] };
        // The sum so far stands where the last pair of an earlier row would.
        sums.columns[ROW_PAIRS - 1] = self.0;
        add(&mut sums);
        sums.columns.iter().fold(Self(0), |sum, &column| sum.add_at(0, column))
    }
}

#[cfg(test)]
mod tests {
    extern crate std;

    use std::vec::Vec;

    use super::*;

    #[test]
    fn rows_give_the_sum_that_single_words_do() {
        let mut rng = fastrand::Rng::with_seed(1);
        for len in 0..200 {
            let (start, words) =
                (Checksum(rng.u32(..)), Vec::from_iter((0..len).map(|_| rng.u32(..))));
            let expected = (0..len).fold(start, |sum, at| sum.add_at(at, words[at]));
            assert_eq!(start.add_all(&words).0, expected.0, "{len} words");
        }
    }

    /// Eight bytes of a buffer that a program has filled with one value.
    fn fillings() -> Vec<u64> {
        let twice = |word: u32| u64::from(word) * 0x1_0000_0001;
        let numbers = [1.0, -1.0, 2.0, 0.5, 3.0, 4.0, 0.1, 1024.0, f64::INFINITY];
        let mut all = Vec::from([0, 1, 2, 256, 1 << 32, 1 << 63]);
        all.extend([1, 2, 3, 0x55, 0x80, 0xAA, 0xFF].map(|byte| twice(byte * 0x0101_0101)));
        all.extend([1, 2, 1000, 0x8000].map(|half| twice(half * 0x1_0001)));
        all.extend([1, 2, 256, 1 << 16, 1 << 31, 0xDEAD_BEEF].map(twice));
        all.extend(numbers.map(f64::to_bits));
        all.extend(numbers.map(|number| twice((number as f32).to_bits())));
        all
    }

    /// Whether some run of stale lines passes. Equal changes cancel soonest in runs of a power of two.
    fn passes_for(stale: u64, fresh: u64) -> bool {
        let filled = |value: u64| [value as u32, (value >> 32) as u32].repeat(4096);
        let sum = |words: &[u32]| Checksum::new(9, 5, 32 << 10).add_all(words).0;
        let (mut frame, old) = (filled(fresh), filled(stale));
        let expected = sum(&frame);
        (3..=13).map(|power| 1 << power).any(|words| {
            frame[..words].copy_from_slice(&old[..words]);
            sum(&frame) == expected
        })
    }

    /// No sum of one instruction a word shows them all. Rotating and adding misses 75 of these 820
    /// pairs, and multiplying and adding misses 153.
    #[test]
    fn stale_lines_of_one_filling_show_in_nearly_every_other() {
        let all = fillings();
        let pairs = (0..all.len()).flat_map(|one| (0..one).map(move |other| (one, other)));
        let pairs = pairs.map(|(one, other)| (all[one], all[other]));
        let missed = [
            (0x8000_8000_8000_8000, 1 << 32),
            (0x2_0000_0002, 0x1_0001_0001_0001),
            (0x100_0000_0100, 0x100),
            (0x1_0000_0001_0000, 0x1_0000_0001),
            (0x8000_0000_8000_0000, 1 << 63),
            (0x4000_0000_4000_0000, 1 << 62),
        ];
        assert_eq!(Vec::from_iter(pairs.filter(|&(one, other)| passes_for(one, other))), missed);
    }

    #[test]
    fn any_one_bit_shows_and_so_do_lines_that_change_places() {
        let mut rng = fastrand::Rng::with_seed(2);
        let frame: [u32; 96] = core::array::from_fn(|_| rng.u32(..));
        let sum = |words: &[u32]| Checksum::new(0, 0, 384).add_all(words).0;
        for (at, bit) in (0..frame.len()).flat_map(|at| (0..32).map(move |bit| (at, bit))) {
            let mut damaged = frame;
            damaged[at] ^= 1 << bit;
            assert_ne!(sum(&damaged), sum(&frame), "bit {bit} of word {at}");
        }
        for line in 1..frame.len() / 8 {
            let mut damaged = frame;
            damaged.as_chunks_mut::<8>().0.swap(0, line);
            assert_ne!(sum(&damaged), sum(&frame), "line {line}");
        }
    }
}
