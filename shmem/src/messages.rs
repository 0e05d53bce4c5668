//! The library's own active messages. None is sent while a job runs without long waits.

use standpipe::Message;

/// The sender has flushed its streams, and will abort the job with this status.
pub const ENDING: Message<u8> = Message::new(0);
/// The reply to [`ENDING`]: the sender has flushed its streams too.
pub const FLUSHED: Message<()> = Message::new(1);
/// Asks for [`DEPARTED`], now or when the target calls `shmem_finalize`.
pub const SUBSCRIBE: Message<()> = Message::new(2);
/// The sender is in `shmem_finalize`, after this many collectives on teams that have the target.
pub const DEPARTED: Message<u64> = Message::new(3);
