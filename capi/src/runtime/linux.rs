//! A job or a window, on the heap.

use standpipe::window::WindowJob;
use standpipe::{Client, Job};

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
}
