//! Why a job ends early, in words and as an exit status.

use std::fmt;

use rustix::io::Errno;
use rustix::process::Signal;

/// How a process ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum End {
    Exited(u8),
    Killed(i32),
}

/// The first thing that went wrong. Whatever follows is taken for its consequence.
#[derive(Clone, Copy)]
pub enum Cause {
    Failed { rank: usize, end: End },
    Aborted { rank: usize, status: u8 },
    Interrupted(Signal),
    OutputFailed(Errno),
}

impl Cause {
    pub fn exit_status(self) -> u8 {
        let for_signal = |signal: i32| (128 + signal) as u8;
        match self {
            Self::Failed { end, .. } => match end {
                End::Exited(status) => status,
                End::Killed(signal) => for_signal(signal),
            },
            Self::Aborted { status, .. } => status,
            Self::Interrupted(signal) => for_signal(signal.as_raw()),
            Self::OutputFailed(Errno::PIPE) => for_signal(libc::SIGPIPE),
            Self::OutputFailed(_) => 1,
        }
    }

    /// The rank whose last output comes before the report.
    pub fn culprit(self) -> Option<usize> {
        match self {
            Self::Failed { rank, .. } | Self::Aborted { rank, .. } => Some(rank),
            Self::Interrupted(_) | Self::OutputFailed(_) => None,
        }
    }

    /// What to tell the user, unless it was their own doing.
    pub fn report(self) -> Option<String> {
        Some(match self {
            Self::Failed { rank, end } => format!("rank {rank} {end}"),
            Self::Aborted { rank, status } => {
                format!("rank {rank} aborted the job with status {status}")
            }
            Self::Interrupted(_) | Self::OutputFailed(Errno::PIPE) => return None,
            Self::OutputFailed(error) => format!("cannot write the job's output: {error}"),
        })
    }
}

impl fmt::Display for End {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Exited(status) => write!(f, "exited with status {status}"),
            Self::Killed(signal) => {
                write!(f, "was killed by signal {signal}")?;
                signal_name(signal).map_or(Ok(()), |name| write!(f, " ({name})"))
            }
        }
    }
}

/// Names the signals that end a process. `sigabbrev_np` would, but only glibc has it.
fn signal_name(signal: i32) -> Option<&'static str> {
    macro_rules! name_among {
        ($($name:ident)*) => {
            match signal {
                $(libc::$name => Some(stringify!($name)),)*
                _ => None,
            }
        };
    }
    name_among! {
        SIGHUP SIGINT SIGQUIT SIGILL SIGTRAP SIGABRT SIGBUS SIGFPE SIGKILL SIGUSR1 SIGSEGV
        SIGUSR2 SIGPIPE SIGALRM SIGTERM SIGXCPU SIGXFSZ SIGVTALRM SIGPROF SIGIO SIGPWR SIGSYS
    }
}
