//! An [`Agent`]'s requests and replies.

use bytemuck::bytes_of;

use super::{Agent, End, Incoming, State};
use crate::api::message::{Data, Message, Stream};
use crate::blocks::gather::total_len;
use crate::engine::frame::Tag;
use crate::engine::setup::MAX_ARGS;
use crate::error::{Error, Limit, Result};
use crate::protocols::messages::{Outgoing, PROTOCOL, REFUSAL, Refusal};
use crate::protocols::transfers;
use crate::transport::Lane;
use crate::transport::presence::Life;
use crate::transport::ring::FRAME_OVERHEAD;
use crate::window::copy;
use crate::window::format::HOST;
use crate::window::hooks::WindowHooks;
use crate::window::lanes::Written;

/// Why a frame was not sent. It is one byte, where an [`Error`] is several words.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unsent {
    LaneFull,
    HostGone,
    NothingToAnswer,
}

impl From<Unsent> for Error {
    #[inline(always)]
    fn from(unsent: Unsent) -> Self {
        match unsent {
            Unsent::LaneFull => Self::WouldBlock,
            Unsent::HostGone => Self::PeerLost { rank: HOST },
            Unsent::NothingToAnswer => Self::CannotReply,
        }
    }
}

/// A frame's bytes. Each part but the last is a whole number of words.
type Parts<'a> = &'a [&'a [u8]];

impl<H: WindowHooks> Agent<'_, H> {
    /// Sends a request, or fails with `WouldBlock` if its lane is full: the host then rings once
    /// there is room. Without a host it fails with `PeerLost`, and [`Agent::receive`] has the news.
    #[inline(always)]
    pub fn try_send<T: Data + ?Sized>(
        &mut self,
        message: Message<T, impl AsRef<[u32]>>,
        payload: &T,
    ) -> Result<()> {
        self.send_by(Self::try_request, message.outgoing(payload.as_payload()))
    }

    /// As [`Agent::try_send`], but waits for room. It fails with `WouldBlock` only if a reply waits
    /// to be received, since the host may need that reply's room before it can make any.
    #[inline(always)]
    pub fn send<T: Data + ?Sized>(
        &mut self,
        message: Message<T, impl AsRef<[u32]>>,
        payload: &T,
    ) -> Result<()> {
        self.send_by(Self::request, message.outgoing(payload.as_payload()))
    }

    /// Sends any number of bytes as ordered pieces, each as [`Agent::send`] does. After an error,
    /// the host has had only some of the pieces.
    pub fn send_stream(
        &mut self,
        message: Message<Stream, impl AsRef<[u32]>>,
        data: &[u8],
    ) -> Result<()> {
        let mut rest = data;
        loop {
            let header = [(data.len() - rest.len()) as u64, data.len() as u64];
            let (piece, after) = rest.split_at_checked(self.medium()).unwrap_or((rest, &[]));
            self.send_by(
                Self::request,
                Outgoing { header: bytes_of(&header), ..message.outgoing(piece) },
            )?;
            if after.is_empty() {
                return Ok(());
            }
            rest = after;
        }
    }

    /// Answers the request that was received last. It never waits. It fails with `CannotReply` if the
    /// last event was no request or has had its answer, or if the host is known to be gone. If the reply
    /// is over a limit, the host gets `ReplyFailed` as its answer.
    #[inline(always)]
    pub fn reply<T: Data + ?Sized>(
        &mut self,
        message: Message<T, impl AsRef<[u32]>>,
        payload: &T,
    ) -> Result<()> {
        let sent = self.send_by(Self::answer, message.outgoing(payload.as_payload()));
        if sent.is_err() {
            self.send_refusal(Refusal::NoReply, self.tag.number());
        }
        sent
    }

    /// Tells the host that the agent has no use for the request that was received last. The host
    /// gets `WrongPayload` if [`Incoming::read`] knew the number, and else `UnknownHandler`.
    #[inline(always)]
    pub fn refuse(&mut self, request: &Incoming<'_>) {
        if !request.is_later_piece() {
            self.send_refusal(request.refusal(), request.number());
        }
    }

    /// As [`Agent::refuse`], by the request's number alone. The host gets `UnknownHandler`.
    #[inline(always)]
    pub fn refuse_number(&mut self, number: u16) {
        self.send_refusal(Refusal::Unknown, number);
    }

    /// Does nothing if there is no request to answer, or no host.
    #[inline(never)]
    pub(super) fn send_refusal(&mut self, refusal: Refusal, number: u16) {
        let _ = self.answer(Tag::new(PROTOCOL, REFUSAL, refusal as u8, number), &[]);
    }

    #[inline(always)]
    pub(super) fn medium(&self) -> usize {
        self.longest_frame() - FRAME_OVERHEAD
    }

    #[inline(always)]
    fn send_by(
        &mut self,
        send: fn(&mut Self, Tag, Parts<'_>) -> Result<(), Unsent>,
        message: Outgoing<'_>,
    ) -> Result<()> {
        Limit::Arguments.admit(message.args.len(), MAX_ARGS)?;
        Limit::Payload.admit(message.payload.len(), self.medium())?;
        if message.args.is_empty() && message.header.is_empty() {
            return Ok(send(self, message.tag(), &[message.payload])?);
        }
        Ok(send(self, message.tag(), &message.parts())?)
    }

    #[inline(always)]
    pub(super) fn answer(&mut self, tag: Tag, parts: Parts<'_>) -> Result<(), Unsent> {
        if !core::mem::take(&mut self.can_reply) {
            return Err(Unsent::NothingToAnswer);
        }
        self.write(Lane::Reply, tag, parts);
        Ok(())
    }

    #[inline(never)]
    pub(super) fn try_request(&mut self, tag: Tag, parts: Parts<'_>) -> Result<(), Unsent> {
        self.check_host()?;
        let hooks = self.handshake.hooks;
        loop {
            match self.lanes.has_room(hooks, Lane::Request, total_len(parts)) {
                Ok(true) => break,
                Ok(false) if self.lanes.arm(hooks) => return Err(Unsent::LaneFull),
                Ok(false) => {}
                Err(fault) => return Err(self.fail(fault.into())),
            }
        }
        self.write(Lane::Request, tag, parts);
        Ok(())
    }

    #[inline(never)]
    fn request(&mut self, tag: Tag, parts: Parts<'_>) -> Result<(), Unsent> {
        loop {
            match self.try_request(tag, parts) {
                Err(Unsent::LaneFull) if !self.has_reply()? => self.wait_inside_call(),
                Err(Unsent::LaneFull) if self.drop_late_answer()? => {}
                outcome => return outcome,
            }
        }
    }

    /// Drops the oldest reply if it answers a transfer that has failed, as no receive would show it.
    fn drop_late_answer(&mut self) -> Result<bool, Unsent> {
        let read = self.lanes.read(self.handshake.hooks, Lane::Reply, |words, checksum| {
            copy::load_bytes(words, &mut [], checksum)
        });
        let frame = read.map_err(|fault| self.fail(fault.into()))?;
        let is_late = Tag(frame.tag).protocol() == transfers::PROTOCOL;
        if is_late {
            self.release(Lane::Reply, frame);
        }
        Ok(is_late)
    }

    /// Beats, and fails unless the host is connected and alive.
    #[inline(never)]
    pub(super) fn check_host(&mut self) -> Result<(), Unsent> {
        if self.state != State::Connected {
            return Err(Unsent::HostGone);
        }
        match self.host_life() {
            Ok(Life::Alive) => Ok(()),
            // The connection ends once the host's last frames have been received.
            Ok(_) => Err(Unsent::HostGone),
            Err(end) => Err(self.fail(end)),
        }
    }

    pub(super) fn has_reply(&mut self) -> Result<bool, Unsent> {
        self.lanes
            .has_frame(self.handshake.hooks, Lane::Reply)
            .map_err(|fault| self.fail(fault.into()))
    }

    #[inline(always)]
    pub(super) fn fail(&mut self, end: End) -> Unsent {
        self.end(end);
        Unsent::HostGone
    }

    /// Sends a frame for which its lane is known to have room.
    #[inline(never)]
    fn write(&mut self, lane: Lane, tag: Tag, parts: Parts<'_>) {
        let hooks = self.handshake.hooks;
        self.lanes.send(
            hooks,
            lane,
            tag.0,
            total_len(parts),
            #[inline(always)]
            |words, checksum| copy::store_parts(words, parts, checksum),
        );
        self.notify(Written::Frame);
    }
}
