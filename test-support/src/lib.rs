//! What the tests of several crates share.

pub mod platform;
#[cfg(feature = "process")]
pub mod process;
