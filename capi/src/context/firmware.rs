//! Firmware has no thread to share a context with.

use super::{Cx, sp_context, with_claim};
use crate::failure::Outcome;
use crate::status::sp_status;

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
}

/// Runs the body of a call on a context.
pub(crate) fn with_context(
    cx: Option<&sp_context>,
    body: impl FnOnce(&mut Cx) -> Outcome,
) -> sp_status {
    with_claim(cx, |_, mut claim| body(claim.context()?))
}
