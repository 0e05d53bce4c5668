//! A window's memory, and each side's cache of it.
#![allow(unsafe_code)]

use std::ops::Range;
use std::ptr::{self, NonNull};
use std::slice;
use std::sync::atomic::Ordering::Relaxed;

use standpipe::port::AtomicU32;

/// No system has larger pages.
const GUARD: usize = 64 << 10;

/// Words between two ranges that fault, and right beside one of them.
pub struct Guarded {
    mapping: *mut libc::c_void,
    mapped: usize,
    words: NonNull<[AtomicU32]>,
}

// SAFETY: the mapping belongs to no thread.
unsafe impl Send for Guarded {}
// SAFETY: it lends only atomics.
unsafe impl Sync for Guarded {}

impl Guarded {
    pub fn new(contents: &[u32], is_at_end: bool) -> Self {
        let open = size_of_val(contents).next_multiple_of(GUARD);
        let (mapped, flags) = (open + 2 * GUARD, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        let skip = GUARD + if is_at_end { open - size_of_val(contents) } else { 0 };
        // SAFETY: the mapping is new, and every range is inside it.
        unsafe {
            let mapping = libc::mmap(ptr::null_mut(), mapped, libc::PROT_NONE, flags, -1, 0);
            assert_ne!(mapping, libc::MAP_FAILED);
            let access = libc::PROT_READ | libc::PROT_WRITE;
            assert_eq!(libc::mprotect(mapping.byte_add(GUARD), open, access), 0);
            let start = mapping.byte_add(skip).cast::<u32>();
            start.copy_from(contents.as_ptr(), contents.len());
            let words = slice::from_raw_parts(start.cast(), contents.len()).into();
            Self { mapping, mapped, words }
        }
    }

    pub fn words(&self) -> &[AtomicU32] {
        // SAFETY: they are mapped until this is dropped.
        unsafe { self.words.as_ref() }
    }

    pub fn bytes(&self) -> NonNull<[u8]> {
        NonNull::slice_from_raw_parts(self.words.cast(), 4 * self.words.len())
    }

    /// Where some words are in it. It refuses any that are misaligned or elsewhere.
    pub fn place(&self, words: &[AtomicU32]) -> Range<usize> {
        let offset = words.as_ptr().addr().wrapping_sub(self.words.addr().get());
        assert!(offset.is_multiple_of(4), "a hook was given misaligned words");
        let place = offset / 4..offset / 4 + words.len();
        assert!(place.end <= self.words.len(), "a hook was given words outside the window");
        place
    }
}

impl Drop for Guarded {
    fn drop(&mut self) {
        // SAFETY: it is this one's mapping, and all that it lent has ended.
        unsafe { libc::munmap(self.mapping, self.mapped) };
    }
}

/// A write-back cache that holds every line, however stale, until it is told otherwise.
pub struct Cache {
    /// What the side's loads and stores reach.
    pub view: Guarded,
    /// Each line as it was filled or written back. One that differs from this is dirty.
    filled: Vec<u32>,
    /// Lines that were stored to, perhaps with what they held.
    stored: Vec<bool>,
    line_words: usize,
}

impl Cache {
    pub fn new(memory: &[u32], line_bytes: usize, is_at_end: bool) -> Self {
        let (view, line_words) = (Guarded::new(memory, is_at_end), line_bytes / 4);
        let stored = vec![false; memory.len() / line_words];
        Self { view, filled: memory.to_vec(), stored, line_words }
    }

    fn lines(&self, words: Range<usize>) -> Range<usize> {
        let end = if words.is_empty() { 0 } else { words.end.div_ceil(self.line_words) };
        words.start / self.line_words..end
    }

    fn words_of(&self, line: usize) -> Range<usize> {
        line * self.line_words..(line + 1) * self.line_words
    }

    pub fn note_store(&mut self, words: Range<usize>) {
        self.lines(words).for_each(|line| self.stored[line] = true);
    }

    pub fn clean(&mut self, words: Range<usize>, memory: &[AtomicU32]) {
        for line in self.lines(words) {
            let (view, words) = (self.view.words(), self.words_of(line));
            let has_changed = words.clone().any(|at| view[at].load(Relaxed) != self.filled[at]);
            if std::mem::take(&mut self.stored[line]) || has_changed {
                for at in words {
                    self.filled[at] = view[at].load(Relaxed);
                    memory[at].store(self.filled[at], Relaxed);
                }
            }
        }
    }

    /// Begins a write-back: those of the changed words that `is_early` picks reach memory.
    pub fn clean_in_part(
        &self,
        words: Range<usize>,
        memory: &[AtomicU32],
        mut is_early: impl FnMut() -> bool,
    ) {
        for at in words {
            let word = self.view.words()[at].load(Relaxed);
            if word != self.filled[at] && is_early() {
                memory[at].store(word, Relaxed);
            }
        }
    }

    /// Stores that have not been written back are lost.
    pub fn invalidate(&mut self, words: Range<usize>, memory: &[AtomicU32]) {
        for line in self.lines(words) {
            self.stored[line] = false;
            for at in self.words_of(line) {
                self.filled[at] = memory[at].load(Relaxed);
                self.view.words()[at].store(self.filled[at], Relaxed);
            }
        }
    }
}
