//! The peer table, and the sending of frames over each peer's route.
#![allow(unsafe_code)]

use super::counters::{Counter, Ledger};
use super::frame::Tag;
use super::shared::Shared;
use crate::blocks::storage::{Carver, room_for};
use crate::error::{Error, Result};
use crate::transport::Lane;
use crate::transport::channel::{Channel, WatchFlags};
use crate::transport::link::{Envelope, Link};
use crate::transport::platform::{Life, Platform, Presence, Route};
use crate::transport::ring::Vacancy;
use crate::transport::rings::Rings;

/// What a context knows of one endpoint.
#[derive(Default)]
pub struct Peer {
    pub rank: usize,
    pub presence: Presence,
    /// Its route has been looked up in this epoch.
    routed: bool,
    /// It is gone, and the protocols have yet to hear. Kept for a rank's context 0.
    pub(super) draining: bool,
    /// It was lost, and the user has yet to hear. Kept for a rank's context 0.
    pub(super) unreported: bool,
    /// Entries on the retry list, which new requests must not overtake.
    pub(super) stalled: u32,
    /// The retry pass in which it last had no room.
    pub(super) full_in_pass: u32,
    /// With the channel's positions, these give the counted frames sent to it and run from it.
    sent: u32,
    pub(super) ran: u32,
}

impl Peer {
    pub fn check_alive(&self) -> Result<()> {
        match self.presence.life {
            Life::Alive => Ok(()),
            Life::Finished => Err(Error::PeerFinished { rank: self.rank }),
            Life::Lost => Err(Error::PeerLost { rank: self.rank }),
        }
    }

    fn is_open(&self) -> bool {
        self.stalled == 0 && self.presence.life == Life::Alive
    }
}

/// Whether a frame may pass work that waits on the retry list.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Place {
    /// A new request, which may not.
    Request,
    /// A request of the oldest waiting work itself.
    Retry,
    Reply,
}

impl Place {
    #[inline]
    const fn lane(self) -> Lane {
        if matches!(self, Self::Reply) { Lane::Reply } else { Lane::Request }
    }
}

/// Rings peers' bells for one endpoint.
#[derive(Clone, Copy)]
pub(super) struct Caller<'s> {
    pub endpoint: usize,
    platform: &'s dyn Platform,
    ledger: &'s Ledger,
}

impl Caller<'_> {
    /// Follows every write that `peer` has to see.
    #[inline]
    pub fn notify(&self, flags: &mut WatchFlags, peer: usize) {
        if !flags.surely_noticed() {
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
        self.platform.call(self.endpoint, peer);
    }
}

pub struct Wire<'s> {
    pub(super) rings: Rings<'s>,
    pub(super) caller: Caller<'s>,
    pub(super) peers: &'s mut [Peer],
    pub(super) link: Option<&'s mut dyn Link>,
    shared: &'s Shared<'s>,
}

impl<'s> Wire<'s> {
    pub const fn room_for(endpoints: usize) -> usize {
        room_for::<Option<Channel>>(endpoints)
            + room_for::<u32>(endpoints)
            + room_for::<Peer>(endpoints)
    }

    pub(super) fn new(
        shared: &'s Shared<'s>,
        endpoint: usize,
        ledger: &'s Ledger,
        carver: &mut Carver<'s>,
    ) -> Option<Self> {
        let endpoints = shared.setup.endpoints();
        Some(Self {
            rings: Rings::new(carver.table(endpoints)?, carver.table(endpoints)?),
            caller: Caller { endpoint, platform: shared.platform, ledger },
            peers: carver.table(endpoints)?,
            link: None,
            shared,
        })
    }

    pub fn peer(&self, peer: usize) -> Option<&Peer> {
        self.peers.get(peer)
    }

    #[inline]
    pub fn rank_of(&self, peer: usize) -> usize {
        self.peers.get(peer).map_or(peer, |entry| entry.rank)
    }

    /// The fast path: sends a frame of `len` bytes if the peer's ring is open and has room.
    #[inline(always)]
    pub fn send_quickly(
        &mut self,
        peer: usize,
        place: Place,
        tag: Tag,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> bool {
        if let Some(channel) = self.rings.channel(peer)
            && channel.open
            && let Some(mut vacancy) = channel.outgoing[place.lane() as usize].reserve(len)
        {
            self.caller.ledger.begin(1);
            fill(vacancy.bytes());
            vacancy.publish(tag.0, len);
            self.caller.notify(&mut channel.flags, peer);
            return true;
        }
        false
    }

    /// Room for a frame of up to `len` bytes, which is within the geometry's limit.
    pub fn reserve(&mut self, peer: usize, place: Place, len: usize) -> Result<Room<'_>> {
        self.route(peer);
        let entry = self.peers.get_mut(peer).ok_or(Error::OutOfBounds)?;
        entry.check_alive()?;
        if place == Place::Request && entry.stalled > 0 {
            return Err(Error::WouldBlock);
        }
        let lane = place.lane();
        let carrier = if let Some(channel) = self.rings.channel(peer) {
            let vacancy = channel.outgoing[lane as usize].reserve(len).ok_or(Error::WouldBlock)?;
            Carrier::Ring(vacancy, &mut channel.flags)
        } else {
            let link = self.link.as_deref_mut().ok_or(Error::PeerLost { rank: entry.rank })?;
            if !link.has_room(peer, lane, len) {
                return Err(Error::WouldBlock);
            }
            let epochs = [self.shared.epoch, entry.presence.epoch];
            Carrier::Link(link, Envelope { peer, lane, epochs, tag: 0, len })
        };
        Ok(Room { carrier, peer, entry, caller: &self.caller })
    }

