//! What an [`Agent`](super::Agent) receives.

use core::cell::Cell;

use bytemuck::Pod;

use crate::api::message::{Long, Message, Payload, Piece, Stream};
use crate::api::pointer::Remote;
use crate::engine::frame::Tag;
use crate::error::Error;
use crate::protocols::messages::{Refusal, is_later_piece};

/// Something that has happened to an [`Agent`](super::Agent).
#[derive(Debug)]
#[non_exhaustive]
pub enum Event<'f> {
    /// A host is there. Sends work from now until `Disconnected`.
    Connected,
    /// A request or a reply from the host.
    Message(Incoming<'f>),
    /// The host's `put_signal` has updated a word of the agent's segment.
    Signal,
    /// The agent has served a run of the host's puts and gets, and more may be waiting. It lets the
    /// program have a turn.
    Served,
    /// The host is gone, and the agent waits for the next, or for the same one to answer again. The
    /// cause is `PeerLost`, `PeerFinished`, `WindowSilent`, `WindowDamaged` or `WindowCorrupt`.
    Disconnected(Error),
}

/// A message that has been copied out of the window, and checked.
#[derive(Debug)]
pub struct Incoming<'f> {
    tag: u32,
    is_request: bool,
    /// [`Incoming::read`] has found the right number with the wrong payload.
    is_mistyped: Cell<bool>,
    frame: &'f [u64],
    /// Of the frame, in bytes.
    len: usize,
}

/// What follows the arguments in a message's frame of `len` bytes.
#[inline(always)]
pub(super) fn after_args(tag: Tag, frame: &[u64], len: usize) -> Option<&[u8]> {
    bytemuck::must_cast_slice(frame).get(4 * ((usize::from(tag.count()) + 1) & !1)..len)
}

impl<'f> Incoming<'f> {
    #[inline(always)]
    pub(super) fn new(tag: Tag, is_request: bool, frame: &'f [u64], len: usize) -> Self {
        Self { tag: tag.0, is_request, is_mistyped: Cell::new(false), frame, len }
    }

    /// The payload, if this is a message of that number and type.
    #[inline(always)]
    pub fn read<T: AgentPayload + ?Sized>(&self, message: Message<T>) -> Option<T::View<'f>> {
        if self.number() != message.number() {
            return None;
        }
        self.is_mistyped.set(true);
        let view = T::decode(self.bytes()).filter(|_| Tag(self.tag).kind() == T::KIND)?;
        self.is_mistyped.set(false);
        Some(view)
    }

    /// The message's number.
    #[inline(always)]
    pub fn number(&self) -> u16 {
        Tag(self.tag).number()
    }

    /// The arguments that were added with [`Message::with`].
    #[inline(always)]
    pub fn args(&self) -> &'f [u32] {
        let count = Tag(self.tag).count().into();
        bytemuck::must_cast_slice(self.frame).get(..count).unwrap_or_default()
    }

    /// The payload as it travelled, aligned to 8 bytes.
    #[inline(always)]
    pub fn bytes(&self) -> &'f [u8] {
        after_args(Tag(self.tag), self.frame, self.len).unwrap_or_default()
    }

    /// Whether it can be answered. A reply cannot.
    #[inline(always)]
    pub fn is_request(&self) -> bool {
        self.is_request
    }

    #[inline(always)]
    pub(super) fn refusal(&self) -> Refusal {
        if self.is_mistyped.get() { Refusal::WrongPayload } else { Refusal::Unknown }
    }

    #[inline(always)]
    pub(super) fn is_later_piece(&self) -> bool {
        is_later_piece(Tag(self.tag), self.bytes())
    }
}

/// A [`Payload`] that an [`Agent`](super::Agent) can read, which each of the crate's is.
pub trait AgentPayload: Payload {
    /// The payload that these bytes of a frame hold, if they are one.
    fn decode(bytes: &[u8]) -> Option<Self::View<'_>>;
}

impl<T: Pod> AgentPayload for T {
    #[inline(always)]
    fn decode(bytes: &[u8]) -> Option<&T> {
        bytemuck::try_from_bytes(bytes).ok()
    }
}

impl<T: Pod> AgentPayload for [T] {
    #[inline(always)]
    fn decode(bytes: &[u8]) -> Option<&[T]> {
        bytemuck::try_cast_slice(bytes).ok()
    }
}

/// The data has landed in the agent's segment: see [`Agent::local`](super::Agent::local).
impl<E: Pod> AgentPayload for Long<E> {
    fn decode(bytes: &[u8]) -> Option<Remote<E>> {
        let place: &Remote<u8> =
            bytemuck::try_from_bytes(bytes.get(..size_of::<Remote<E>>())?).ok()?;
        place.len().is_multiple_of(size_of::<E>()).then(|| place.cast())
    }
}

impl AgentPayload for Stream {
    fn decode(bytes: &[u8]) -> Option<Piece<'_>> {
        Piece::decode(bytes)
    }
}
