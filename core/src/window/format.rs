//! The numbers of `docs/window-format.md`: where things are in a window, and what its words mean.

use crate::transport::ring::{Geometry, LINE_WORDS, Line};

/// The rank of the side that takes the lanes' geometry from the other.
pub const HOST: usize = 0;
/// The rank of the side whose limits shape the window.
pub const AGENT: usize = 1;
/// The newest version of a window's layout and frames. A host also speaks every older one.
pub const WINDOW_FORMAT: u32 = 2;
/// Format 1 is format 2 without checksums, session words, sleep flags and the last parameters.
pub const OLDEST_FORMAT: u32 = 1;

/// A line of words that change, and a line of [`parameter`]s.
pub type Header = [Line; 2];
pub const LINE_BYTES: usize = 4 * LINE_WORDS;
pub const HEADERS_BYTES: usize = 2 * size_of::<Header>();

/// The bytes of the headers and the halves.
#[inline(always)]
pub const fn lanes_end(contexts: usize, geometry: Geometry) -> u64 {
    HEADERS_BYTES as u64 + 2 * (contexts * contexts) as u64 * geometry.half_bytes() as u64
}

/// The words of a header's first line. Every format starts with the first two.
pub mod word {
    pub const MAGIC: usize = 0;
    /// An agent's format. A host writes the oldest that it speaks, so that no agent refuses it.
    pub const FORMAT: usize = 1;
    pub const EPOCH: usize = 2;
    /// The epoch's complement, so that neither noise nor a start in progress passes for an epoch.
    pub const CHECK: usize = 3;
    /// The peer's epoch, once it has been seen.
    pub const KNOWN: usize = 4;
    /// The peer's epochs up to this one are fenced off: none of their frames runs.
    pub const FENCED: usize = 5;
    /// A `Life`, or a [`session`](super::session) in place of `Life::Alive`.
    pub const STATE: usize = 6;
    /// A count that changes as long as this side runs.
    pub const BEAT: usize = 7;
}

/// The words of a header's second line.
pub mod parameter {
    pub const CONTEXTS: usize = 0;
    pub const RING_SLOTS: usize = 1;
    pub const RING_BYTES: usize = 2;
    pub const MEDIUM: usize = 3;
    /// In format 2, it matters only if the segments are mapped.
    pub const SEGMENT: usize = 4;
    /// Zero, or one more than `Setup::splits_values`.
    pub const MAPS_SEGMENTS: usize = 5;
    /// It matters only in format 1.
    pub const EXPOSURES: usize = 6;
    /// In its place, an agent of format 2 has the code of the fault for which it gave a host up.
    pub const FAULT: usize = 6;
    pub const TEAMS: usize = 7;
    pub const SCRATCH: usize = 8;
    /// Milliseconds for which the peer's `BEAT` may stand still, or zero for no limit.
    pub const HEARTBEAT: usize = 9;
    /// From here on, format 1 leaves the words as they were at boot.
    pub const PROTOCOLS: usize = 10;
    pub const OWN_SEGMENT: usize = 11;
    pub const LOG_BYTES: usize = 12;
    pub const RECORD_BYTES: usize = 13;
    /// Zero, or the epoch in which a side started that has since resumed in later ones.
    pub const FIRST_EPOCH: usize = 14;
    pub const COUNT: usize = 15;
}

pub type Parameters = [u32; parameter::COUNT];

pub const MAGIC: u32 = u32::from_le_bytes(*b"Stnd");
pub const MAX_EPOCH: u32 = u32::MAX >> 2;
/// The bits of `STATE` that hold a `Life`.
pub const LIFE_BITS: u32 = 3;
/// In format 1, the `HEARTBEAT` of an agent that has only messages.
pub const MESSAGES_ONLY: u32 = u32::MAX - 1;

/// The timeout in a `HEARTBEAT`, in milliseconds, or zero.
#[inline(always)]
pub const fn heartbeat(word: u32) -> u32 {
    if word == MESSAGES_ONLY { 0 } else { word }
}

/// The `STATE` of a side that is alive in `epoch`, and listens to the peer's epoch `known`. Any news
/// in a header changes this one word, and so does a start of format 1, which writes zero there.
pub const fn session(epoch: u32, known: u32) -> u32 {
    1 << 31 | (epoch << 2 ^ known << 17)
}

/// The words at the front of a half, which its receiver writes.
pub mod control {
    pub const SLEEP_FLAG: usize = 0;
    pub const RECEIVER_EPOCH: usize = 1;
    pub const SENDER_EPOCH: usize = 2;
}

/// What an endpoint wants to be rung for. The other side takes an unknown value for `Everything`.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum SleepFlag {
    /// The endpoint will look at its lanes again without a ring.
    Awake = 2,
    Frames = 4,
    /// Frames and credit. It is the only value that a host writes in format 1.
    Everything = 6,
}
