//! The peer table, and the sending of frames over each peer's route.

mod long_chunks;

use super::frame::Tag;
use super::ledger::Ledger;
use super::receive::connect;
use super::shared::Shared;
use crate::blocks::FAST_PATHS;
use crate::blocks::copy::SharedBytes;
use crate::blocks::gather::{gather, gather_by, total_len};
use crate::blocks::sparse::IfFar;
use crate::blocks::streaming::Stores;
use crate::blocks::sync::full_fence;
use crate::counter::Counter;
use crate::error::{Error, Result};
use crate::protocol_set::Protocols;
use crate::transport::Lane;
use crate::transport::bell::Bell;

use crate::transport::channel::{Channel, WatchFlags};
use crate::transport::link::{Envelope, Link};
use crate::transport::pooled::Lending;
use crate::transport::presence::{Life, Presence};
use crate::transport::ring::{Arrival, Corrupt, Vacancy};
use crate::transport::rings::{Entry, Rings, Sweep};

/// What a context knows of one endpoint.
#[derive(Default)]
pub struct Peer {
    pub presence: Presence,
    stores: Stores,
    /// Its route has been looked up in this epoch.
    pub(super) routed: bool,
    /// It is gone, all that it sent has run, and the protocols have heard.
    pub(super) is_disconnected: bool,
    /// It was lost, and the user has yet to hear.
    pub(super) unreported: bool,
    /// Accepted work that is waiting for room, and that new requests must not overtake.
    pub stalled: u32,
    /// The retry pass in which it last had no room.
    pub(super) full_in_pass: u32,
    /// Counted frames sent to it, and run from it.
    pub sent: u32,
    pub(super) ran: u32,
}

impl Peer {
    /// An endpoint that has no entry is alive in its first epoch, until this rank is out of the job.
    fn unused(has_left: bool) -> Self {
        let presence = Presence { life: if has_left { Life::Lost } else { Life::Alive }, epoch: 0 };
        Self { presence, routed: has_left, is_disconnected: has_left, ..Self::default() }
    }

    #[inline]
    fn count_sent(&mut self, place: Place, ledger: &Ledger) {
        if place != Place::Uncounted {
            self.sent = self.sent.wrapping_add(1);
            ledger.begin(1);
        }
    }

    #[inline]
    pub(super) fn admits(&self, place: Place) -> bool {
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
    pub endpoint: usize,
    pub shared: &'s Shared<'s>,
    pub ledger: &'s Ledger,
}

impl Sender<'_> {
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
        self.shared.platform.call(self.endpoint, peer);
    }

    #[inline(always)]
    pub fn pool_hooks(&self) -> Option<&'static PoolHooks> {
        self.shared.rings?.pool
    }

    /// Why a peer takes no frame now.
    #[cold]
    fn refusal(&self, peer: usize, life: Life) -> Error {
        let rank = self.shared.setup.rank_of(peer);
        match life {
            Life::Alive => Error::WouldBlock,
            Life::Finished => Error::PeerFinished { rank },
            Life::Lost => self.shared.lost(rank),
        }
    }
}

pub struct Wire<'s> {
    pub(super) rings: Rings<'s, Peer>,
    /// Stands for each endpoint that has no entry yet.
    unused: IfFar<Peer>,
    pub(super) sender: Sender<'s>,
    pub(super) link: Option<&'s mut dyn Link>,
    /// Holds the longest frame, for those that the link copies out.
    pub(super) link_buffer: &'s mut [u8],
    /// The link has spared a poll, so its idle polls make no system call.
    pub(super) is_link_cheap: bool,
    /// Lanes are pooled, and the reserve is known to have a block for a reply.
    pub(super) has_spare_block: bool,
    /// The low bits of the count of sends, at the last tick.
    pub(super) sends_at_tick: u16,
}

impl<'s> Wire<'s> {
    pub const fn room_for(endpoints: usize) -> usize {
        Rings::<Peer>::room_for(endpoints)
    }

