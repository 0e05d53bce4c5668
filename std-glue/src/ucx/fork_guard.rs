//! Keeps the progress threads out of UCX while the process forks, and once it exits.
//!
//! A child would inherit the threads' locks without the threads, and an exit runs UCX's
//! destructors.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::sync::{Once, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

static IS_OPEN: RwLock<bool> = RwLock::new(true);

thread_local! {
    /// The write lock, held across a fork. `ManuallyDrop`, as a thread-local's destructor would
    /// allocate.
    static HELD: Cell<Option<ManuallyDrop<RwLockWriteGuard<'static, bool>>>> =
        const { Cell::new(None) };
}

/// Installs the fork and exit handlers. UCX has been loaded by now, so the exit handler runs before
/// its destructors.
pub fn install() {
    static INSTALL: Once = Once::new();
    // SAFETY: the C library forgets the handlers if this library is unloaded.
    INSTALL.call_once(|| unsafe {
        libc::pthread_atfork(Some(before_fork), Some(after_fork), Some(after_fork));
        libc::atexit(at_exit);
    });
}

/// Holds off forks and the exit until the guard is dropped. `None` means that the process is exiting.
pub fn enter() -> Option<RwLockReadGuard<'static, bool>> {
    Some(IS_OPEN.read().unwrap_or_else(PoisonError::into_inner)).filter(|is_open| **is_open)
}

fn exclude_threads() -> RwLockWriteGuard<'static, bool> {
    IS_OPEN.write().unwrap_or_else(PoisonError::into_inner)
}

extern "C" fn before_fork() {
    HELD.set(Some(ManuallyDrop::new(exclude_threads())));
}

extern "C" fn after_fork() {
    drop(HELD.take().map(ManuallyDrop::into_inner));
}

extern "C" fn at_exit() {
    *exclude_threads() = false;
}
