//! What the launcher needs and neither std nor rustix offers safely: signal masks, signal-driven
//! I/O, and the code that runs between `fork` and `exec`.

#![allow(unsafe_code)]

mod lifeline;

use std::ffi::c_int;
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::Arc;
use std::{io, mem, ptr};

use rustix::process::{
    PTracer, Pid, Resource, Rlimit, Signal, getppid, set_parent_process_death_signal, set_ptracer,
    setpgid, setrlimit,
};
use rustix::thread::{CpuSet, sched_setaffinity};

pub use self::lifeline::Lifeline;

/// From `asm-generic/fcntl.h`; the libc crate lacks it.
const F_SETSIG: c_int = 10;

/// `SIGPIPE` is here only so that a closed output is an error and not the launcher's death.
const WATCHED: [c_int; 6] =
    [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM, libc::SIGTSTP, libc::SIGPIPE];

/// Turns this thread's signals into input on a descriptor, until dropped.
pub struct Signals {
    descriptor: OwnedFd,
    watched: Vec<c_int>,
    original_mask: libc::sigset_t,
    sigchld_was_ignored: bool,
}

impl Signals {
    pub fn block() -> io::Result<Self> {
        // A blocked signal is queued even if it is ignored, which would defeat `nohup`.
        let mut watched = WATCHED.to_vec();
        watched.retain(|&signal| signal != libc::SIGHUP || !is_ignored(signal));
        let set = signal_set(&watched);
        // SAFETY: `set` is initialised, and the descriptor is new, so nothing else owns it.
        let descriptor = unsafe {
            let flags = libc::SFD_CLOEXEC | libc::SFD_NONBLOCK;
            OwnedFd::from_raw_fd(check(libc::signalfd(-1, &set, flags))?)
        };
        // While `SIGCHLD` is ignored, the kernel throws exit statuses away.
        let sigchld_was_ignored = is_ignored(libc::SIGCHLD);
        if sigchld_was_ignored {
            set_ignored(libc::SIGCHLD, false);
        }
        Ok(Self {
            descriptor,
            watched,
            original_mask: change_mask(libc::SIG_BLOCK, &set),
            sigchld_was_ignored,
        })
    }

    /// Takes a pending signal, without waiting.
    pub fn take(&self) -> Option<Signal> {
        let mut record = [0; size_of::<libc::signalfd_siginfo>()];
        rustix::io::read(&self.descriptor, &mut record).ok()?;
        // The record begins with the signal's number.
        Signal::from_named_raw(i32::from_ne_bytes(*record.first_chunk()?))
    }

    /// Stops this process as Ctrl-Z would have, and returns once it is continued.
    pub fn suspend(&self) {
        let mask = change_mask(libc::SIG_UNBLOCK, &signal_set(&[libc::SIGTSTP]));
        // SAFETY: `raise` takes no pointer.
        unsafe { libc::raise(libc::SIGTSTP) };
        change_mask(libc::SIG_SETMASK, &mask);
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        // Pending signals came too late for the job; unblocked, they would replace its status.
        while self.take().is_some() {}
        change_mask(libc::SIG_SETMASK, &self.original_mask);
        if self.sigchld_was_ignored {
            set_ignored(libc::SIGCHLD, true);
        }
    }
}

/// What a rank's process does to itself before it becomes the program.
pub struct ChildSetup {
    pub lifeline: Arc<Lifeline>,
    /// The launcher's controlling terminal, which the rank gives up.
    pub terminal: Option<Arc<File>>,
    /// The job's file, which stays open across `exec`.
    pub job_descriptor: RawFd,
    pub cores: Option<CpuSet>,
    pub file_limit: Rlimit,
}

impl ChildSetup {
    pub fn spawn(self, mut command: Command, signals: &Signals) -> io::Result<Child> {
        let (watched, mask) = (signals.watched.clone(), signals.original_mask);
        // SAFETY: the closure makes system calls only. It neither allocates nor locks, so it is
        // sound in the child of a process that has other threads.
        unsafe { command.pre_exec(move || self.apply(&watched, &mask)) };
        command.spawn()
    }

    fn apply(&self, watched: &[c_int], mask: &libc::sigset_t) -> io::Result<()> {
        // Out of the launcher's group, the rank gets Ctrl-C from the launcher alone.
        setpgid(None, None)?;
        self.lifeline.tie_own_group()?;
        // Covers a rank that moves to another group.
        set_parent_process_death_signal(Some(Signal::KILL))?;
        // Under Yama, this lets the launcher's other ranks attach. Without Yama the call fails.
        let _ = getppid().map(|launcher| set_ptracer(PTracer::ProcessID(launcher)));
        if let Some(terminal) = &self.terminal {
            // A background group is stopped for reading a terminal only if that is its
            // controlling one. This fails after a hang-up, which has had the same effect.
            // SAFETY: `TIOCNOTTY` takes no argument.
            unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCNOTTY) };
        }
        // SAFETY: `F_SETFD` takes an integer, and changes only this child's descriptor table.
        check(unsafe { libc::fcntl(self.job_descriptor, libc::F_SETFD, 0) })?;
        if let Some(cores) = &self.cores {
            sched_setaffinity(None, cores)?;
        }
        setrlimit(Resource::Nofile, self.file_limit)?;
        for &signal in watched {
            // Ignoring discards a copy that came while still in the launcher's group.
            set_ignored(signal, true);
            set_ignored(signal, false);
        }
        change_mask(libc::SIG_SETMASK, mask);
        Ok(())
    }
}

/// Makes signal-driven I/O on `file` send `SIGKILL` to `group`. Async-signal-safe.
fn kill_group_on_io(file: BorrowedFd<'_>, group: Pid) -> io::Result<()> {
    // SAFETY: both commands take an integer, and `file` is open.
    unsafe {
        check(libc::fcntl(file.as_raw_fd(), F_SETSIG, libc::SIGKILL))?;
        let owner = -group.as_raw_pid();
        check(libc::fcntl(file.as_raw_fd(), libc::F_SETOWN, owner))?;
    }
    Ok(())
}

fn signal_set(signals: &[c_int]) -> libc::sigset_t {
    // SAFETY: a `sigset_t` is plain integers, and each call gets a valid pointer to it.
    unsafe {
        let mut set = mem::zeroed();
        libc::sigemptyset(&mut set);
        for &signal in signals {
            libc::sigaddset(&mut set, signal);
        }
        set
    }
}

/// Returns the thread's previous mask.
fn change_mask(how: c_int, set: &libc::sigset_t) -> libc::sigset_t {
    let mut previous = signal_set(&[]);
    // SAFETY: both pointers come from references.
    unsafe { libc::pthread_sigmask(how, set, &mut previous) };
    previous
}

fn is_ignored(signal: c_int) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only reads.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

fn set_ignored(signal: c_int, ignored: bool) {
    let action = if ignored { libc::SIG_IGN } else { libc::SIG_DFL };
    // SAFETY: neither action runs any code of ours.
    unsafe { libc::signal(signal, action) };
}

fn check(result: c_int) -> io::Result<c_int> {
    match result {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(result),
    }
}
