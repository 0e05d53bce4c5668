//! Runs one round at a time along a team's tree.

use bytemuck::{Pod, Zeroable, bytes_of};

use super::signature::{ErrorCode, Signature};
use super::tree::{Edge, Hop, Tree};
use super::{PROTOCOL, ROUND};
use crate::blocks::FAST_PATHS;
use crate::blocks::erased::Combiner;
use crate::blocks::gather::gather;
use crate::blocks::storage::{Carver, Untouched, room_for};
use crate::engine::Engine;
use crate::engine::frame::Tag;
use crate::engine::setup::Limits;
use crate::engine::wire::Place;
use crate::error::Error;

/// A sequence number: which round of which team a frame belongs to.
#[derive(Clone, Copy, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Sequence {
    /// The team's identity, which grows with each team that has the slot. The world's is the
    /// highest epoch of any rank.
    pub identity: u32,
    /// Counts from one, so a zeroed sequence number is for no round.
    pub round: u32,
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct RoundHeader {
    sequence: Sequence,
    signature: Signature,
}

/// A round's header with its data.
#[derive(Default)]
struct RoundMessage<'s> {
    header: RoundHeader,
    len: usize,
    data: Untouched<'s>,
}

impl RoundMessage<'_> {
    #[inline]
    fn data(&mut self) -> &mut [u8] {
        self.data.front(self.len)
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn set_data(&mut self, data: &[u8]) {
        self.len = data.len();
        if !data.is_empty() {
            gather(self.data(), &[data]);
        }
    }
}

/// The messages from one neighbour. A neighbour is at most one round ahead, since it needs our
/// message too.
#[derive(Default)]
struct Inbox<'s> {
    /// The neighbour, whose first message can come before the team is formed here.
    peer: Option<usize>,
    messages: [RoundMessage<'s>; 2],
}

/// Why a collective can go no further now.
#[derive(Clone, Copy)]
pub enum Stall {
    /// The collective needs something from this rank.
    Awaits(usize),
    /// There is no room towards this rank.
    Full(usize),
}

#[derive(Default)]
pub struct Rounds<'s> {
    slot: u16,
    /// The latest round, with the signatures and the data that have been combined so far.
    own: RoundMessage<'s>,
    /// The next hop, during a round.
    hop: Option<usize>,
    inboxes: &'s mut [Inbox<'s>],
    /// The most data in a round message.
    room: usize,
    /// How many looks the fast path last took to see a neighbour's message.
    pub looks: usize,
}

impl<'s> Rounds<'s> {
    pub const fn room_for(edges: usize, room: usize) -> usize {
        room_for::<Inbox<'_>>(edges) + (2 * edges + 1) * Untouched::room_for(room)
    }

    pub fn carve(
        &mut self,
        slot: usize,
        edges: usize,
        room: usize,
        carver: &mut Carver<'s>,
    ) -> Option<()> {
        (self.slot, self.inboxes, self.room) = (slot as u16, carver.table(edges)?, room);
        for Inbox { messages: [even, odd], .. } in &mut *self.inboxes {
            even.data.carve(carver, room)?;
            odd.data.carve(carver, room)?;
        }
        self.own.data.carve(carver, room)
    }

    #[inline]
    pub fn tag(&self, kind: u8) -> Tag {
        Tag::new(PROTOCOL, kind, 0, self.slot)
    }

    #[inline]
    pub fn sequence(&self) -> Sequence {
        self.own.header.sequence
    }

    #[inline]
    pub fn room(&self) -> usize {
        self.room
    }

    /// Starts counting again, under a new identity.
    pub fn restart(&mut self, identity: u32) {
        (self.own.header.sequence, self.hop) = (Sequence { identity, round: 0 }, None);
    }

    pub fn forget_neighbours(&mut self) {
        self.inboxes.iter_mut().for_each(|inbox| inbox.peer = None);
    }

    #[inline]
    pub fn is_running(&self) -> bool {
        self.hop.is_some()
    }

    pub fn stop(&mut self) {
        self.hop = None;
    }

    /// This rank's signature as a round begins, and every rank's combined once the round has ended.
    #[inline]
    pub fn signature(&mut self) -> &mut Signature {
        &mut self.own.header.signature
    }

    /// This rank's data as a round begins, and the result once the round has ended.
    #[inline]
    pub fn data(&mut self) -> &mut [u8] {
        self.own.data()
    }

    /// Sets this rank's data, which must fit [`Rounds::room`].
    #[inline]
    pub fn set_data(&mut self, data: &[u8]) {
        self.own.set_data(data);
    }

