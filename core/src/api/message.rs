//! Message types, their payloads and their addresses.

use core::fmt;
use core::marker::PhantomData;

use bytemuck::Pod;

use super::pointer::Remote;
use crate::protocols::Worker;
use crate::protocols::messages::Refusal;
use crate::protocols::messages::{LONG, Outgoing, PIECE, PLAIN};
use crate::protocols::transfers::long;

/// A context of some rank. A bare rank converts to its context 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Endpoint {
    /// The rank.
    pub rank: usize,
    /// The context's index in that rank.
    pub context: usize,
}

impl From<usize> for Endpoint {
    #[inline]
    fn from(rank: usize) -> Self {
        Self { rank, context: 0 }
    }
}

/// A kind of message: a number on which separately built programs agree, and a payload type.
///
/// | `T` | Sent with | The handler gets |
/// |---|---|---|
/// | `()` | `send`: a short message | `&()` |
/// | Plain data, or a slice of it | `send`, `prepare`: a medium message | `&T` |
/// | [`Long<E>`] | `send_long` | [`Remote<E>`], where the data landed |
/// | [`Stream`] | `send_stream` | Each [`Piece`] in turn |
pub struct Message<T: ?Sized, A = [u32; 0]> {
    number: u16,
    args: A,
    payload: PhantomData<fn(&T)>,
}

impl<T: Payload + ?Sized> Message<T> {
    /// A message type. Numbers are below `Limits::handlers`.
    pub const fn new(number: u16) -> Self {
        Self { number, args: [], payload: PhantomData }
    }

    /// Adds up to 16 arguments, as an array or a slice, which the handler finds in its token.
    #[inline]
    pub fn with<A: AsRef<[u32]>>(self, args: A) -> Message<T, A> {
        Message { number: self.number, args, payload: PhantomData }
    }
}

impl<T: Payload + ?Sized, A: AsRef<[u32]>> Message<T, A> {
    /// The message's number.
    pub const fn number(&self) -> u16 {
        self.number
    }

    #[inline]
    pub(crate) fn outgoing<'a>(&'a self, payload: &'a [u8]) -> Outgoing<'a> {
        Outgoing {
            kind: T::KIND,
            number: self.number,
            args: self.args.as_ref(),
            header: &[],
            payload,
        }
    }
}

impl<T: ?Sized, A: Copy> Copy for Message<T, A> {}

impl<T: ?Sized, A: Copy> Clone for Message<T, A> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T: ?Sized, A> fmt::Debug for Message<T, A> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Message").field(&self.number).finish()
    }
}

/// What a [`Message`] can carry. The crate has all of its implementations.
pub trait Payload: 'static {
    /// What the handler gets.
    type View<'a>;

    #[doc(hidden)]
    const KIND: u8;

    #[doc(hidden)]
    fn view<'a>(worker: &Worker<'_>, bytes: &'a [u8]) -> Result<Self::View<'a>, Refusal>;
}

/// A payload that travels inside its message: plain data aligned to at most 8 bytes, or a slice.
pub trait Data: Payload {
    #[doc(hidden)]
    fn as_payload(&self) -> &[u8];
}

const fn plain<T>() -> u8 {
    assert!(align_of::<T>() <= 8, "payloads are aligned to 8 bytes");
    PLAIN
}

impl<T: Pod> Payload for T {
    type View<'a> = &'a T;
    const KIND: u8 = plain::<T>();

    #[inline]
    fn view<'a>(_: &Worker<'_>, bytes: &'a [u8]) -> Result<&'a T, Refusal> {
        bytemuck::try_from_bytes(bytes).map_err(|_| Refusal::WrongPayload)
    }
}

impl<T: Pod> Data for T {
    #[inline]
    fn as_payload(&self) -> &[u8] {
        bytemuck::must_cast_slice(core::slice::from_ref(self))
    }
}

impl<T: Pod> Payload for [T] {
    type View<'a> = &'a [T];
    const KIND: u8 = plain::<T>();

    #[inline]
    fn view<'a>(_: &Worker<'_>, bytes: &'a [u8]) -> Result<&'a [T], Refusal> {
        bytemuck::try_cast_slice(bytes).map_err(|_| Refusal::WrongPayload)
    }
}

impl<T: Pod> Data for [T] {
    #[inline]
    fn as_payload(&self) -> &[u8] {
        bytemuck::must_cast_slice(self)
    }
}

/// The payload of a long message: any number of `E`, which land in the target's memory.
pub struct Long<E = u8>(PhantomData<E>);

impl<E: Pod> Payload for Long<E> {
    type View<'a> = Remote<E>;
    const KIND: u8 = LONG;

    fn view(worker: &Worker<'_>, bytes: &[u8]) -> Result<Remote<E>, Refusal> {
        long::land(worker, bytes, size_of::<E>()).map(Remote::new)
    }
}

/// The payload of a stream: any number of bytes, which reach the handler as ordered pieces.
pub struct Stream(());

/// A part of a stream. Each piece but the last is `Limits::medium` bytes, and all are aligned to 8.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Piece<'a> {
    /// Where the piece starts in the stream.
    pub offset: u64,
    /// The length of the whole stream.
    pub total: u64,
    /// The piece's bytes.
    pub bytes: &'a [u8],
}

impl<'a> Piece<'a> {
    /// The piece that a frame holds behind its arguments.
    #[inline]
    pub(crate) fn decode(bytes: &'a [u8]) -> Option<Self> {
        let (header, bytes) = bytes.split_first_chunk::<16>()?;
        let [offset, total]: [u64; 2] = bytemuck::must_cast(*header);
        let is_inside = offset.checked_add(bytes.len() as u64).is_some_and(|end| end <= total);
        is_inside.then_some(Piece { offset, total, bytes })
    }

    /// Whether the stream ends with this piece.
    pub fn is_last(&self) -> bool {
        self.total.saturating_sub(self.offset) <= self.bytes.len() as u64
    }
}

impl Payload for Stream {
    type View<'a> = Piece<'a>;
    const KIND: u8 = PIECE;

    #[inline]
    fn view<'a>(_: &Worker<'_>, bytes: &'a [u8]) -> Result<Piece<'a>, Refusal> {
        Piece::decode(bytes).ok_or(Refusal::WrongPayload)
    }
}
