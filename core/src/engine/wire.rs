//! The peer table, and the sending of frames over each peer's route.
#![allow(unsafe_code)]

use super::backlog::Backlogged;
use super::counters::{Counter, Ledger};
use super::frame::Tag;
use super::shared::Shared;
use crate::blocks::FAVOUR_SIZE;
use crate::blocks::gather::{copy_by_words, gather, gather_by, total_len};
use crate::blocks::storage::room_for;
use crate::blocks::streaming::Stores;
use crate::error::{Error, Result};
use crate::transport::Lane;
use crate::transport::channel::{Channel, WatchFlags};
use crate::transport::link::{Envelope, Link};
use crate::transport::platform::Route;
use crate::transport::presence::{Life, Presence};
use crate::transport::ring::Vacancy;
use crate::transport::rings::{Entry, Rings};

/// What a context knows of one endpoint.
#[derive(Default)]
pub struct Peer {
    pub presence: Presence,
    stores: Stores,
    /// Its route has been looked up in this epoch.
    pub(super) routed: bool,
    /// It is gone, all that it sent has run, and the protocols have heard.
    pub(super) parted: bool,
    /// It was lost, and the user has yet to hear.
    pub(super) unreported: bool,
    /// Entries on the retry list, which new requests must not overtake.
    pub(super) stalled: u32,
    /// Bare metal has none.
    pub(super) backlog: [Backlogged; !FAVOUR_SIZE as usize],
    /// The retry pass in which it last had no room.
    pub(super) full_in_pass: u32,
    /// Counted frames sent to it, and run from it.
    pub(super) sent: u32,
    pub(super) ran: u32,
}

impl Peer {
    #[inline]
    fn count_sent(&mut self, place: Place, ledger: &Ledger) {
        if place != Place::Uncounted {
            self.sent = self.sent.wrapping_add(1);
            ledger.begin(1);
        }
    }

    /// A reply to a peer that is gone fails, so it needs no room.
    #[inline(always)]
    pub(super) fn has_reply_room(&self, channel: &mut Channel) -> bool {
        channel.outgoing[Lane::Reply as usize].has_full_room() || self.presence.life != Life::Alive
    }

    #[inline]
    fn admits(&self, place: Place) -> bool {
        self.presence.life == Life::Alive && (place.overtakes() || self.stalled == 0)
    }
}

/// A frame's lane, and whether it may pass work that waits on the retry list.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Place {
    /// A new request, which may not.
    Request,
    Reply,
    /// A request of the oldest waiting work itself.
    Retry,
    /// A new request that `quiesce` does not wait for.
    Uncounted,
}

impl Place {
    #[inline]
    const fn overtakes(self) -> bool {
        matches!(self, Self::Reply | Self::Retry)
    }

    #[inline]
    const fn lane(self) -> Lane {
        if matches!(self, Self::Reply) { Lane::Reply } else { Lane::Request }
    }
}

/// The local endpoint, as what sends need to know of it.
#[derive(Clone, Copy)]
pub(super) struct Sender<'s> {
    endpoint: usize,
    shared: &'s Shared<'s>,
    ledger: &'s Ledger,
}

impl Sender<'_> {
    /// Follows every write that `peer` has to see.
    #[inline]
    pub fn notify(&self, flags: &mut WatchFlags, peer: usize) {
        if FAVOUR_SIZE || !flags.surely_noticed() {
            self.notify_slowly(flags, peer);
        }
    }

    #[cold]
    fn notify_slowly(&self, flags: &mut WatchFlags, peer: usize) {
        if flags.must_call() {
            self.call(peer);
        }
    }

    pub fn call(&self, peer: usize) {
        self.ledger.count(Counter::Doorbells);
        self.shared.platform.call(self.endpoint, peer);
    }

    /// Why a peer takes no frame now.
    #[cold]
    fn refusal(&self, peer: usize, life: Life) -> Error {
        let rank = self.shared.setup.rank_of(peer);
        match life {
            Life::Alive => Error::WouldBlock,
            Life::Finished => Error::PeerFinished { rank },
            Life::Lost => Error::PeerLost { rank },
        }
    }
}

pub struct Wire<'s> {
    pub(super) rings: Rings<'s, Peer>,
    pub(super) sender: Sender<'s>,
    pub(super) link: Option<&'s mut dyn Link>,
    /// Takes a frame that no ring did. It changes with the link, whose code firmware can then omit.
    send_otherwise: SendParts,
}

