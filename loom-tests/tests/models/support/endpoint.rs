//! A context of a model: the shipped engine, under the least protocol that the models need.
//!
//! A message is an empty frame whose tag is its number. The ring's models check payloads.

use std::ops::{Deref, DerefMut};

use standpipe_core::Result;
use standpipe_core::internal::engine::frame::{Frame, Outcome, Tag};
use standpipe_core::internal::engine::operations::{Owner, Ticket};
use standpipe_core::internal::engine::progress::{self, Stack};
use standpipe_core::internal::engine::wait::{self, BUDGET, Waiter};
use standpipe_core::internal::engine::wire::Place;
use standpipe_core::internal::engine::{AnyState, Engine};
use standpipe_core::port::Lane;

pub struct Endpoint<'s> {
    engine: Engine<'s>,
    /// Answers each request with a reply of the same number.
    pub echoes: bool,
    /// Runs when the engine polls its protocols, and returns how many things got done.
    pub pending_work: Box<dyn FnMut() -> usize + 's>,
    pub received: Vec<u32>,
}

impl<'s> Endpoint<'s> {
    pub fn new(engine: Engine<'s>) -> Self {
        Self { engine, echoes: false, pending_work: Box::new(|| 0), received: Vec::new() }
    }

    /// Puts a peer on the watch list, as that peer's first message would.
    pub fn watch(&mut self, peer: usize) {
        self.shared.platform.call(peer, self.rank());
        assert_eq!(self.poll(1), 0);
    }

    pub fn try_send(&mut self, peer: usize, lane: Lane, number: u32) -> bool {
        self.wire.send(peer, place_in(lane), Tag(number), &[]).is_ok()
    }

    /// Sends a frame that is too long for a slot. Nobody touches its bytes, which are loom's atomics.
    pub fn try_send_long(&mut self, peer: usize, lane: Lane, number: u32) -> bool {
        const LEN: usize = 64;
        self.wire
            .reserve(peer, place_in(lane), LEN)
            .map(|room| room.commit(Tag(number), LEN))
            .is_ok()
    }

    /// Runs at most `budget` frames, and returns how many things got done.
    pub fn poll(&mut self, budget: usize) -> usize {
        progress::poll(self, &mut AnyState::new(&mut ()), budget)
    }

    /// Waits as a blocking call does.
    pub fn wait_for(&mut self, mut ready: impl FnMut(&mut Self) -> bool) {
        let mut waiter = Waiter::default();
        while !ready(self) {
            wait::advance(self, &mut waiter, Self::poll).expect("no wait has a timeout");
        }
    }

    /// Waits as an event loop does, with the sleep outside the engine.
    pub fn wait_outside_for(&mut self, mut ready: impl FnMut(&mut Self) -> bool) {
        while !ready(self) {
            let longest = wait::arm(self, |own| own.poll(BUDGET));
            if longest.is_none() {
                self.shared.platform.sleep(self.shared.platform.bell(self.rank()), None);
            }
            self.disarm();
            self.poll(BUDGET);
        }
    }

    /// Empties the watch list as for a sleep, which is then called off before any frame runs.
    pub fn stop_watching(&mut self) {
        assert_eq!(wait::arm(self, |_| 1), Some(0));
    }
}

fn place_in(lane: Lane) -> Place {
    if lane == Lane::Request { Place::Request } else { Place::Reply }
}

impl<'s> Deref for Endpoint<'s> {
    type Target = Engine<'s>;

    fn deref(&self) -> &Engine<'s> {
        &self.engine
    }
}

impl DerefMut for Endpoint<'_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.engine
    }
}

impl<'s> Stack<'s> for Endpoint<'s> {
    fn receive(&mut self, _: &mut AnyState<'_>, frame: &Frame<'_>) -> Outcome {
        if self.echoes && frame.lane == Lane::Request {
            if !frame.has_reply_room {
                return Outcome::NeedsReplyRoom;
            }
            assert!(self.try_send(frame.from, Lane::Reply, frame.tag.0), "a reply has room");
        }
        self.received.push(frame.tag.0);
        Outcome::Done
    }

    fn poll_protocols(&mut self, _: &mut AnyState<'_>, _budget: usize) -> usize {
        (self.pending_work)()
    }
}

impl<'s> Owner<'s> for Endpoint<'s> {
    fn resume(&mut self, _: Ticket, _peer: usize) -> Result<()> {
        unreachable!("no model launches a record")
    }

    fn close(&mut self, _: Ticket) {
        unreachable!("no model gives a record a protocol's state")
    }
}
