//! The opt-in that stops `malloc` from unmapping.
#![allow(unsafe_code)]

use standpipe_core::Error;

use crate::error::Result;

/// Stops glibc's `malloc` from giving memory back to the system. Call it before a second thread
/// starts; after that it may be called again.
///
/// Once it has succeeded, a block that is allocated later keeps its pages until the process ends,
/// even after `free`. So [`Pinnable::raw`](super::Pinnable::raw) needs no invalidation for it. That
/// includes `Vec` and `Box`, unless the program has a global allocator of its own.
///
/// It does not cover a block that was allocated earlier, or what `realloc` makes of one. It ends if
/// anything calls `malloc_trim`, changes the settings with `mallopt`, or unmaps or discards the
/// pages itself.
///
/// The heap then never shrinks, and all threads share one arena.
///
/// # Errors
/// It changes nothing and fails if `malloc` is not glibc's, or if another thread has an arena
/// already. `MALLOC_ARENA_MAX=1` in the environment prevents the latter.
pub fn keep_malloc_mapped() -> Result<()> {
    cfg_select! {
        target_env = "gnu" => glibc::keep_mapped(),
        _ => Err(NOT_GLIBC.into()),
    }
}

const NOT_GLIBC: Error = Error::InvalidSetup("only glibc's malloc can be kept from unmapping");

#[cfg(target_env = "gnu")]
mod glibc {
    use std::ffi::{CStr, c_int};
    use std::{io, ptr};

    use super::{Error, NOT_GLIBC, Result};
    use crate::error::JobError;

    const TOO_LATE: Error = Error::InvalidSetup(
        "malloc has a second arena, which can unmap: opt in before any thread starts, \
         or set MALLOC_ARENA_MAX=1",
    );

    const SETTINGS: [(c_int, c_int); 3] = [
        // Any arena but the first unmaps its empty heaps, and maps huge blocks apart, whatever the
        // other two settings say.
        (libc::M_ARENA_MAX, 1),
        (libc::M_MMAP_MAX, 0),
        (libc::M_TRIM_THRESHOLD, -1),
    ];

    pub fn keep_mapped() -> Result<()> {
        let report = report().map_err(JobError::system("read the state of malloc"))?;
        let arenas = report.matches("<heap nr=").count();
        if arenas > 1 {
            return Err(TOO_LATE.into());
        }
        // The report itself was allocated, so an empty arena means that malloc has been replaced.
        let is_in_use = arenas == 1 && !report.contains(r#"<system type="current" size="0"/>"#);
        // SAFETY: `mallopt` takes malloc's lock, and the settings bear only on later calls.
        let set = |(name, value)| unsafe { libc::mallopt(name, value) } == 1;
        if is_in_use && SETTINGS.into_iter().all(set) { Ok(()) } else { Err(NOT_GLIBC.into()) }
    }

    /// What `malloc_info` prints. No other call tells of the arenas.
    fn report() -> io::Result<String> {
        let (mut text, mut len) = (ptr::null_mut(), 0);
        // SAFETY: both variables outlive the stream. Closing it leaves null or a string from
        // malloc in `text`, which is ours to free.
        unsafe {
            let stream = libc::open_memstream(&raw mut text, &raw mut len);
            if stream.is_null() {
                return Err(io::Error::last_os_error());
            }
            let failed = libc::malloc_info(0, stream) | libc::fclose(stream) != 0 || text.is_null();
            let report = (!failed).then(|| CStr::from_ptr(text).to_string_lossy().into_owned());
            libc::free(text.cast());
            report.ok_or(io::ErrorKind::OutOfMemory.into())
        }
    }
}
