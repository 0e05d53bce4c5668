//! What the C API has on firmware: storage from C, and the functions of its port.

mod hooks;
mod port;
mod start;

use core::cell::RefCell;

use critical_section::Mutex;
use standpipe_core::Client;
use standpipe_core::port::Window;

use crate::client::sp_client;
use crate::context::{Claim, Cx};
use crate::failure::{Failure, Outcome};

pub(crate) type Table<T> = &'static [T];

pub(crate) struct Runtime {
    client: Client<'static>,
    window: &'static Window<'static>,
}

impl Runtime {
    pub(crate) fn client(&self) -> &Client<'static> {
        &self.client
    }

    pub(crate) fn link_status(&self) -> Outcome {
        Ok(self.window.status()?)
    }
}

/// # Safety
/// The client came from this module, and is not used again.
pub(crate) unsafe fn destroy(client: *mut sp_client) {
    // SAFETY: by the caller's promise. Its storage is C's to reuse.
    unsafe { client.drop_in_place() }
}

/// A context is never behind a lock here: an interrupt that finds it claimed gets `SP_BUSY`.
#[derive(Default)]
pub(crate) struct Sharing(());

impl Sharing {
    pub(crate) fn is_on(&self) -> bool {
        false
    }

    pub(crate) fn excludes_caller(&self) -> bool {
        false
    }

    pub(crate) fn reach(
        &self,
        claim: &mut Claim<'_>,
        body: impl FnOnce(&mut Cx) -> Outcome,
    ) -> Outcome {
        body(claim.context()?)
    }
}

pub(crate) struct LastFailure(Mutex<RefCell<Option<Failure>>>);

impl Default for LastFailure {
    fn default() -> Self {
        Self::new()
    }
}

impl LastFailure {
    const fn new() -> Self {
        Self(Mutex::new(RefCell::new(None)))
    }

    pub(crate) fn set(&self, failure: Failure) {
        critical_section::with(|section| self.0.replace(section, Some(failure)));
    }

    pub(crate) fn get(&self) -> Option<Failure> {
        critical_section::with(|section| self.0.borrow_ref(section).clone())
    }
}

pub(crate) fn with_contextless_failure<R>(body: impl FnOnce(&LastFailure) -> R) -> R {
    static ANYONES: LastFailure = LastFailure::new();
    body(&ANYONES)
}

/// Nothing unwinds here: a panic goes to `sp_port_fault`.
pub(crate) fn contain_panics(body: impl FnOnce() -> Outcome) -> Outcome {
    body()
}
