//! Stores that pass the caches by, and the choice of when a message is better off with them.
//!
//! A plain store first takes its line away from whoever read it last. Between cores that share a
//! cache that is quick. Between dies it is up to ten times slower than writing to memory, and
//! letting the reader fetch from there. A thread can move at any time, and a virtual machine hides
//! where it is, so each sender times both ways now and then.

use super::copy::SharedBytes;
use super::copy::x86_64::streaming::{LINE, settled_time};
use super::storage::{Carver, Untouched};

/// A shorter copy does not repay the fence that ends streaming stores.
const LEAST_BYTES: usize = 2 << 10;
/// What a trial copies in each way, at most.
const TRIAL_BYTES: usize = 4 << 10;
const BYTES_BETWEEN_TRIALS: u32 = 2 << 20;
/// An interrupt or a page fault can spoil a trial, so it takes this many in a row to change over.
const TRIALS_TO_CHANGE: u8 = 3;

/// A private buffer of this size leaves the cache before its owner reads it, when it is written beside
/// a transfer that is as large.
const UNCACHED_BYTES: usize = 2 << 20;

/// Copies between private slices of one length, which are parts of buffers of `whole` bytes.
pub fn copy_part(to: &mut [u8], from: &[u8], whole: usize) {
    let are_streaming = whole >= UNCACHED_BYTES;
    Stores { bytes_until_trial: u32::MAX, contrary_trials: 0, are_streaming }.copy(to, from);
}

/// How one sender copies to one receiver.
#[derive(Default)]
pub struct Stores {
    bytes_until_trial: u32,
    contrary_trials: u8,
    are_streaming: bool,
}

impl Stores {
    /// Copies between slices of one length.
    #[inline(always)]
    pub fn copy(&mut self, to: &mut [u8], from: &[u8]) {
        if from.len() < LEAST_BYTES {
            to.copy_from_slice(from)
        } else {
            self.copy_long(to.into(), from)
        }
    }

    /// Overwrites the front of memory that the receiver is about to read.
    #[inline]
    pub fn write(&mut self, to: SharedBytes<'_>, from: &[u8]) {
        if from.len() < LEAST_BYTES { to.write(from) } else { self.copy_long(to, from) }
    }

    /// Whether `len` bytes are best written where they go, by plain stores. If so, they count as
    /// written. If not, they have to be staged, and then copied.
    #[inline]
    pub fn take_in_place(&mut self, len: usize) -> bool {
        if len < LEAST_BYTES {
            return true;
        }
        let is_plain = !self.are_streaming && self.bytes_until_trial != 0;
        if is_plain {
            self.count(len);
        }
        is_plain
    }

    /// Follows a staged payload of `len` bytes. One that is too short to stream has gained nothing
    /// from that, and has run no trial.
    #[inline]
    pub fn note_staged(&mut self, len: usize) {
        if len < LEAST_BYTES {
            *self = Self { bytes_until_trial: BYTES_BETWEEN_TRIALS, ..Self::default() };
        }
    }

    #[inline]
    fn count(&mut self, len: usize) {
        let len = len.try_into().unwrap_or(u32::MAX);
        self.bytes_until_trial = self.bytes_until_trial.saturating_sub(len);
    }

    #[inline(never)]
    fn copy_long(&mut self, to: SharedBytes<'_>, from: &[u8]) {
        let tried = if self.bytes_until_trial == 0 { self.try_both(to, from) } else { 0 };
        let (to, from) = (after(to, tried), &from[tried..]);
        self.count(from.len());
        if self.are_streaming { to.stream(from) } else { to.write(from) }
    }

