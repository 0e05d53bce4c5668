//! What passes between the engine and the protocols above it.

use crate::transport::Lane;

/// The word that travels with each frame: from the low bits up, a 16-bit number, an 8-bit count,
/// a 4-bit kind and a 4-bit protocol. All but the last mean what the protocol says.
#[derive(Clone, Copy)]
pub struct Tag(pub u32);

impl Tag {
    #[inline]
    pub const fn new(protocol: u8, kind: u8, count: u8, number: u16) -> Self {
        Self((protocol as u32) << 28 | (kind as u32) << 24 | (count as u32) << 16 | number as u32)
    }

    #[inline]
    pub const fn protocol(self) -> u8 {
        (self.0 >> 28) as u8
    }

    #[inline]
    pub const fn kind(self) -> u8 {
        (self.0 >> 24) as u8 & 0xF
    }

    #[inline]
    pub const fn count(self) -> u8 {
        (self.0 >> 16) as u8
    }

    #[inline]
    pub const fn number(self) -> u16 {
        self.0 as u16
    }
}

/// A frame that is being received.
pub struct Frame<'a> {
    pub from: usize,
    pub lane: Lane,
    pub tag: Tag,
    /// Aligned to 8 bytes.
    pub bytes: &'a [u8],
    /// It is a request, and any reply would fit.
    pub has_reply_room: bool,
}

/// What became of a frame.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Done,
    /// Done, and it was sent as `Place::Uncounted`.
    DoneUncounted,
    /// It stays until its reply has room.
    NeedsReplyRoom,
    /// It stays, and is offered again at the next poll.
    Again,
    /// It makes no sense, so its sender cannot be trusted any more.
    Corrupt,
}

impl Outcome {
    #[inline(always)]
    pub fn is_done(self) -> bool {
        matches!(self, Self::Done | Self::DoneUncounted)
    }
}
