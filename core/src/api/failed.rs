//! The error of an operation that owns its buffer.

use core::fmt;

use crate::error::Error;

/// An operation that was refused or failed, with its buffer. `?` keeps just the error.
#[derive(thiserror::Error)]
#[error("{error}")]
#[non_exhaustive]
pub struct Failed<B> {
    /// What went wrong.
    pub error: Error,
    /// The buffer, which nothing touches any more. The buffer is missing only after
    /// [`Error::ForeignHandle`], when the operation goes on as if its handle had been dropped.
    pub buffer: Option<B>,
}

impl<B> Failed<B> {
    pub(super) const FOREIGN: Self = Self { error: Error::ForeignHandle, buffer: None };

    pub(super) fn new(error: Error, buffer: B) -> Self {
        Self { error, buffer: Some(buffer) }
    }
}

impl<B> fmt::Debug for Failed<B> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Failed").field("error", &self.error).finish_non_exhaustive()
    }
}

impl<B> From<Failed<B>> for Error {
    fn from(failed: Failed<B>) -> Self {
        failed.error
    }
}
