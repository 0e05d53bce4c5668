//! What the host and the agent agree on.
#![no_std]

use bytemuck::{Pod, Zeroable};
use standpipe_core::Message;

/// The size of the memory that both reach.
pub const WINDOW_BYTES: usize = 64 << 10;

/// The host's request.
pub const DIVIDE: Message<Division> = Message::new(0);
/// The agent's reply.
pub const QUOTIENT: Message<u32> = Message::new(1);

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Division {
    pub dividend: u32,
    pub divisor: u32,
}
