//! What the C API has on Linux: a heap, threads, launchers and unwinding.

mod background;
mod failures;
mod start;

use standpipe::window::WindowJob;
use standpipe::{Client, Job};

pub(crate) use self::background::Sharing;
pub(crate) use self::failures::{LastFailure, contain_panics, with_contextless_failure};
use crate::client::sp_client;
use crate::failure::{Failure, Outcome};

pub(crate) type Table<T> = Box<[T]>;

pub(crate) enum Runtime {
    Job(Box<Job>),
    Window(Box<WindowJob>),
}

impl Runtime {
    pub(crate) fn client(&self) -> &Client<'static> {
        match self {
            Self::Job(job) => job,
            Self::Window(job) => job,
        }
    }

    pub(crate) fn link_status(&self) -> Outcome {
        match self {
            Self::Job(_) => Err(Failure::Invalid("the client has no window")),
            Self::Window(job) => Ok(job.status()?),
        }
    }

    fn into_client(self) -> *mut sp_client {
        fn table<T: Default>(len: usize) -> Table<T> {
            std::iter::repeat_with(T::default).take(len).collect()
        }
        let limits = self.client().limits();
        let (contexts, handlers) = (table(limits.contexts), table(limits.handlers));
        Box::into_raw(Box::new(sp_client { contexts, handlers, runtime: self }))
    }
}

/// # Safety
/// The client came from this module, and is not used again.
pub(crate) unsafe fn destroy(client: *mut sp_client) {
    // SAFETY: `into_client` boxed it.
    drop(unsafe { Box::from_raw(client) });
}
