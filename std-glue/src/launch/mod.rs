//! Starts the ranks of a job on this host and sees them to their end.
//!
//! One thread does it all in a `poll` loop, and installs no signal handler.
//! `docs/launcher.md` describes the behaviour.

mod cause;
mod cores;
mod file_limit;
mod output;
mod rank;
mod sink;
mod supervisor;
mod sys;

use std::ffi::OsString;
use std::io;

use rustix::io::Errno;

use crate::shm::Control;
use file_limit::FileLimit;
use output::Output;
use rank::Starter;
use supervisor::Supervisor;
use sys::Signals;

/// A program to run as the ranks of one job.
#[derive(Clone, Debug)]
pub struct Launch {
    /// Looked up in `PATH` unless it contains a slash.
    pub program: OsString,
    /// Given to every rank as they are.
    pub args: Vec<OsString>,
    /// How many ranks to start.
    pub ranks: usize,
    /// Which cores each rank may use.
    pub bind: Bind,
    /// Whether the other ranks run to their own end when one fails.
    pub keep_going: bool,
}

/// Which cores a rank may use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Bind {
    /// An equal share of the cores that the launcher may use.
    #[default]
    Share,
    /// All the cores that the launcher may use.
    None,
}

impl Launch {
    /// Runs the job to its end and returns its exit status.
    ///
    /// A rank's failure is a status, already explained on standard error. An error is the
    /// launcher's own, and is the caller's to print. Either way no rank is left running.
    ///
    /// Signals are blocked in the calling thread only. If another thread takes a fatal one,
    /// the ranks are killed with the process and get no grace period.
    pub fn supervise(&self, control: &Control) -> Result<u8, LaunchError> {
        let file_limit = FileLimit::raise_for(self.ranks)?;
        let signals = Signals::block()?;
        let mut output = Output::new()?;
        if self.keep_going {
            control.keep_going();
        }
        let starter = Starter::new(self, control, &signals, &file_limit)?;
        let ranks = (0..self.ranks)
            .map(|number| starter.start(number, &mut output))
            .collect::<Result<_, _>>()?;
        Ok(Supervisor::new(control, &signals, ranks, output, self.keep_going).run()?)
    }
}

/// Why the launcher could not run a job.
#[derive(Debug, thiserror::Error)]
pub enum LaunchError {
    /// A rank's process could not be started.
    #[error("cannot run {}: {error}", program.display())]
    Start {
        /// The program as it was named.
        program: OsString,
        /// What the system said.
        error: io::Error,
    },
    /// The launcher may not open enough files for this many ranks.
    #[error("{ranks} ranks need {needed} open files, but the hard limit is {limit} (ulimit -Hn)")]
    FileLimit {
        /// The size of the job.
        ranks: usize,
        /// The lowest limit that would do.
        needed: u64,
        /// The hard limit in force.
        limit: u64,
    },
    /// Some other system call failed.
    #[error("cannot supervise the job: {0}")]
    System(#[from] io::Error),
}

impl LaunchError {
    /// The status to exit with: as in a shell, 127 for a missing program and 126 for one
    /// that cannot be executed; otherwise 1.
    pub fn exit_status(&self) -> u8 {
        let Self::Start { error, .. } = self else {
            return 1;
        };
        match Errno::from_io_error(error) {
            Some(Errno::NOENT) => 127,
            Some(Errno::AGAIN | Errno::NOMEM | Errno::MFILE | Errno::NFILE) => 1,
            _ => 126,
        }
    }
}
