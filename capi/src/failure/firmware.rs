//! Failures on firmware.

use core::cell::RefCell;

use critical_section::Mutex;

use super::Failure;
use crate::status::sp_status;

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
#[inline(always)]
pub(crate) fn contain_panics(
    _: Option<&LastFailure>,
    body: impl FnOnce() -> sp_status,
) -> sp_status {
    body()
}
