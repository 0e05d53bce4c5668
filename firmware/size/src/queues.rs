//! Where a queue of packets is in the board's shared memory. The host includes this file too.
//!
//! There is one each way, in place of RPMsg's vrings. It is empty while its two counts are equal.

pub const TO_AGENT: usize = 0;
pub const TO_HOST: usize = 4096;

/// Within a queue: the counts of packets sent and taken, a byte each.
pub const SENT: usize = 0;
pub const TAKEN: usize = 64;
pub const BUFFERS: u8 = 4;
/// Within a buffer, a packet follows its length, which has two bytes.
pub const PACKET: usize = 16;
pub const PACKET_BYTES: usize = 496;

/// Within a queue: the buffer of the packet with this count.
pub const fn buffer(count: u8) -> usize {
    512 + (count % BUFFERS) as usize * (PACKET + PACKET_BYTES)
}