    #[inline(always)]
    pub(super) fn new(
        shared: &'s Shared<'s>,
        endpoint: usize,
        ledger: &'s Ledger,
        mut rings: Rings<'s, Peer>,
    ) -> Self {
        // The first poll finds those that are gone.
        for rank in shared.changed_ranks() {
            let (setup, epoch) = (shared.setup, shared.platform.presence(rank).epoch);
            let mut peer = rank;
            while epoch != 0
                && let Some(entry) = rings.entries_mut().entry(peer)
            {
                (entry.peer.presence.epoch, peer) = (epoch, peer + setup.ranks);
            }
        }
        let sender = Sender { endpoint, shared, ledger };
        Self {
            rings,
            unused: Default::default(),
            sender,
            link: None,
            link_buffer: &mut [],
            is_link_cheap: false,
            has_spare_block: false,
            sends_at_tick: 0,
        }
    }

    /// `buffer` holds the longest frame.
    pub fn attach_link(&mut self, link: &'s mut dyn Link, buffer: &'s mut [u64]) {
        (self.link, self.link_buffer) = (Some(link), bytemuck::cast_slice_mut(buffer));
    }

    #[inline]
    pub fn link(&mut self) -> Option<&mut (dyn Link + 's)> {
        self.link.as_deref_mut()
    }

    #[inline]
    pub(super) fn link_needs_poll(&mut self) -> bool {
        let Some(link) = &mut self.link else { return false };
        let is_needed = link.needs_poll();
        self.is_link_cheap |= !is_needed;
        is_needed
    }

    /// The protocols that a peer serves, once it has shown them.
    #[inline]
    pub fn protocols_of(&self, peer: usize) -> Option<Protocols> {
        self.link.as_ref().map_or(Some(Protocols::all()), |link| link.protocols_of(peer))
    }

    /// Refuses a request of a protocol that the peer is known to lack.
    #[inline]
    pub fn require(&self, peer: usize, protocol: Protocols) -> Result<()> {
        if self.protocols_of(peer).is_none_or(|theirs| theirs.contains(protocol)) {
            return Ok(());
        }
        Err(Error::PeerLacksProtocol { protocol, rank: self.sender.shared.setup.rank_of(peer) })
    }

    #[inline]
    pub fn has_ring_to(&self, peer: usize) -> bool {
        self.rings.entries().get(peer).is_some_and(|entry| entry.channel.is_some())
    }

    #[inline]
    pub fn peer(&self, peer: usize) -> Option<&Peer> {
        let unused = || self.unused.first().filter(|_| peer < self.sender.shared.setup.endpoints());
        self.rings.entries().get(peer).map(|entry| &entry.peer).or_else(unused)
    }

    /// The entry of an endpoint that is in use.
    #[inline]
    pub(super) fn entry(&mut self, peer: usize) -> Option<&mut Entry<Peer>> {
        self.rings.entries_mut().get_mut(peer)
    }

    /// The entry of any endpoint, which is in use from now on.
    #[inline(always)]
    pub(super) fn use_entry(&mut self, peer: usize) -> Option<&mut Entry<Peer>> {
        use_entry(&mut self.rings, &self.unused, peer)
    }

    /// This rank is out of the job, so every endpoint that has no entry is disconnected.
    pub(super) fn disconnect_unused(&mut self) {
        self.unused.fill_with(|| Peer::unused(true));
    }

    /// Enters frames from a peer in the ledger, as having run.
    #[inline(always)]
    pub(super) fn count_run(&mut self, peer: usize, frames: u32) {
        if frames != 0 {
            self.update(peer, |entry| entry.ran = entry.ran.wrapping_add(frames));
            self.sender.ledger.end(frames);
        }
    }

    /// Holds new requests to a peer back behind work that is waiting, until [`Wire::unstall`].
    pub fn stall(&mut self, peer: usize) {
        self.update(peer, |entry| entry.stalled += 1);
    }

    pub fn unstall(&mut self, peer: usize) {
        self.update(peer, |entry| entry.stalled -= 1);
    }

    #[inline]
    pub(super) fn update(&mut self, peer: usize, change: impl FnOnce(&mut Peer)) {
        if let Some(entry) = self.use_entry(peer) {
            change(&mut entry.peer);
        }
    }

