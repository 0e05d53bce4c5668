//! Copies between a lane and the agent's own memory, which add each word to the checksum on the way.
//!
//! The window is reached in aligned words alone, as device memory demands. The accesses are relaxed:
//! a slot's mark publishes them.

use core::hint::black_box;

use crate::blocks::sync::RELAXED;
use crate::transport::ring::Word;
use crate::window::format::Checksum;

/// Stores `bytes` in the first words of `to`, and pads the last word with zeroes.
#[inline(never)]
pub fn store(to: &[Word], bytes: &[u8], mut checksum: Checksum) -> Checksum {
    let (whole, rest) = bytes.as_chunks();
    for (to, word) in to.iter().zip(whole) {
        let word = u32::from_le_bytes(*word);
        to.store(word, RELAXED);
        checksum = checksum.add(word);
    }
    if let (Some(to), [_, ..]) = (to.get(whole.len()), rest) {
        let word = rest.iter().rev().fold(0, |word, &byte| word << 8 | u32::from(byte));
        to.store(word, RELAXED);
        checksum = checksum.add(word);
    }
    checksum
}

/// Loads as many words of `from` as `into` has room for.
#[inline(never)]
pub fn load_words(from: &[Word], into: &mut [[u8; 4]], mut checksum: Checksum) -> Checksum {
    for (from, into) in from.iter().zip(into) {
        let word = from.load(RELAXED);
        *into = word.to_le_bytes();
        checksum = checksum.add(word);
    }
    checksum
}

/// Loads every word of `from`, and keeps as many bytes as `into` has room for.
pub fn load_bytes(from: &[Word], into: &mut [u8], checksum: Checksum) -> Checksum {
    let (whole, mut rest) = into.as_chunks_mut();
    let mut checksum = load_words(from, whole, checksum);
    for from in from.get(whole.len()..).unwrap_or_default() {
        let mut word = from.load(RELAXED);
        checksum = checksum.add(word);
        for byte in core::mem::take(&mut rest) {
            (*byte, word) = (word as u8, word >> 8);
        }
    }
    checksum
}

/// Copies as much as both have. The toolchain's `memcpy` would cost a kilobyte of flash.
pub fn copy(to: &mut [u8], from: &[u8]) {
    let ((to_words, to_rest), (words, rest)) = (to.as_chunks_mut::<4>(), from.as_chunks());
    to_words.iter_mut().zip(words).for_each(|(to, word)| *to = black_box(*word));
    to_rest.iter_mut().zip(rest).for_each(|(to, byte)| *to = black_box(*byte));
}
