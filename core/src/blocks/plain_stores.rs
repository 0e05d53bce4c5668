//! What stands in for `streaming.rs` where every store is a plain one.

use core::marker::PhantomData;

use super::copy::SharedBytes;
use super::storage::Carver;

/// Copies between private slices of one length, which are parts of larger buffers.
pub fn copy_part(to: &mut [u8], from: &[u8], _whole: usize) {
    to.copy_from_slice(from);
}

#[derive(Default)]
pub struct Stores {}

impl Stores {
    /// Copies between slices of one length.
    #[inline(always)]
    pub fn copy(&mut self, to: &mut [u8], from: &[u8]) {
        cfg_select! {
            aarch64_kernels => SharedBytes::from(to).write(from),
            _ => to.copy_from_slice(from),
        }
    }

    #[inline(always)]
    pub fn write(&mut self, to: SharedBytes<'_>, from: &[u8]) {
        to.write(from);
    }

    #[inline(always)]
    pub fn take_in_place(&mut self, _: usize) -> bool {
        true
    }

    #[inline(always)]
    pub fn note_staged(&mut self, _: usize) {}
}

pub struct Staging<'s>(PhantomData<&'s ()>);

impl<'s> Staging<'s> {
    pub const fn room_for(_: usize) -> usize {
        0
    }

    #[inline(always)]
    pub fn carve(_: usize, _: &mut Carver<'s>) -> Option<Self> {
        Some(Self(PhantomData))
    }

    #[inline(always)]
    pub fn front(&mut self, _: usize) -> &mut [u8] {
        &mut []
    }
}
