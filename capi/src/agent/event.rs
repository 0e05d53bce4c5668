//! What an agent receives.

use core::mem::MaybeUninit;

use crate::memory::sp_remote;
use crate::messages::sp_message;

pub type sp_event_kind = u32;
/// An `SP_PLAIN` request or reply.
pub const SP_EVENT_MESSAGE: sp_event_kind = 0;
/// After `sp_agent_accept_all_kinds`: a piece of an `SP_STREAM` request.
pub const SP_EVENT_PIECE: sp_event_kind = 1;
/// Likewise: an `SP_LONG` message, whose payload has landed in the buffer of `sp_agent_offer`.
pub const SP_EVENT_LONG: sp_event_kind = 2;
/// The host's put has updated a signal in that buffer.
pub const SP_EVENT_SIGNAL: sp_event_kind = 3;
/// The agent has served a run of the host's puts and gets, and lets the program have a turn.
pub const SP_EVENT_SERVED: sp_event_kind = 4;
/// A host is there. Sends work until `SP_EVENT_DISCONNECTED`.
pub const SP_EVENT_CONNECTED: sp_event_kind = 5;
/// The host is gone, and the agent waits for the next. `sp_agent_last_error` has the cause.
pub const SP_EVENT_DISCONNECTED: sp_event_kind = 6;

/// Something that has happened to an agent. Only the fields of its kind are set.
#[repr(C)]
pub struct sp_event {
    pub kind: sp_event_kind,
    /// For the first three kinds. The payload is aligned to 8 bytes, and lasts until the next receive.
    pub message: MaybeUninit<sp_message>,
    /// Likewise: the message can be answered.
    pub is_request: MaybeUninit<bool>,
    /// For a piece: where it starts in its stream, and the stream's length.
    pub offset: MaybeUninit<u64>,
    pub total: MaybeUninit<u64>,
    /// For a long message. See `sp_agent_local`.
    pub landed: MaybeUninit<sp_remote>,
}
