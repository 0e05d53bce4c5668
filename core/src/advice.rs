//! Lets a system add to an error's text: the name of one of its settings, or why a rank was lost.
//!
//! The core knows which limit was reached. Only the system knows whether a user can raise it.

use core::fmt;

use crate::error::Error;

static ADVISOR: spin::Once<fn(&Error) -> Option<&'static str>> = spin::Once::new();
static EXPLAINER: spin::Once<fn(usize, &mut fmt::Formatter<'_>) -> fmt::Result> = spin::Once::new();

/// Installs the function that names the setting behind an error, for the whole program. Only the
/// first call has an effect.
///
/// `advisor` is called whenever an error about a limit is displayed. If it returns `Some("X")`, the
/// text ends in ` (raise X)`. It should return `None` unless raising that setting would help.
pub fn set_advisor(advisor: fn(&Error) -> Option<&'static str>) {
    ADVISOR.call_once(|| advisor);
}

/// Installs the function that continues the text of `PeerLost` for a rank, for the whole program.
/// Only the first call has an effect. It writes nothing unless it knows the cause.
pub fn set_loss_explainer(explainer: fn(usize, &mut fmt::Formatter<'_>) -> fmt::Result) {
    EXPLAINER.call_once(|| explainer);
}

/// Displays why a rank was lost, or nothing.
pub struct Explanation(pub usize);

impl fmt::Display for Explanation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        EXPLAINER.get().map_or(Ok(()), |explainer| explainer(self.0, formatter))
    }
}

/// Displays the advice on an error, or nothing.
pub struct Advice<'e>(pub &'e Error);

impl fmt::Display for Advice<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match ADVISOR.get().and_then(|advisor| advisor(self.0)) {
            Some(setting) => write!(formatter, " (raise {setting})"),
            None => Ok(()),
        }
    }
}
