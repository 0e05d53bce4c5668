//! Orders one context's accesses to shared memory: what has completed comes before what follows.
//!
//! | Earlier | Later | Fence | On x86 |
//! |---|---|---|---|
//! | A put | A put | A release after the first | Free |
//! | A get | Anything | An acquire after the get | Free |
//! | A put | A get or an atomic | A full fence, once for each run of puts | Only before a load |
//! | An atomic update | Anything | A full fence after the update | Free |
//!
//! `capi/c/view.h` takes the same steps in C.

use core::cell::Cell;
use core::mem::offset_of;

use super::shared_bytes::SharedWord;
use super::{Change, SharedBytes, Update};
use crate::blocks::cache::Access;
use crate::blocks::io_barrier::Scope;
use crate::blocks::sync::{
    UPDATES_ARE_FENCES, acquire_fence, fence_after_update, full_fence, release_fence,
};

const COUNTS: bool = cfg!(feature = "counters");
#[cfg(feature = "counters")]
type Count = u64;
#[cfg(not(feature = "counters"))]
type Count = u8;

#[derive(Default)]
#[cfg_attr(not(target_os = "none"), repr(C))]
struct Counts {
    fenced_puts: Cell<Count>,
    gets: Cell<Count>,
}

/// One context's fences. They also count mapped puts and gets, so that one update both counts a put
/// and marks it unfenced.
#[derive(Default)]
#[cfg_attr(not(target_os = "none"), repr(C))]
pub struct Fences {
    /// Non-zero if a put has completed since the last full fence, as a load could pass that. The
    /// bits above the lowest count the calls of [`Fences::put`].
    unfenced_puts: Cell<Count>,
    counts: [Counts; COUNTS as usize],
    scope: Scope,
}

impl Fences {
    /// Where inline C finds the unfenced puts, the fenced ones and the gets.
    pub const OFFSETS: [usize; 3] = [
        offset_of!(Self, unfenced_puts),
        offset_of!(Self, counts) + offset_of!(Counts, fenced_puts),
        offset_of!(Self, counts) + offset_of!(Counts, gets),
    ];

    /// Whether the language's own fences are all that these are, and the counts are there.
    pub fn suit_inline_code(&self) -> bool {
        COUNTS && self.scope == Scope::CORES
    }

    /// Fences for memory that is shared within this scope.
    #[inline(always)]
    pub(crate) fn within(scope: Scope) -> Self {
        Self { scope, ..Self::default() }
    }

    /// Copies to shared memory, and completes and counts the put.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn put(&self, memory: SharedBytes<'_>, data: &[u8]) {
        memory.write(data);
        self.release();
        self.unfenced_puts.update(|puts| if COUNTS { puts.wrapping_add(2) } else { 1 });
    }

    /// As [`Fences::read`], and counts the get.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn get(&self, memory: SharedBytes<'_>, into: &mut [u8]) {
        self.read(memory, into);
        self.counts.iter().for_each(|it| it.gets.update(|gets| gets.wrapping_add(1)));
    }

    /// Copies from shared memory, behind every completed put.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn read(&self, memory: SharedBytes<'_>, into: &mut [u8]) {
        self.before_get();
        memory.read(into);
        self.after_get();
    }

    /// The puts and the gets that have been counted since the last call.
    pub fn take_counts(&self) -> [usize; 2] {
        let Some(Counts { fenced_puts, gets }) = self.counts.first() else { return [0; 2] };
        let unfenced = self.unfenced_puts.replace((self.unfenced_puts.get() != 0).into());
        [fenced_puts.take().wrapping_add(unfenced / 2), gets.take()].map(|it| it as usize)
    }

    /// Runs an atomic behind every completed put, and gives the word's old bits.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn update(&self, word: SharedWord<'_>, update: Update) -> u64 {
        let is_load = update.change == Change::Get;
        if is_load || !UPDATES_ARE_FENCES {
            self.before_get();
        }
        let old = word.apply(update);
        if is_load {
            self.after_get();
        } else {
            // Its partners are the fences in `before_get` and `Bell::announce_sleep`.
            fence_after_update();
            self.scope.widen();
        }
        old
    }

    /// Updates a signal's word behind the data of its put, complete or not.
    pub fn signal(&self, word: SharedWord<'_>, update: Update) {
        self.release();
        self.update(word, update);
    }

    /// Orders every earlier access before later puts and atomics.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn release(&self) {
        // Its partners are the fences in `after_get` and `update`.
        release_fence();
        self.scope.widen();
    }

    /// Completes the puts so far, whichever path carried them.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn after_put(&self) {
        self.release();
        self.unfenced_puts.update(|puts| puts | 1);
    }

    /// Call this before a get starts, whichever path will carry it.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn before_get(&self) {
        if self.unfenced_puts.get() != 0 {
            core::hint::cold_path();
            self.flush();
        }
    }

    /// Call this after a get's last load.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn after_get(&self) {
        // Its partner is the fence in `release`.
        acquire_fence();
        self.scope.widen();
    }

    /// Follows a get or a put.
    #[inline]
    pub fn after(&self, access: Access) {
        match access {
            Access::Read => self.after_get(),
            Access::Write => self.after_put(),
        }
    }

    /// Orders every earlier access before every later one.
    #[inline]
    pub fn flush(&self) {
        let counted = self.unfenced_puts.take() / 2;
        self.counts.iter().for_each(|it| it.fenced_puts.update(|puts| puts.wrapping_add(counted)));
        // Its partner is the same fence in a peer that puts and then gets.
        full_fence();
        self.scope.widen();
    }
}
