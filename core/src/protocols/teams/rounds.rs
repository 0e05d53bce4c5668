//! Runs one round at a time along a team's tree.

use core::mem;

use bytemuck::{Pod, Zeroable, bytes_of};

use super::exchange::Exchange;
use super::signature::{ErrorCode, Signature};
use super::tree::{Edge, Tree};
use super::{PROTOCOL, ROUND};
use crate::blocks::erased::Combiner;
use crate::blocks::gather::gather;
use crate::blocks::sparse::{HAS_FAR_KEYS, IfFar};
use crate::blocks::storage::{Carver, Untouched, room_for};
use crate::engine::Engine;
use crate::engine::frame::Tag;
use crate::engine::setup::Limits;
use crate::engine::wire::Place;
use crate::error::Error;
pub use crate::transport::cells::Sequence;

/// How often a blocking call looks at a cell before the general wait takes over: some microseconds.
const LOOKS: usize = 256;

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

    #[inline]
    fn swap_data(&mut self, other: &mut Self) {
        mem::swap(&mut self.len, &mut other.len);
        mem::swap(&mut self.data, &mut other.data);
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

impl Inbox<'_> {
    /// Whether the message of a round is here, which it then never is again. Rounds that travel in
    /// cells leave an inbox as it is, and their count wraps.
    #[inline(always)]
    fn take(&mut self, sequence: Sequence) -> bool {
        let held = &mut self.messages[sequence.round as usize % 2].header.sequence;
        let is_here = *held == sequence;
        if is_here {
            // No round of the other parity looks here.
            held.round ^= 1;
        }
        is_here
    }

    fn clear(&mut self) {
        self.messages[0].header.sequence.round = 1;
    }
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
    /// Bare metal has only frames.
    exchange: IfFar<Exchange<'s>>,
}

impl<'s> Rounds<'s> {
    pub const fn room_for(edges: usize, room: usize) -> usize {
        let exchange = if HAS_FAR_KEYS { Exchange::room_for(edges) } else { 0 };
        room_for::<Inbox<'_>>(edges) + (2 * edges + 1) * Untouched::room_for(room) + exchange
    }

