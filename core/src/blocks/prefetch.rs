//! Hints to the cache.

use core::ptr::NonNull;

/// Whether polls and sends are tuned to this processor's caches, as the hint is.
pub const IS_TUNED: bool = cfg!(all(target_arch = "x86_64", not(loom)));

/// Starts taking ownership of a cache line that is about to be written.
#[inline(always)]
pub fn for_writing<T>(line: NonNull<T>) {
    #[cfg(all(target_arch = "x86_64", not(loom)))]
    super::copy::x86_64::prefetch_for_writing(line.addr().get());
    let _ = line;
}
