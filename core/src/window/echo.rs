//! Finds out whether an agent without teams has run all of its host's requests.
//!
//! Credit cannot tell, as it comes back in batches. But requests run in order, and every agent
//! answers a request of the kind that is meant for refusals with a refusal, and runs no handler.

/// The tag of the echo request, and of its answer: a refusal of message 65,535 as unknown.
pub const ECHO: u32 = 0x0300_FFFF;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Echo {
    /// Some request has been sent since the last echo request.
    Due,
    /// An echo request is on its way, and is stale once another request has followed it.
    Awaited { is_stale: bool },
    /// Every request has run. This many more requests from the agent can be older than the answer.
    Answered { older_requests: usize },
}

impl Default for Echo {
    fn default() -> Self {
        Self::Answered { older_requests: 0 }
    }
}

impl Echo {
    pub fn note_request_sent(&mut self) {
        *self = match self {
            Self::Awaited { .. } => Self::Awaited { is_stale: true },
            _ => Self::Due,
        };
    }

    pub fn note_request_released(&mut self) {
        if let Self::Answered { older_requests } = self {
            *older_requests = older_requests.saturating_sub(1);
        }
    }

    /// Returns whether a reply with this tag is the awaited answer. A lane has `slots` frames.
    pub fn take_answer(&mut self, tag: u32, slots: usize) -> bool {
        *self = match (*self, tag) {
            (Self::Awaited { is_stale: true }, ECHO) => Self::Due,
            (Self::Awaited { is_stale: false }, ECHO) => Self::Answered { older_requests: slots },
            _ => return false,
        };
        true
    }
}
