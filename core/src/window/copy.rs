//! Copies between a lane and a side's own memory, which add each word to the checksum on the way.
//!
//! All but the wide ones reach the window in aligned words alone, as device memory demands. The
//! accesses are relaxed: a slot's mark publishes them.

use core::hint::black_box;

use super::checksum::Checksum;
use super::format::LINE_BYTES;
use crate::blocks::copy::{Row, SharedBytes};
use crate::blocks::sync::RELAXED;
use crate::transport::ring::Word;

/// A shorter copy does not repay the adding up of a row's sums.
const LEAST_WIDE_BYTES: usize = 2 * size_of::<Row>();
const ROW_WORDS: usize = size_of::<Row>() / 4;
/// Words in one turn of a copy's loop. A core without a branch predictor spends half of a
/// word-by-word loop on the loop.
const UNROLLED: usize = 4;

#[inline(always)]
fn store_word(to: &Word, bytes: [u8; 4]) -> u32 {
    let word = u32::from_le_bytes(bytes);
    to.store(word, RELAXED);
    word
}

#[inline(always)]
fn load_word(from: &Word, into: &mut [u8; 4]) -> u32 {
    let word = from.load(RELAXED);
    *into = word.to_le_bytes();
    word
}

/// Stores `bytes` in the first words of `to`, and pads the last word with zeroes. It gives the words
/// after those. Unless `bytes` is shorter than 16, `to` starts at a multiple of 8 bytes.
#[inline(always)]
pub fn store<'w>(to: &'w [Word], bytes: &[u8], checksum: &mut Checksum) -> &'w [Word] {
    let (blocks, mut rest) = bytes.as_chunks::<{ 4 * UNROLLED }>();
    let Some((front, mut to)) = to.split_at_checked(UNROLLED * blocks.len()) else { return to };
    let to_blocks = front.as_chunks::<UNROLLED>().0;
    for at in 0..blocks.len() {
        let (to, from) = (&to_blocks[at], blocks[at].as_chunks().0);
        *checksum = checksum.add_at(0, store_word(&to[0], from[0]));
        *checksum = checksum.add_at(1, store_word(&to[1], from[1]));
        *checksum = checksum.add_at(2, store_word(&to[2], from[2]));
        *checksum = checksum.add_at(3, store_word(&to[3], from[3]));
    }
    while let ([place, after @ ..], [_, ..]) = (to, rest) {
        let mut word = 0_u32;
        if let Some((&whole, more)) = rest.split_first_chunk() {
            (word, rest) = (u32::from_le_bytes(whole), more);
        } else {
            while let [more @ .., last] = rest {
                (word, rest) = (word << 8 | u32::from(*last), more);
            }
        }
        place.store(word, RELAXED);
        (*checksum, to) = (checksum.add_in_place(place, word), after);
    }
    to
}

/// Stores the parts one after another. As a function of its own, its loop has registers enough.
#[inline(never)]
pub fn store_parts(mut to: &[Word], parts: &[&[u8]], mut checksum: Checksum) -> Checksum {
    for part in parts {
        to = store(to, part, &mut checksum);
    }
    checksum
}

/// Loads every word of `from`, which starts at a multiple of 8 bytes, and pads the last pair with
/// zeroes. If `into` is too short, the checksum lacks words.
#[cfg_attr(not(target_os = "none"), inline(always))]
#[cfg_attr(target_os = "none", inline(never))]
pub fn load_pairs(from: &[Word], into: &mut [u64], mut checksum: Checksum) -> Checksum {
    let (pairs, rest) = from.as_chunks::<2>();
    let Some((into, after)) = into.split_at_mut_checked(pairs.len()) else { return checksum };
    for at in 0..pairs.len() {
        let (first, second) = (pairs[at][0].load(RELAXED), pairs[at][1].load(RELAXED));
        into[at] = u64::from(first) | u64::from(second) << 32;
        checksum = checksum.add_at(0, first).add_at(1, second);
    }
    if let ([from], [into, ..]) = (rest, after) {
        let word = from.load(RELAXED);
        (*into, checksum) = (word.into(), checksum.add_at(0, word));
    }
    checksum
}

