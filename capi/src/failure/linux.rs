//! Keeps failures for each thread, and panics away from C.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, PoisonError};

use standpipe::{Error, JobError};

use super::{Failure, note};
use crate::status::{SP_BUSY, SP_INVALID, SP_PANICKED, SP_SYSTEM, sp_status};

#[derive(Default)]
pub(crate) struct LastFailure(Mutex<Option<Failure>>);

impl LastFailure {
    pub(crate) fn set(&self, failure: Failure) {
        let failure = match failure {
            // Its text has the cause of this thread's last loss, which only now is sure to be this one.
            Failure::Operation(Error::PeerLost { .. }) => {
                Failure::Described(failure.status(), failure.to_string())
            }
            _ => failure,
        };
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Some(failure);
    }

    pub(crate) fn get(&self) -> Option<Failure> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

pub(crate) fn with_contextless_failure<R>(body: impl FnOnce(&LastFailure) -> R) -> R {
    thread_local!(static OWN: LastFailure = LastFailure::default());
    // A call from `atexit` comes after the thread's own has been destroyed.
    if OWN.try_with(|_| ()).is_ok() { OWN.with(body) } else { body(&LastFailure::default()) }
}

/// This costs nothing until there is a panic.
#[inline(always)]
pub(crate) fn contain_panics(
    record: Option<&LastFailure>,
    body: impl FnOnce() -> sp_status,
) -> sp_status {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| note_panic(record, panic))
}

#[cold]
#[inline(never)]
fn note_panic(record: Option<&LastFailure>, panic: Box<dyn Any + Send>) -> sp_status {
    let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
    let text = format!("panicked: {}", text.unwrap_or("no message"));
    note(record, Failure::Described(SP_PANICKED, text))
}

impl From<JobError> for Failure {
    fn from(error: JobError) -> Self {
        match error {
            JobError::Operation(error) => error.into(),
            JobError::WindowInUse { .. } => Self::Described(SP_BUSY, error.to_string()),
            JobError::WindowUnreadable(_)
            | JobError::Setting { .. }
            | JobError::Size { .. }
            | JobError::Ranks { .. } => Self::Described(SP_INVALID, error.to_string()),
            _ => Self::Described(SP_SYSTEM, error.to_string()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::context::{sp_context, with_claim};

    #[test]
    fn a_panic_becomes_a_status_and_frees_the_context() {
        let cx = sp_context::default();
        assert_eq!(with_claim(Some(&cx), |_, _claim| panic!("a bug")), SP_PANICKED);
        assert_eq!(cx.last_failure.get().unwrap().to_string(), "panicked: a bug");
        assert!(cx.check_idle().is_ok());
    }
}
