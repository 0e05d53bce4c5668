//! What is known from `shmem_init` on, also after the end.

use std::ffi::c_int;
use std::process;
use std::sync::{Arc, OnceLock, Weak};

use standpipe::Job;

pub static STARTED: OnceLock<Started> = OnceLock::new();

pub struct Started {
    pub pe: usize,
    pub pes: usize,
    pub thread_level: c_int,
    pub process: u32,
    /// It is gone after the end.
    pub job: Weak<Job>,
}

pub fn is_forked_child() -> bool {
    STARTED.get().is_some_and(|it| it.process != process::id())
}

/// The job, while this process is one of its PEs.
pub fn job() -> Option<Arc<Job>> {
    STARTED.get().filter(|_| !is_forked_child())?.job.upgrade()
}