    /// Looks up a peer's route, once in each of its epochs.
    pub(super) fn route(&mut self, peer: usize) {
        let Some(entry) = self.peers.get_mut(peer).filter(|entry| !entry.routed) else { return };
        entry.routed = true;
        let platform = self.shared.platform;
        let route = platform.route(self.caller.endpoint, peer, entry.presence.epoch);
        let Route::Rings { outgoing, incoming } = route else { return };
        let (geometry, has_barrier) = (self.shared.geometry, platform.has_system_barrier());
        // SAFETY: `Platform` promises unused halves that outlive it, for each epoch, and `routed`
        // is cleared only for a new one.
        let mut channel =
            unsafe { Channel::attach(outgoing.cast(), incoming.cast(), geometry, has_barrier) };
        channel.open = entry.is_open();
        let (sent, ran) = channel.positions();
        (entry.sent, entry.ran) = (sent.wrapping_neg(), ran.wrapping_neg());
        self.rings.connect(peer, channel);
    }

    /// Changes a peer's entry, and opens or closes its fast path to match.
    pub(super) fn update(&mut self, peer: usize, change: impl FnOnce(&mut Peer)) {
        let Some(entry) = self.peers.get_mut(peer) else { return };
        change(entry);
        if let Some(channel) = self.rings.channel(peer) {
            channel.open = entry.is_open();
        }
    }

    /// Drops the route to a peer, and takes its frames out of the activity counts, since its own
    /// counts are gone too.
    pub(super) fn disconnect(&mut self, peer: usize) {
        let (sent, ran) = self.rings.disconnect(peer);
        let Some(entry) = self.peers.get_mut(peer) else { return };
        self.caller.ledger.begin(entry.sent.wrapping_add(sent).wrapping_neg());
        self.caller.ledger.end(entry.ran.wrapping_add(ran).wrapping_neg());
        (entry.sent, entry.ran, entry.routed) = (0, 0, true);
    }

    /// Takes up a restarted peer. It may have called already, and will not call twice.
    pub(super) fn reconnect(&mut self, peer: usize, presence: Presence) {
        self.update(peer, |entry| (entry.presence, entry.routed) = (presence, false));
        self.route(peer);
        self.rings.watch(peer);
    }

    pub(super) fn has_frames_from(&mut self, peer: usize) -> bool {
        match self.rings.channel(peer) {
            Some(channel) => channel.has_frames(),
            None => self.link.as_mut().is_some_and(|link| link.has_frames_from(peer)),
        }
    }
}

enum Carrier<'a> {
    Ring(Vacancy<'a>, &'a mut WatchFlags),
    Link(&'a mut dyn Link, Envelope),
}

/// Room for one frame. Dropping it sends nothing.
pub struct Room<'a> {
    carrier: Carrier<'a>,
    peer: usize,
    entry: &'a mut Peer,
    caller: &'a Caller<'a>,
}

impl Room<'_> {
    /// The reserved bytes, aligned to 8.
    #[inline]
    pub fn bytes(&mut self) -> &mut [u8] {
        match &mut self.carrier {
            Carrier::Ring(vacancy, _) => vacancy.bytes(),
            Carrier::Link(link, envelope) => {
                link.buffer().get_mut(..envelope.len).unwrap_or_default()
            }
        }
    }

    /// Sends the first `len` bytes.
    #[inline]
    pub fn commit(self, tag: Tag, len: usize) {
        self.caller.ledger.begin(1);
        self.publish(tag, len, 1);
    }

    /// Sends a frame that `quiesce` does not wait for.
    #[inline]
    pub fn commit_uncounted(self, tag: Tag, len: usize) {
        self.publish(tag, len, 0);
    }

    #[inline]
    fn publish(self, tag: Tag, len: usize, counted: u32) {
        let sent = self.entry.sent.wrapping_add(counted);
        match self.carrier {
            Carrier::Ring(vacancy, flags) => {
                // The channel's position counts every frame by itself.
                self.entry.sent = sent.wrapping_sub(1);
                vacancy.publish(tag.0, len);
                self.caller.notify(flags, self.peer);
            }
            Carrier::Link(link, envelope) => {
                self.entry.sent = sent;
                link.commit(Envelope { tag: tag.0, len, ..envelope });
            }
        }
    }
}
