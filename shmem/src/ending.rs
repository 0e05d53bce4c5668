//! How the process ends when the job does not finish: by an error, or by `shmem_global_exit`.

use std::cell::Cell;
use std::ffi::c_int;
use std::sync::OnceLock;
use std::{process, thread};

use crate::started::STARTED;

/// The status of this PE's own `shmem_global_exit`.
static STATUS: OnceLock<u8> = OnceLock::new();

#[derive(Clone, Copy, PartialEq, Eq)]
enum Part {
    Bystander,
    Caller,
    /// The caller, while the program's exit handlers run.
    Exiting,
}

thread_local! {
    static PART: Cell<Part> = const { Cell::new(Part::Bystander) };
}

unsafe extern "C" {
    /// Flushes every stream as `exit` does, without waiting for a thread that has one.
    fn fcloseall() -> c_int;
}

/// Whether this PE has called `shmem_global_exit`, and with what.
pub fn status() -> Option<u8> {
    STATUS.get().copied()
}

/// Whether this is a forked child, or is running exit handlers for `shmem_global_exit`. Clean-ups do
/// nothing there.
pub fn is_cut_off() -> bool {
    status().is_some() || STARTED.get().is_some_and(|it| it.process != process::id())
}

/// Only the caller of `shmem_global_exit` runs the program's exit handlers. Anywhere else they would
/// run beside threads that still use what they destroy, or inside the runtime.
pub fn end_process(status: u8) -> ! {
    match (PART.replace(Part::Exiting), STATUS.get()) {
        (Part::Bystander, Some(_)) => loop {
            thread::park();
        },
        // SAFETY: no other thread of this library calls it.
        (Part::Caller, _) => unsafe { libc::exit(status.into()) },
        // SAFETY: nothing uses a stream after it, but a thread that is about to end.
        _ => unsafe {
            fcloseall();
            libc::_exit(status.into())
        },
    }
}

/// A forked child ends only itself, and an exit handler's job has ended already.
pub fn end_job(status: u8) -> ! {
    let own = STARTED.get().filter(|it| it.process == process::id() && PART.get() != Part::Exiting);
    match own.and_then(|it| it.job.upgrade()) {
        Some(job) => job.abort(status),
        None => end_process(status),
    }
}

/// The first thread that calls it will run the program's exit handlers.
pub fn claim_exit(status: u8) {
    if STATUS.set(status).is_ok() {
        PART.set(Part::Caller);
    }
}
