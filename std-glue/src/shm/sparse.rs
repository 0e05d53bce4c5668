//! Keeps `mlockall` and Valgrind from touching the unused pages of a large mapping.
//!
//! `mlockall` faults in each mapping from its start, and gives up at the first page that cannot be
//! had. So a sparse mapping starts with a guard page, which nothing uses. The mapping is locked all
//! the same, and each page stays from its first use. A guard serves only its own mapping, so the
//! flags of a part must never change: the kernel would split the mapping there.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::sync::OnceLock;
use std::{env, io};

use rustix::io::Errno;
use rustix::mm::{Advice, MlockFlags, MprotectFlags, madvise, mlock_with, mprotect, munlock};
use rustix::param::page_size;

/// Linux has it for private memory since 6.13, and for files since 6.15.
const MADV_GUARD_INSTALL: c_int = 102;

/// Makes the first page of a new mapping its guard, and gives the others this access. Allocates
/// nothing, so a forked child can call it.
///
/// # Safety
/// The range is a whole mapping without access, which the caller has just made.
pub unsafe fn open(start: *mut c_void, len: usize, access: MprotectFlags) -> io::Result<()> {
    // SAFETY: the mapping is the caller's, and has no contents yet.
    unsafe {
        // After `MCL_FUTURE` a new mapping is locked, and then refuses this advice and a guard.
        let is_locked = madvise(start, page_size(), Advice::LinuxDontNeed) == Err(Errno::INVAL);
        if is_locked {
            munlock(start, len)?;
        }
        // An older kernel has no guards. There, only a later `MCL_CURRENT` faults everything in.
        libc::madvise(start, page_size(), MADV_GUARD_INSTALL);
        // Before the lock, which older kernels fail on a mapping that has no access.
        mprotect(start, len, access)?;
        if is_locked {
            match mlock_with(start, len, MlockFlags::ONFAULT) {
                // Valgrind may lack the call.
                Ok(()) | Err(Errno::NOSYS) => {}
                Err(errno) => return Err(errno.into()),
            }
        }
    }
    Ok(())
}

/// The access to a sparse file. Valgrind's leak check reads every mapping that is both readable and
/// writable, which would fill the file's holes. Its processors can read whatever they can write.
pub fn file_access() -> MprotectFlags {
    static IS_UNDER_VALGRIND: OnceLock<bool> = OnceLock::new();
    let is_under_valgrind = IS_UNDER_VALGRIND.get_or_init(|| {
        let (preloaded, name) = (env::var_os("LD_PRELOAD").unwrap_or_default(), b"vgpreload_core");
        preloaded.as_bytes().windows(name.len()).any(|part| part == name)
    });
    if *is_under_valgrind {
        MprotectFlags::WRITE
    } else {
        MprotectFlags::READ | MprotectFlags::WRITE
    }
}
