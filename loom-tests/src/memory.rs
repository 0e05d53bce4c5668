//! Zeroed memory that stands in for a shared mapping.

use std::ptr::NonNull;

use standpipe_core::internal::ring::Word;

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
