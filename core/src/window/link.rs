//! A context's [`Link`] through a window. Frames are copied whole before they are looked at.

use core::marker::PhantomData;
use core::mem;

use bytemuck::cast_slice_mut;

use super::access::{Access, Ordinary};
use super::checksum::Checksum;
use super::copy;
use super::echo::{ECHO, Echo};
use super::format::{AGENT, HOST, SleepFlag};
use super::heartbeat::{self, Watchdog};
use super::hooks::WindowHooks;
use super::lanes::{Fault, Lanes, Received, Written};
use super::memory::Half;
use super::peer::Profile;
use super::side::{FaultRecord, Side};
use super::sleep::SharedContexts;
use crate::blocks::FAST_PATHS;
use crate::blocks::storage::{Carver, room_for};
use crate::blocks::sync::{AtomicU32, RELAXED};
use crate::engine::frame::Tag;
use crate::engine::setup::Setup;
use crate::protocol_set::Protocols;
use crate::protocols::messages;
use crate::transport::Lane;
use crate::transport::bell::{Bell, Reasons};
use crate::transport::link::{Envelope, Link};
use crate::transport::platform::Loan;
use crate::transport::presence::{Life, Presence};
use crate::transport::ring::{Geometry, Word};

/// What the links of one side share.
pub struct Links<'s> {
    pub side: Side<'s>,
    pub shared_contexts: SharedContexts,
    pub fault: FaultRecord,
    /// The bytes in the peer's segment, as of the last start of a pair. Relaxed: it stands alone.
    pub peer_segment: AtomicU32,
    /// The epoch that the peer's pointers carry, likewise.
    pub peer_first_epoch: AtomicU32,
    /// Between this side's contexts. They are not in the window, where the peer could wipe them.
    local_halves: &'s [AtomicU32],
}

impl<'s> Links<'s> {
    pub const fn room_for(contexts: usize, geometry: Geometry) -> usize {
        room_for::<AtomicU32>(contexts * contexts * geometry.half_words())
    }

    pub fn carve(side: Side<'s>, carver: &mut Carver<'s>) -> Option<Self> {
        let words = side.bells.len().pow(2) * side.handshake.layout.geometry().half_words();
        let (shared_contexts, fault, peer_segment, peer_first_epoch) = Default::default();
        Some(Self {
            side,
            shared_contexts,
            fault,
            peer_segment,
            peer_first_epoch,
            local_halves: carver.table(words)?,
        })
    }

    /// This side's epoch in its header and the peer's profile, unless the peer's `epoch` is over.
    pub fn profile_of(&self, epoch: u32) -> Option<(u32, Profile)> {
        let (handshake, profile) = (self.side.handshake, self.side.read_peer().ok()?);
        let own = handshake.epoch();
        if handshake.engine_epoch(own, profile.epoch) != epoch {
            return None;
        }
        self.side.set_fault_code(0);
        self.peer_segment.store(profile.segment, RELAXED);
        self.peer_first_epoch.fetch_max(profile.first_epoch, RELAXED);
        Some((own, profile))
    }

    /// Why the peer's present epoch was given up, if it was.
    pub fn present_fault(&self) -> Option<Fault> {
        let (epoch, fault) = self.fault.get()?;
        (epoch == self.side.peer().epoch).then_some(fault)
    }

    /// Tells the hooks of a loss, as of the peer's `epoch`.
    pub fn note_loss(&self, epoch: u32) {
        let fault = self.fault.get().filter(|&(given_up, _)| given_up == epoch);
        self.side.hooks().note_loss(epoch, fault.map(|(_, fault)| fault.into()));
    }

    fn local_half(&self, from: usize, to: usize) -> Option<Half<'s>> {
        let index = from / 2 * self.side.bells.len() + to / 2;
        Half::within(self.local_halves, self.side.handshake.layout.geometry(), index)
    }
}

/// The hooks between the endpoints of one side, which share their caches and have ordinary memory.
pub struct Local;

impl WindowHooks for Local {
    fn ring(&self) {}
}

