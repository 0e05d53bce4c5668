//! How much shared memory the host can back. Past that, the kernel would answer with a signal.

use std::os::fd::BorrowedFd;

use rustix::process::{Resource, getrlimit};

use super::available::capacity;
use crate::{JobError, Result};

const LARGEST_DEFAULT_SEGMENT: u64 = if usize::BITS > 32 { 4 << 30 } else { 64 << 20 };

/// A rank's share of what the host can back, in whole MiB, up to a cap.
pub fn default_segment(ranks: usize) -> u64 {
    share_of(shareable(), ranks)
}

pub fn share_of(shareable: u64, ranks: usize) -> u64 {
    LARGEST_DEFAULT_SEGMENT.min((shareable / ranks as u64) >> 20 << 20)
}

/// What the segments on this host can have together.
pub fn shareable() -> u64 {
    // Half is left for the rings and for the program itself. A rank maps its own segment twice.
    let limits = [(Resource::As, 4), (Resource::Fsize, 2)]
        .map(|(limit, parts)| Some(getrlimit(limit).current? / parts));
    limits.into_iter().flatten().fold(capacity(), u64::min)
}

/// Refuses segments that could never all be filled.
pub fn check_capacity(bytes: u64) -> Result<()> {
    let most = capacity();
    if bytes > most {
        return Err(JobError::Memory { bytes, limit: "the memory of this host or cgroup", most });
    }
    Ok(())
}

/// Sets a file's size, without the SIGXFSZ that passing the limit would raise.
pub fn grow(file: BorrowedFd<'_>, bytes: u64) -> Result<()> {
    if let Some(most) = getrlimit(Resource::Fsize).current.filter(|&most| bytes > most) {
        return Err(JobError::Memory { bytes, limit: "the file size limit (ulimit -f)", most });
    }
    rustix::fs::ftruncate(file, bytes)
        .map_err(JobError::system(format_args!("size shared memory to {bytes} bytes")))
}
