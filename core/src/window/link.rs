//! A context's frames through a window: copied whole before they are looked at, with the cache
//! maintained around each access.
#![allow(unsafe_code)]

use core::mem;
use core::ptr::NonNull;

use bytemuck::{cast_slice, cast_slice_mut};

use super::caches::Caches;
use super::echo::{ECHO, Echo};
use super::hooks::{WindowHooks, read_words, write_words};
use super::lanes;
use super::layout::{AGENT, HOST};
use super::station::{Fault, Station};
use crate::blocks::storage::{Carver, room_for};
use crate::blocks::sync::AtomicU32;
use crate::engine::frame::Tag;
use crate::engine::setup::Setup;
use crate::protocol_set::Protocols;
use crate::protocols::messages;
use crate::transport::Lane;
use crate::transport::bell::{Bell, Reasons};
use crate::transport::channel::Channel;
use crate::transport::link::{Envelope, Link, Loan};
use crate::transport::presence::{Life, Presence};
use crate::transport::ring::{Arrival, Geometry, INLINE_BYTES};

const MILLISECOND: u64 = 1_000_000;
/// A side that sleeps wakes this often in the other's patience, or in its own.
const BEATS: u64 = 4;

#[derive(Default)]
struct Pair {
    /// The peer's, for which this side has started the lanes.
    epoch: u32,
    /// There is one from the peer's greeting until either gives up.
    channel: Option<Channel>,
    is_over: bool,
    /// The peer has sent a frame that is no message.
    has_all_protocols: bool,
    echo: Echo,
}

pub struct WindowLink<'s> {
    station: &'s Station<'s>,
    endpoint: usize,
    pairs: &'s mut [Pair],
    outgoing: &'s mut [u64],
    /// Twice the peer, plus the lane, that was looked at last.
    turn: usize,
    /// The frame that `peek` showed last.
    shown: Option<Arrival>,
    /// The other side's count of looks, and when that was first seen.
    pulse: (u32, u64),
    /// Of both sides, as of the last poll.
    presences: [Presence; 2],
}

/// The memory between two endpoints. Those of one side share their caches, and have ordinary memory.
struct Path<'s>(Option<Caches<'s, dyn WindowHooks + 's>>);

impl Path<'_> {
    fn clean(&self, words: &[AtomicU32]) {
        self.0.as_ref().inspect(|caches| caches.clean(words));
    }

    fn invalidate(&self, words: &[AtomicU32]) {
        self.0.as_ref().inspect(|caches| caches.invalidate(words));
    }

    fn write(&self, to: &[AtomicU32], from: &[u32]) {
        match &self.0 {
            Some(caches) => caches.hooks.write(to, from),
            None => write_words(to, from),
        }
    }

    fn read(&self, from: &[AtomicU32], into: &mut [u32]) {
        match &self.0 {
            Some(caches) => caches.hooks.read(from, into),
            None => read_words(from, into),
        }
    }
}

// SAFETY: the frame that it has shown is in the window, which belongs to no thread.
unsafe impl Send for WindowLink<'_> {}

impl<'s> WindowLink<'s> {
    pub const fn room_for(setup: &Setup, geometry: Geometry) -> usize {
        room_for::<Self>(1)
            + room_for::<Pair>(setup.endpoints())
            + 2 * room_for::<u64>(geometry.max_frame() / 8)
    }

    /// Greets the other side's endpoints. It also gives room for a frame that has arrived.
    pub fn carve(
        station: &'s Station<'s>,
        context: usize,
        carver: &mut Carver<'s>,
    ) -> Option<(&'s mut Self, &'s mut [u64])> {
        let memory = &station.liaison.memory;
        let (setup, words) = (&memory.setup.setup, memory.geometry.max_frame() / 8);
        let (pairs, outgoing) = (carver.table(setup.endpoints())?, carver.table(words)?);
        let (endpoint, pulse) =
            (setup.endpoint(setup.rank, context), (0, station.liaison.hooks.now()));
        let link = carver.place(Self {
            station,
            endpoint,
            pairs,
            outgoing,
            turn: 0,
            shown: None,
            pulse,
            presences: Default::default(),
        })?;
        (0..setup.endpoints())
            .for_each(|peer| link.start(peer, station.liaison.presence(peer).epoch));
        Some((link, carver.table(words)?))
    }

