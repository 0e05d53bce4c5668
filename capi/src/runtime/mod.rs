//! What a client runs on, and keeps its tables in.

#[cfg(target_os = "none")]
mod firmware;
#[cfg(target_os = "linux")]
mod linux;

#[cfg(target_os = "none")]
pub(crate) use self::firmware::{Runtime, Table};
#[cfg(target_os = "linux")]
pub(crate) use self::linux::{Runtime, Table};
