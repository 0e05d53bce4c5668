//! Standpipe's C API. `include/standpipe.h` is generated from this crate, so items have their C
//! names, and choices are integers: a C caller can pass any value for an `enum`.
//!
//! # Safety
//! Every function has the same contract, which the comments here call "the C contract":
//!
//! - A pointer is null, or is valid for its type and length. Nothing else writes what a call reads,
//!   or touches what it writes, until the call or the operation that it starts has ended.
//! - A function pointer is null, or can be called with its `user` pointer, and returns normally.
//! - Only this library writes an `opaque` field, and one that owns something is not duplicated.
//! - Nothing that came from a client is used after `sp_close`, nor a token after its handler.
#![cfg_attr(target_os = "none", no_std)]
#![allow(unsafe_code, non_camel_case_types)]

mod agent;
mod arguments;
mod atomics;
#[cfg(target_os = "linux")]
mod channel;
mod client;
mod collectives;
mod config;
mod context;
#[cfg(target_os = "linux")]
mod device;
mod failure;
#[cfg(target_os = "none")]
mod firmware;
mod handlers;
mod handles;
mod io_addresses;
mod last_error;
#[cfg(target_os = "linux")]
mod linux;
mod log;
mod memory;
mod messages;
mod numbers;
#[cfg(target_os = "linux")]
mod observer;
mod opaque;
mod packet_link;
mod pinner;
mod pins;
#[cfg(target_os = "linux")]
mod readiness;
mod reductions;
mod runtime;
mod shapes;
mod status;
mod teams;
mod transfers;
mod uneven;
mod window;
