//! Data that only the orderings under test protect. Loom fails the model on a race.
#![allow(unsafe_code)]

use loom::cell::UnsafeCell;
use standpipe_core::internal::ring::Word;

#[derive(Default)]
pub struct Plain(UnsafeCell<u32>);

impl Plain {
    pub fn get(&self) -> u32 {
        // SAFETY: loom panics before an access that races.
        self.0.with(|value| unsafe { *value })
    }

    pub fn set(&self, new: u32) {
        // SAFETY: as above.
        self.0.with_mut(|value| unsafe { *value = new });
    }
}

/// Reads ring memory as a handler does, without synchronising. Unlike a relaxed load, this also
/// catches a later overwrite that is not ordered after it.
pub fn read_plainly(word: &Word) -> u32 {
    // SAFETY: loom panics before an access that races.
    unsafe { word.unsync_load() }
}
