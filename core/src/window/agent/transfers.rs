//! An [`Agent`]'s puts and gets, both ways, in the frames of the transfers protocol.

use core::ops::{ControlFlow, Range};

use bytemuck::{Pod, Zeroable, bytes_of};

use super::sending::Unsent;
use super::{Agent, End, Found, State};
use crate::api::pointer::Remote;
use crate::engine::frame::Tag;
use crate::error::{Error, Result};
use crate::protocol_set::Protocols;
use crate::protocols::memory::{EPOCH_SHIFT, Span};
use crate::protocols::messages::{self, LONG, Refusal, error_of};
use crate::protocols::transfers::{ANSWER, Chunk, Flag, GET, PROTOCOL, PUT, REFUSAL, SIGNAL};
use crate::transport::Lane;
use crate::window::copy;
use crate::window::format::{AGENT, HOST, parameter};
use crate::window::hooks::WindowHooks;
use crate::window::lanes::Fault;

const CHUNK_WORDS: usize = size_of::<Chunk>() / 4;
/// A receive returns after serving this many, so that a busy host cannot keep the program from running.
const CHUNKS_IN_A_TURN: u8 = 32;

/// The agent's side of one of its own transfers.
enum Buffer<'a> {
    Source(&'a [u8]),
    Sink(&'a mut [u8]),
}

impl<'s, H: WindowHooks> Agent<'s, H> {
    /// Makes `segment` the agent's segment, which the host's puts, gets, signals and long messages
    /// reach through `Context::segment` or [`Agent::remote`]. The agent carries them out within its
    /// receives, so they never race with the program's own accesses.
    ///
    /// Call it before the first receive. Later, it ends the connection, and the host sees a restart.
    pub fn offer(&mut self, segment: &'s mut [u8]) {
        let protocols = Protocols::MESSAGES.union(Protocols::TRANSFERS);
        self.handshake.set_parameter(parameter::PROTOCOLS, protocols.bits());
        self.handshake
            .set_parameter(parameter::OWN_SEGMENT, segment.len().try_into().unwrap_or(u32::MAX));
        (self.segment, self.can_reply) = (segment, false);
        self.serve = Some(Self::serve);
        self.state = match self.state {
            State::Connected => State::Ended(End::Lost),
            State::Meeting => State::Starting,
            state => state,
        };
    }

    /// The buffer that was offered.
    pub fn segment(&self) -> &[u8] {
        self.segment
    }

    /// The buffer that was offered, to write.
    pub fn segment_mut(&mut self) -> &mut [u8] {
        self.segment
    }

    /// A pointer to the buffer that was offered, which is good for one connection. Between
    /// connections it fails with `PeerLost`.
    pub fn remote(&self) -> Result<Remote<u8>> {
        let (generation, len) = (self.handshake.epoch(), self.segment.len() as u64);
        let span = Span { rank: AGENT as u32, generation, address: 0, len };
        self.is_connected().then_some(bytemuck::must_cast(span)).ok_or(Unsent::HostGone.into())
    }

    /// The part of the agent's segment that a pointer names, such as that of a long message.
    pub fn local<T: Pod>(&mut self, pointer: Remote<T>) -> Result<&mut [T]> {
        let range = self.locate(&bytemuck::must_cast(pointer));
        let range = range.map_err(|refusal| error_of(refusal as u8, AGENT, 0))?;
        let bytes = self.segment.get_mut(range).ok_or(Error::OutOfBounds)?;
        bytemuck::try_cast_slice_mut(bytes).map_err(|_| Error::Misaligned)
    }

    /// Writes `data` to the front of `to`, which is in the host's segment or exposed memory, and
    /// waits until it is there. The host's context 0 has to poll.
    ///
    /// It fails with `WouldBlock` if a reply to a message is in the way. Receive that, and put again.
    #[inline(always)]
    pub fn put<T: Pod>(&mut self, to: Remote<T>, data: &[T]) -> Result<()> {
        self.transfer(&bytemuck::must_cast(to), Buffer::Source(bytemuck::must_cast_slice(data)))
    }

    /// Fills `into` from the front of `from`, as [`Agent::put`] writes. After an error, `into` can
    /// hold anything.
    #[inline(always)]
    pub fn get<T: Pod>(&mut self, from: Remote<T>, into: &mut [T]) -> Result<()> {
        self.transfer(&bytemuck::must_cast(from), Buffer::Sink(bytemuck::must_cast_slice_mut(into)))
    }

    /// Keeps the request lane full of chunks, and takes their answers, which come in order.
    #[inline(never)]
    fn transfer(&mut self, remote: &Span, mut buffer: Buffer<'_>) -> Result<()> {
        let len = match &buffer {
            Buffer::Source(data) => data.len(),
            Buffer::Sink(into) => into.len(),
        };
        if len == 0 {
            return Ok(());
        }
        self.check_host()?;
        self.check_target(remote, len)?;
        self.ticket = self.ticket.wrapping_add(1);
        let mut chunk = Chunk::zeroed();
        (chunk.ticket, chunk.target) =
            (bytemuck::must_cast([0, self.ticket]), Span { len: len as u64, ..*remote });
        let (mut sent, mut answered) = (0, 0);
        while answered < len {
            self.check_host()?;
            if self.has_reply()? {
                let part = answered..len.min(answered + self.medium());
                let into = match &mut buffer {
                    Buffer::Source(_) => &mut [],
                    Buffer::Sink(into) => into.get_mut(part.start..part.end).unwrap_or_default(),
                };
                if self.take_answer(into)? {
                    answered = part.end;
                }
                continue;
            }
            let part = sent..len.min(sent + self.medium());
            let wanted = part.len() as u64;
            let (kind, data) = match &buffer {
                Buffer::Source(data) => (PUT, data.get(part.start..part.end).unwrap_or_default()),
                Buffer::Sink(_) => (GET, bytes_of(&wanted)),
            };
            chunk.offset = sent as u64;
            let tag = Tag::new(PROTOCOL, kind, 0, 0);
            match (sent < len).then(|| self.try_request(tag, &[bytes_of(&chunk), data])) {
                Some(Ok(())) => sent = part.end,
                // An answer may have come before the lack of room asked the host for rings.
                Some(Err(Unsent::LaneFull)) | None if self.has_reply()? => {}
                Some(Err(Unsent::LaneFull)) | None => self.wait_inside_call(),
                Some(Err(unsent)) => return Err(unsent.into()),
            }
        }
        Ok(())
    }

    /// The checks that are the initiator's to make. The host checks the bounds.
    #[inline(always)]
    fn check_target(&self, remote: &Span, len: usize) -> Result<()> {
        let host = self.handshake.peer().epoch;
        if len as u64 > remote.len {
            Err(Error::OutOfBounds)
        } else if remote.rank != HOST as u32 {
            Err(Error::WrongRank { rank: remote.rank as usize })
        } else if self.handshake.peer_parameter(parameter::PROTOCOLS) & Protocols::TRANSFERS.bits()
            == 0
        {
            Err(Error::PeerLacksProtocol { protocol: Protocols::TRANSFERS, rank: HOST })
        } else if remote.is_exposed() && (remote.generation >> EPOCH_SHIFT) as u8 != host as u8 {
            Err(Error::StalePointer { rank: HOST })
        } else {
            Ok(())
        }
    }

    /// Takes the oldest reply, whose data fills `into`, and returns whether it was for this transfer.
    #[inline(always)]
    fn take_answer(&mut self, into: &mut [u8]) -> Result<bool> {
        let (len, mut ticket) = (size_of::<Chunk>() + into.len(), [0; size_of::<u64>()]);
        // Another reply's bytes land in `into` too, and the right ones then overwrite them.
        let read = self.lanes.read(self.handshake.hooks, Lane::Reply, |words, checksum| {
            let (front, data) = words.split_at_checked(CHUNK_WORDS).unwrap_or((words, &[]));
            copy::load_bytes(data, into, copy::load_bytes(front, &mut ticket, checksum))
        });
        let frame = read.map_err(|fault| self.fail(fault.into()))?;
        let tag = Tag(frame.tag);
        if tag.protocol() != PROTOCOL {
            return Err(Error::WouldBlock);
        }
        self.release(Lane::Reply, frame);
        if (u64::from_le_bytes(ticket) >> 32) as u32 != self.ticket {
            Ok(false)
        } else if tag.kind() != ANSWER {
            Err(error_of(tag.count(), HOST, 0))
        } else if frame.len != len {
            Err(self.fail(Fault::Corrupt.into()).into())
        } else {
            Ok(true)
        }
    }

    /// Where a span is in the segment.
    #[inline(never)]
    fn locate(&self, span: &Span) -> Result<Range<usize>, Refusal> {
        let end =
            span.address.checked_add(span.len).filter(|&end| end <= self.segment.len() as u64);
        match end {
            _ if span.len == 0 => Ok(0..0),
            Some(_) if span.generation < self.handshake.epoch() => Err(Refusal::Stale),
            Some(end) if span.rank == AGENT as u32 => Ok(span.address as usize..end as usize),
            _ => Err(Refusal::OutOfBounds),
        }
    }

    /// Lands a long message, or carries out a request of the host's transfer.
    fn serve(&mut self, lane: Lane, bytes: &[u8]) -> ControlFlow<Option<Found>> {
        let tag = self.tag;
        match (tag.protocol(), tag.kind(), lane) {
            (messages::PROTOCOL, LONG, _) => {
                let landing = split_front::<Span>(bytes);
                let Err(refusal) =
                    landing.and_then(|(to, data)| self.store(self.locate(to)?, 0, data))
                else {
                    return ControlFlow::Continue(());
                };
                self.send_refusal(refusal, tag.number());
                // The error of a reply is the agent's to hear.
                self.tag =
                    Tag::new(messages::PROTOCOL, messages::REFUSAL, refusal as u8, tag.number());
                ControlFlow::Break((lane == Lane::Reply).then_some(Found::Refusal))
            }
            (PROTOCOL, kind, Lane::Request) => {
                self.served = self.served.wrapping_add(1);
                ControlFlow::Break(match self.serve_chunk(kind, bytes) && kind == SIGNAL {
                    true => Some(Found::Signal),
                    false => self.served.is_multiple_of(CHUNKS_IN_A_TURN).then_some(Found::Served),
                })
            }
            _ => ControlFlow::Continue(()),
        }
    }

    /// Carries out a request and answers it, and returns whether it was not refused.
    #[inline(always)]
    fn serve_chunk(&mut self, kind: u8, bytes: &[u8]) -> bool {
        let outcome =
            split_front(bytes).and_then(|(chunk, rest)| self.carry_out(kind, chunk, rest));
        // The answer borrows the segment, while sending it needs all of the agent.
        let segment = core::mem::take(&mut self.segment);
        let (tag, data) = match &outcome {
            Ok(part) => (Tag::new(PROTOCOL, ANSWER, 0, 0), segment.get(part.start..part.end)),
            Err(refusal) => (Tag::new(PROTOCOL, REFUSAL, *refusal as u8, 0), None),
        };
        let chunk = bytes.get(..size_of::<Chunk>()).unwrap_or_default();
        // This fails only if the host is gone, which the next receive reports.
        let _ = self.answer(tag, &[chunk, data.unwrap_or_default()]);
        self.segment = segment;
        outcome.is_ok()
    }

    /// Gives the part of the segment that the answer carries.
    #[inline(always)]
    fn carry_out(&mut self, kind: u8, chunk: &Chunk, rest: &[u8]) -> Result<Range<usize>, Refusal> {
        let target = self.locate(&chunk.target)?;
        match kind {
            PUT => self.store(target, chunk.offset, rest)?,
            GET => {
                let (&len, _) = split_front::<u64>(rest)?;
                let len = if len <= self.medium() as u64 { len as usize } else { usize::MAX };
                return part_of(target, chunk.offset, len);
            }
            SIGNAL => {
                let (flag, _) = split_front::<Flag>(rest)?;
                let word = self.locate(&flag.word)?;
                let word = self.segment.get_mut(word).filter(|it| matches!(it.len(), 4 | 8));
                let word = word.ok_or(Refusal::OutOfBounds)?;
                let old = word.iter().rev().fold(0, |old, &byte| old << 8 | u64::from(byte));
                let mut new = flag.value.wrapping_add(if flag.adds != 0 { old } else { 0 });
                word.iter_mut().for_each(|byte| (*byte, new) = (new as u8, new >> 8));
            }
            _ => return Err(Refusal::OutOfBounds),
        }
        Ok(0..0)
    }

    /// Writes `data` at an offset of a range of the segment.
    #[inline(never)]
    fn store(&mut self, target: Range<usize>, offset: u64, data: &[u8]) -> Result<(), Refusal> {
        let part = self.segment.get_mut(part_of(target, offset, data.len())?);
        copy::copy(part.unwrap_or_default(), data);
        Ok(())
    }
}

/// The `len` bytes at `offset` of a range, if it has them.
fn part_of(range: Range<usize>, offset: u64, len: usize) -> Result<Range<usize>, Refusal> {
    let start = usize::try_from(offset).ok().and_then(|offset| range.start.checked_add(offset));
    let part = start.and_then(|start| Some(start..start.checked_add(len)?));
    part.filter(|part| part.end <= range.end).ok_or(Refusal::OutOfBounds)
}

/// The header at the front of bytes that are aligned to 8, and what follows it.
#[inline(always)]
fn split_front<T: Pod>(bytes: &[u8]) -> Result<(&T, &[u8]), Refusal> {
    let (front, rest) = bytes.split_at_checked(size_of::<T>()).ok_or(Refusal::OutOfBounds)?;
    Ok((bytemuck::try_from_bytes(front).map_err(|_| Refusal::OutOfBounds)?, rest))
}