type SendParts = fn(&mut Wire<'_>, usize, Place, Tag, &[&[u8]]) -> Result<()>;

impl<'s> Wire<'s> {
    pub const fn room_for(endpoints: usize) -> usize {
        room_for::<Entry<Peer>>(endpoints)
    }

    #[inline(always)]
    pub(super) fn new(
        shared: &'s Shared<'s>,
        endpoint: usize,
        ledger: &'s Ledger,
        entries: &'s mut [Entry<Peer>],
    ) -> Self {
        for (peer, entry) in entries.iter_mut().enumerate() {
            // The first poll finds those that are gone.
            entry.peer.presence.epoch = shared.presence_of(peer).epoch;
        }
        let sender = Sender { endpoint, shared, ledger };
        let send_otherwise: SendParts = |wire, peer, _, _, _| Err(wire.refusal(peer));
        Self { rings: Rings::new(entries), sender, link: None, send_otherwise }
    }

    #[inline]
    pub fn peer(&self, peer: usize) -> Option<&Peer> {
        self.rings.entries().get(peer).map(|entry| &entry.peer)
    }

    #[inline]
    pub(super) fn entry(&mut self, peer: usize) -> Option<&mut Entry<Peer>> {
        self.rings.entries_mut().get_mut(peer)
    }

    pub(super) fn update(&mut self, peer: usize, change: impl FnOnce(&mut Peer)) {
        if let Some(entry) = self.entry(peer) {
            change(&mut entry.peer);
        }
    }

    /// The fast path: sends a frame if there is a ring to the peer that takes it.
    #[inline(always)]
    pub fn send_on_ring(&mut self, peer: usize, place: Place, tag: Tag, parts: &[&[u8]]) -> bool {
        // Read ahead of the stores. Where a load cannot pass a store whose address is unknown, as
        // in many virtual machines, each address that is loaded between them adds its latency.
        let (len, ledger) = (total_len(parts), self.sender.ledger);
        if let Some(entry) = self.rings.entries_mut().get_mut(peer)
            && let Some(channel) = &mut entry.channel
            && entry.peer.admits(place)
            && let Some(mut vacancy) = channel.outgoing[place.lane() as usize].reserve(len)
        {
            entry.peer.count_sent(place, ledger);
            gather_by(
                vacancy.bytes(),
                parts,
                #[inline(always)]
                |to, from| entry.peer.stores.copy(to, from),
            );
            vacancy.publish(tag.0, len);
            self.sender.notify(&mut channel.flags, peer);
            channel.note_send(place.lane());
            return true;
        }
        false
    }

    /// As [`Wire::send`], for one part that fits its slot. Firmware that sends no more links no more.
    #[inline(never)]
    pub fn send_in_slot(&mut self, peer: usize, place: Place, tag: Tag, part: &[u8]) -> Result<()> {
        self.route(peer);
        if let Some(entry) = self.rings.entries_mut().get_mut(peer)
            && let Some(channel) = &mut entry.channel
            && entry.peer.admits(place)
            && let Some(mut vacancy) =
                channel.outgoing[place.lane() as usize].reserve_slot(part.len())
        {
            entry.peer.count_sent(place, self.sender.ledger);
            copy_by_words(vacancy.bytes(), part);
            vacancy.publish(tag.0, part.len());
            self.sender.notify(&mut channel.flags, peer);
            return Ok(());
        }
        (self.send_otherwise)(self, peer, place, tag, &[part])
    }

    /// Sends a frame within the geometry's limit now, or does nothing.
    pub fn send(&mut self, peer: usize, place: Place, tag: Tag, parts: &[&[u8]]) -> Result<()> {
        self.route(peer);
        if self.send_on_ring(peer, place, tag, parts) {
            return Ok(());
        }
        (self.send_otherwise)(self, peer, place, tag, parts)
    }

    pub(super) fn attach_link(&mut self, link: &'s mut dyn Link) {
        self.link = Some(link);
        self.send_otherwise = |wire, peer, place, tag, parts| {
            let mut room = wire.reserve(peer, place, total_len(parts))?;
            gather(room.bytes(), parts);
            room.commit(tag, total_len(parts));
            Ok(())
        };
    }

    /// Starts fetching the slot of the next request to a peer.
    #[inline]
    pub fn prefetch_request(&mut self, peer: usize) {
        if let Some(Entry { channel: Some(channel), .. }) = self.entry(peer) {
            channel.outgoing[Lane::Request as usize].prefetch(0);
        }
    }

    /// Why a peer has just refused a frame.
    fn refusal(&self, peer: usize) -> Error {
        let life = match self.rings.entries().get(peer) {
            // Without rings or a link, nothing will ever reach it.
            Some(entry) if entry.channel.is_some() || entry.peer.parted => entry.peer.presence.life,
            _ => Life::Lost,
        };
        self.sender.refusal(peer, life)
    }

    /// Room on any route for a frame of up to `len` bytes, which is within the geometry's limit.
    #[inline]
    pub fn reserve(&mut self, peer: usize, place: Place, len: usize) -> Result<Room<'_>> {
        self.route(peer);
        let (sender, lane) = (&self.sender, place.lane());
        let Entry { channel, peer: entry, .. } =
            self.rings.entries_mut().get_mut(peer).ok_or(Error::OutOfBounds)?;
        if !entry.admits(place) {
            return Err(sender.refusal(peer, entry.presence.life));
        }
        let carrier = if let Some(channel) = channel {
            channel.note_send(lane);
            let vacancy = channel.outgoing[lane as usize].reserve(len).ok_or(Error::WouldBlock)?;
            Carrier::Ring(vacancy, &mut channel.flags)
        } else {
            let link = self.link.as_deref_mut().ok_or_else(|| sender.refusal(peer, Life::Lost))?;
            if !link.has_room(peer, lane, len) {
                return Err(Error::WouldBlock);
            }
            let epochs = [sender.shared.epoch, entry.presence.epoch];
            Carrier::Link(link, Envelope { peer, lane, epochs, tag: 0, len })
        };
        Ok(Room { carrier, place, peer, entry, sender })
    }

    /// Looks up a peer's route, once in each of its epochs.
    #[inline(always)]
    pub fn route(&mut self, peer: usize) {
        if let Some(entry) = self.rings.entries_mut().get_mut(peer)
            && !entry.peer.routed
        {
            connect(&self.sender, peer, entry);
        }
    }

    /// Polls a peer from now on, if it is reached by rings.
    pub(super) fn watch(&mut self, peer: usize) {
        self.route(peer);
        self.rings.watch(peer);
    }
}

