//! Active messages. A frame is the arguments, padded to 8 bytes, then a header if its kind has
//! one, then the payload. Its tag counts the arguments and holds the message's number.

mod deferred;
mod receive;

pub use self::deferred::send_or_defer;
pub use self::receive::{error_of, receive, split};
use crate::engine::Engine;
use crate::engine::frame::Tag;
use crate::engine::setup::MAX_ARGS;
use crate::engine::wire::Place;
use crate::error::{Limit, Result};

pub const PROTOCOL: u8 = 0;

pub const PLAIN: u8 = 0;
/// The header says where the data lands.
pub const LONG: u8 = 1;
/// The header places the payload in its stream.
pub const PIECE: u8 = 2;
/// A reply that says why a request did not run, in the tag's count.
const REFUSAL: u8 = 3;

/// No set of limits refuses this much, so a check against a constant size compiles away.
const ALWAYS_FITS: usize = 256;

/// A message on its way out.
#[derive(Clone, Copy)]
pub struct Outgoing<'a> {
    pub kind: u8,
    pub number: u16,
    pub args: &'a [u32],
    pub header: &'a [u8],
    pub payload: &'a [u8],
}

impl Outgoing<'_> {
    #[inline]
    pub fn tag(&self) -> Tag {
        Tag::new(PROTOCOL, self.kind, self.args.len() as u8, self.number)
    }

    #[inline]
    pub fn len(&self) -> usize {
        padded_args(self.args.len()) + self.header.len() + self.payload.len()
    }

    #[inline]
    pub fn check(&self, engine: &Engine<'_>) -> Result<()> {
        Limit::Arguments.admit(self.args.len(), MAX_ARGS)?;
        admit_payload(engine, self.payload.len())
    }

    #[inline]
    pub fn write(&self, mut frame: &mut [u8]) {
        append(&mut frame, bytemuck::cast_slice(self.args));
        if self.args.len() % 2 == 1 {
            append(&mut frame, &[0; 4]);
        }
        append(&mut frame, self.header);
        append(&mut frame, self.payload);
    }
}

#[inline]
pub fn admit_payload(engine: &Engine<'_>, len: usize) -> Result<()> {
    if len <= ALWAYS_FITS {
        return Ok(());
    }
    Limit::Payload.admit(len, engine.shared.setup.limits.medium)
}

/// Copies `bytes` to the front of `frame`, and moves `frame` past them.
#[inline(always)]
pub fn append(frame: &mut &mut [u8], bytes: &[u8]) {
    if let Some(front) = frame.split_off_mut(..bytes.len()) {
        front.copy_from_slice(bytes);
    }
}

#[inline]
const fn padded_args(count: usize) -> usize {
    count.next_multiple_of(2) * size_of::<u32>()
}

/// Sends a message now, or does nothing.
#[inline(always)]
pub fn try_send(
    engine: &mut Engine<'_>,
    peer: usize,
    place: Place,
    message: Outgoing<'_>,
) -> Result<()> {
    if send_quickly(engine, peer, place, message)? {
        return Ok(());
    }
    // A fresh copy, so that the fast path need not keep the message in memory.
    send_slowly(engine, peer, place, Outgoing { ..message })
}

/// Checks a message, and says whether the fast path took it.
#[inline(always)]
pub fn send_quickly(
    engine: &mut Engine<'_>,
    peer: usize,
    place: Place,
    message: Outgoing<'_>,
) -> Result<bool> {
    message.check(engine)?;
    let write = |frame: &mut [u8]| message.write(frame);
    Ok(engine.wire.send_quickly(peer, place, message.tag(), message.len(), write))
}

/// Sends a checked message over any route now, or does nothing.
#[cold]
#[inline(never)]
pub fn send_slowly(
    engine: &mut Engine<'_>,
    peer: usize,
    place: Place,
    message: Outgoing<'_>,
) -> Result<()> {
    let mut room = engine.wire.reserve(peer, place, message.len())?;
    message.write(room.bytes());
    room.commit(message.tag(), message.len());
    Ok(())
}
