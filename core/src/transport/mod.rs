//! Carries opaque frames between endpoints, which it knows by number.

pub mod bell;
pub mod card;
#[allow(missing_docs, reason = "public only through `internal`")]
pub mod cells;
#[allow(missing_docs, reason = "public only through `internal`")]
pub mod channel;
pub mod link;
pub mod long_chunks;
pub mod platform;
pub mod pooled;
pub mod presence;
#[allow(missing_docs, reason = "mostly public only through `internal`")]
pub mod ring;
#[allow(missing_docs, reason = "public only through `internal`")]
pub mod rings;

/// Requests and replies travel apart, so that a flood of requests never holds up a reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    /// Frames that may be answered.
    Request,
    /// Answers, which always drain.
    Reply,
}

impl Lane {
    #[inline(always)]
    pub(crate) fn other(self) -> Self {
        if self == Self::Request { Self::Reply } else { Self::Request }
    }
}