    pub fn carve(
        &mut self,
        slot: usize,
        edges: usize,
        room: usize,
        carver: &mut Carver<'s>,
    ) -> Option<()> {
        (self.slot, self.inboxes, self.room) = (slot as u16, carver.table(edges)?, room);
        for inbox in &mut *self.inboxes {
            inbox.clear();
            let [even, odd] = &mut inbox.messages;
            even.data.carve(carver, room)?;
            odd.data.carve(carver, room)?;
        }
        if let Some(exchange) = self.exchange.first_mut() {
            exchange.carve(slot, edges, carver)?;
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
        if let Some(exchange) = self.exchange.first_mut() {
            exchange.restart(self.own.header.sequence);
        }
    }

    pub fn forget_neighbours(&mut self) {
        self.inboxes.iter_mut().for_each(|inbox| inbox.peer = None);
    }

    #[inline]
    pub fn is_running(&self) -> bool {
        self.hop.is_some()
    }

    /// Has the round that has just ended count as running, with no hop left to take.
    pub fn reopen(&mut self) {
        self.hop = Some(usize::MAX);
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

    /// Gives this rank's data a length within [`Rounds::room`], to be written in place.
    #[inline]
    pub fn data_mut(&mut self, len: usize) -> &mut [u8] {
        self.own.len = len;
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
        if let Some(exchange) = self.exchange.first_mut() {
            exchange.begin_round();
        }
    }

    /// Takes every hop that is possible now. `Ok` means that the round has ended. Without a combiner,
    /// the members' data is joined in the order of their positions.
    #[inline]
    pub fn advance(
        &mut self,
        engine: &mut Engine<'s>,
        tree: &Tree<'_>,
        combiner: Option<&Combiner>,
    ) -> Result<(), Stall> {
        self.take_hops(engine, tree, combiner, 0)
    }

    /// The round of a blocking call, past the queue of collectives and the general poll, for as long
    /// as the neighbours keep up. Returns `true` if it has ended. If not, it may have begun.
    #[inline(always)]
    pub fn run_at_once(
        &mut self,
        engine: &mut Engine<'s>,
        tree: &Tree<'_>,
        signature: &Signature,
        combiner: Option<&Combiner>,
    ) -> bool {
        // A window's agent may lack teams, and a restart may be waiting to be heard of.
        if !engine.is_undisturbed() || !self.exchange.iter().all(Exchange::is_in_use) {
            return false;
        }
        self.begin(signature);
        let looks = if engine.shared.setup.crowded { 0 } else { LOOKS };
        self.take_hops(engine, tree, combiner, looks).is_ok()
    }

    /// Walks the tree in the order of [`Tree::hop`], from the hop that is next.
    #[inline(never)]
    fn take_hops(
        &mut self,
        engine: &mut Engine<'s>,
        tree: &Tree<'_>,
        combiner: Option<&Combiner>,
        looks: usize,
    ) -> Result<(), Stall> {
        let Some(next) = self.hop else { return Ok(()) };
        if let Some(exchange) = self.exchange.first_mut() {
            exchange.attach(engine, tree);
        }
        let (children, others, mut hop) = (tree.children(), tree.partners(), 0);
        let upwards = if tree.has_parent() { Merge::Adopt } else { Merge::With(combiner) };
        macro_rules! take {
            ($step:expr) => {
                if hop >= next {
                    $step.inspect_err(|_| self.hop = Some(hop))?;
                }
                hop += 1;
            };
        }
        for edge in children {
            take!(self.receive_from_child(engine, edge, combiner, looks));
        }
        for edge in others {
            take!(self.send(engine, edge));
            take!(self.receive(engine, edge, upwards, looks));
        }
        for edge in children.iter().rev() {
            take!(self.send_to_child(engine, edge));
        }
        self.hop = None;
        if let Some(exchange) = self.exchange.first() {
            exchange.end_round(self.own.header.sequence);
        }
        Ok(())
    }

    /// How a round has ended.
    #[inline]
    pub fn outcome(&self, limits: &Limits) -> Result<(), Error> {
        self.own.header.signature.error(limits).map_or(Ok(()), Err)
    }

    /// Stores a neighbour's message for a round. Returns `None` if the message is malformed.
    #[inline(always)]
    pub fn accept(&mut self, from: usize, bytes: &[u8]) -> Option<()> {
        let (header, data) = bytes.split_at_checked(size_of::<RoundHeader>())?;
        let header: &RoundHeader =
            bytemuck::try_from_bytes(header).ok().filter(|_| data.len() <= self.room)?;
        let message =
            &mut inbox_of(self.inboxes, from)?.messages[header.sequence.round as usize % 2];
        message.header = *header;
        message.set_data(data);
        Some(())
    }

    // These two are kept out of line, which leaves the butterfly's loop the registers.
    #[inline(never)]
    fn send_to_child(&mut self, engine: &mut Engine<'_>, edge: &Edge) -> Result<(), Stall> {
        self.send(engine, edge)
    }

    #[inline(never)]
    fn receive_from_child(
        &mut self,
        engine: &mut Engine<'s>,
        edge: &Edge,
        combiner: Option<&Combiner>,
        looks: usize,
    ) -> Result<(), Stall> {
        self.receive(engine, edge, Merge::With(combiner), looks)
    }

    /// Sends this rank's message along an edge. A lost neighbour is noticed later, when its message
    /// is needed.
    #[inline(always)]
    fn send(&mut self, engine: &mut Engine<'_>, edge: &Edge) -> Result<(), Stall> {
        let RoundMessage { header: RoundHeader { sequence, signature }, len, data } = &self.own;
        if let Some(exchange) = self.exchange.first_mut()
            && let Some(data) = data.used().get(..*len)
            && exchange.post(engine, edge, (*sequence, signature), data)
        {
            return Ok(());
        }
        self.send_frame(engine, edge.peer)
    }

    #[inline(never)]
    fn send_frame(&mut self, engine: &mut Engine<'_>, peer: usize) -> Result<(), Stall> {
        let (tag, RoundMessage { header, len, data }) = (self.tag(ROUND), &mut self.own);
        match engine.wire.send(peer, Place::Uncounted, tag, &[bytes_of(header), data.front(*len)]) {
            Err(Error::WouldBlock) => Err(Stall::Full(peer)),
            _ => Ok(()),
        }
    }

    /// Merges a neighbour's message, once that has come in a frame or is in its cell.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    #[cfg_attr(target_os = "none", inline(never))]
    fn receive(
        &mut self,
        engine: &mut Engine<'s>,
        edge: &Edge,
        how: Merge<'_>,
        looks: usize,
    ) -> Result<(), Stall> {
        let (own, stall) = (&mut self.own, Stall::Awaits(edge.peer));
        let sequence = own.header.sequence;
        let inbox = inbox_of(self.inboxes, edge.peer).ok_or(stall)?;
        let (is_here, theirs) =
            (inbox.take(sequence), &mut inbox.messages[sequence.round as usize % 2]);
        if is_here {
            how.signatures(&mut own.header.signature, &theirs.header.signature);
            how.data(own, theirs, edge, self.room);
            return Ok(());
        }
        let exchange = self.exchange.first_mut().ok_or(stall)?;
        let posted = exchange.take(engine, edge, sequence, looks).ok_or(stall)?;
        if !posted.has_signature(&own.header.signature) {
            core::hint::cold_path();
            how.signatures(&mut own.header.signature, &posted.signature());
        }
        let len = posted.len();
        if len == 0 && own.len == 0 {
            return Ok(());
        }
        // Data that ends up last goes straight there.
        let start = match how {
            Merge::Adopt => Some(0),
            Merge::With(None) if len == 0 || own.len == 0 || !edge.are_theirs_first() => {
                Some(own.len)
            }
            Merge::With(_) => None,
        };
        match (posted.data().filter(|_| len <= self.room - start.unwrap_or(0)), start) {
            (None, _) => own.header.signature.raise(ErrorCode::Mismatch, 0),
            (Some(data), Some(start)) => {
                own.len = start + len;
                if len != 0 {
                    data.read(&mut own.data()[start..]);
                }
            }
            (Some(data), None) => {
                theirs.len = len;
                data.read(theirs.data());
                how.data(own, theirs, edge, self.room);
            }
        }
        Ok(())
    }
}

/// Inboxes are taken in order, so a free inbox comes after all that have a peer.
#[inline]
fn inbox_of<'i, 's>(inboxes: &'i mut [Inbox<'s>], peer: usize) -> Option<&'i mut Inbox<'s>> {
    let inbox = inboxes.iter_mut().find(|it| it.peer.is_none_or(|it| it == peer))?;
    inbox.peer.get_or_insert(peer);
    Some(inbox)
}

/// What becomes of a neighbour's message.
#[derive(Clone, Copy)]
enum Merge<'c> {
    /// It is the round's result, from the parent.
    Adopt,
    /// Its data is combined with this rank's, or else joined to it.
    With(Option<&'c Combiner>),
}

impl Merge<'_> {
    #[inline]
    fn signatures(self, own: &mut Signature, theirs: &Signature) {
        match self {
            Self::Adopt => own.adopt(theirs),
            Self::With(_) => own.merge(theirs),
        }
    }

