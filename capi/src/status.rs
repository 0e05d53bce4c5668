//! The codes that calls return.

use core::ffi::c_char;

use standpipe_core::Error;

/// `SP_OK`, or the kind of failure. `sp_last_error` has the details.
pub type sp_status = i32;

pub const SP_OK: sp_status = 0;
pub const SP_NULL: sp_status = 1;
pub const SP_INVALID: sp_status = 2;
pub const SP_BUSY: sp_status = 3;
pub const SP_WOULD_BLOCK: sp_status = 4;
pub const SP_TIMED_OUT: sp_status = 5;
pub const SP_OVER_LIMIT: sp_status = 6;
pub const SP_EXHAUSTED: sp_status = 7;
pub const SP_OUT_OF_BOUNDS: sp_status = 8;
pub const SP_STALE: sp_status = 9;
pub const SP_READ_ONLY: sp_status = 10;
pub const SP_MISMATCH: sp_status = 11;
pub const SP_NO_HANDLER: sp_status = 12;
pub const SP_PEER_LOST: sp_status = 13;
pub const SP_PEER_FINISHED: sp_status = 14;
pub const SP_NOT_PINNED: sp_status = 15;
pub const SP_PIN_REFUSED: sp_status = 16;
pub const SP_LINK_FAILED: sp_status = 17;
pub const SP_SYSTEM: sp_status = 18;
pub const SP_PANICKED: sp_status = 19;
pub const SP_NO_REPLY: sp_status = 20;
pub const SP_TOO_SMALL: sp_status = 21;

/// What a code means, as a constant string.
#[unsafe(no_mangle)]
pub extern "C" fn sp_status_text(status: sp_status) -> *const c_char {
    let text = match status {
        SP_OK => c"success",
        SP_NULL => c"a pointer is null",
        SP_INVALID => c"an argument or a setting is wrong",
        SP_BUSY => c"the context is inside another call, or the window is in use",
        SP_WOULD_BLOCK => c"not yet: try again",
        SP_TIMED_OUT => c"the wait timed out",
        SP_OVER_LIMIT => c"over a limit",
        SP_EXHAUSTED => c"a capacity is used up",
        SP_OUT_OF_BOUNDS => c"the range leaves its memory",
        SP_STALE => c"the memory was freed or withdrawn, or its rank has restarted",
        SP_READ_ONLY => c"the memory is exposed for reading only",
        SP_MISMATCH => c"the ranks disagree",
        SP_NO_HANDLER => c"the target has no handler for the message",
        SP_PEER_LOST => c"a rank is lost",
        SP_PEER_FINISHED => c"a rank has finished",
        SP_NOT_PINNED => c"the range is not pinned",
        SP_PIN_REFUSED => c"a pinner refused the memory",
        SP_LINK_FAILED => c"a link has failed",
        SP_SYSTEM => c"the system refused, or the job could not be joined",
        SP_PANICKED => c"the library has panicked",
        SP_NO_REPLY => c"the handler of a request could not send its reply",
        SP_TOO_SMALL => c"a member has too little room for what it is to receive",
        _ => c"not a status",
    };
    text.as_ptr()
}

/// It gives a byte, so that the table which the compiler makes of it is of bytes.
#[inline(never)]
pub(crate) fn status_of(error: Error) -> u8 {
    use Error::*;
    let status = match error {
        WouldBlock | StillReachable => SP_WOULD_BLOCK,
        TimedOut => SP_TIMED_OUT,
        OverLimit { .. } => SP_OVER_LIMIT,
        Exhausted { .. }
        | SegmentFull { .. }
        | OutOfMemory { .. }
        | PeerExhausted { .. }
        | ErrorsDropped { .. } => SP_EXHAUSTED,
        OutOfBounds => SP_OUT_OF_BOUNDS,
        StalePointer { .. } => SP_STALE,
        ReadOnly { .. } => SP_READ_ONLY,
        CollectiveMismatch | BudgetMismatch { .. } | WindowFormat { .. } | WindowMismatch => {
            SP_MISMATCH
        }
        UnknownHandler { .. } | WrongState { .. } | WrongPayload { .. } | ContextNotOpen { .. } => {
            SP_NO_HANDLER
        }
        ReplyFailed { .. } => SP_NO_REPLY,
        BufferTooSmall { .. } => SP_TOO_SMALL,
        PeerLacksProtocol { .. } => SP_MISMATCH,
        PeerLost { .. } => SP_PEER_LOST,
        PeerFinished { .. } => SP_PEER_FINISHED,
        PinRefused { .. } | PeerRefused { .. } => SP_PIN_REFUSED,
        CardFailed { .. } | WindowCorrupt | WindowDamaged | WindowSilent => SP_LINK_FAILED,
        _ => SP_INVALID,
    };
    status as u8
}
