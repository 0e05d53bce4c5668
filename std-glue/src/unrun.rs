//! Says so when a job ends with messages that never ran.
//!
//! As each rank drops its job or exits, it adds what it has sent, less what it has run, to a sum in
//! its host's file. The last one to do so reads the total.
#![allow(unsafe_code)]

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use standpipe_core::Life;
use standpipe_core::internal::Balance;

use crate::reports::say;
use crate::shm::{Birthplace, Host};

/// Those that have yet to be settled.
static OPEN: Mutex<Vec<Arc<Books>>> = Mutex::new(Vec::new());

/// The lowest priority runs last: after exit handlers and other destructors, which may yet finish.
#[used]
#[unsafe(link_section = ".fini_array.00101")]
static AT_EXIT: extern "C" fn() = settle_all;

struct Books {
    balance: Balance<'static>,
    host: Arc<Host>,
    birthplace: Birthplace,
}

/// Settles a rank's books when it is dropped, or else when the process exits.
pub struct Account(Arc<Books>);

impl Account {
    /// It has to be dropped before the storage of the balance's client.
    pub fn open(balance: Balance<'static>, host: Arc<Host>) -> Self {
        let books = Arc::new(Books { balance, host, birthplace: Birthplace::here() });
        open().push(books.clone());
        Self(books)
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        // In a forked child, the lock may belong to a thread that the child does not have.
        if !self.0.birthplace.is_an_ancestor() {
            open().extract_if(.., |books| Arc::ptr_eq(books, &self.0)).for_each(|it| it.settle());
        }
    }
}

fn open() -> MutexGuard<'static, Vec<Arc<Books>>> {
    OPEN.lock().unwrap_or_else(PoisonError::into_inner)
}

extern "C" fn settle_all() {
    if let Ok(mut open) = OPEN.try_lock() {
        open.drain(..).filter(|it| !it.birthplace.is_an_ancestor()).for_each(|it| it.settle());
    }
}

impl Books {
    fn settle(&self) {
        let (control, rank) = (self.host.control(), self.host.setup().rank);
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