    fn path(&self, peer: usize) -> Path<'s> {
        Path((peer % 2 == self.station.other()).then_some(self.station.liaison.caches()))
    }

    /// This side's epoch, and the peer's.
    fn epochs(&self, peer: usize) -> [u32; 2] {
        [self.station.liaison.presence(self.endpoint).epoch, self.pairs[peer].epoch]
    }

    fn start(&mut self, peer: usize, epoch: u32) {
        let liaison = &self.station.liaison;
        self.pairs[peer] = Pair { epoch, ..Pair::default() };
        if peer % 2 == self.station.other() {
            let halves = [liaison.half(self.endpoint, peer), liaison.half(peer, self.endpoint)];
            lanes::start(halves, self.epochs(peer), &liaison.caches());
            self.station.call(peer);
        }
    }

    fn channel(&mut self, peer: usize) -> Option<&mut Channel> {
        if self.pairs.get(peer).is_some_and(|pair| pair.channel.is_none() && !pair.is_over) {
            let memory = &self.station.liaison.memory;
            let (outgoing, incoming) =
                (self.station.half(self.endpoint, peer), self.station.half(peer, self.endpoint));
            self.path(peer).invalidate(lanes::greeting(outgoing));
            let is_ready =
                peer % 2 != self.station.other() || lanes::is_greeted(outgoing, self.epochs(peer));
            self.pairs[peer].channel = is_ready.then(|| {
                let [outgoing, incoming] =
                    [outgoing, incoming].map(|half| NonNull::from(half).cast());
                // SAFETY: both ends' words have been cleared, and the halves outlive the link. Their
                // frames are reached as words alone, so nothing relies on the peer.
                unsafe { Channel::attach(outgoing, incoming, memory.geometry, false) }
            });
        }
        self.pairs.get_mut(peer)?.channel.as_mut()
    }

    /// A lane makes no sense. A peer that has reset has cleared its words, which is no fault.
    fn give_up(&mut self, peer: usize) {
        let pair = &mut self.pairs[peer];
        (pair.channel, pair.is_over) = (None, true);
        let other = self.station.liaison.presence(self.station.other()).epoch;
        let epoch = if peer % 2 == self.station.other() { pair.epoch } else { other };
        self.station.dismiss(epoch, Fault::Corrupt);
        if peer % 2 != self.station.other() {
            // No restart of the other side would mend this side's own lanes.
            self.station.liaison.leave(Life::Lost);
        }
    }

    fn has_frame(&mut self, peer: usize, lane: Lane) -> bool {
        let path = self.path(peer);
        let Some(consumer) = self.channel(peer).map(|it| &it.incoming[lane as usize]) else {
            return false;
        };
        path.invalidate(consumer.slot());
        let is_ready = consumer.is_ready_or_corrupt();
        if is_ready.is_err() {
            self.give_up(peer);
        }
        is_ready.unwrap_or(false)
    }

    /// Looks at the other side's header, and at whether that still changes.
    fn check_pulse(&mut self) {
        let liaison = &self.station.liaison;
        let patience = u64::from(liaison.memory.setup.heartbeat) * MILLISECOND;
        if patience == 0 {
            return self.station.look();
        }
        // The time first, so that a pause of this side in between does not count against the other.
        let (now, other) = (liaison.hooks.now(), liaison.presence(self.station.other()));
        self.station.look();
        match liaison.pulse() {
            [beat, _] if beat != self.pulse.0 || other.life != Life::Alive => {
                self.pulse = (beat, liaison.hooks.now())
            }
            _ if now.saturating_sub(self.pulse.1) > patience => {
                self.station.dismiss(other.epoch, Fault::Silent)
            }
            _ => {}
        }
    }
}