/// The kind of memory that a link is compiled for.
pub trait Memory<'s>: Access + Sync + 's {
    /// How the lanes to a peer are reached.
    fn towards(side: &Side<'s>, peer: usize) -> &'s Self;
}

impl<'s> Memory<'s> for dyn WindowHooks + 's {
    #[inline(always)]
    fn towards(side: &Side<'s>, peer: usize) -> &'s Self {
        if side.is_remote(peer) { side.hooks() } else { &Local }
    }
}

impl<'s> Memory<'s> for Ordinary {
    #[inline(always)]
    fn towards(_: &Side<'s>, _: usize) -> &'s Self {
        &Self
    }
}

#[derive(Default)]
struct Pair<'s> {
    /// The peer's epoch that this pair is for, as the engine knows it.
    epoch: u32,
    /// This side's epoch and the peer's, as the headers have them.
    header_epochs: [u32; 2],
    /// There are none before the peer's profile has been read, or after either side has given up.
    lanes: Option<Lanes<'s>>,
    /// The peer has started its side of the lanes.
    is_open: bool,
    is_over: bool,
    protocols: Option<Protocols>,
    echo: Echo,
}

/// What the short cuts for ordinary memory remember.
#[derive(Default)]
struct Recent {
    /// The handshake's, as of the last look at the presences.
    version: [u32; 3],
    /// `needs_poll` has found the headers at rest, for the poll that follows it.
    has_looked: bool,
    /// The turn of the lane in which `needs_poll` has found a frame.
    busy_lane: Option<usize>,
}

pub struct WindowLink<'s, M: ?Sized = dyn WindowHooks + 's> {
    links: &'s Links<'s>,
    endpoint: usize,
    pairs: &'s mut [Pair<'s>],
    outgoing: &'s mut [u64],
    /// Twice the peer, plus the lane, that was looked at last.
    turn: usize,
    /// The frame that `peek` showed last.
    shown: Option<Received>,
    watchdog: Watchdog,
    /// See [`Watchdog::extend`].
    extended: Option<u32>,
    /// Of both sides, as of the last poll.
    presences: [Presence; 2],
    recent: [Recent; FAST_PATHS as usize],
    memory: PhantomData<&'s M>,
}

