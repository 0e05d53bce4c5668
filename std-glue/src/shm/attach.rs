//! Cross-memory attach: copies between this process and another rank's, by the kernel.
//!
//! Containers and Yama often forbid it. The first refusal is remembered, and messages take over.
//!
//! The calls name a process by its id, which can pass to another program before the job hears of
//! the rank's end. So each call first touches the rank's *canary*: a page at a random address,
//! where another program is all but sure to have none.
#![allow(unsafe_code)]

use std::os::unix::fs::MetadataExt;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::{fs, io, ptr};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, getpid, pidfd_open, test_kill_process};

use super::Mapping;

/// A value of up to this size arrives whole, which the kernel's copy does not promise.
const LARGEST_VALUE: u64 = 8;

/// A process id means something only together with its namespace.
#[derive(Clone, Copy, Default)]
pub struct Process {
    pub id: i32,
    /// The inode of the process's pid namespace, or zero if that is not known.
    pub namespace: u64,
    pub canary: u64,
}

impl Process {
    fn own(canary: &Mapping) -> Self {
        let namespace = own_namespace();
        let canary = canary.at(0).addr().get() as u64;
        Self { id: getpid().as_raw_nonzero().get(), namespace, canary }
    }

    pub fn is_in_our_namespace(self) -> bool {
        self.namespace != 0 && self.namespace == own_namespace()
    }

    /// Whether the process has exited, reaped or not. The process must be in our pid namespace.
    pub fn has_exited(self) -> bool {
        let Some(id) = Pid::from_raw(self.id) else { return false };
        match pidfd_open(id, PidfdFlags::empty()) {
            Ok(process) => {
                let mut watched = [PollFd::new(&process, PollFlags::IN)];
                poll(&mut watched, Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
            }
            // `pidfd_open` may be forbidden, or short of a descriptor. Then only reaping shows.
            Err(_) => test_kill_process(id) == Err(Errno::SRCH),
        }
    }
}

fn own_namespace() -> u64 {
    fs::metadata("/proc/self/ns/pid").map_or(0, |link| link.ino())
}

pub type VmCopy = unsafe extern "C" fn(
    libc::pid_t,
    *const libc::iovec,
    libc::c_ulong,
    *const libc::iovec,
    libc::c_ulong,
    libc::c_ulong,
) -> isize;

pub struct Attach {
    own: Process,
    _canary: Mapping,
    /// The least bytes for which attach is tried. Shorter transfers are quicker by messages.
    least: Option<u64>,
    /// Whether the kernel has refused access to each local rank. Relaxed: the flags only save
    /// system calls.
    is_forbidden: Vec<AtomicBool>,
}

impl Attach {
    pub fn new(local_ranks: usize, least: Option<u64>) -> io::Result<Self> {
        let canary = Mapping::private_at_random(1)?;
        let least = least.map(|least| least.max(LARGEST_VALUE + 1));
        let is_forbidden = (0..local_ranks).map(|_| AtomicBool::default()).collect();
        Ok(Self { own: Process::own(&canary), _canary: canary, least, is_forbidden })
    }

    pub fn own(&self) -> Process {
        self.own
    }

    pub fn can_name(&self, process: Process) -> bool {
        process.namespace != 0 && process.namespace == self.own.namespace
    }

    pub fn is_worth_trying(&self, index: usize, len: u64) -> bool {
        self.least.is_some_and(|least| len >= least) && !self.is_forbidden[index].load(Relaxed)
    }

    /// Copies between `local` and the address `remote` of the local rank with that index. Returns
    /// `true` if every byte was copied.
    ///
    /// # Safety
    /// Both ranges may be accessed in the direction of `call`.
    pub unsafe fn copy(
        &self,
        call: VmCopy,
        (index, process): (usize, Process),
        local: *mut [u8],
        remote: u64,
    ) -> bool {
        let (Ok(remote), Ok(canary)) = (usize::try_from(remote), usize::try_from(process.canary))
        else {
            return false;
        };
        let (mut done, mut scrap) = (0, 0_u8);
        // One call moves a little under 2 GiB at most.
        while done < local.len() {
            // The kernel goes in order, and stops at the first fault.
            let parts = |byte: *mut u8, start: *mut u8| {
                [(byte, 1), (start.wrapping_add(done), local.len() - done)]
                    .map(|(start, iov_len)| libc::iovec { iov_base: start.cast(), iov_len })
            };
            let here = parts(&raw mut scrap, local.cast());
            let there =
                parts(ptr::without_provenance_mut(canary), ptr::without_provenance_mut(remote));
            // SAFETY: by the caller's promise, and nothing uses a canary's contents.
            match unsafe { call(process.id, here.as_ptr(), 2, there.as_ptr(), 2, 0) } {
                copied @ 2.. => done += copied as usize - 1,
                // The fault is about this memory, such as a device's, and not about the rank.
                1 => return false,
                _ => {
                    if io::Error::last_os_error().raw_os_error() != Some(libc::ENOMEM) {
                        self.is_forbidden[index].store(true, Relaxed);
                    }
                    return false;
                }
            }
        }
        true
    }
}
