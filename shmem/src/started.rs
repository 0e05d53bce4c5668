//! What is known from `shmem_init` on, also after the end.

use std::ffi::c_int;
use std::sync::OnceLock;

pub static STARTED: OnceLock<Started> = OnceLock::new();

pub struct Started {
    pub pe: usize,
    pub pes: usize,
    pub thread_level: c_int,
    pub process: u32,
    /// Ends the job, if it is running.
    pub abort: fn(u8),
    /// Has later routines refused.
    pub withdraw: fn(),
}