impl<'s, M: Memory<'s> + ?Sized> WindowLink<'s, M> {
    pub const fn room_for(setup: &Setup, geometry: Geometry) -> usize {
        room_for::<Self>(1)
            + room_for::<Pair<'_>>(setup.endpoints())
            + 2 * room_for::<u64>(geometry.max_frame() / 8)
    }

    /// Starts the lanes to every endpoint. It also gives room for a frame that has arrived.
    pub fn carve(
        links: &'s Links<'s>,
        context: usize,
        carver: &mut Carver<'s>,
    ) -> Option<(&'s mut Self, &'s mut [u64])> {
        let (setup, handshake) = (&links.side.setup.setup, links.side.handshake);
        let words = handshake.layout.geometry().max_frame() / 8;
        let (pairs, outgoing) = (carver.table(setup.endpoints())?, carver.table(words)?);
        let link = carver.place(Self {
            links,
            endpoint: setup.endpoint(setup.rank, context),
            pairs,
            outgoing,
            turn: 0,
            shown: None,
            watchdog: Watchdog::new(handshake.hooks),
            extended: None,
            presences: Default::default(),
            recent: core::array::from_fn(|_| Recent::default()),
            memory: PhantomData,
        })?;
        (0..setup.endpoints()).for_each(|peer| link.restart(peer, handshake.presence(peer).epoch));
        Some((link, carver.table(words)?))
    }

    fn hooks(&self, peer: usize) -> &'s M {
        M::towards(&self.links.side, peer)
    }

    /// This side's epoch and the peer's, as the engine knows them.
    fn epochs(&self, peer: usize) -> [u32; 2] {
        [self.links.side.handshake.presence(self.endpoint).epoch, self.pairs[peer].epoch]
    }

    fn restart(&mut self, peer: usize, epoch: u32) {
        self.pairs[peer] = Pair { epoch, ..Pair::default() };
        self.start(peer);
    }

    /// Starts this endpoint's side of the lanes to a peer, unless the peer's header is unreadable.
    fn start(&mut self, peer: usize) -> Option<()> {
        let (links, own) = (self.links, self.endpoint);
        let (side, pair) = (&links.side, &mut self.pairs[peer]);
        if !side.is_remote(peer) {
            let (outgoing, incoming) = (links.local_half(own, peer)?, links.local_half(peer, own)?);
            pair.lanes = Some(Lanes::new(outgoing, incoming, false));
            (pair.is_open, pair.protocols) = (true, Some(side.setup.protocols()));
            return Some(());
        }
        let (ours, Profile { is_format_2, protocols, epoch: theirs, .. }) =
            links.profile_of(pair.epoch)?;
        let lanes = Lanes::new(side.half(own, peer), side.half(peer, own), is_format_2);
        pair.lanes.insert(lanes).start(side.hooks(), ours, theirs);
        (pair.protocols, pair.header_epochs) = (protocols, [ours, theirs]);
        side.call(peer);
        Some(())
    }

    /// The lanes to a peer, once both sides have started them.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn lanes(&mut self, peer: usize) -> Option<&mut Lanes<'s>> {
        if !self.pairs.get(peer)?.is_open {
            self.try_to_open(peer)?;
        }
        self.pairs.get_mut(peer)?.lanes.as_mut()
    }

    #[cfg_attr(not(target_os = "none"), cold)]
    fn try_to_open(&mut self, peer: usize) -> Option<()> {
        if self.pairs.get(peer).filter(|pair| !pair.is_over)?.lanes.is_none() {
            self.start(peer)?;
        }
        let (hooks, pair) = (self.hooks(peer), &mut self.pairs[peer]);
        let [ours, theirs] = pair.header_epochs;
        pair.is_open = pair.lanes.as_ref()?.is_started(hooks, ours, theirs);
        pair.is_open.then_some(())
    }

    /// Ends a pair whose lanes make no sense. A peer that has reset is no fault.
    #[cold]
    fn give_up(&mut self, peer: usize, fault: Fault) {
        let (side, pair) = (&self.links.side, &mut self.pairs[peer]);
        (pair.lanes, pair.is_over) = (None, true);
        let epoch = if side.is_remote(peer) { pair.epoch } else { side.peer().epoch };
        side.give_up(epoch, fault, &self.links.fault);
        if !side.is_remote(peer) {
            // No restart of the other side would mend this side's own lanes.
            side.handshake.leave(Life::Lost);
        }
    }

    /// Runs a step on a peer's lanes if they are open, and gives the peer up if the step fails.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn with_lanes<T>(
        &mut self,
        peer: usize,
        step: impl FnOnce(&mut Lanes<'s>, &'s M) -> Result<T, Fault>,
    ) -> Option<T> {
        let hooks = self.hooks(peer);
        step(self.lanes(peer)?, hooks).inspect_err(|&fault| self.give_up(peer, fault)).ok()
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn has_frame(&mut self, peer: usize, lane: Lane) -> bool {
        self.with_lanes(peer, |lanes, hooks| lanes.has_frame(hooks, lane)) == Some(true)
    }

    #[cfg_attr(not(target_os = "none"), inline(never))]
    fn follow_headers(&mut self) {
        let Links { side, fault, .. } = self.links;
        let watched = side.peer();
        let ((), is_silent) = self.watchdog.watch(side.handshake, || side.follow());
        if let Some(recent) = self.recent.first_mut() {
            // Before the presences, so that a change in between is looked at again.
            recent.version = side.handshake.version();
        }
        // Whoever saw a change first may be stopped before it has rung this context.
        let presences = [HOST, AGENT].map(|rank| side.handshake.presence(rank));
        if mem::replace(&mut self.presences, presences) != presences {
            self.watchdog = Watchdog::new(side.hooks());
            side.ring(self.endpoint / 2, Reasons::PRESENCE);
        } else if is_silent && watched.life == Life::Alive {
            // Over packets, another context may be about to deliver the beats that came during a pause.
            if side.hooks().shares_memory()
                || !self.watchdog.extend(side.handshake, &mut self.extended)
            {
                side.give_up(watched.epoch, Fault::Silent, fault);
            }
        }
    }

    /// For ordinary memory: whether `follow_headers` would do nothing.
    #[inline(always)]
    fn are_headers_at_rest(&self) -> bool {
        let handshake = self.links.side.handshake;
        handshake.is_at_rest(&Ordinary)
            && self.recent.first().is_some_and(|it| {
                let ([a, b, c], [d, e, f]) = (it.version, handshake.version());
                (a ^ d) | (b ^ e) | (c ^ f) == 0
            })
    }

    /// For ordinary memory: the next turn of a lane that is not plainly empty. No look waits for
    /// another, as they do when each lane takes its turn.
    #[inline(always)]
    fn next_busy_lane(&self) -> Option<usize> {
        let mut first = None;
        for (peer, pair) in self.pairs.iter().enumerate() {
            for lane in [Lane::Request, Lane::Reply] {
                let is_empty = match &pair.lanes {
                    Some(lanes) if pair.is_open => lanes.has_frame(&Ordinary, lane) == Ok(false),
                    _ => pair.is_over,
                };
                let turn = 2 * peer + lane as usize;
                if !is_empty && turn > self.turn {
                    return Some(turn);
                } else if !is_empty {
                    first.get_or_insert(turn);
                }
            }
        }
        first
    }

    /// Copies out and checks the oldest frame of the next lane that has one.
    #[cfg_attr(not(target_os = "none"), inline(never))]
    fn take_turns(&mut self, into: &mut [u8]) -> Option<(Envelope, Option<Loan>)> {
        let into = into.get_mut(..self.links.side.handshake.layout.geometry().max_frame())?;
        for _ in 0..2 * self.pairs.len() {
            let next = self.turn.wrapping_add(1);
            self.turn = if next < 2 * self.pairs.len() { next } else { 0 };
            let peer = self.turn / 2;
            let lane = if self.turn.is_multiple_of(2) { Lane::Request } else { Lane::Reply };
            if !self.has_frame(peer, lane) {
                continue;
            }
            let shown = self.with_lanes(peer, |lanes, hooks| {
                lanes.read(hooks, lane, |words, checksum| hooks.load(words, into, checksum))
            });
            self.shown = shown;
            let Some(Received { tag, len, .. }) = shown else { continue };
            let [ours, theirs] = self.epochs(peer);
            let envelope = Envelope { peer, lane, epochs: [theirs, ours], tag, len };
            let (pair, limits) = (&mut self.pairs[peer], &self.links.side.setup.setup.limits);
            if Tag(tag).protocol() != messages::PROTOCOL {
                // In format 1, a side that has more than messages has every protocol.
                pair.protocols.get_or_insert(Protocols::all());
            }
            if lane == Lane::Reply && pair.echo.take_answer(tag, limits.ring_slots) {
                self.release(envelope);
                continue;
            }
            return Some((envelope, None));
        }
        None
    }

    /// Sends a frame, whose words `fill` stores and adds to the checksum. It gets the link's buffer.
    #[inline(always)]
    fn send(
        &mut self,
        Envelope { peer, lane, epochs, tag, len }: Envelope,
        fill: impl FnOnce(&M, &[u64], &[Word], Checksum) -> Checksum,
    ) {
        let hooks = self.hooks(peer);
        // A frame for an epoch that has ended is dropped.
        let pair = self.pairs.get_mut(peer).filter(|pair| pair.is_open && pair.epoch == epochs[1]);
        let Some(Pair { lanes: Some(lanes), echo, .. }) = pair else { return };
        lanes.send(hooks, lane, tag, len, |words, sum| fill(hooks, self.outgoing, words, sum));
        if lane == Lane::Request {
            echo.note_request_sent();
        }
        self.notify(peer, Written::Frame);
    }

    /// Follows a frame or a batch of credit.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn notify(&mut self, peer: usize, written: Written) {
        if self.with_lanes(peer, |lanes, hooks| Ok(lanes.must_ring(hooks, written))) == Some(true) {
            self.links.side.call(peer);
        }
    }
}

