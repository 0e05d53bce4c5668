//! What the inline routines of `shmem.h` read. `c/inline.h` has the same structs.

use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64};

use crate::bytes::Bytes;

/// The program's view, unless a tool has to see its calls. Relaxed: it is a static of C's.
static VIEW: AtomicPtr<View> = AtomicPtr::new(ptr::null_mut());

/// Some of a PE's memory, as it is mapped here.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Area {
    start: *mut c_void,
    /// A word that starts below this offset is inside. It is zero if nothing is mapped.
    limit: usize,
}

// SAFETY: the memory belongs to no thread.
unsafe impl Send for Area {}
// SAFETY: as above.
unsafe impl Sync for Area {}

impl Area {
    pub fn new(bytes: Bytes) -> Self {
        Self { start: bytes.start(), limit: bytes.len().saturating_sub(size_of::<u64>() - 1) }
    }

    #[inline(always)]
    pub fn start(self) -> Option<*mut c_void> {
        (self.limit != 0).then_some(self.start)
    }
}

#[repr(C)]
pub struct Peer {
    pub heap: Area,
    /// The largest range of them.
    pub variables: Area,
    /// See [`standpipe::Sleepers::watched`].
    pub watched: &'static AtomicU64,
}

/// Where this PE's own memory is, and its peers'.
#[repr(C)]
pub struct Addresses {
    pub peers: *const Peer,
    pub heap: usize,
    pub variables: usize,
    pub allocated: *const AtomicU64,
}

/// Relaxed: `shmem_init` returns after the counts are set, and a zero publishes nothing.
#[repr(C)]
struct View {
    /// The PEs that inline transfers may reach, and those that inline atomics may.
    counts: [AtomicU32; 2],
    addresses: Addresses,
}

/// # Safety
/// It is null or C's view, which is still closed.
pub unsafe fn adopt(view: *mut c_void) {
    VIEW.store(view.cast(), Relaxed);
}

/// # Safety
/// The addresses are valid for that many PEs until [`close`], and this is the only call.
pub unsafe fn open(addresses: Addresses, pes: usize, has_atomics: bool) {
    let view = VIEW.load(Relaxed);
    if !view.is_null() {
        // SAFETY: no routine reads the addresses while the counts are zero.
        unsafe { (*view).addresses = addresses };
    }
    set_counts([pes, if has_atomics { pes } else { 0 }]);
}

/// Sends every later call to the library.
pub fn close() {
    set_counts([0; 2]);
}

fn set_counts(counts: [usize; 2]) {
    // SAFETY: it is null or a static.
    if let Some(view) = unsafe { VIEW.load(Relaxed).as_ref() } {
        view.counts.iter().zip(counts).for_each(|(word, count)| word.store(count as u32, Relaxed));
    }
}