#[cold]
#[inline(never)]
fn connect(sender: &Sender<'_>, peer: usize, entry: &mut Entry<Peer>) {
    entry.peer.routed = true;
    let (platform, geometry) = (sender.shared.platform, sender.shared.geometry);
    let has_barrier = !FAVOUR_SIZE && platform.has_system_barrier();
    if let Route::Rings { outgoing, incoming } =
        platform.route(sender.endpoint, peer, entry.peer.presence.epoch)
    {
        // SAFETY: `Platform` promises unused halves that outlive it, for each epoch, and `routed`
        // is cleared only for a new one.
        entry.channel = Some(unsafe {
            Channel::attach(outgoing.cast(), incoming.cast(), geometry, has_barrier)
        });
    }
}

enum Carrier<'a> {
    Ring(Vacancy<'a>, &'a mut WatchFlags),
    Link(&'a mut dyn Link, Envelope),
}

/// Room for one frame. Dropping it sends nothing.
pub struct Room<'a> {
    carrier: Carrier<'a>,
    place: Place,
    peer: usize,
    entry: &'a mut Peer,
    sender: &'a Sender<'a>,
}

impl Room<'_> {
    /// The reserved bytes, aligned to 8.
    #[inline]
    pub fn bytes(&mut self) -> &mut [u8] {
        match &mut self.carrier {
            Carrier::Ring(vacancy, _) => vacancy.bytes(),
            Carrier::Link(link, envelope) => {
                link.buffer(*envelope).get_mut(..envelope.len).unwrap_or_default()
            }
        }
    }

    /// Copies to the reserved bytes from `at` on, in the way that suits the route.
    #[inline]
    pub fn write(&mut self, at: usize, from: &[u8]) {
        let range = at..at + from.len();
        match &mut self.carrier {
            Carrier::Ring(vacancy, _) => self.entry.stores.copy(&mut vacancy.bytes()[range], from),
            Carrier::Link(..) => self.bytes()[range].copy_from_slice(from),
        }
    }

    /// Sends the first `len` of the reserved bytes.
    #[inline]
    pub fn commit(self, tag: Tag, len: usize) {
        self.entry.count_sent(self.place, self.sender.ledger);
        match self.carrier {
            Carrier::Ring(vacancy, flags) => {
                vacancy.publish(tag.0, len);
                self.sender.notify(flags, self.peer);
            }
            Carrier::Link(link, envelope) => {
                let envelope = Envelope { tag: tag.0, len, ..envelope };
                let is_full = len > self.sender.shared.setup.limits.medium;
                match self.place {
                    Place::Retry | Place::Reply if is_full => link.commit_in_bulk(envelope),
                    Place::Request | Place::Reply => link.commit_lazily(envelope),
                    // Others are waiting for votes, and for the end of work that was under way.
                    Place::Retry | Place::Uncounted => link.commit(envelope),
                }
            }
        }
    }
}
