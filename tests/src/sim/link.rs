//! A link with short queues and random delays. Frames on it outlive a death or a restart.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use standpipe::port::{Envelope, Lane, Link, Loan};

use super::world::World;

pub struct Frame {
    arrives: u64,
    envelope: Envelope,
    bytes: Vec<u8>,
}

/// The frames on their way to one endpoint, by [`key`]. No queue is empty.
pub type Lanes = BTreeMap<usize, VecDeque<Frame>>;

fn key(sender: usize, lane: Lane) -> usize {
    2 * sender + lane as usize
}

pub struct SimLink {
    world: Arc<World>,
    endpoint: usize,
    outgoing: Vec<u64>,
    next_lane: usize,
}

impl SimLink {
    pub fn new(world: Arc<World>, endpoint: usize, outgoing: Vec<u64>) -> Self {
        Self { world, endpoint, outgoing, next_lane: 0 }
    }
}

impl Link for SimLink {
    fn has_room(&mut self, peer: usize, lane: Lane, _len: usize) -> bool {
        let state = self.world.state();
        let queued = state.lanes[peer].get(&key(self.endpoint, lane)).map_or(0, VecDeque::len);
        queued < self.world.plan.limits.ring_slots
    }

    fn buffer(&mut self, _: Envelope) -> &mut [u8] {
        bytemuck::cast_slice_mut(&mut self.outgoing)
    }

    fn commit(&mut self, envelope: Envelope) {
        let Envelope { peer, lane, len, .. } = envelope;
        assert!(self.has_room(peer, lane, len), "a frame was committed without room");
        let bytes = self.buffer(envelope)[..len].to_vec();
        super::tap::note(Envelope { peer: self.endpoint, ..envelope }, &bytes);
        let mut state = self.world.state();
        let arrives = state.after_delay() + self.world.plan.latency.as_nanos() as u64;
        let frame =
            Frame { arrives, envelope: Envelope { peer: self.endpoint, ..envelope }, bytes };
        state.link_receivers[self.endpoint].insert(peer);
        state.lanes[peer].entry(key(self.endpoint, lane)).or_default().push_back(frame);
    }

    fn peek(&mut self, into: &mut [u8]) -> Option<(Envelope, Option<Loan>)> {
        let state = self.world.state();
        let lanes = &state.lanes[self.endpoint];
        let (lane, frame) = (lanes.range(self.next_lane..).chain(lanes.range(..self.next_lane)))
            .map(|(lane, queue)| (lane, &queue[0]))
            .find(|(_, frame)| frame.arrives <= state.now)?;
        self.next_lane = lane + 1;
        into[..frame.bytes.len()].copy_from_slice(&frame.bytes);
        Some((frame.envelope, None))
    }

    fn release(&mut self, envelope: Envelope) {
        let (mut state, lane) = (self.world.state(), key(envelope.peer, envelope.lane));
        let lanes = &mut state.lanes[self.endpoint];
        let released = lanes.get_mut(&lane).and_then(VecDeque::pop_front);
        assert_eq!(released.map(|frame| frame.envelope), Some(envelope));
        lanes.retain(|_, queue| !queue.is_empty());
    }

    fn has_frames_from(&mut self, peer: usize) -> bool {
        let state = self.world.state();
        let mut both =
            state.lanes[self.endpoint].range(key(peer, Lane::Request)..=key(peer, Lane::Reply));
        both.next().is_some()
    }
}
