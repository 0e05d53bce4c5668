//! What the tests of several crates share.

#[cfg(not(loom))]
pub mod platform;
#[cfg(feature = "process")]
pub mod process;
