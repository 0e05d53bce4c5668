//! Has the kernel kill a rank's process group when the launcher dies.
//!
//! When one end of a pipe closes for the last time, the kernel signals the owner of the other
//! end, if that is in `O_ASYNC` mode. The owner may be a process group and the signal may be
//! `SIGKILL` (see `F_SETOWN` and `F_SETSIG` in fcntl(2)). The launcher holds both ends, armed
//! alike, so it does not matter which closes first. There is no watchdog process that could be
//! killed along with the launcher, and the rank has no descriptor to keep open.
//!
//! Start-up has no gap: a child holds copies of both ends from `fork` to `exec`, and ties
//! itself in between. If the launcher is dead by then, `exec` does the last close.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{OFlags, fcntl_setfl};
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::getpid;

use super::kill_group_on_io;

/// Kills the tied process group once it is closed, by a drop or by the holder's death.
pub struct Lifeline([OwnedFd; 2]);

impl Lifeline {
    pub fn new() -> io::Result<Self> {
        Ok(Self(pipe_with(PipeFlags::CLOEXEC)?.into()))
    }

    /// Ties the group that the calling process leads. Async-signal-safe.
    pub fn tie_own_group(&self) -> io::Result<()> {
        for end in &self.0 {
            kill_group_on_io(end.as_fd(), getpid())?;
            fcntl_setfl(end, OFlags::ASYNC)?;
        }
        Ok(())
    }
}
