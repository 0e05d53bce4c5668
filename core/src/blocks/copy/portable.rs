//! Copy kernels made of relaxed atomics, each as wide as the shared side's alignment allows.
//!
//! Rust's memory model leaves a race between atomics of different widths undefined, as when a put
//! of one byte meets a put of the word around it. The compiler and the processors define it, byte
//! by byte, and this module relies on them.
//!
//! Each function needs both ranges to be valid for `len` bytes, and the private one to be ours.

use core::sync::atomic::Ordering::Relaxed;

use crate::blocks::sync::data::{AtomicU8, AtomicU16, AtomicU32};

/// Runs `$step` for each piece of the shared range, with the piece's offset and its atomic.
macro_rules! each_piece {
    ($shared:expr, $len:expr, |$at:ident, $atomic:ident| $step:expr) => {{
        let mut $at = 0;
        macro_rules! try_piece {
            ($type:ty) => {
                let piece = $shared.add($at).cast::<$type>();
                if piece.is_aligned() && $len - $at >= size_of::<$type>() {
                    let $atomic = &*piece;
                    $step;
                    $at += size_of::<$type>();
                    continue;
                }
            };
        }
        while $at < $len {
            #[cfg(target_has_atomic = "64")]
            try_piece!(crate::blocks::sync::data::AtomicU64);
            try_piece!(AtomicU32);
            try_piece!(AtomicU16);
            try_piece!(AtomicU8);
        }
    }};
}

#[inline]
pub unsafe fn store(shared: *mut u8, private: *const u8, len: usize) {
    // SAFETY: each piece is aligned and inside both ranges.
    unsafe {
        each_piece!(shared, len, |at, atomic| {
            atomic.store(core::ptr::read_unaligned(private.add(at).cast()), Relaxed)
        });
    }
}

#[inline]
pub unsafe fn load(private: *mut u8, shared: *const u8, len: usize) {
    // SAFETY: each piece is aligned and inside both ranges.
    unsafe {
        each_piece!(shared, len, |at, atomic| {
            core::ptr::write_unaligned(private.add(at).cast(), atomic.load(Relaxed))
        });
    }
}

pub unsafe fn zero(shared: *mut u8, len: usize) {
    // SAFETY: each piece is aligned and inside the range.
    unsafe { each_piece!(shared, len, |at, atomic| atomic.store(0, Relaxed)) }
}