    /// Follows the signatures. It may leave anything in `theirs`.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn data<'s>(
        self,
        own: &mut RoundMessage<'s>,
        theirs: &mut RoundMessage<'s>,
        edge: &Edge,
        room: usize,
    ) {
        match self {
            Self::Adopt => own.swap_data(theirs),
            _ if own.header.signature.has_error() => {}
            // Both partners run the very same code, which decides even the bits of a closure's NaN.
            Self::With(Some(combiner)) if own.len == theirs.len => {
                combiner.combine(own.data(), theirs.data(), edge.are_theirs_first());
            }
            Self::With(None) if own.len + theirs.len <= room => {
                if edge.are_theirs_first() {
                    own.swap_data(theirs);
                }
                let start = own.len;
                own.len += theirs.len;
                gather(&mut own.data()[start..], &[theirs.data()]);
            }
            Self::With(_) => own.header.signature.raise(ErrorCode::Mismatch, 0),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_inbox_has_no_message_for_a_count_that_has_wrapped() {
        let mut inbox = Inbox::default();
        inbox.clear();
        for round in [0, 1, 6, u32::MAX] {
            let sequence = Sequence { identity: 0, round };
            assert!(!inbox.take(sequence));
            inbox.messages[round as usize % 2].header.sequence = sequence;
            assert!(inbox.take(sequence));
            assert!(!inbox.take(sequence));
        }
    }
}
