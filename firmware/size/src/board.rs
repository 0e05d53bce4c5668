//! The least of a board: coherent memory for the window, and a word each way for a doorbell.

use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use standpipe_core::port::{AtomicU32, WindowHooks};

const START: usize = 0x2100_0000;
const WINDOW_BYTES: usize = 1 << 20;

/// Memory that is always mapped, and that nothing but the two sides uses.
pub const WINDOW: NonNull<[u8]> = NonNull::slice_from_raw_parts(
    NonNull::new(ptr::with_exposed_provenance_mut(START)).unwrap(),
    WINDOW_BYTES,
);

/// The hooks of one side.
pub struct Board<const RANK: usize>;

impl<const RANK: usize> Board<RANK> {
    /// Whether the other side has rung since the last call.
    #[inline(always)]
    pub fn take_ring() -> bool {
        // Acquires from the release in `ring`.
        doorbell(RANK).load(Relaxed) != 0 && doorbell(RANK).swap(0, Acquire) != 0
    }
}

impl<const RANK: usize> WindowHooks for Board<RANK> {
    fn ring(&self) {
        doorbell(1 - RANK).store(1, Release);
    }

    fn abort(&self, _status: u8) -> ! {
        crate::halt()
    }
}

#[inline(always)]
fn doorbell(rank: usize) -> &'static AtomicU32 {
    // SAFETY: the shared memory goes on behind the window, with a word for each side.
    unsafe { &*ptr::with_exposed_provenance(START + WINDOW_BYTES + 4 * rank) }
}
