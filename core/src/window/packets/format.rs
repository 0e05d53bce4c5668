//! The numbers of the packets in `docs/window-format.md`.

/// The shortest packets that a channel may have.
pub const LEAST_PACKET_BYTES: usize = 64;
/// What Linux's RPMsg carries: a buffer of 512 bytes, less the bus's header.
pub const RPMSG_PACKET_BYTES: usize = 496;

/// The first word of a greeting, plus its sender's rank. A nonce follows.
pub const HELLO: u32 = 0xD370_0100;
/// The same, for the answer to a greeting. It repeats the nonce.
pub const WELCOME: u32 = 0xD370_0102;

/// In the first word of any other packet: the sender wants a packet back, as a sign of life.
pub const PING: u32 = 1 << 30;
/// The rest of that word counts the packets since the sender's greeting.
pub const SEQUENCE: u32 = PING - 1;
