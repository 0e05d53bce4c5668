//! The shape of a simulated window.

use std::time::Duration;

use fastrand::Rng;
use standpipe::Limits;
use standpipe::firehose::{Amount, Budget, Mode};
use standpipe::port::{AgentSetup, WINDOW_FORMAT, WindowSetup};

/// A hook that a careless port has left to its default.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Neglect {
    Clean,
    Invalidate,
    Read,
}

/// What carries the window if the sides share no memory.
#[derive(Clone, Copy, Debug)]
pub struct Channel {
    /// The most in a packet.
    pub bytes: usize,
    /// The most that wait in each direction.
    pub packets: usize,
    /// A packet that the agent has taken ends no later sleep, as a pending interrupt would.
    pub is_like_a_socket: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub seed: u64,
    pub limits: Limits,
    pub budget: Budget,
    /// The bytes in a line of each side's cache. Without any, the memory is ordinary and coherent.
    pub lines: Option<[usize; 2]>,
    pub maps_segments: bool,
    /// The agent is as a 32-bit core.
    pub splits_values: bool,
    pub heartbeat: u32,
    /// The format that a `Window` agent writes.
    pub format: u32,
    pub announces_sleep: bool,
    /// Both sides copy frames through the hooks `write` and `read`, which an `Agent` does not.
    pub copies_by_hooks: bool,
    /// The sides whose hooks say that the memory is ordinary.
    pub knows_ordinary: [bool; 2],
    pub timeout: Option<Duration>,
    /// The side that has it, and what.
    pub neglect: Option<(usize, Neglect)>,
    pub channel: Option<Channel>,
}

impl Plan {
    /// Tiny rings, cache lines, a format and a pin budget that the seed picks.
    pub fn new(seed: u64, contexts: usize) -> Self {
        let (mut rng, mut limits) = (Rng::with_seed(seed), Limits::SMALL);
        (limits.contexts, limits.ring_slots, limits.segment) = (contexts, 2 << rng.u32(0..3), 8192);
        (limits.descriptors, limits.posts, limits.allocations, limits.exposures) = (8, 4, 4, 4);
        limits.teams = 2;
        let mut budget = Budget::local(1024, 4);
        (budget.page, budget.region_bytes, budget.key_bytes) = (256, 512, 8);
        budget.peers = Amount { bytes: contexts * 1024, regions: contexts * 2 };
        budget.mode = if rng.bool() { Mode::Pages } else { Mode::Regions };
        Self {
            seed,
            limits,
            budget,
            lines: Some([(); 2].map(|()| 32 << rng.u32(0..2))),
            maps_segments: false,
            splits_values: false,
            heartbeat: 0,
            format: if rng.u32(0..3) == 0 { 1 } else { WINDOW_FORMAT },
            announces_sleep: rng.u32(0..4) != 0,
            copies_by_hooks: true,
            knows_ordinary: [false; 2],
            timeout: None,
            neglect: None,
            channel: None,
        }
    }

    /// For a run in which the agent is an `Agent` at some time.
    pub fn with_agent(seed: u64) -> Self {
        Self { copies_by_hooks: false, ..Self::new(seed, 1) }
    }

    pub fn in_format(self, format: u32) -> Self {
        Self { format, ..self }
    }

    pub fn agent_setup(&self) -> AgentSetup {
        let mut setup = AgentSetup::SMALL;
        (setup.ring_slots, setup.heartbeat) = (self.limits.ring_slots, self.heartbeat);
        setup
    }

    pub fn coherent(self) -> Self {
        Self { lines: None, ..self }
    }

    /// Over a channel whose sizes the seed picks.
    pub fn over_packets(self) -> Self {
        let mut rng = Rng::with_seed(self.seed ^ 0x7061_636B);
        let bytes = [64, 67, 100, 496, 496][rng.usize(..5)];
        let channel = Some(Channel { bytes, packets: 1 << rng.u32(0..6), is_like_a_socket: false });
        Self { channel, format: WINDOW_FORMAT, copies_by_hooks: false, ..self.coherent() }
    }

    pub fn mapped(self) -> Self {
        Self { maps_segments: true, ..self.coherent() }
    }

    pub fn setup(&self, rank: usize) -> WindowSetup {
        let mut side = WindowSetup::new(rank, self.limits);
        side.setup.splits_values = self.splits_values;
        (side.maps_segments, side.heartbeat) = (self.maps_segments, self.heartbeat);
        (side.setup.crowded, side.setup.timeout) = (true, self.timeout);
        (side.format, side.announces_sleep) = (self.format, self.announces_sleep);
        side
    }
}
