//! Zeroed memory that stands in for a shared mapping.

use std::ptr::NonNull;

use standpipe_core::internal::ring::{Geometry, Word};

const LINE: usize = 64;

/// `count` values in their default state, which for atomics is zero.
pub fn zeroed<T: Default>(count: usize) -> Vec<T> {
    std::iter::repeat_with(T::default).take(count).collect()
}

/// Words that start on a cache line, and stay in place when this value moves.
pub struct Memory(Vec<Word>);

impl Memory {
    pub fn new(words: usize) -> Self {
        Self(zeroed(words + LINE / size_of::<Word>()))
    }

    pub fn start(&self) -> NonNull<Word> {
        NonNull::from(&self.0[self.0.as_ptr().align_offset(LINE)..]).cast()
    }
}

/// A half for each ordered pair of endpoints that `talk`.
pub struct Halves(Vec<((usize, usize), Memory)>);

impl Halves {
    pub fn new(geometry: Geometry, endpoints: usize, talk: impl Fn(usize, usize) -> bool) -> Self {
        let pairs = (0..endpoints).flat_map(|from| (0..endpoints).map(move |to| (from, to)));
        let talking = pairs.filter(|&(from, to)| talk(from, to));
        Self(talking.map(|pair| (pair, Memory::new(geometry.half_words()))).collect())
    }

    pub fn between(&self, from: usize, to: usize) -> Option<NonNull<Word>> {
        self.0.iter().find(|(pair, _)| *pair == (from, to)).map(|(_, half)| half.start())
    }
}
