//! What passes between the engine and the protocols above it.

use super::Engine;
use crate::blocks::FAVOUR_SIZE;
use crate::blocks::erased::AnyState;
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

/// Why a handler did not run.
#[derive(Clone, Copy)]
pub enum Refusal {
    Unknown = 0,
    WrongState = 1,
    WrongPayload = 2,
    Stale = 3,
    OutOfBounds = 4,
    ReadOnly = 5,
    NoWord = 6,
    /// It ran, and its reply could not be sent.
    NoReply = 7,
    NotOpen = 8,
}

pub type Repeat = fn(&mut AnyState<'_>, &mut Engine<'_>, usize, Tag, usize) -> usize;

/// The fixed record that a dispatch slot points to.
pub struct Handler {
    pub call: fn(&mut AnyState<'_>, &mut Engine<'_>, &Frame<'_>) -> Result<Outcome, Refusal>,
    /// Runs a peer's oldest requests for as long as they have this tag, within a budget.
    pub repeat: Option<Repeat>,
    pub may_reply: bool,
}

/// The last tag that this poll dispatched, and its handler. Built for size, it keeps nothing.
#[derive(Default)]
pub struct RecentHandler([Option<(u32, &'static Handler)>; !FAVOUR_SIZE as usize]);

impl RecentHandler {
    #[inline(always)]
    pub fn get(&self) -> Option<(u32, &'static Handler)> {
        *self.0.first()?
    }

    #[inline(always)]
    pub fn set(&mut self, recent: Option<(u32, &'static Handler)>) {
        self.0 = [recent; _];
    }
}

/// The protocols of a context, together.
pub trait Protocols {
    /// Whether to keep the books that a large job needs: who has called, and what `quiesce` counts.
    const IS_FULL: bool = false;
    /// Endpoint 0 is the only peer. Each poll looks at its lanes, whatever the watch list says.
    const HAS_ONE_PEER: bool = false;

    fn receive(&mut self, engine: &mut Engine<'_>, frame: &Frame<'_>) -> Outcome;

    /// Runs a peer's requests for as long as they repeat the last message, and says how many.
    fn repeat(&mut self, _engine: &mut Engine<'_>, _peer: usize, _budget: usize) -> usize {
        0
    }

    /// Runs after [`Engine::has_chores`] was set, and says how many things it got done.
    /// Frames that it runs come out of the budget instead.
    fn poll(&mut self, _engine: &mut Engine<'_>, _budget: &mut usize) -> usize {
        0
    }

    /// Whether frames from a peer wait anywhere but in its rings.
    fn has_frames_from(&mut self, _engine: &mut Engine<'_>, _peer: usize) -> bool {
        false
    }

    /// The engine has parted with a peer, which is gone or has restarted.
    fn peer_lost(&mut self, _engine: &mut Engine<'_>, _peer: usize) {}
}
