//! What a client runs on.

#[cfg(target_os = "linux")]
use standpipe::{Job, window::WindowJob};
use standpipe_core::Client;

use crate::failure::Outcome;
use crate::window::PlacedClient;

#[allow(clippy::large_enum_variant, reason = "storage from C has no boxes")]
pub(crate) enum Runtime {
    #[cfg(target_os = "linux")]
    Job(Box<Job>),
    #[cfg(target_os = "linux")]
    WindowJob(Box<WindowJob>),
    /// In storage from C.
    Placed(PlacedClient),
}

impl Runtime {
    pub(crate) fn client(&self) -> &Client<'static> {
        match self {
            #[cfg(target_os = "linux")]
            Self::Job(job) => job,
            #[cfg(target_os = "linux")]
            Self::WindowJob(job) => job,
            Self::Placed(placed) => &placed.client,
        }
    }

    pub(crate) fn link_status(&self) -> Outcome {
        match self {
            #[cfg(target_os = "linux")]
            Self::Job(_) => Err(crate::failure::Failure::Invalid("the client has no window")),
            #[cfg(target_os = "linux")]
            Self::WindowJob(job) => Ok(job.status()?),
            Self::Placed(placed) => Ok(placed.window.status()?),
        }
    }
}
