//! The messages between an agent that adds up and its host.

use standpipe_core::Message;

/// From the agent: it is ready for more, and this is its total.
pub const READY: Message<u64> = Message::new(0);
/// From the host: an amount to add.
pub const ADD: Message<u64> = Message::new(1);
/// The reply to that.
pub const TOTAL: Message<u64> = Message::new(2);
