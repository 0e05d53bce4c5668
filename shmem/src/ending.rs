//! How the process ends when the job does not finish: by an error, or by `shmem_global_exit`.
//!
//! A launcher may kill every PE as soon as one has exited. So first the caller of
//! `shmem_global_exit` runs its exit handlers, then every PE flushes its streams, and only then is
//! the job aborted.

use std::cell::Cell;
use std::ffi::c_int;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use crate::runtime::Runtime;
use crate::{output, started, watchdog};

/// How long the exit handlers of `shmem_global_exit` have. One may wait for a PE that never comes.
pub const HANDLER_TIME: Duration = Duration::from_secs(10);

/// This PE's own `shmem_global_exit`: its status, and the deadline of its handlers.
static EXIT: OnceLock<(u8, Instant)> = OnceLock::new();
/// Relaxed: it publishes nothing.
static IS_ABORTED: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// Whether this thread runs the program's exit handlers for `shmem_global_exit`.
    static IS_CALLER: Cell<bool> = const { Cell::new(false) };
}

unsafe extern "C" {
    /// Flushes every stream as `exit` does, without waiting for a thread that has one.
    fn fcloseall() -> c_int;
}

/// Whether this PE has called `shmem_global_exit`, and with what.
pub fn status() -> Option<u8> {
    EXIT.get().map(|&(status, _)| status)
}

pub fn are_handlers_overdue() -> bool {
    EXIT.get().is_some_and(|&(_, deadline)| Instant::now() >= deadline)
}

/// Whether this is a forked child, or is running exit handlers for `shmem_global_exit`. Clean-ups do
/// nothing there.
pub fn is_cut_off() -> bool {
    status().is_some() || started::is_forked_child()
}

/// Returns `true` to the first thread that calls it, which then exits and runs the exit handlers.
/// Anywhere else they would run beside threads that still use what they destroy, or inside the runtime.
pub fn claim_exit(status: u8) -> bool {
    let is_first = EXIT.set((status, Instant::now() + HANDLER_TIME)).is_ok();
    if is_first {
        IS_CALLER.set(true);
        Runtime::withdraw();
    }
    is_first
}

/// Ends the job without exit handlers. A forked child ends only itself.
pub fn end_job(status: u8) -> ! {
    if EXIT.get().is_some() && !IS_CALLER.get() && !started::is_forked_child() {
        wait_for_the_end();
    }
    // An error that follows from another PE's exit does not change the status.
    let status = self::status().or(output::announced_status()).unwrap_or(status);
    abort_job(status);
    exit_now(status)
}

/// Returns once the job has been aborted, or at once if this process has none.
pub fn abort_job(status: u8) {
    let Some(job) = started::job() else { return };
    if !watchdog::ask_to_abort(status) {
        job.abort(status);
    }
    while !IS_ABORTED.load(Relaxed) {
        thread::sleep(Duration::from_micros(200));
    }
}

/// The runtime calls it on each thread that hears of an abort.
pub fn end_process(status: u8) -> ! {
    started::job().inspect(|job| job.leave_launcher());
    IS_ABORTED.store(true, Relaxed);
    if let Some(&(_, deadline)) = EXIT.get().filter(|_| !IS_CALLER.get()) {
        // The caller ends the process, unless it is stuck.
        thread::sleep(deadline.saturating_duration_since(Instant::now()));
    }
    exit_now(status)
}

fn exit_now(status: u8) -> ! {
    static IS_EXITING: AtomicBool = AtomicBool::new(false);
    // Two threads that flushed at once could write a buffer twice. Relaxed: it guards no memory.
    if IS_EXITING.swap(true, Relaxed) {
        wait_for_the_end();
    }
    // SAFETY: nothing uses a stream after it, but a thread that is about to end.
    unsafe {
        fcloseall();
        libc::_exit(status.into())
    }
}

fn wait_for_the_end() -> ! {
    loop {
        thread::park();
    }
}
