//! Lets a system add the name of one of its settings to an error's text.
//!
//! The core knows which limit was reached. Only the system knows whether a user can raise it.

use core::fmt;

use crate::error::Error;

static ADVISOR: spin::Once<fn(&Error) -> Option<&'static str>> = spin::Once::new();

/// Installs the function that names the setting behind an error, for the whole program. Only the
/// first call has an effect.
///
/// `advisor` is called whenever an error about a limit is displayed. If it returns `Some("X")`, the
/// text ends in ` (raise X)`. It should return `None` unless raising that setting would help.
pub fn set_advisor(advisor: fn(&Error) -> Option<&'static str>) {
    ADVISOR.call_once(|| advisor);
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
