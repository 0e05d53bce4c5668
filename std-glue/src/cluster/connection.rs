//! Keeps a rank's connection to its launcher, until the rank finalizes it.
//!
//! A process has one connection, which MPI uses too, and which cannot be opened again. A launcher
//! takes an exit before the finalize for a failure. So a rank finalizes when its job is dropped if
//! the process has no MPI, and otherwise at exit.
#![allow(unsafe_code)]

use std::process;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};

use super::mpi::Mpi;
use super::pmi::Pmi;
use super::pmix::Pmix;

static CONNECTION: Mutex<Option<LauncherConnection>> = Mutex::new(None);
/// The process that has the connection. A forked child may find the lock taken for good.
/// Relaxed: the lock orders the rest.
static OWNER: AtomicU32 = AtomicU32::new(0);

/// MPICH finalizes in an exit handler, and a closed socket would kill it. Destructors run later.
#[used]
#[unsafe(link_section = ".fini_array")]
static FINALIZE_LAST: extern "C" fn() = finalize;

pub enum LauncherConnection {
    Pmi(Pmi),
    Pmix(Box<Pmix>),
}

/// A job's claim on the launcher's connection, which finalizes the connection when dropped.
pub struct LauncherGuard(());

impl LauncherConnection {
    /// Has an exit finalize before libpmix's destructors run. Call this before any progress thread
    /// starts, so that an exit stops those first: a finalize would leave their fetches unanswered.
    pub fn finalize_early_at_exit() {
        // SAFETY: the handler takes nothing.
        unsafe { libc::atexit(finalize) };
    }

    pub fn keep(self) -> LauncherGuard {
        *CONNECTION.lock().unwrap_or_else(PoisonError::into_inner) = Some(self);
        OWNER.store(process::id(), Relaxed);
        LauncherGuard(())
    }
}

impl LauncherGuard {
    pub fn finalize(&self) {
        finalize();
    }
}

impl Drop for LauncherGuard {
    fn drop(&mut self) {
        if OWNER.load(Relaxed) == process::id() && Mpi::find() == Mpi::Absent {
            finalize();
        }
    }
}

extern "C" fn finalize() {
    if OWNER.load(Relaxed) != process::id() {
        return;
    }
    // A second thread waits here for the first, which its exit would cut short.
    let mut connection = CONNECTION.lock().unwrap_or_else(PoisonError::into_inner);
    match connection.take() {
        // PMI-1 does not count its users. If MPI does not finalize, the launcher has to end the job.
        Some(LauncherConnection::Pmi(pmi)) if Mpi::find() != Mpi::Initialized => pmi.finalize(),
        Some(LauncherConnection::Pmix(pmix)) => pmix.finalize(),
        _ => {}
    }
    OWNER.store(0, Relaxed);
}
