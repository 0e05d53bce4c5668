//! What a simulated program can do beside calling the runtime.

use std::sync::Arc;
use std::time::Duration;

use standpipe::{Error, Life, Presence};

use super::world::{Turn, World};
use crate::party::Cx;

const GLANCE: Duration = Duration::from_micros(10);

/// The clock, faults, and cues by which contexts agree on an order without sending anything.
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

    /// Ends another rank wherever it is.
    pub fn kill(&self, rank: usize) {
        self.0.halt(rank);
        let epoch = self.0.state().presence[rank].epoch;
        self.0.set_presence(rank, Presence { life: Life::Lost, epoch });
    }

    /// Starts another rank's program afresh, dead or not, with a new epoch, rings and segment.
    pub fn restart(&self, rank: usize) {
        self.0.halt(rank);
        let newest = self.0.state().presence.iter().map(|presence| presence.epoch).max();
        self.0.set_presence(rank, Presence { life: Life::Alive, epoch: newest.unwrap_or(0) + 1 });
        self.0.state().booting.push(rank);
    }
}
