//! Why a call failed, kept until `sp_last_error` asks.

#[cfg(target_os = "none")]
mod firmware;
#[cfg(target_os = "linux")]
mod linux;

use core::fmt::{self, Write};

use standpipe_core::{Error, Failed};

#[cfg(target_os = "none")]
pub(crate) use self::firmware::{LastFailure, contain_panics, with_contextless_failure};
#[cfg(target_os = "linux")]
pub(crate) use self::linux::{LastFailure, contain_panics, with_contextless_failure};
use crate::status::*;

pub(crate) type Outcome<T = ()> = Result<T, Failure>;

#[derive(Clone)]
pub(crate) enum Failure {
    Operation(Error),
    /// With the argument's name.
    Null(&'static str),
    /// Likewise.
    BadArray(&'static str),
    Invalid(&'static str),
    Busy,
    /// These two carry no text, so that the smallest firmware links none.
    CoherentAgent,
    Frame,
    NotPinned,
    #[cfg(target_os = "linux")]
    Described(sp_status, String),
}

impl Failure {
    pub(crate) fn status(&self) -> sp_status {
        match self {
            Self::Operation(error) => status_of(*error).into(),
            Self::Null(_) => SP_NULL,
            Self::BadArray(_) | Self::Invalid(_) | Self::CoherentAgent | Self::Frame => SP_INVALID,
            Self::Busy => SP_BUSY,
            Self::NotPinned => SP_NOT_PINNED,
            #[cfg(target_os = "linux")]
            Self::Described(status, _) => *status,
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Operation(error) => error.fmt(formatter),
            Self::Null(name) => write!(formatter, "`{name}` is null"),
            Self::BadArray(name) => write!(
                formatter,
                "`{name}` is not aligned for its type, or does not fit the address space"
            ),
            Self::Invalid(problem) => formatter.write_str(problem),
            Self::Busy => formatter.write_str(
                "the context is inside another call: a handler has to use its token instead",
            ),
            Self::CoherentAgent => formatter
                .write_str("SP_COHERENT_AGENT rules out `clean`, `invalidate` and `heartbeat_ms`"),
            Self::Frame => formatter
                .write_str("`frame` has fewer words than SP_AGENT_FRAME_WORDS, or is not aligned"),
            Self::NotPinned => formatter.write_str("the range is not pinned"),
            #[cfg(target_os = "linux")]
            Self::Described(_, text) => formatter.write_str(text),
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Operation(error)
    }
}

impl<B> From<Failed<B>> for Failure {
    fn from(failed: Failed<B>) -> Self {
        failed.error.into()
    }
}

/// Runs the body of a call that has no context.
pub(crate) fn call(body: impl FnOnce() -> Outcome) -> sp_status {
    call_noting(None, body)
}

/// Runs the body of a call, and keeps its failure in `record`, or with those that have no context.
#[cfg_attr(target_os = "linux", inline(always))]
pub(crate) fn call_noting(
    record: Option<&LastFailure>,
    body: impl FnOnce() -> Outcome,
) -> sp_status {
    contain_panics(
        record,
        #[cfg_attr(target_os = "linux", inline(always))]
        || body().map_or_else(|failure| note(record, failure), |()| SP_OK),
    )
}

#[cold]
fn note(record: Option<&LastFailure>, failure: Failure) -> sp_status {
    let status = failure.status();
    match record {
        Some(record) => record.set(failure),
        None => with_contextless_failure(|record| record.set(failure)),
    }
    status
}

/// Writes as much as fits, leaves room for a terminator, and counts it all.
pub(crate) struct Text<'a> {
    room: &'a mut [u8],
    len: usize,
}

impl<'a> Text<'a> {
    /// Gives the length of the whole text, as `snprintf` does.
    pub(crate) fn print(room: &'a mut [u8], text: impl fmt::Display) -> usize {
        let mut this = Self { room, len: 0 };
        // Neither this writer nor any message fails.
        let _ = write!(this, "{text}");
        if let Some(last) = this.room.len().checked_sub(1) {
            this.room[this.len.min(last)] = 0;
        }
        this.len
    }
}

impl Write for Text<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.room.iter_mut().skip(self.len).zip(text.bytes()).for_each(|(to, byte)| *to = byte);
        self.len += text.len();
        Ok(())
    }
}
