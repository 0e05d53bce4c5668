//! What only firmware has: the functions of its port, and its panic handler.

mod open_windows;
mod port;

pub(crate) use self::open_windows::{Entry, forget_windows, remember_log, remember_window};
pub(crate) use self::port::{fault, now, start_logging};
