//! What users hold. These types compose the layers below, and contain no protocol.

pub mod allocation;
pub mod client;
pub mod context;
mod driver;
pub mod exposed;
pub mod handle;
pub mod handler;
pub mod message;
pub mod one_sided;
pub mod outbox;
mod pinning;
pub mod pointer;
pub mod remote_pin;
pub mod scope;
pub mod sending;
pub mod signal;
pub mod suite;
pub mod team;
mod view;