impl<'s, M: Memory<'s> + ?Sized> Link for WindowLink<'s, M> {
    fn has_room(&mut self, peer: usize, lane: Lane, len: usize) -> bool {
        // If the peer has restarted, the next poll says so. Until then a frame would be lost.
        let epoch = self.links.side.handshake.presence(peer).epoch;
        let has_room = self.pairs.get(peer).is_some_and(|pair| pair.epoch == epoch)
            && self.with_lanes(peer, |lanes, hooks| lanes.has_room(hooks, lane, len)) == Some(true);
        if !has_room && !self.links.side.hooks().shares_memory() {
            // Credit then arrives only with a look at the header, and the caller may never poll.
            self.links.side.handshake.poll();
        }
        has_room
    }

    fn buffer(&mut self, _: Envelope) -> &mut [u8] {
        cast_slice_mut(self.outgoing)
    }

    fn commit(&mut self, envelope: Envelope) {
        self.send(envelope, |hooks, buffer, words, checksum| hooks.store(words, buffer, checksum));
    }

    fn commit_parts(&mut self, envelope: Envelope, parts: &[&[u8]]) -> bool {
        // The checksum takes the words of each part in pairs.
        let is_taken = M::IS_ORDINARY && parts.iter().rev().skip(1).all(|it| it.len() % 8 == 0);
        if is_taken {
            self.send(envelope, |_, _, words, mut checksum| {
                parts.iter().fold(words, |to, part| copy::store_wide(to, part, &mut checksum));
                checksum
            });
        }
        is_taken
    }

    fn needs_poll(&mut self) -> bool {
        if !(M::IS_ORDINARY && self.are_headers_at_rest()) {
            return true;
        }
        let Some(turn) = self.next_busy_lane() else { return false };
        if let Some(recent) = self.recent.first_mut() {
            (recent.has_looked, recent.busy_lane) = (true, Some(turn));
        }
        true
    }

    fn progress(&mut self) {
        let has_looked = self.recent.first_mut().is_some_and(|it| mem::take(&mut it.has_looked));
        if !(M::IS_ORDINARY && (has_looked || self.are_headers_at_rest())) {
            self.follow_headers();
        }
    }

    fn is_draining(&mut self) -> bool {
        let side = &self.links.side;
        side.hooks().retry_after().is_some() && side.peer().life == Life::Alive
    }

    fn protocols_of(&self, peer: usize) -> Option<Protocols> {
        let pair = self.pairs.get(peer)?;
        // In format 1, only an agent that has nothing but messages ever changes its sleep flag.
        // Zero is a wipe.
        let has_changed_flag = |lanes: &Lanes<'_>| {
            ![0, SleepFlag::Everything as u32].contains(&lanes.peer_flag(self.hooks(peer)))
        };
        pair.protocols.or_else(|| {
            pair.lanes.as_ref().is_some_and(has_changed_flag).then_some(Protocols::MESSAGES)
        })
    }

    fn is_quiet_with(&mut self, peer: usize) -> bool {
        if let Echo::Answered { older_requests } = self.pairs[peer].echo {
            return older_requests == 0 || !self.has_frame(peer, Lane::Request);
        }
        if self.pairs[peer].echo == Echo::Due && self.has_room(peer, Lane::Request, 0) {
            let epochs = self.epochs(peer);
            self.commit(Envelope { peer, lane: Lane::Request, epochs, tag: ECHO, len: 0 });
            self.pairs[peer].echo = Echo::Awaited { is_stale: false };
        }
        false
    }

    fn can_sleep(&self) -> bool {
        true
    }

    fn sleep(&mut self, bell: Bell<'_>, nanoseconds: Option<u64>) {
        if !self.arm() {
            return;
        }
        let context = self.endpoint / 2;
        let nanoseconds = self.links.shared_contexts.limit(context, nanoseconds);
        let limits = [nanoseconds, self.longest_sleep()].into_iter().flatten();
        if self.links.side.hooks().sleep(context, bell, limits.min()) {
            self.links.side.ring_all(Reasons::NUDGE);
        }
    }

    /// Asks every peer for rings. If that is news to one, its frames or its credit may have come
    /// without a ring, so the context polls once more.
    fn arm(&mut self) -> bool {
        let (hooks, mut was_armed) = (self.links.side.hooks(), true);
        for lanes in self.pairs.iter_mut().filter_map(|pair| pair.lanes.as_mut()) {
            was_armed &= lanes.arm(hooks);
        }
        was_armed
    }

    fn longest_sleep(&self) -> Option<u64> {
        let handshake = self.links.side.handshake;
        [heartbeat::longest_sleep(handshake), handshake.hooks.retry_after()]
            .into_iter()
            .flatten()
            .min()
    }

    fn part(&mut self, peer: usize, presence: Presence) {
        let epoch = self.pairs[peer].epoch;
        if presence.life == Life::Alive {
            if epoch != presence.epoch {
                self.restart(peer, presence.epoch);
            }
        } else if self.links.side.handshake.life() == Life::Alive && epoch == presence.epoch {
            // If the peer has not gone, one of its frames made no sense.
            self.give_up(peer, Fault::Corrupt);
        }
        if self.links.side.is_remote(peer) {
            self.links.note_loss(epoch);
        }
    }

    fn peek(&mut self, into: &mut [u8]) -> Option<(Envelope, Option<Loan>)> {
        if M::IS_ORDINARY {
            let found = self.recent.first_mut()?.busy_lane.take();
            // The empty lanes before it have had their turns.
            self.turn = found.or_else(|| self.next_busy_lane())?.wrapping_sub(1);
        }
        self.take_turns(into)
    }

    fn release(&mut self, Envelope { peer, lane, .. }: Envelope) {
        let Some(frame) = self.shown.take() else { return };
        if let Some(pair) = self.pairs.get_mut(peer).filter(|_| lane == Lane::Request) {
            pair.echo.note_request_released();
        }
        let announces_sleep = self.links.side.setup.announces_sleep;
        let has_credited = self.with_lanes(peer, |lanes, hooks| {
            if announces_sleep {
                lanes.disarm(hooks);
            }
            Ok(lanes.release(hooks, lane, frame))
        });
        if has_credited == Some(true) {
            self.notify(peer, Written::Credit);
        }
    }

    fn has_frames_from(&mut self, peer: usize) -> bool {
        // The frames of a side that was given up are not run.
        self.links.present_fault().is_none()
            && (self.has_frame(peer, Lane::Request) || self.has_frame(peer, Lane::Reply))
    }
}
