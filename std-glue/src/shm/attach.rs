//! Cross-memory attach: copies between this process and another rank's, by the kernel.
//!
//! Containers and Yama often forbid it. The first refusal is remembered, and messages take over.
#![allow(unsafe_code)]

use std::os::unix::fs::MetadataExt;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::{fs, io, ptr};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, getpid, pidfd_open, test_kill_process};

/// A value of up to this size arrives whole, which the kernel's copy does not promise.
const LARGEST_VALUE: u64 = 8;

/// A process id means something only together with its namespace.
#[derive(Clone, Copy)]
pub struct Process {
    pub id: i32,
    /// Zero if it is not known.
    pub namespace: u64,
}

impl Process {
    pub fn own() -> Self {
        let namespace = fs::metadata("/proc/self/ns/pid").map_or(0, |link| link.ino());
        Self { id: getpid().as_raw_nonzero().get(), namespace }
    }

    /// Whether it has exited, reaped or not. It is in our namespace.
    pub fn has_exited(self) -> bool {
        let Some(id) = Pid::from_raw(self.id) else { return false };
        match pidfd_open(id, PidfdFlags::empty()) {
            Ok(process) => {
                let mut watched = [PollFd::new(&process, PollFlags::IN)];
                poll(&mut watched, Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
            }
            // The call may be forbidden, or short of a descriptor. Then only reaping shows.
            Err(_) => test_kill_process(id) == Err(Errno::SRCH),
        }
    }
}

pub type Call = unsafe extern "C" fn(
    libc::pid_t,
    *const libc::iovec,
    libc::c_ulong,
    *const libc::iovec,
    libc::c_ulong,
    libc::c_ulong,
) -> isize;

pub struct Attach {
    own: Process,
    /// Shorter transfers are quicker by messages.
    least: Option<u64>,
    /// For each rank. Relaxed: it only saves system calls.
    is_forbidden: Vec<AtomicBool>,
}

impl Attach {
    pub fn new(own: Process, ranks: usize, least: Option<u64>) -> Self {
        let least = least.map(|least| least.max(LARGEST_VALUE + 1));
        Self { own, least, is_forbidden: (0..ranks).map(|_| AtomicBool::default()).collect() }
    }

    pub fn can_name(&self, process: Process) -> bool {
        process.namespace != 0 && process.namespace == self.own.namespace
    }

    pub fn is_worth_trying(&self, rank: usize, len: u64) -> bool {
        self.least.is_some_and(|least| len >= least) && !self.is_forbidden[rank].load(Relaxed)
    }

    /// Says whether every byte was copied.
    ///
    /// # Safety
    /// Both ranges may be accessed in the direction of `call`.
    pub unsafe fn copy(
        &self,
        call: Call,
        (rank, process): (usize, Process),
        local: *mut [u8],
        remote: u64,
    ) -> bool {
        let (Ok(remote), mut done) = (usize::try_from(remote), 0) else { return false };
        // One call moves a little under 2 GiB at most.
        while done < local.len() {
            let part = |start: *mut u8| libc::iovec {
                iov_base: start.wrapping_add(done).cast(),
                iov_len: local.len() - done,
            };
            let (here, there) = (part(local.cast()), part(ptr::without_provenance_mut(remote)));
            // SAFETY: by the caller's promise.
            match unsafe { call(process.id, &here, 1, &there, 1, 0) } {
                copied @ 1.. => done += copied as usize,
                _ => {
                    // A fault is about this memory, such as a device's, and not about the rank.
                    let error = io::Error::last_os_error().raw_os_error();
                    if !matches!(error, Some(libc::EFAULT | libc::ENOMEM)) {
                        self.is_forbidden[rank].store(true, Relaxed);
                    }
                    return false;
                }
            }
        }
        true
    }
}
