//! Firmware has no thread to share a context with.

use super::{Claim, Cx};
use crate::failure::Outcome;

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