    /// The steps of [`Wire::send`] for a ring alone, to be inlined. `false` leaves the frame to `send`.
    #[inline(always)]
    pub fn send_on_ring(&mut self, peer: usize, place: Place, tag: Tag, parts: &[&[u8]]) -> bool {
        // Read ahead of the stores. Where a load cannot pass a store whose address is unknown, as
        // in many virtual machines, each address that is loaded between them adds its latency.
        let (sender, ledger) = (&self.sender, self.sender.ledger);
        let Some(entry) = self.rings.entries_mut().get_mut(peer) else { return false };
        write_on_ring(
            entry,
            (place, ledger),
            tag,
            parts,
            #[inline(always)]
            |flags| sender.notify(flags, peer),
        )
    }

    /// As [`Wire::send_on_ring`] for a request to a near peer, but it makes no call: where the peer
    /// may not notice the frame, it gives `Some(false)`, and [`Wire::notify`] has to follow.
    #[inline(always)]
    pub fn send_unannounced(&mut self, peer: usize, tag: Tag, payload: &[u8]) -> Option<bool> {
        let (ledger, mut is_noticed) = (self.sender.ledger, false);
        write_on_ring(
            self.rings.entries_mut().near_mut(peer)?,
            (Place::Request, ledger),
            tag,
            &[payload],
            #[inline(always)]
            |flags| is_noticed = flags.surely_noticed(),
        )
        .then_some(is_noticed)
    }

    pub fn notify(&mut self, peer: usize) {
        if let Some(Entry { channel: Some(channel), .. }) = self.rings.entries_mut().get_mut(peer) {
            self.sender.notify(&mut channel.flags, peer);
        }
    }

    /// Sends a frame within the geometry's limit now, or does nothing.
    pub fn send(&mut self, peer: usize, place: Place, tag: Tag, parts: &[&[u8]]) -> Result<()> {
        if FAST_PATHS && self.send_on_ring(peer, place, tag, parts) {
            return Ok(());
        }
        let len = total_len(parts);
        let mut room = self.reserve(peer, place, len)?;
        if FAST_PATHS {
            room.commit_parts(tag, parts, len);
        } else {
            room.gather(parts);
            room.commit(tag, len);
        }
        Ok(())
    }

    /// Room on any route for a frame of up to `len` bytes, which is within the geometry's limit.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    #[cfg_attr(target_os = "none", inline)]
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
            let pair = Pair { sender, peer, channel, has_spare_block: &mut self.has_spare_block };
            let (vacancy, flags, lending) = pair.reserve(lane, len).ok_or(Error::WouldBlock)?;
            Carrier::Ring(vacancy, flags, lending)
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
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn route(&mut self, peer: usize) {
        if let Some(entry) = use_entry(&mut self.rings, &self.unused, peer)
            && !entry.peer.routed
            && let Some(rings) = self.sender.shared.rings
        {
            (rings.connect)(&self.sender, peer, entry);
        }
    }

    /// Polls a peer from now on, if it is reached by rings.
    pub(super) fn watch(&mut self, peer: usize) {
        self.route(peer);
        self.rings.watch(peer);
    }

    /// Ends the use of the rings to a peer.
    #[inline]
    pub(super) fn drop_channel(&mut self, peer: usize) {
        let Some(entry) = self.rings.entries_mut().get_mut(peer) else { return };
        if let Some((channel, pool)) = entry.channel.as_mut().zip(self.sender.pool_hooks()) {
            (pool.part)(&self.sender, peer, channel);
        }
        entry.channel = None;
    }

    /// At a tick: gives back the pooled memory that is idle, if that is due.
    #[inline]
    pub(super) fn tidy(&mut self, tick: u32) {
        if let Some(pool) = self.sender.pool_hooks() {
            (pool.tidy)(self, tick);
        }
    }

    /// The nanoseconds that a sleep may last, while pooled memory has yet to go back.
    #[inline]
    pub(super) fn time_to_tidy(&self) -> Option<u64> {
        (self.sender.pool_hooks()?.time_to_tidy)(&self.sender)
    }
}

/// A slot of a ring, the flags that say whether to call, and the block that has the payload, if any.
pub(super) type RingRoom<'a> = (Vacancy<'a>, &'a mut WatchFlags, Option<Lending<'a>>);

