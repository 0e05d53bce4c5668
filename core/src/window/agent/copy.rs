//! Copies between a lane and the agent's own memory, which add each word to the checksum on the way.
//!
//! The window is reached in aligned words alone, as device memory demands. The accesses are relaxed:
//! a slot's mark publishes them.

use core::hint::black_box;

use crate::blocks::sync::RELAXED;
use crate::transport::ring::Word;
use crate::window::format::Checksum;

/// Words in one turn of a copy's loop. A core without a branch predictor spends half of a
/// word-by-word loop on the loop.
const UNROLLED: usize = 4;

#[inline(always)]
fn store_word(to: &Word, bytes: [u8; 4], checksum: &mut Checksum) {
    let word = u32::from_le_bytes(bytes);
    to.store(word, RELAXED);
    *checksum = checksum.add(word);
}

#[inline(always)]
fn load_word(from: &Word, checksum: &mut Checksum) -> [u8; 4] {
    let word = from.load(RELAXED);
    *checksum = checksum.add(word);
    word.to_le_bytes()
}

/// Stores `bytes` in the first words of `to`, and pads the last word with zeroes. It gives the words
/// after the whole ones.
#[inline(always)]
pub fn store<'w>(to: &'w [Word], bytes: &[u8], checksum: &mut Checksum) -> &'w [Word] {
    let (words, tail) = bytes.as_chunks();
    let Some((to, after)) = to.split_at_checked(words.len()) else { return to };
    let ((to_blocks, to_rest), (blocks, rest)) =
        (to.as_chunks::<UNROLLED>(), words.as_chunks::<UNROLLED>());
    for at in 0..blocks.len() {
        let (to, from) = (&to_blocks[at], &blocks[at]);
        store_word(&to[0], from[0], checksum);
        store_word(&to[1], from[1], checksum);
        store_word(&to[2], from[2], checksum);
        store_word(&to[3], from[3], checksum);
    }
    for at in 0..rest.len() {
        store_word(&to_rest[at], rest[at], checksum);
    }
    if let ([to, ..], [first, rest @ ..]) = (after, tail) {
        let byte = |at| rest.get(at).copied().unwrap_or(0);
        store_word(to, [*first, byte(0), byte(1), 0], checksum);
    }
    after
}

/// Loads every word of `from`, or none if `into` is too short.
#[inline(always)]
pub fn load_words(from: &[Word], into: &mut [[u8; 4]], mut checksum: Checksum) -> Checksum {
    let Some(into) = into.get_mut(..from.len()) else { return checksum };
    let ((blocks, rest), (into_blocks, into_rest)) =
        (from.as_chunks::<UNROLLED>(), into.as_chunks_mut::<UNROLLED>());
    for at in 0..blocks.len() {
        let (into, from) = (&mut into_blocks[at], &blocks[at]);
        into[0] = load_word(&from[0], &mut checksum);
        into[1] = load_word(&from[1], &mut checksum);
        into[2] = load_word(&from[2], &mut checksum);
        into[3] = load_word(&from[3], &mut checksum);
    }
    for at in 0..rest.len() {
        into_rest[at] = load_word(&rest[at], &mut checksum);
    }
    checksum
}

/// Loads every word of `from`, and keeps as many bytes as `into` has room for.
#[inline(never)]
pub fn load_bytes(from: &[Word], into: &mut [u8], checksum: Checksum) -> Checksum {
    let (whole, mut rest) = into.as_chunks_mut();
    let (front, back) = from.split_at_checked(whole.len()).unwrap_or((from, &[]));
    let mut checksum = load_words(front, whole, checksum);
    for from in back {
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
