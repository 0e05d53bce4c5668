//! What a program that has no logger is told on standard error.

use std::fmt::Arguments;
use std::io::{self, Write};
use std::sync::{Mutex, PoisonError};

/// Writes a line, unless one with the same topic has been written before.
pub fn say(topic: Option<&'static str>, report: Arguments<'_>) {
    static SAID: Mutex<Vec<&'static str>> = Mutex::new(Vec::new());
    if let Some(topic) = topic {
        let mut said = SAID.lock().unwrap_or_else(PoisonError::into_inner);
        if said.contains(&topic) {
            return;
        }
        said.push(topic);
    }
    // In one write, so that the lines of several ranks do not mix. A closed stream is no reason to fail.
    _ = io::stderr().write_all(format!("standpipe: {report}\n").as_bytes());
}