/// The rings to one peer, with what finding room in them takes.
pub(super) struct Pair<'a, 's> {
    pub sender: &'a Sender<'s>,
    pub peer: usize,
    pub channel: &'a mut Channel,
    pub has_spare_block: &'a mut bool,
}

impl<'a> Pair<'a, '_> {
    #[inline(always)]
    fn reserve(self, lane: Lane, len: usize) -> Option<RingRoom<'a>> {
        if FAST_PATHS && self.channel.outgoing[lane as usize].knows_of_room_for(len) {
            let vacancy = self.channel.outgoing[lane as usize].reserve_known(len)?;
            return Some((vacancy, &mut self.channel.flags, None));
        }
        (self.sender.shared.rings?.reserve)(self, lane, len)
    }

    /// Whether any reply would fit. That lasts until the next reply, to any peer.
    #[inline(always)]
    pub fn has_reply_room(self) -> bool {
        let shared = self.sender.shared;
        self.channel.knows_of_reply_room(*self.has_spare_block, shared.geometry.max_frame())
            || shared.rings.is_some_and(|rings| (rings.has_reply_room)(self))
    }
}

/// Publishes a frame if the peer's ring is known to have room, and then calls `notify`.
#[inline(always)]
fn write_on_ring(
    entry: &mut Entry<Peer>,
    (place, ledger): (Place, &Ledger),
    tag: Tag,
    parts: &[&[u8]],
    notify: impl FnOnce(&mut WatchFlags),
) -> bool {
    let len = total_len(parts);
    if let Some(channel) = &mut entry.channel
        && entry.peer.admits(place)
        && let Some(mut vacancy) = channel.outgoing[place.lane() as usize].reserve_known(len)
    {
        entry.peer.count_sent(place, ledger);
        gather_by(
            vacancy.bytes(),
            parts,
            #[inline(always)]
            |to, from| entry.peer.stores.copy(to, from),
        );
        vacancy.publish(tag.0, len);
        notify(&mut channel.flags);
        channel.note_send(place.lane());
        return true;
    }
    false
}

#[inline(always)]
fn use_entry<'r>(
    rings: &'r mut Rings<'_, Peer>,
    unused: &IfFar<Peer>,
    peer: usize,
) -> Option<&'r mut Entry<Peer>> {
    let make = || Entry::new(Peer::unused(unused.iter().any(|it| it.is_disconnected)));
    rings.entries_mut().get_or_make(peer, make)
}

