//! One rank's process: starting it, signalling it and learning how it ended.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use rustix::process::{
    Pid, PidfdFlags, Signal, WaitId, WaitIdOptions, kill_process_group, pidfd_open, waitid,
};

use super::cause::End;
use super::cores::Cores;
use super::file_limit::FileLimit;
use super::output::{Output, Stream};
use super::sys::{ChildSetup, Lifeline, Signals};
use super::{Bind, Launch, LaunchError};
use crate::settings;
use crate::shm::Control;

const UCX_MEMORY_HOOKS: &str = "UCX_MEM_EVENTS";

/// What all the ranks of a job start from.
pub struct Starter<'a> {
    launch: &'a Launch,
    control: &'a Control,
    signals: &'a Signals,
    file_limit: &'a FileLimit,
    cores: Option<Cores>,
    terminal: Option<Arc<File>>,
}

impl<'a> Starter<'a> {
    pub fn new(
        launch: &'a Launch,
        control: &'a Control,
        signals: &'a Signals,
        file_limit: &'a FileLimit,
    ) -> io::Result<Self> {
        Ok(Self {
            launch,
            control,
            signals,
            file_limit,
            cores: match launch.bind {
                Bind::Share => Some(Cores::allowed()?),
                Bind::None => None,
            },
            terminal: File::open("/dev/tty").ok().map(Arc::new),
        })
    }

    pub fn start(&self, number: usize, output: &mut Output) -> Result<Rank, LaunchError> {
        let launch = self.launch;
        let job_descriptor = self.control.descriptor().as_raw_fd();
        let mut command = Command::new(&launch.program);
        command
            .args(&launch.args)
            .env(settings::RANK, number.to_string())
            .env(settings::SIZE, launch.ranks.to_string())
            .env(settings::JOB_FD, job_descriptor.to_string())
            .stdout(output.pipe_for(number, Stream::Stdout)?)
            .stderr(output.pipe_for(number, Stream::Stderr)?);
        // UCX reads this as it is loaded. Its hooks serve only its own cache, which is off.
        if std::env::var_os(UCX_MEMORY_HOOKS).is_none() {
            command.env(UCX_MEMORY_HOOKS, "n");
        }
        if number != 0 {
            command.stdin(Stdio::null());
        }

        let lifeline = Arc::new(Lifeline::new()?);
        let cores = self.cores.as_ref();
        let setup = ChildSetup {
            lifeline: Arc::clone(&lifeline),
            terminal: self.terminal.clone(),
            job_descriptor,
            cores: cores.map(|cores| cores.set_for(number, launch.ranks)),
            file_limit: self.file_limit.original,
        };
        let child = setup.spawn(command, self.signals).map_err(|error| {
            let program = launch.program.clone();
            LaunchError::Start { program, error }
        })?;

        let mut rank = Rank { child, pidfd: None, _lifeline: lifeline };
        let pidfd = pidfd_open(rank.pid(), PidfdFlags::empty()).map_err(io::Error::from)?;
        rank.pidfd = Some(pidfd);
        Ok(rank)
    }
}

/// A process that leads a group of its own, which a drop kills.
///
/// The process is reaped only then, so that its number cannot pass to a stranger whom we might
/// signal.
pub struct Rank {
    child: Child,
    /// Open until the end has been collected. Unlike `SIGCHLD`, no other thread can take it.
    pidfd: Option<OwnedFd>,
    _lifeline: Arc<Lifeline>,
}

impl Rank {
    pub fn has_ended(&self) -> bool {
        self.pidfd.is_none()
    }

    /// A descriptor that becomes readable when the process has ended, and [`Self::collect_end`]
    /// will not block.
    pub fn exit_fd(&self) -> Option<BorrowedFd<'_>> {
        self.pidfd.as_ref().map(AsFd::as_fd)
    }

    pub fn collect_end(&mut self) -> io::Result<End> {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        let status = waitid(WaitId::Pid(self.pid()), options)?;
        self.pidfd = None;
        status
            .and_then(|status| {
                let exited = status.exit_status().map(|code| End::Exited(code as u8));
                exited.or(status.terminating_signal().map(End::Killed))
            })
            .ok_or_else(|| io::Error::other("a rank ended without a status"))
    }

    /// Signals the rank and whatever it has started.
    pub fn signal(&self, signal: Signal) {
        // This fails only if the group holds nobody whom we may signal.
        let _ = kill_process_group(self.pid(), signal);
    }

    pub fn kill(&mut self) {
        self.signal(Signal::KILL);
        // The rank may have left its group.
        let _ = self.child.kill();
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }
}

impl Drop for Rank {
    fn drop(&mut self) {
        self.kill();
        let _ = self.child.wait();
    }
}
