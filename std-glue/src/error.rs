//! What can go wrong in starting or running a job on Linux.

use std::{fmt, io};

use standpipe_core::port::HOST;
use standpipe_core::{Error, Failed};

use crate::advice::{self, Variable};

/// The result of starting a job. `?` turns an operation's [`Error`] into it too.
pub type Result<T, E = JobError> = std::result::Result<T, E>;

/// Why a job could not start, or did not end well. `Debug` prints the message, as `main` should.
#[derive(thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message explains its variant and fields")]
pub enum JobError {
    #[error(transparent)]
    Operation(#[from] Error),
    #[error("{name}={value:?}: {problem}")]
    Setting { name: String, value: String, problem: String },
    #[error("a job has 1 to {most} ranks, not {ranks} ranks")]
    Ranks { ranks: usize, most: usize },
    #[error("a host has 1 to {most} contexts in all, not {ranks} ranks of {contexts}")]
    Size { ranks: usize, contexts: usize, most: usize },
    #[error(
        "{bytes} bytes of shared memory are asked for, but {limit} is {most}{}",
 advice::names(&[Variable::Segment])
    )]
    Memory { bytes: u64, limit: &'static str, most: u64 },
    #[error("cannot join the job: {0}")]
    Join(String),
    #[error(
        "the window in {window} is in use: {} is its {}",
        pid.map_or("another process".into(), |pid| format!("process {pid}")),
        if *rank == HOST { "host" } else { "agent" }
    )]
    WindowInUse { window: String, rank: usize, pid: Option<u32> },
    #[error("{0}")]
    WindowUnreadable(String),
    #[error("rank {rank} aborted the job with status {status}")]
    Aborted { rank: usize, status: u8 },
    #[error("rank {rank} panicked: {message}")]
    Panicked { rank: usize, message: String },
    #[error("cannot {action}: {source}")]
    System { action: String, source: io::Error },
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl JobError {
    /// The error for a wait in start-up that has passed the join timeout.
    pub(crate) fn join_timed_out(problem: impl fmt::Display) -> Self {
        Self::Join(format!("{problem}{}", advice::names(&[Variable::JoinTimeout])))
    }

    /// The message, without the words that say that a join has failed.
    pub(crate) fn reason(&self) -> String {
        if let Self::Join(reason) = self { reason.clone() } else { self.to_string() }
    }

    pub(crate) fn system<E: Into<io::Error>>(action: impl fmt::Display) -> impl FnOnce(E) -> Self {
        move |source| Self::System { action: action.to_string(), source: source.into() }
    }
}

impl<B> From<Failed<B>> for JobError {
    fn from(failed: Failed<B>) -> Self {
        failed.error.into()
    }
}

impl fmt::Debug for JobError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}
