//! Memory to expose, which a recorded pointer finds again in any later run.
//!
//! The offsets in a pointer follow the low 30 bits of its memory's address, so those are fixed.
#![allow(unsafe_code)]

use std::{ptr, slice, thread};

use rustix::mm::{MapFlags, MprotectFlags, ProtFlags, mmap_anonymous, mprotect, munmap};
use standpipe_tests::sim::window::workload::BYTES;

const PERIOD: usize = 1 << 30;
/// No system has larger pages.
const OPEN: usize = 64 << 10;
const MAPPED: usize = PERIOD + 2 * OPEN;
const GUARD: u8 = 0xA5;
/// Guard bytes before it, and between it and the pages that fault.
const MARGINS: [usize; 2] = [256, 8];
const WHOLE: usize = MARGINS[0] + BYTES + MARGINS[1];

/// However its exposure ends, nothing has been written beside it.
pub struct Anchored {
    mapping: *mut u8,
    open: *mut u8,
}

// SAFETY: the mapping belongs to no thread.
unsafe impl Send for Anchored {}

impl Anchored {
    pub fn zeroed() -> Self {
        let (none, flags) = (ProtFlags::empty(), MapFlags::PRIVATE | MapFlags::NORESERVE);
        // SAFETY: the kernel picks an unused address.
        let mapping = unsafe { mmap_anonymous(ptr::null_mut(), MAPPED, none, flags) };
        let mapping = mapping.expect("there is room in the address space").cast::<u8>();
        let memory = Self { mapping, open: mapping.wrapping_add(mapping.align_offset(PERIOD)) };
        memory.protect(MprotectFlags::READ | MprotectFlags::WRITE);
        // SAFETY: all of it has just been opened.
        unsafe {
            memory.whole().write_bytes(GUARD, WHOLE);
            memory.whole().add(MARGINS[0]).write_bytes(0, BYTES);
        }
        memory
    }

    /// Any write to it faults.
    pub fn constant() -> Self {
        let memory = Self::zeroed();
        memory.protect(MprotectFlags::READ);
        memory
    }

    fn protect(&self, access: MprotectFlags) {
        // SAFETY: the range is in this one's mapping, and nothing has been lent yet.
        unsafe { mprotect(self.open.cast(), OPEN, access) }.expect("the range is mapped");
    }

    fn whole(&self) -> *mut u8 {
        self.open.wrapping_add(OPEN - WHOLE)
    }
}

impl AsRef<[u8]> for Anchored {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: it is open until this is dropped.
        unsafe { slice::from_raw_parts(self.whole().add(MARGINS[0]), BYTES) }
    }
}

impl AsMut<[u8]> for Anchored {
    fn as_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above. A write to a constant ends the process.
        unsafe { slice::from_raw_parts_mut(self.whole().add(MARGINS[0]), BYTES) }
    }
}

impl Drop for Anchored {
    fn drop(&mut self) {
        // SAFETY: it is still open, and all that it lent has ended.
        let whole = unsafe { slice::from_raw_parts(self.whole(), WHOLE) };
        let is_intact = whole[..MARGINS[0]] == [GUARD; MARGINS[0]]
            && whole[WHOLE - MARGINS[1]..] == [GUARD; MARGINS[1]];
        // SAFETY: it is this one's mapping.
        let _ = unsafe { munmap(self.mapping.cast(), MAPPED) };
        assert!(is_intact || thread::panicking(), "a write has left the exposed memory");
    }
}
