//! What the firmware and its hosts agree on. `host.c` repeats some of it.

use standpipe::{Message, Remote, Stream};

/// The window whose doorbell is the service `bell`.
pub const WINDOW: &str = "/dev/shm/rpmsg-window";
pub const WINDOW_BYTES: usize = 1 << 20;
/// More than two packets hold.
pub const MEDIUM: usize = 1024;
pub const BUFFER_BYTES: usize = 32 << 10;

/// The agent answers each of these two with the next, and the same bytes.
pub const ECHO: Message<[u8]> = Message::new(0);
pub const ECHOED: Message<[u8]> = Message::new(1);
pub const STREAM: Message<Stream> = Message::new(2);
pub const STREAMED: Message<Stream> = Message::new(3);
/// The agent replies with a pointer to its buffer.
pub const WHERE: Message<()> = Message::new(4);
pub const BUFFER: Message<Remote<u8>> = Message::new(5);
/// The agent gets these bytes, puts them back in reverse, and sends an empty [`ECHOED`].
pub const REVERSE: Message<Remote<u8>> = Message::new(6);
/// The agent takes no packet for this many milliseconds.
pub const PAUSE: Message<u64> = Message::new(7);
