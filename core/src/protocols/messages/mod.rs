//! Active messages. A frame is the arguments, padded to 8 bytes, then a header if its kind has
//! one, then the payload. Its tag counts the arguments and holds the message's number.

mod dispatch;
mod handlers;

pub use self::dispatch::{
    RecentHandler, Refusal, error_of, is_later_piece, receive, repeat, send_refusal, split,
};
pub use self::handlers::{Handle, Handlers, Registration, Run};
use crate::blocks::FAST_PATHS;
use crate::engine::Engine;
use crate::engine::frame::Tag;
use crate::engine::setup::MAX_ARGS;
use crate::engine::wire::{Place, Wire};
use crate::error::{Limit, Result};

/// A static, as a constant of four bytes shares its section with every other, which C then links.
static PADDING: [u8; 4] = [0; 4];

pub const PROTOCOL: u8 = 0;

pub const PLAIN: u8 = 0;
/// The header says where the data lands.
pub const LONG: u8 = 1;
/// The header places the payload in its stream.
pub const PIECE: u8 = 2;
/// A reply that says why a request did not run, in the tag's count.
pub const REFUSAL: u8 = 3;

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
    pub fn check(&self, engine: &Engine<'_>) -> Result<()> {
        Limit::Arguments.admit(self.args.len(), MAX_ARGS)?;
        admit_payload(engine, self.payload.len())
    }

    /// Whether its frame is the payload alone.
    #[inline(always)]
    fn is_bare(&self) -> bool {
        self.args.is_empty() && self.header.is_empty()
    }

    /// Sends it over any route now, or does nothing.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn send_on(&self, wire: &mut Wire<'_>, peer: usize, place: Place) -> Result<()> {
        if FAST_PATHS && self.is_bare() {
            return wire.send(peer, place, self.tag(), &[self.payload]);
        }
        wire.send(peer, place, self.tag(), &self.parts())
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn parts(&self) -> [&[u8]; 4] {
        let padding: &[u8] = if self.args.len() % 2 == 1 { &PADDING } else { &[] };
        [bytemuck::must_cast_slice(self.args), padding, self.header, self.payload]
    }
}

#[inline]
pub fn admit_payload(engine: &Engine<'_>, len: usize) -> Result<()> {
    if len <= ALWAYS_FITS {
        return Ok(());
    }
    Limit::Payload.admit(len, engine.shared.setup.limits.medium)
}

#[inline]
const fn padded_args(count: usize) -> usize {
    (count + count % 2) * size_of::<u32>()
}

/// Sends a message now, or does nothing.
#[cfg_attr(not(target_os = "none"), inline(always))]
pub fn try_send(
    engine: &mut Engine<'_>,
    peer: usize,
    place: Place,
    message: Outgoing<'_>,
) -> Result<()> {
    if send_quickly(engine, peer, place, message)? {
        return Ok(());
    }
    message.send_on(&mut engine.wire, peer, place)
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
    Ok(FAST_PATHS && engine.wire.send_on_ring(peer, place, message.tag(), &message.parts()))
}
