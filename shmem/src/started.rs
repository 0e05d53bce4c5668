//! What is known from `shmem_init` on, also after the end.

use std::ffi::c_int;
use std::sync::{OnceLock, Weak};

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