    /// Copies the front, half in each way, and says how much that was.
    #[cold]
    fn try_both(&mut self, to: SharedBytes<'_>, from: &[u8]) -> usize {
        let head = to.as_ptr().addr().get().wrapping_neg() % LINE;
        let len = ((from.len() - head) / 2).min(TRIAL_BYTES) / LINE * LINE;
        let (middle, end) = (head + len, head + 2 * len);
        to.write(&from[..head]);
        let start = settled_time();
        after(to, head).write(&from[head..middle]);
        let between = settled_time();
        after(to, middle).stream(&from[middle..end]);
        let (plain, streamed) = (between.wrapping_sub(start), settled_time().wrapping_sub(between));
        // Streaming has to win clearly, as the reader pays for it too.
        self.note_trial(streamed.saturating_add(streamed / 2) < plain);
        end
    }

    fn note_trial(&mut self, favours_streaming: bool) {
        self.contrary_trials += 1;
        if favours_streaming == self.are_streaming || self.contrary_trials == TRIALS_TO_CHANGE {
            let bytes_until_trial = BYTES_BETWEEN_TRIALS;
            *self =
                Self { bytes_until_trial, contrary_trials: 0, are_streaming: favours_streaming };
        }
    }
}

/// A context's own room for a payload that its user writes, while a ring's is costly to take over.
#[derive(Default)]
pub struct Staging<'s>(Untouched<'s>);

impl<'s> Staging<'s> {
    pub const fn room_for(longest: usize) -> usize {
        if longest < LEAST_BYTES { 0 } else { Untouched::room_for(longest) }
    }

    pub fn carve(longest: usize, carver: &mut Carver<'s>) -> Option<Self> {
        let mut staging = Self::default();
        if longest >= LEAST_BYTES {
            staging.0.carve(carver, longest)?;
        }
        Some(staging)
    }

    /// Room for bytes that [`Stores::take_in_place`] has refused.
    #[inline]
    pub fn front(&mut self, len: usize) -> &mut [u8] {
        self.0.front(len)
    }
}

fn after(bytes: SharedBytes<'_>, skip: usize) -> SharedBytes<'_> {
    bytes.part(skip as u64, bytes.len().saturating_sub(skip) as u64).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_copies_exactly_its_range() {
        let source: [u8; 12_000] = core::array::from_fn(|at| (at % 251) as u8 + 1);
        for (bytes_until_trial, are_streaming) in [(0, false), (0, true), (1, false), (1, true)] {
            for len in [0, 63, LEAST_BYTES - 1, LEAST_BYTES, 2 * TRIAL_BYTES + 1, 11_111] {
                for skip in 0..LINE {
                    let (mut memory, mut expected) = ([0; 12_000], [0; 12_000]);
                    expected[skip..][..len].copy_from_slice(&source[3..][..len]);
                    Stores { bytes_until_trial, contrary_trials: 0, are_streaming }
                        .copy(&mut memory[skip..][..len], &source[3..][..len]);
                    assert!(memory == expected, "{len} bytes at {skip}");
                }
            }
        }
    }

    #[test]
    fn payloads_are_staged_for_a_trial_and_while_streaming_wins() {
        let mut stores = Stores::default();
        assert!(stores.take_in_place(LEAST_BYTES - 1) && !stores.take_in_place(LEAST_BYTES));
        stores.note_trial(false);
        let half = BYTES_BETWEEN_TRIALS as usize / 2;
        assert_eq!([(); 3].map(|()| stores.take_in_place(half)), [true, true, false]);
        (0..TRIALS_TO_CHANGE).for_each(|_| stores.note_trial(true));
        stores.note_staged(LEAST_BYTES);
        assert!(!stores.take_in_place(LEAST_BYTES));
        stores.note_staged(LEAST_BYTES - 1);
        assert!(stores.take_in_place(LEAST_BYTES));
    }

    #[test]
    fn only_a_run_of_trials_changes_the_way() {
        let mut stores = Stores::default();
        let trials = [true, true, false, true, true, true, false, false, true, false, false, false];
        let ways = trials.map(|trial| {
            stores.note_trial(trial);
            u8::from(stores.are_streaming)
        });
        assert_eq!(ways, [0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 1, 0]);
    }
}