/// The slow steps of rings. They are a table, so that a program whose platform has only links does
/// not link them, and one with no lane pool has none of its code.
pub struct RingHooks {
    pub(super) connect: fn(&Sender<'_>, usize, &mut Entry<Peer>),
    /// Watches the peers that have called.
    pub(super) answer: fn(&mut Wire<'_>, Bell<'_>),
    pub(super) sweep: fn(&mut Wire<'_>, Sweep),
    /// These two follow where the credit last read shows no room.
    pub(super) reserve: for<'a> fn(Pair<'a, '_>, Lane, usize) -> Option<RingRoom<'a>>,
    pub(super) has_reply_room: fn(Pair<'_, '_>) -> bool,
    pub(super) pool: Option<&'static PoolHooks>,
}

type Peeked = Result<Option<Arrival>, Corrupt>;

/// The steps that only pooled lanes have. Each `usize` is a peer.
pub(super) struct PoolHooks {
    pub follow: fn(&Sender<'_>, usize, &mut Channel, Lane) -> Peeked,
    pub return_block: fn(&Sender<'_>, &mut Channel, Lane),
    pub tidy: fn(&mut Wire<'_>, u32),
    pub time_to_tidy: fn(&Sender<'_>) -> Option<u64>,
    pub part: fn(&Sender<'_>, usize, &mut Channel),
}

pub static RING_HOOKS: RingHooks = RingHooks {
    connect,
    answer: |wire, bell| {
        let shared = wire.sender.shared;
        bell.take_callers(shared.setup.endpoints(), |bit| wire.watch(shared.platform.caller(bit)));
    },
    sweep,
    reserve: |Pair { channel, .. }, lane, len| {
        Some((channel.outgoing[lane as usize].reserve(len)?, &mut channel.flags, None))
    },
    has_reply_room: |pair| pair.channel.outgoing[Lane::Reply as usize].has_full_room(),
    pool: None,
};

fn sweep(wire: &mut Wire<'_>, which: Sweep) {
    let (platform, sender) = (wire.sender.shared.platform, wire.sender);
    let barrier = || {
        // Partners the fence in `WatchFlags::must_call`.
        full_fence();
        if platform.has_system_barrier() {
            platform.system_barrier();
        }
    };
    wire.rings.sweep(which, barrier, |peer| sender.call(peer));
}

enum Carrier<'a> {
    Ring(Vacancy<'a>, &'a mut WatchFlags, Option<Lending<'a>>),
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
            Carrier::Ring(vacancy, ..) => vacancy.bytes(),
            Carrier::Link(link, envelope) => {
                link.buffer(*envelope).get_mut(..envelope.len).unwrap_or_default()
            }
        }
    }

    /// Copies the parts to the front of the reserved bytes, in the way that suits the route.
    #[inline]
    pub fn gather(&mut self, parts: &[&[u8]]) {
        match &mut self.carrier {
            Carrier::Ring(vacancy, ..) if FAST_PATHS => {
                gather_by(vacancy.bytes(), parts, |to, from| self.entry.stores.copy(to, from))
            }
            _ => gather(self.bytes(), parts),
        };
    }

    /// Copies to the reserved bytes from `at` on, in the way that suits the route.
    #[inline]
    pub fn write(&mut self, at: usize, from: &[u8]) {
        let range = at..at + from.len();
        match &mut self.carrier {
            Carrier::Ring(vacancy, ..) => self.entry.stores.copy(&mut vacancy.bytes()[range], from),
            Carrier::Link(..) => self.bytes()[range].copy_from_slice(from),
        }
    }

    /// Whether a user who fills `len` of the reserved bytes should write to them directly.
    #[inline]
    pub fn take_in_place(&mut self, len: usize) -> bool {
        matches!(self.carrier, Carrier::Link(..)) || self.entry.stores.take_in_place(len)
    }

    /// As [`Room::write`], for what [`Room::take_in_place`] has refused.
    #[inline]
    pub fn write_staged(&mut self, at: usize, from: &[u8]) {
        self.entry.stores.note_staged(from.len());
        self.write(at, from);
    }

    /// Copies data that the frame will name, and that its receiver will read next.
    #[inline]
    pub fn write_beside(&mut self, to: SharedBytes<'_>, from: &[u8]) {
        self.entry.stores.write(to, from);
    }

    /// Sends the first `len` of the reserved bytes.
    #[inline]
    pub fn commit(self, tag: Tag, len: usize) {
        self.entry.count_sent(self.place, self.sender.ledger);
        self.publish(tag, len);
    }

    /// As [`Room::gather`] and [`Room::commit`], but a link may spare the copy to its buffer.
    #[inline(always)]
    fn commit_parts(mut self, tag: Tag, parts: &[&[u8]], len: usize) {
        self.entry.count_sent(self.place, self.sender.ledger);
        if let Carrier::Link(link, envelope) = &mut self.carrier
            && link.commit_parts(Envelope { tag: tag.0, ..*envelope }, parts)
        {
            return;
        }
        self.gather(parts);
        self.publish(tag, len);
    }

    #[inline(always)]
    fn publish(self, tag: Tag, len: usize) {
        match self.carrier {
            Carrier::Ring(vacancy, flags, lending) => {
                if let Some(lending) = lending {
                    lending.commit();
                }
                vacancy.publish(tag.0, len);
                self.sender.notify(flags, self.peer);
            }
            Carrier::Link(link, envelope) => {
                let envelope = Envelope { tag: tag.0, len, ..envelope };
                let is_full = len > self.sender.shared.setup.limits.medium;
                match self.place {
                    Place::Retry | Place::Reply if is_full => link.commit_in_bulk(envelope),
                    Place::Request | Place::Reply => link.commit_lazily(envelope),
                    // Others are waiting for collectives' messages, and for the end of work that
                    // was under way.
                    Place::Retry | Place::Uncounted => link.commit(envelope),
                }
            }
        }
    }
}
