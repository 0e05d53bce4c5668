//! The smallest side of a window. Nothing here panics or formats, so it needs no `sp_port_` function.
//!
//! Rust chooses an agent's hooks by a type. C chooses between two builds of the same calls, which
//! the header does by renaming them.
#![allow(clippy::duplicate_mod, reason = "`calls` is built once for each kind of agent")]

mod any_memory;
/// cbindgen:ignore
mod coherent;
mod event;
pub(crate) mod hooks;

use core::ffi::c_void;
use core::mem::MaybeUninit;

use self::hooks::sp_agent_hooks;

/// An agent's window, and its sizes, which the host adopts. It is copied.
#[repr(C)]
pub struct sp_agent_setup {
    /// The shared memory, at a multiple of 64 bytes. `SP_WINDOW_BYTES` says how much is used.
    pub memory: *mut c_void,
    pub len: usize,
    /// Where each message is copied to. It has `SP_AGENT_FRAME_WORDS`, and lasts as long as the agent.
    pub frame: *mut u64,
    pub frame_words: usize,
    /// As in `sp_limits`. Zero means 8.
    pub ring_slots: usize,
    pub ring_bytes: usize,
    /// The most bytes in a payload. Zero means 256.
    pub medium: usize,
    /// Unless it is zero, the host is lost once it has not polled for this long.
    pub heartbeat_ms: u32,
    pub hooks: sp_agent_hooks,
}

/// An agent with messages and, if it calls them, puts and gets. It has one owner, and does not move
/// once it is open.
#[repr(C)]
pub struct sp_agent {
    pub alignment: MaybeUninit<u64>,
    pub opaque: [MaybeUninit<usize>; 96],
}