impl Link for WindowLink<'_> {
    fn has_room(&mut self, peer: usize, lane: Lane, len: usize) -> bool {
        let (path, epoch) = (self.path(peer), self.station.liaison.presence(peer).epoch);
        // The peer has restarted, and the next poll says so. Until then a frame would be lost.
        if self.pairs.get(peer).is_some_and(|pair| pair.epoch != epoch) {
            return false;
        }
        let Some(producer) = self.channel(peer).map(|it| &mut it.outgoing[lane as usize]) else {
            return false;
        };
        if producer.knows_of_room(len) {
            return true;
        }
        path.invalidate(producer.credit());
        let has_room = producer.reserve(len).is_some();
        if !producer.has_sound_credit() {
            self.give_up(peer);
            return false;
        }
        has_room
    }

    fn buffer(&mut self, _: Envelope) -> &mut [u8] {
        cast_slice_mut(self.outgoing)
    }

    fn commit(&mut self, Envelope { peer, lane, epochs, tag, len }: Envelope) {
        let path = self.path(peer);
        // One for an epoch that has ended is dropped, and so is one that a corrupt lane refuses.
        let pair = self.pairs.get_mut(peer).filter(|pair| pair.epoch == epochs[1]);
        let Some(producer) =
            pair.and_then(|it| it.channel.as_mut()).map(|it| &mut it.outgoing[lane as usize])
        else {
            return;
        };
        // SAFETY: the slot is in a half, which outlives the link.
        let slot = unsafe { NonNull::from(producer.slot()).as_ref() };
        let Some(vacancy) = producer.reserve(len) else { return };
        path.write(vacancy.words(), &cast_slice(self.outgoing)[..len.div_ceil(4)]);
        if len > INLINE_BYTES {
            path.clean(vacancy.words());
        }
        // A line need not be written back all at once, so the mark goes in a write-back of its own.
        vacancy.publish_after(tag, len, || path.clean(slot));
        path.clean(slot);
        if lane == Lane::Request {
            self.pairs[peer].echo.note_request_sent();
        }
        self.station.call(peer);
    }

    fn progress(&mut self) {
        self.check_pulse();
        // Whoever saw a change first may be stopped before it has rung this context.
        let presences = [HOST, AGENT].map(|rank| self.station.liaison.presence(rank));
        if mem::replace(&mut self.presences, presences) != presences {
            self.station.ring(self.endpoint / 2, Reasons::PRESENCE);
        }
    }

    fn protocols_of(&self, peer: usize) -> Option<Protocols> {
        let liaison = &self.station.liaison;
        // A direct window is an agent with one context.
        let may_be_direct = (self.endpoint, peer, self.pairs.len()) == (HOST, AGENT, 2);
        if !may_be_direct || self.pairs[peer].has_all_protocols {
            return Some(Protocols::all());
        }
        // Some firmware does not say in its header that it is direct.
        let outgoing = liaison.half(HOST, AGENT);
        liaison.caches().invalidate(lanes::greeting(outgoing));
        if liaison.is_other_direct() || lanes::has_changed_flag(outgoing) {
            Some(Protocols::MESSAGES)
        } else {
            None
        }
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
        let context = self.endpoint / 2;
        let nanoseconds = self.station.shared_contexts.limit(context, nanoseconds);
        let limits = [nanoseconds, self.longest_sleep()].into_iter().flatten();
        if self.station.liaison.hooks.sleep(context, bell, limits.min()) {
            self.station.ring_all(Reasons::NUDGE);
        }
    }

    fn longest_sleep(&self) -> Option<u64> {
        let liaison = &self.station.liaison;
        let patiences = [liaison.memory.setup.heartbeat, liaison.pulse()[1]].into_iter();
        patiences.filter(|&it| it != 0).min().map(|it| u64::from(it) * MILLISECOND / BEATS)
    }

    fn part(&mut self, peer: usize, presence: Presence) {
        if presence.life == Life::Alive {
            if self.pairs[peer].epoch != presence.epoch {
                self.start(peer, presence.epoch);
            }
        } else if self.station.liaison.presence(self.endpoint).life == Life::Alive
            && self.pairs[peer].epoch == presence.epoch
        {
            // If the other side has not gone, one of its frames made no sense.
            self.give_up(peer);
        }
    }

    fn peek(&mut self, into: &mut [u8]) -> Option<(Envelope, Option<Loan>)> {
        for _ in 0..2 * self.pairs.len() {
            self.turn = (self.turn + 1) % (2 * self.pairs.len());
            let (peer, lane) = (self.turn / 2, [Lane::Request, Lane::Reply][self.turn % 2]);
            if !self.has_frame(peer, lane) {
                continue;
            }
            let ([ours, theirs], path) = (self.epochs(peer), self.path(peer));
            let consumer = &self.channel(peer)?.incoming[lane as usize];
            // The rest of the slot may have been fetched before its mark.
            path.invalidate(consumer.slot());
            let Ok(Some(arrival)) = consumer.peek() else {
                self.give_up(peer);
                continue;
            };
            // SAFETY: the half outlives the link.
            let words = unsafe { arrival.words() };
            path.invalidate(words);
            path.read(words, cast_slice_mut(into.get_mut(..4 * words.len())?));
            if !self.has_frame(peer, lane) {
                // A peer that resets may clear the window, and the mark goes before the payload.
                self.give_up(peer);
                continue;
            }
            let (tag, len) = (arrival.tag, arrival.len());
            self.shown = Some(arrival);
            let envelope = Envelope { peer, lane, epochs: [theirs, ours], tag, len };
            let (pair, setup) = (&mut self.pairs[peer], self.station.liaison.memory.setup);
            pair.has_all_protocols |= Tag(tag).protocol() != messages::PROTOCOL;
            if lane == Lane::Reply && pair.echo.take_answer(tag, setup.setup.limits.ring_slots) {
                self.release(envelope);
                continue;
            }
            return Some((envelope, None));
        }
        None
    }

    fn release(&mut self, Envelope { peer, lane, .. }: Envelope) {
        let (path, shown) = (self.path(peer), self.shown.take());
        if let Some(pair) = self.pairs.get_mut(peer).filter(|_| lane == Lane::Request) {
            pair.echo.note_request_released();
        }
        let consumer = self.channel(peer).map(|it| &mut it.incoming[lane as usize]);
        if let Some((consumer, arrival)) = consumer.zip(shown)
            && consumer.release(arrival)
        {
            path.clean(consumer.credit());
            self.station.call(peer);
        }
    }

    fn has_frames_from(&mut self, peer: usize) -> bool {
        // Those of a side that was dismissed are not run.
        self.station.fault().is_none()
            && (self.has_frame(peer, Lane::Request) || self.has_frame(peer, Lane::Reply))
    }
}
