//! This processor's copy kernels against plain copies, between guard bytes and guard pages.
//! `cargo xtask kernels` runs them for AArch64.
#![cfg(all(unix, not(loom)))]
#![allow(unsafe_code)]

mod blocks;
mod contiguous;
mod guarded;