/// As [`load_pairs`], for memory of any alignment.
#[inline(always)]
fn load_words(from: &[Word], into: &mut [[u8; 4]], mut checksum: Checksum) -> Checksum {
    let Some(into) = into.get_mut(..from.len()) else { return checksum };
    let ((blocks, rest), (into_blocks, into_rest)) =
        (from.as_chunks::<UNROLLED>(), into.as_chunks_mut::<UNROLLED>());
    for at in 0..blocks.len() {
        let (into, from) = (&mut into_blocks[at], &blocks[at]);
        checksum = checksum.add_at(0, load_word(&from[0], &mut into[0]));
        checksum = checksum.add_at(1, load_word(&from[1], &mut into[1]));
        checksum = checksum.add_at(2, load_word(&from[2], &mut into[2]));
        checksum = checksum.add_at(3, load_word(&from[3], &mut into[3]));
    }
    for at in 0..rest.len() {
        checksum = checksum.add_at(at, load_word(&rest[at], &mut into_rest[at]));
    }
    checksum
}

/// As [`store`], for ordinary memory.
#[inline(always)]
pub fn store_wide<'w>(to: &'w [Word], bytes: &[u8], checksum: &mut Checksum) -> &'w [Word] {
    if bytes.len() < LEAST_WIDE_BYTES {
        store(to, bytes, checksum)
    } else {
        store_rows(to, bytes, checksum)
    }
}

#[inline(never)]
fn store_rows<'w>(to: &'w [Word], bytes: &[u8], checksum: &mut Checksum) -> &'w [Word] {
    // A store across two lines costs more than such a load.
    let (head, bytes) = bytes.split_at(to.as_ptr().addr().wrapping_neg() % LINE_BYTES);
    let (rows, tail) = bytes.as_chunks();
    let (to, after) = store(to, head, checksum).split_at(ROW_WORDS * rows.len());
    *checksum = checksum.add_rows(|sums| SharedBytes::from(to).write_rows(rows, sums));
    store(after, tail, checksum)
}

/// As [`load_pairs`], for ordinary memory.
#[inline(always)]
pub fn load_wide(from: &[Word], into: &mut [u64], checksum: Checksum) -> Checksum {
    if size_of_val(from) < LEAST_WIDE_BYTES {
        return load_pairs(from, into, checksum);
    }
    load_rows(from, into, checksum)
}

#[inline(never)]
fn load_rows(from: &[Word], into: &mut [u64], checksum: Checksum) -> Checksum {
    let (from, tail) = from.split_at(from.len() - from.len() % ROW_WORDS);
    let (into, into_tail) = into.split_at_mut(from.len() / 2);
    let rows = bytemuck::must_cast_slice_mut(into).as_chunks_mut().0;
    let checksum = checksum.add_rows(|sums| SharedBytes::from(from).read_rows(rows, sums));
    load_pairs(tail, into_tail, checksum)
}

/// Loads every word of `from`, and keeps as many bytes as `into` has room for.
#[inline(never)]
pub fn load_bytes(from: &[Word], into: &mut [u8], checksum: Checksum) -> Checksum {
    let (whole, mut rest) = into.as_chunks_mut();
    let (front, back) = from.split_at_checked(whole.len()).unwrap_or((from, &[]));
    let mut checksum = load_words(front, whole, checksum);
    for from in back {
        let mut word = from.load(RELAXED);
        checksum = checksum.add_in_place(from, word);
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

#[test]
fn wide_copies_move_and_sum_what_single_words_do() {
    #[repr(align(64))]
    struct Lane([Word; 256]);
    let mut rng = fastrand::Rng::with_seed(3);
    let source: [u8; 900] = core::array::from_fn(|_| rng.u8(..));
    for (front, len) in (0..72).step_by(8).flat_map(|at| (0..800).map(move |len| (at, len))) {
        let (frame, start) = (&source[len % 5..][..front + len], Checksum(rng.u32(..)));
        let [narrow, wide] = [(); 2].map(|()| Lane(core::array::from_fn(|_| Word::new(!0))));
        let ([mut expected, mut sum], words) = ([start; 2], frame.len().div_ceil(4));
        store(&narrow.0, frame, &mut expected);
        let rest = store_wide(&wide.0, &frame[..front], &mut sum);
        store_wide(rest, &frame[front..], &mut sum);
        assert!(narrow.0.iter().zip(&wide.0).all(|(a, b)| a.load(RELAXED) == b.load(RELAXED)));

        let mut back = [u64::MAX; 128];
        let found = load_wide(&wide.0[..words], &mut back, start);
        assert_eq!([sum.0, found.0], [expected.0; 2], "{len} bytes after {front}");
        assert!(bytemuck::bytes_of(&back).starts_with(frame));
        assert!(back[words.div_ceil(2)..].iter().all(|&pair| pair == u64::MAX));
    }
}
