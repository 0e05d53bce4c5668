//! The system calls that lock pages. They take any addresses, where rustix's ask for live memory.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::{io, ptr};

use rustix::io::{Errno, Result};
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};
use rustix::param::page_size;

/// Locks the pages and faults them in. If it fails, it may still have locked those before the
/// first hole, or all of them.
pub fn lock(bytes: &Range<usize>) -> Result<()> {
    // SAFETY: the kernel checks the range, and changes neither its contents nor its access.
    checked(unsafe { libc::mlock(start(bytes), bytes.len()) })
}

/// As [`lock`], but faults nothing in.
pub fn lock_lazily(bytes: &Range<usize>) -> Result<()> {
    // SAFETY: as in `lock`.
    checked(unsafe { libc::mlock2(start(bytes), bytes.len(), libc::MLOCK_ONFAULT) })
}

/// Unlocks the pages, however often they were locked. At a hole it stops, and fails.
pub fn unlock(bytes: &Range<usize>) -> Result<()> {
    // SAFETY: as in `lock`.
    checked(unsafe { libc::munlock(start(bytes), bytes.len()) })
}

pub fn is_mapped(bytes: &Range<usize>) -> bool {
    // SAFETY: with this flag Linux only looks for holes.
    unsafe { libc::msync(start(bytes), bytes.len(), libc::MS_ASYNC) == 0 }
}

/// Whether anyone has locked any of the pages.
pub fn has_locked_page(bytes: &Range<usize>) -> bool {
    // SAFETY: with this flag Linux only looks for locks and holes, and goes on past a hole.
    let status = unsafe { libc::msync(start(bytes), bytes.len(), libc::MS_INVALIDATE) };
    checked(status) == Err(Errno::BUSY)
}

/// Maps a page for good, without access and so without memory.
pub fn map_empty_page() -> Result<Range<usize>> {
    // SAFETY: the kernel picks a free address.
    let page = unsafe {
        mmap_anonymous(ptr::null_mut(), page_size(), ProtFlags::empty(), MapFlags::PRIVATE)
    }?;
    Ok(page.addr()..page.addr() + page_size())
}

fn start(bytes: &Range<usize>) -> *mut c_void {
    ptr::without_provenance_mut(bytes.start)
}

fn checked(status: c_int) -> Result<()> {
    if status == 0 { Ok(()) } else { Err(errno_of(&io::Error::last_os_error())) }
}

pub fn errno_of(error: &io::Error) -> Errno {
    Errno::from_io_error(error).unwrap_or(Errno::IO)
}
