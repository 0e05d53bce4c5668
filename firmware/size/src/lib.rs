//! What the images share.
#![cfg_attr(target_os = "none", no_std)]

#[cfg_attr(target_os = "none", path = "board/mps2.rs")]
#[cfg_attr(target_os = "linux", path = "board/pc.rs")]
pub mod board;
pub mod cached;
pub mod client;
pub mod endpoint;
pub mod messages;
mod queues;