    #[inline]
    pub fn begin(&mut self, signature: &Signature) {
        let RoundHeader { sequence, signature: own } = &mut self.own.header;
        (self.hop, sequence.round, *own) = (Some(0), sequence.round.wrapping_add(1), *signature);
    }

    /// Takes every hop that is possible now. `Ok` means that the round has ended.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn advance(
        &mut self,
        engine: &mut Engine<'_>,
        tree: &Tree<'_>,
        combiner: Option<&Combiner>,
    ) -> Result<(), Stall> {
        while let Some(index) = self.hop
            && let Some(hop) = tree.hop(index)
        {
            match hop {
                Hop::Butterfly(step) if step % 2 == 0 => {
                    self.send(engine, &tree.partners()[step / 2])?
                }
                Hop::Butterfly(step) => self.merge(&tree.partners()[step / 2], combiner)?,
                Hop::FromChild(edge) => self.merge(edge, combiner)?,
                Hop::ToParent(edge) | Hop::ToChild(edge) => self.send(engine, edge)?,
                Hop::FromParent(edge) => {
                    let theirs = arrived(self.inboxes, self.own.header.sequence, edge)?;
                    // The sequence numbers are equal already.
                    self.own.header.signature.adopt(&theirs.header.signature);
                    self.own.set_data(theirs.data());
                }
            }
            self.hop = Some(index + 1);
        }
        self.hop = None;
        Ok(())
    }

    /// How a round has ended, whose result should have `len` bytes.
    #[inline]
    pub fn outcome(&self, limits: &Limits, len: usize) -> Result<(), Error> {
        match self.own.header.signature.error(limits) {
            Some(error) => Err(error),
            None if self.own.len != len => Err(Error::CollectiveMismatch),
            None => Ok(()),
        }
    }

    /// Stores a neighbour's message for a round. Returns `None` if the message is malformed.
    #[inline(always)]
    pub fn accept(&mut self, from: usize, bytes: &[u8]) -> Option<()> {
        let (header, data) = bytes.split_at_checked(size_of::<RoundHeader>())?;
        let header: &RoundHeader =
            bytemuck::try_from_bytes(header).ok().filter(|_| data.len() <= self.room)?;
        // Inboxes are taken in order, so a free inbox comes after all that have a peer.
        let inbox = self.inboxes.iter_mut().find(|it| it.peer.is_none_or(|peer| peer == from))?;
        let message = &mut inbox.messages[header.sequence.round as usize % 2];
        (inbox.peer, message.header) = (Some(from), *header);
        message.set_data(data);
        Some(())
    }

    /// Sends this rank's message along an edge. A lost neighbour is noticed later, when its message
    /// is needed.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn send(&mut self, engine: &mut Engine<'_>, &Edge { peer, .. }: &Edge) -> Result<(), Stall> {
        let (wire, tag, RoundMessage { header, len, data }) =
            (&mut engine.wire, self.tag(ROUND), &mut self.own);
        let parts = [bytes_of(header), data.front(*len)];
        if (FAST_PATHS && wire.send_on_ring(peer, Place::Uncounted, tag, &parts))
            || !matches!(wire.send(peer, Place::Uncounted, tag, &parts), Err(Error::WouldBlock))
        {
            return Ok(());
        }
        Err(Stall::Full(peer))
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn merge(&mut self, edge: &Edge, combiner: Option<&Combiner>) -> Result<(), Stall> {
        let (theirs, own) = (arrived(self.inboxes, self.own.header.sequence, edge)?, &mut self.own);
        own.header.signature.merge(&theirs.header.signature);
        match combiner {
            _ if own.header.signature.has_error() => {}
            Some(_) if own.len != theirs.len => own.header.signature.raise(ErrorCode::Mismatch, 0),
            // Both partners run the very same code, which decides even the bits of a NaN.
            Some(combiner) if edge.are_theirs_first() => {
                combiner.combine(theirs.data(), own.data(), false);
                own.set_data(theirs.data());
            }
            Some(combiner) => combiner.combine(own.data(), theirs.data(), false),
            None if theirs.len > own.len => own.set_data(theirs.data()),
            None => {}
        }
        Ok(())
    }
}

#[inline]
fn arrived<'i, 's>(
    inboxes: &'i mut [Inbox<'s>],
    sequence: Sequence,
    edge: &Edge,
) -> Result<&'i mut RoundMessage<'s>, Stall> {
    let inbox = inboxes.iter_mut().find(|inbox| inbox.peer == Some(edge.peer));
    let message = inbox.map(|inbox| &mut inbox.messages[sequence.round as usize % 2]);
    message.filter(|message| message.header.sequence == sequence).ok_or(Stall::Awaits(edge.peer))
}
