//! What a simulated program can do beside calling the runtime.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use standpipe::{Error, Life, Presence};

use super::registry::{Faults, Hook};
use super::world::{Turn, World};
use crate::party::Cx;

const GLANCE: Duration = Duration::from_micros(10);

/// What can be done to a rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blow {
    Kill(usize),
    Restart(usize),
}

/// The clock, faults, and cues by which contexts agree on an order without sending anything.
#[derive(Clone)]
pub struct Sim(Arc<World>);

impl Sim {
    pub(super) fn new(world: Arc<World>) -> Self {
        Self(world)
    }

    /// Simulated time since the job started.
    pub fn now(&self) -> Duration {
        Duration::from_nanos(self.0.state().now)
    }

    /// Lets time pass without polling.
    pub fn stall(&self, time: Duration) {
        self.0.wait(|state| Turn::At(state.now + time.as_nanos() as u64));
    }

    pub fn cue(&self, cue: &'static str) {
        *self.0.state().cues.entry(cue).or_default() += 1;
    }

    /// How often a cue has been given.
    pub fn cues(&self, cue: &'static str) -> usize {
        self.0.state().cues.get(cue).copied().unwrap_or(0)
    }

    /// Does not poll until a cue has been given `count` times.
    pub fn stall_until(&self, cue: &'static str, count: usize) {
        while self.cues(cue) < count {
            self.stall(GLANCE);
        }
    }

    /// Gives a cue, polls until it has been given `count` times, and returns what the polls reported.
    pub fn meet(&self, cx: &mut Cx<'_>, cue: &'static str, count: usize) -> Vec<Error> {
        self.cue(cue);
        let mut news = Vec::new();
        loop {
            match cx.poll() {
                Err(error) => news.push(error),
                Ok(0) if self.cues(cue) >= count => return news,
                Ok(_) => {}
            }
            self.stall(GLANCE);
        }
    }

    /// Takes the endpoints that the caller has sent to over the link so far.
    pub fn take_link_receivers(&self) -> BTreeSet<usize> {
        let state = &mut *self.0.state();
        std::mem::take(&mut state.link_receivers[state.running])
    }

    /// Makes a rank's pinner fail from now on, or stop failing.
    pub fn set_faults(&self, rank: usize, faults: Faults) {
        self.0.state().registry.faults.insert(rank, faults);
    }

    /// How often pinners have failed because of their faults.
    pub fn failed_hooks(&self) -> usize {
        self.0.state().registry.failures
    }

    /// While cards are stalled, nothing that is posted to them lands.
    pub fn stall_cards(&self, are_stalled: bool) {
        self.0.state().are_cards_stalled = are_stalled;
    }

    /// Takes the calls to all ranks' pinners so far, in order, each with its rank.
    pub fn take_hooks(&self) -> Vec<(usize, Hook)> {
        std::mem::take(&mut self.0.state().registry.log)
    }

    /// The addresses of a rank's pinned pages, once for each registration that has them.
    pub fn pinned_pages(&self, rank: usize) -> Vec<usize> {
        let state = self.0.state();
        state.registry.pinned_pages((rank, state.presence[rank].epoch)).collect()
    }

    /// Strikes any rank after that time, wherever it then is, unless it has finished.
    pub fn strike_after(&self, time: Duration, blow: Blow) {
        let mut state = self.0.state();
        let due = state.now + time.as_nanos() as u64;
        state.blows.push((due, blow));
    }

    /// The bytes that the contexts have taken from the host for their lanes.
    pub fn pooled_bytes(&self) -> usize {
        self.0.memory.lanes.as_ref().map_or(0, |lanes| lanes.in_use())
    }

    pub fn has_blows_to_come(&self) -> bool {
        !self.0.state().blows.is_empty()
    }

    /// Ends another rank wherever it is.
    pub fn kill(&self, rank: usize) {
        self.0.halt(rank);
        let epoch = self.0.state().presence[rank].epoch;
        self.0.set_presence(rank, Presence { life: Life::Lost, epoch });
    }

    /// Starts another rank's program afresh, dead or not, with a new epoch, rings and segment.
    pub fn restart(&self, rank: usize) {
        assert!(!self.0.plan.has_generations, "a platform that has generations restarts no rank");
        assert!(self.0.plan.lane_pool.is_none(), "nor does one that has a lane pool");
        self.0.halt(rank);
        let newest = self.0.state().presence.iter().map(|presence| presence.epoch).max();
        self.0.set_presence(rank, Presence { life: Life::Alive, epoch: newest.unwrap_or(0) + 1 });
        self.set_faults(rank, Faults::default());
        self.0.state().booting.push(rank);
    }
}
