//! Pages whose mapping a test controls.
#![allow(unsafe_code)]

use std::ops::{Deref, DerefMut, Range};
use std::{ptr, slice};

use rustix::mm::{
    Advice, MapFlags, MprotectFlags, MsyncFlags, ProtFlags, madvise, mmap_anonymous, mprotect,
    msync, munmap,
};
use stable_deref_trait::StableDeref;
use standpipe::firehose::{Access, Pinnable, Region};

use super::pages;

/// Zeroed pages. Ranges of it are in pages.
pub struct Mapping {
    start: *mut u8,
    len: usize,
}

// SAFETY: it owns its pages, as a box would.
unsafe impl Sync for Mapping {}
// SAFETY: the pages do not move with it.
unsafe impl StableDeref for Mapping {}

impl Mapping {
    pub fn new(page_count: usize) -> Self {
        Self::map(0, page_count, MapFlags::empty())
    }

    /// New pages at an address that is free.
    pub fn at(address: usize, page_count: usize) -> Self {
        Self::map(address, page_count, MapFlags::FIXED_NOREPLACE)
    }

    fn map(address: usize, page_count: usize, flags: MapFlags) -> Self {
        let (wanted, len) = (ptr::without_provenance_mut(address), pages(page_count));
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: no mapping is replaced.
        let start = unsafe { mmap_anonymous(wanted, len, access, flags | MapFlags::PRIVATE) };
        let start = start.unwrap();
        // SAFETY: the advice changes no contents. It keeps the kernel's accounts in small pages.
        let _ = unsafe { madvise(start, len, Advice::LinuxNoHugepage) };
        Self { start: start.cast(), len }
    }

    pub fn address(&self) -> usize {
        self.start.expose_provenance()
    }

    pub fn region(&self, range: Range<usize>) -> Region {
        let address = self.address() + pages(range.start);
        Region { address, len: pages(range.len()), writable: true }
    }

    /// The test invalidates it, lets the cache end first, or shows what happens otherwise.
    pub fn pinnable(&self, range: Range<usize>) -> Pinnable<'_> {
        let bytes = &self[pages(range.start)..pages(range.end)];
        // SAFETY: it is mapped while it is borrowed, and old pages belong to the kernel alone.
        unsafe { Pinnable::raw(bytes.as_ptr(), bytes.len(), Access::Write) }
    }

    /// Leaves a hole between the pages before and after this one.
    pub fn without_page(self, page: usize) -> [Self; 2] {
        let (start, len) = (self.start, self.len);
        std::mem::forget(self);
        let part = |from, to| Self { start: start.wrapping_add(from), len: to - from };
        drop(part(pages(page), pages(page + 1)));
        [part(0, pages(page)), part(pages(page + 1), len)]
    }

    /// Gives the pages up for good, with less access.
    pub fn protect(self, access: MprotectFlags) -> Region {
        let region = Region { address: self.address(), len: self.len, writable: false };
        // SAFETY: nothing refers to the pages any more.
        unsafe { mprotect(self.start.cast(), self.len, access) }.unwrap();
        std::mem::forget(self);
        region
    }
}

impl Deref for Mapping {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the pages are ours, and readable.
        unsafe { slice::from_raw_parts(self.start, self.len) }
    }
}

impl DerefMut for Mapping {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: the pages are ours, and writable.
        unsafe { slice::from_raw_parts_mut(self.start, self.len) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the pages are ours, and nothing borrows them.
        unsafe { munmap(self.start.cast(), self.len) }.unwrap();
    }
}

pub fn is_mapped(address: usize) -> bool {
    let page = ptr::without_provenance_mut(address - address % pages(1));
    // SAFETY: with this flag Linux only looks for holes.
    unsafe { msync(page, 1, MsyncFlags::ASYNC) }.is_ok()
}
