//! Warns when a job ends with messages that never ran.
//!
//! As each rank drops its job or exits, it adds what it has sent, less what it has run, to a sum in
//! its host's file. The last one to do so reads the total.
#![allow(unsafe_code)]

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use standpipe_core::Life;
use standpipe_core::port::Balance;

use crate::reports::say;
use crate::shm::{ForkGeneration, LinuxPlatform};

/// The balances of this process's ranks that have yet to be reported.
static PENDING: Mutex<Vec<Arc<RankBalance>>> = Mutex::new(Vec::new());

/// The lowest priority runs last: after exit handlers and other destructors, which may yet finish.
#[used]
#[unsafe(link_section = ".fini_array.00101")]
static AT_EXIT: extern "C" fn() = report_all;

struct RankBalance {
    balance: Balance<'static>,
    platform: Arc<LinuxPlatform>,
    fork_generation: ForkGeneration,
}

/// Reports a rank's balance when this guard is dropped, or else when the process exits.
pub struct UnrunCheck(Arc<RankBalance>);

impl UnrunCheck {
    /// The result has to be dropped before the storage of the balance's client.
    pub fn new(balance: Balance<'static>, platform: Arc<LinuxPlatform>) -> Self {
        let entry =
            Arc::new(RankBalance { balance, platform, fork_generation: ForkGeneration::current() });
        pending().push(entry.clone());
        Self(entry)
    }
}

impl Drop for UnrunCheck {
    fn drop(&mut self) {
        // In a forked child, the lock may belong to a thread that the child does not have.
        if !self.0.fork_generation.is_inherited() {
            pending()
                .extract_if(.., |entry| Arc::ptr_eq(entry, &self.0))
                .for_each(|it| it.report());
        }
    }
}

fn pending() -> MutexGuard<'static, Vec<Arc<RankBalance>>> {
    PENDING.lock().unwrap_or_else(PoisonError::into_inner)
}

extern "C" fn report_all() {
    if let Ok(mut pending) = PENDING.try_lock() {
        pending
            .drain(..)
            .filter(|it| !it.fork_generation.is_inherited())
            .for_each(|it| it.report());
    }
}

impl RankBalance {
    fn report(&self) {
        let (control, rank) = (self.platform.control(), self.platform.setup().rank);
        if control.aborted().is_some() {
            return;
        }
        if !control.has_every_rank() {
            // No total spans hosts.
            if control.life(rank) != Life::Finished {
                say(
                    None,
                    format_args!("rank {rank} left without `finish`: messages may not have run"),
                );
            }
        } else if let Some(unrun @ 1..) = control.add_balance(self.balance.get()) {
            say(None, format_args!("the job ended while {unrun} of its messages had yet to run"));
        }
    }
}
