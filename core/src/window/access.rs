//! How lanes reach a window: through its hooks, or straight where it is ordinary memory.

use bytemuck::{cast_slice, cast_slice_mut};

use super::checksum::Checksum;
use super::copy;
use super::hooks::WindowHooks;
use crate::blocks::io_barrier::{Scope, io_barrier};
use crate::blocks::sync::{acquire_fence, release_fence};
use crate::transport::ring::{Line, Word};

/// The cache maintenance, barriers and copies that one kind of memory needs.
pub trait Access {
    const IS_ORDINARY: bool = false;

    /// The other side sees these lines before any later store.
    fn write_back(&self, lines: &[Line]);

    /// Later loads of these lines are no older than any earlier load.
    fn refresh(&self, lines: &[Line]);

    /// Earlier loads end before any later store.
    fn end_loads(&self);

    /// After `write_back`: earlier stores come before later loads, and before the doorbell.
    fn end_stores(&self);

    /// Copies a frame into the window, and adds it to the checksum.
    fn store(&self, to: &[Word], frame: &[u64], checksum: Checksum) -> Checksum;

    /// Copies a frame out of the window, and adds the copy to the checksum.
    fn load(&self, from: &[Word], frame: &mut [u8], checksum: Checksum) -> Checksum;
}

/// Any memory: a device's, or one behind caches that are not coherent.
impl<H: WindowHooks + ?Sized> Access for H {
    #[inline(always)]
    fn write_back(&self, lines: &[Line]) {
        self.clean(lines.as_flattened());
        io_barrier();
    }

    #[inline(always)]
    fn refresh(&self, lines: &[Line]) {
        self.invalidate(lines.as_flattened());
        io_barrier();
    }

    #[inline(always)]
    fn end_loads(&self) {
        io_barrier();
    }

    /// `write_back` has run a full barrier.
    #[inline(always)]
    fn end_stores(&self) {}

    #[inline(always)]
    fn store(&self, to: &[Word], frame: &[u64], checksum: Checksum) -> Checksum {
        let frame = &cast_slice(frame)[..to.len()];
        self.write(to, frame);
        checksum.add_all(frame)
    }

    #[inline(always)]
    fn load(&self, from: &[Word], frame: &mut [u8], checksum: Checksum) -> Checksum {
        let frame = &mut cast_slice_mut(frame)[..from.len()];
        self.read(from, frame);
        checksum.add_all(frame)
    }
}

/// Cached memory that is coherent with the other side. That side can be a device, so the fences are
/// widened: they cost nothing on x86, and are full barriers where Rust's own stop at the cores.
pub struct Ordinary;

impl Access for Ordinary {
    const IS_ORDINARY: bool = true;

    #[inline(always)]
    fn write_back(&self, _: &[Line]) {
        // Its partner is the other side's `refresh`.
        release_fence();
        Scope::SYSTEM.widen();
    }

    #[inline(always)]
    fn refresh(&self, _: &[Line]) {
        self.end_loads();
    }

    #[inline(always)]
    fn end_loads(&self) {
        // Its partner is the other side's `write_back`.
        acquire_fence();
        Scope::SYSTEM.widen();
    }

    #[inline(always)]
    fn end_stores(&self) {
        io_barrier();
    }

    #[inline(always)]
    fn store(&self, to: &[Word], frame: &[u64], mut checksum: Checksum) -> Checksum {
        copy::store_wide(to, &cast_slice(frame)[..size_of_val(to)], &mut checksum);
        checksum
    }

    #[inline(always)]
    fn load(&self, from: &[Word], frame: &mut [u8], checksum: Checksum) -> Checksum {
        copy::load_wide(from, cast_slice_mut(frame), checksum)
    }
}
