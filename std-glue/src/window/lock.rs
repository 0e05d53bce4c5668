//! Keeps a second program off one side of a window.
//!
//! The locks belong to an open file (`F_OFD_SETLK`). A process's own locks would not refuse a second
//! open in that process, and would end when it closed any descriptor of the same device. But the
//! kernel names no holder of these locks, so a holder takes a second one, whose length is its
//! process id. All are read locks, which any file or folder can take, far past the file's bytes.
#![allow(unsafe_code)]

use std::fs::File;
use std::ops::Range;
use std::os::fd::{AsRawFd, RawFd};
use std::time::Duration;
use std::{io, mem, process, thread};

use super::memory::FileRange;
use crate::shm::{ForkGeneration, close_in_children, random, stop_closing};
use crate::{JobError, Result};

/// The size of each of four spaces of locks: each side's ranges, and then each side's process ids.
const SPACE: u64 = 1 << 60;
/// Linux has no process id this high.
const PIDS: u64 = 1 << 22;
/// Programs that open at the same moment all step back, for a random part of this time.
const BACK_OFF_MICROSECONDS: u64 = 1000;
const ATTEMPTS: usize = 100;

#[cfg(target_pointer_width = "64")]
const FCNTL: libc::c_long = libc::SYS_fcntl;
#[cfg(target_pointer_width = "32")]
const FCNTL: libc::c_long = libc::SYS_fcntl64;

/// One side of a window, until this is dropped or the process ends. A forked child does not hold it.
pub struct Lock {
    descriptor: RawFd,
    generation: ForkGeneration,
}

/// Whoever has one side of a window.
pub struct Holder {
    /// As its own namespace numbers it. There is none while the holder is still opening the window.
    pub pid: Option<u32>,
}

impl Lock {
    pub fn take(memory: &FileRange, rank: usize) -> Result<Self> {
        let failed = || JobError::system(format!("lock the window in {}", memory.title()));
        // A mapping keeps its open file, and so that file's locks, alive in forked children.
        let file = File::open(format!("/proc/self/fd/{}", memory.file().as_raw_fd()));
        let file = file.or_else(|_| memory.file().try_clone()).map_err(failed())?;
        let descriptor = close_in_children(file.try_clone().map_err(failed())?);
        let lock = Self { descriptor, generation: ForkGeneration::current() };
        match acquire(&file, &range_of(memory, rank)).map_err(failed())? {
            None => Ok(lock),
            Some(Holder { pid }) => {
                Err(JobError::WindowInUse { window: memory.title(), rank, pid })
            }
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        if !self.generation.is_inherited()
            && let Some(file) = stop_closing(self.descriptor)
        {
            // To close it is not enough while a program that is being spawned has a copy.
            let _ = set(&file, libc::F_UNLCK, &(SPACE..5 * SPACE));
        }
    }
}

/// Who has a side of the first `bytes` of this memory, if anybody does. It takes no lock.
pub fn holder_of(memory: &FileRange, rank: usize, bytes: u64) -> io::Result<Option<Holder>> {
    let start = range_of(memory, rank).start;
    holder(memory.file(), &(start..start + bytes))
}

fn range_of(memory: &FileRange, rank: usize) -> Range<u64> {
    let (place, space) = (memory.place(), (1 + rank as u64) * SPACE);
    let start = place.start.min(SPACE - 1);
    // An empty lock would mean one without an end.
    space + start..space + place.end.clamp(start + 1, SPACE)
}

/// Where the lock is that names the holder of a range which starts here.
fn pid_place(start: u64) -> u64 {
    (start / SPACE + 2) * SPACE + start / 64 % (SPACE / PIDS) * PIDS
}

/// Each program locks first and looks second, so no two succeed.
fn acquire(file: &File, range: &Range<u64>) -> io::Result<Option<Holder>> {
    for _ in 0..ATTEMPTS {
        set(file, libc::F_RDLCK, range)?;
        let Some(other) = holder(file, range)? else {
            let start = pid_place(range.start);
            set(file, libc::F_RDLCK, &(start..start + u64::from(process::id())))?;
            return Ok(None);
        };
        set(file, libc::F_UNLCK, range)?;
        if other.pid.is_some() {
            return Ok(Some(other));
        }
        thread::sleep(Duration::from_micros(random() % BACK_OFF_MICROSECONDS));
    }
    Ok(Some(Holder { pid: None }))
}

fn holder(file: &File, range: &Range<u64>) -> io::Result<Option<Holder>> {
    let Some(theirs) = lock_of_another(file, range)? else { return Ok(None) };
    let start = pid_place(theirs.start);
    let named = lock_of_another(file, &(start..start + 1))?.filter(|lock| lock.start == start);
    Ok(Some(Holder { pid: named.and_then(|lock| (lock.end - lock.start).try_into().ok()) }))
}

fn set(file: &File, kind: libc::c_int, range: &Range<u64>) -> io::Result<()> {
    fcntl(file, libc::F_OFD_SETLK, kind, range).map(drop)
}

/// One lock in this range that is not this open file's own.
fn lock_of_another(file: &File, range: &Range<u64>) -> io::Result<Option<Range<u64>>> {
    let found = fcntl(file, libc::F_OFD_GETLK, libc::F_WRLCK, range)?;
    let (start, len) = (found.l_start as u64, found.l_len as u64);
    Ok((libc::c_int::from(found.l_type) != libc::F_UNLCK).then_some(start..start + len))
}

fn fcntl(
    file: &File,
    command: libc::c_int,
    kind: libc::c_int,
    range: &Range<u64>,
) -> io::Result<libc::flock64> {
    // SAFETY: it is a struct of integers.
    let mut lock: libc::flock64 = unsafe { mem::zeroed() };
    (lock.l_type, lock.l_whence) = (kind as _, libc::SEEK_SET as _);
    (lock.l_start, lock.l_len) = (range.start as _, (range.end - range.start) as _);
    // SAFETY: both commands take this struct, with 64-bit offsets on any machine, and keep no pointer.
    match unsafe { libc::syscall(FCNTL, file.as_raw_fd(), command, &raw mut lock) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(lock),
    }
}
