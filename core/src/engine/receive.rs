//! The receive loop, and its two sources of frames: a ring's lane, and the link. Both are attached
//! here, and their frames are read in place.
#![allow(unsafe_code)]

use core::mem;
use core::ops::DerefMut;
use core::ptr::NonNull;

use super::Engine;
use super::frame::{Frame, Outcome, Tag};
use super::shared::Claim;
use super::wire::{Pair, Peer, Sender, Wire};
use crate::blocks::FAST_PATHS;
use crate::transport::Lane;
use crate::transport::channel::Channel;
use crate::transport::link::Envelope;
use crate::transport::platform::{CardPort, Ports, Route};
use crate::transport::presence::Life;
use crate::transport::ring::{Arrival, Corrupt, Ends, Word};
use crate::transport::rings::{Entry, Incoming};

/// With more of a link's lanes held up than this, the rest wait for the next poll.
const MOST_HELD: usize = 8;

/// A sender, with its frame, or with the outcome of a frame that no protocol is to see.
type Next<'f> = Option<(usize, Result<Frame<'f>, Outcome>)>;

trait Source {
    fn likely_sender(&self) -> usize {
        0
    }

    /// The oldest frame, which stays in place until [`Source::conclude`].
    fn peek(&mut self, engine: &mut Engine<'_>) -> Next<'_>;

    /// Drops that frame, or keeps it for a later poll, and says whether to look for another.
    fn conclude(&mut self, engine: &mut Engine<'_>, outcome: Outcome) -> bool;
}

/// Offers frames to `run`, which cannot poll, until `budget` of them are done. It says how many were.
#[inline(always)]
fn receive<'s, S: DerefMut<Target = Engine<'s>>>(
    stack: &mut S,
    source: &mut impl Source,
    budget: usize,
    mut run: impl FnMut(&mut S, &Frame<'_>) -> Outcome,
) -> usize {
    // A run of frames from one peer is entered in the ledger at once.
    let (mut done, mut sender, mut unentered) = (0, source.likely_sender(), 0);
    while done < budget
        && let Some((from, frame)) = source.peek(stack)
    {
        if from != sender {
            stack.wire.count_run(mem::replace(&mut sender, from), mem::take(&mut unentered));
        }
        let outcome = match frame {
            Ok(frame) => run(stack, &frame),
            Err(outcome) => outcome,
        };
        unentered += u32::from(outcome == Outcome::Done);
        done += usize::from(outcome.is_done());
        if outcome == Outcome::Corrupt {
            stack.sever(from);
        }
        if !source.conclude(stack, outcome) {
            break;
        }
    }
    stack.wire.count_run(sender, unentered);
    done
}

/// Receives from one lane of a peer's ring.
#[inline(always)]
pub fn from_ring<'s, S: DerefMut<Target = Engine<'s>>>(
    stack: &mut S,
    Incoming { peer, place, lane }: Incoming,
    budget: usize,
    run: impl FnMut(&mut S, &Frame<'_>) -> Outcome,
) -> usize {
    let mut source = RingLane { peer, place, lane, shown: None, has_room_since: None };
    receive(stack, &mut source, budget, run)
}

/// Receives from the link, whose lanes take turns.
#[inline(always)]
pub(super) fn from_link<'s, S: DerefMut<Target = Engine<'s>>>(
    stack: &mut S,
    budget: usize,
    run: impl FnMut(&mut S, &Frame<'_>) -> Outcome,
) -> usize {
    let buffer = mem::take(&mut stack.wire.link_buffer);
    if buffer.is_empty() {
        // A panic has unwound a poll that had it, and has ended the rank. A scope still polls.
        return 0;
    }
    let mut source = LinkLanes { buffer, shown: None, held: heapless::Vec::new() };
    let done = receive(stack, &mut source, budget, run);
    stack.wire.link_buffer = source.buffer;
    done
}

/// Attaches the rings to a peer, if its route has any.
#[cold]
#[inline(never)]
pub(super) fn connect(sender: &Sender<'_>, peer: usize, entry: &mut Entry<Peer>) {
    if let Some(([outgoing, incoming], has_barrier)) = new_halves(sender, peer, &mut entry.peer) {
        // SAFETY: the halves are new, and of this geometry, as the platform has no lane pool.
        let ends = unsafe { Ends::attach(outgoing, incoming, sender.shared.geometry) };
        entry.channel = Some(Channel::new(ends, has_barrier));
    }
}

/// The same, on a platform that has a lane pool.
#[cold]
pub(super) fn connect_at_home(sender: &Sender<'_>, peer: usize, entry: &mut Entry<Peer>) {
    if let Some((halves, has_barrier)) = new_halves(sender, peer, &mut entry.peer) {
        // SAFETY: the halves are new, and such a platform's are homes.
        let channel = unsafe { Channel::at_home(halves, sender.shared.geometry, has_barrier) };
        entry.channel = Some(channel);
    }
}

/// The outgoing and the incoming half, and whether system-wide barriers work. `Platform` promises
/// unused halves that outlive it, for each epoch, and `routed` is cleared only for a new one.
#[inline(always)]
fn new_halves(
    sender: &Sender<'_>,
    peer: usize,
    known: &mut Peer,
) -> Option<([NonNull<Word>; 2], bool)> {
    known.routed = true;
    let platform = sender.shared.platform;
    match platform.route(sender.endpoint, peer, known.presence.epoch) {
        Route::Rings { outgoing, incoming } => {
            Some(([outgoing.cast(), incoming.cast()], platform.has_system_barrier()))
        }
        Route::Link => None,
    }
}

struct RingLane {
    peer: usize,
    place: usize,
    lane: Lane,
    shown: Option<Arrival>,
    /// The count of frames sent to the peer when a reply was found to have room, which lasts until
    /// the next is sent.
    has_room_since: Option<u32>,
}

impl Source for RingLane {
    #[inline(always)]
    fn likely_sender(&self) -> usize {
        self.peer
    }

    #[inline(always)]
    fn peek(&mut self, engine: &mut Engine<'_>) -> Next<'_> {
        let (from, lane) = (self.peer, self.lane);
        let Wire { rings, sender, has_spare_block, .. } = &mut engine.wire;
        let Entry { channel: Some(channel), peer, .. } = rings.entries_mut().at_mut(self.place)?
        else {
            return None;
        };
        let arrival = match channel.incoming[lane as usize].peek() {
            Ok(arrival) => arrival?,
            Err(Corrupt) => {
                core::hint::cold_path();
                let followed =
                    sender.pool_hooks().map(|it| (it.follow)(sender, from, channel, lane));
                let Some(Ok(found)) = followed else { return Some((from, Err(Outcome::Corrupt))) };
                found?
            }
        };
        if lane == Lane::Request && !(FAST_PATHS && self.has_room_since == Some(peer.sent)) {
            // A reply to a peer that is gone fails, so it needs no room.
            let has_room = peer.presence.life != Life::Alive
                || Pair { sender, peer: from, channel, has_spare_block }.has_reply_room();
            self.has_room_since = has_room.then_some(peer.sent);
        }
        let (tag, has_reply_room) = (Tag(arrival.tag), self.has_room_since.is_some());
        // SAFETY: the platform keeps the memory mapped, and only `conclude` releases the frame.
        let bytes = unsafe { self.shown.insert(arrival).bytes() };
        Some((from, Ok(Frame { from, lane, tag, bytes, has_reply_room })))
    }

    #[inline(always)]
    fn conclude(&mut self, engine: &mut Engine<'_>, outcome: Outcome) -> bool {
        let (wire, shown) = (&mut engine.wire, self.shown.take());
        let Some(Entry { channel: Some(channel), .. }) =
            wire.rings.entries_mut().at_mut(self.place)
        else {
            return false;
        };
        (channel.active, channel.awaits_room) = (true, outcome == Outcome::NeedsReplyRoom);
        if let Some(arrival) = shown.filter(|_| outcome.is_done())
            && channel.incoming[self.lane as usize].release(arrival)
        {
            core::hint::cold_path();
            if let Some(pool) = wire.sender.pool_hooks() {
                (pool.return_block)(&wire.sender, channel, self.lane);
            }
            wire.sender.notify(&mut channel.flags, self.peer);
        }
        // After a collective's frame, a look at the next slot would only take it from its writer.
        outcome == Outcome::Done
    }
}

impl<'s> Wire<'s> {
    /// Attaches the link that the platform has for this context, and gives its card.
    pub(super) fn join_network(&mut self, claim: Claim) -> Option<CardPort<'s>> {
        let ports = self.sender.shared.platform.network()?.open(claim.context())?;
        let Ports { mut link, mut frame, card, mut card_storage } = ports;
        // SAFETY: the claim makes this the context's one call, so `Network` promises them to us
        // alone while the platform exists. The card stops before its storage goes.
        unsafe {
            self.attach_link(link.as_mut(), frame.as_mut());
            Some(CardPort::new(card?.as_mut(), card_storage.as_mut()))
        }
    }
}

struct LinkLanes<'s> {
    /// For the frames that the link does not lend.
    buffer: &'s mut [u8],
    shown: Option<Envelope>,
    /// The lanes whose oldest frame stays for a later poll.
    held: heapless::Vec<(usize, Lane), MOST_HELD>,
}

impl Source for LinkLanes<'_> {
    #[inline(always)]
    fn peek(&mut self, engine: &mut Engine<'_>) -> Next<'_> {
        // Lanes take turns, so once all the held ones have come by, no other has a frame.
        let mut turns = 0..=self.held.len();
        let (envelope, loan) = loop {
            turns.next()?;
            let (envelope, loan) = engine.wire.link()?.peek(self.buffer)?;
            if !self.held.contains(&(envelope.peer, envelope.lane)) {
                break (envelope, loan);
            }
        };
        self.shown = Some(envelope);
        // SAFETY: protocols cannot poll, so until `conclude` the link only sends.
        let bytes = loan.map_or(&*self.buffer, |loan| unsafe { loan.bytes() });
        Some((envelope.peer, open_envelope(engine, envelope, bytes)))
    }

    #[inline(always)]
    fn conclude(&mut self, engine: &mut Engine<'_>, outcome: Outcome) -> bool {
        let Some((link, envelope)) = engine.wire.link().zip(self.shown) else {
            return false;
        };
        if !matches!(outcome, Outcome::Again | Outcome::NeedsReplyRoom) {
            link.release(envelope);
            return outcome != Outcome::Corrupt;
        }
        if outcome == Outcome::Again {
            // What the frame waits for need not be traffic.
            engine.keep_polling();
        }
        self.held.push((envelope.peer, envelope.lane)).is_ok()
    }
}

/// Checks a link's frame against the epochs of both ends, and against the longest frame.
#[inline(always)]
fn open_envelope<'f>(
    engine: &mut Engine<'_>,
    envelope @ Envelope { peer: from, lane, epochs: [theirs, ours], tag, len }: Envelope,
    bytes: &'f [u8],
) -> Result<Frame<'f>, Outcome> {
    let peer = engine.wire.peer(from).ok_or(Outcome::DoneUncounted)?;
    if theirs > peer.presence.epoch {
        // The platform's news of the restart is on its way.
        return Err(Outcome::Again);
    }
    if theirs < peer.presence.epoch || ours != engine.shared.epoch || peer.is_disconnected {
        return Err(Outcome::DoneUncounted);
    }
    let longest = engine.shared.geometry.max_frame();
    let fits = len <= longest || engine.wire.allows_long_frame(envelope);
    let bytes = bytes.get(..len).filter(|_| fits).ok_or(Outcome::Corrupt)?;
    let has_reply_room = lane == Lane::Request
        && (engine.is_gone(from)
            || engine.wire.link().is_some_and(|link| link.has_room(from, Lane::Reply, longest)));
    Ok(Frame { from, lane, tag: Tag(tag), bytes, has_reply_room })
}
