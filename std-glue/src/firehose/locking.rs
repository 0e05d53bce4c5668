//! The system calls that lock pages. They take any addresses, where rustix's ask for live memory.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::{io, ptr};

use rustix::io::{Errno, Result};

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

fn start(bytes: &Range<usize>) -> *mut c_void {
    ptr::without_provenance_mut(bytes.start)
}

fn checked(status: c_int) -> Result<()> {
    if status == 0 { Ok(()) } else { Err(errno_of(&io::Error::last_os_error())) }
}

pub fn errno_of(error: &io::Error) -> Errno {
    Errno::from_io_error(error).unwrap_or(Errno::IO)
}
