//! What all simulated ranks share: the clock, the bells, the lives and who runs when.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap, HashMap};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use fastrand::Rng;
use standpipe::port::{Bell, Reasons};
use standpipe::{Life, Presence};
use standpipe_test_support::platform::{SharedMemory, Start};

use super::control::Blow;
use super::link::Lanes;
use super::plan::Plan;
use super::raw::suspend;
use super::registry::Registry;

/// When an endpoint runs next, in nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turn {
    At(u64),
    Asleep { until: Option<u64> },
    Never,
}

impl Turn {
    fn time(self) -> Option<u64> {
        match self {
            Self::At(time) => Some(time),
            Self::Asleep { until } => until,
            Self::Never => None,
        }
    }
}

pub struct State {
    pub now: u64,
    pub rng: Rng,
    pub turns: Vec<Turn>,
    /// The time and the endpoint of each turn that has been set, some of which have been replaced.
    agenda: BinaryHeap<Reverse<(u64, usize)>>,
    pub running: usize,
    pub presence: Vec<Presence>,
    /// Ranks that the scheduler has yet to start.
    pub booting: Vec<usize>,
    /// What is yet to be done to ranks, and when.
    pub blows: Vec<(u64, Blow)>,
    pub lanes: Vec<Lanes>,
    /// For each endpoint, those that it has sent to over the link.
    pub link_receivers: Vec<BTreeSet<usize>>,
    pub cues: HashMap<&'static str, usize>,
    pub registry: Registry,
    /// Operations that a card refused, any of which fails the run.
    pub refusals: Vec<String>,
    pub are_cards_stalled: bool,
    /// The starts of ranks that were stopped wherever they were.
    pub halted: Vec<Start>,
    /// Stacks are being unwound: nothing may give way, and every rank counts as lost.
    pub is_over: bool,
}

impl State {
    pub fn set_turn(&mut self, endpoint: usize, turn: impl FnOnce(&mut Self) -> Turn) {
        self.turns[endpoint] = turn(self);
        self.agenda.extend(self.turns[endpoint].time().map(|time| Reverse((time, endpoint))));
    }

    /// Takes the earliest turn off the agenda.
    pub fn next_turn(&mut self) -> Option<(u64, usize)> {
        let mut all = std::iter::from_fn(|| self.agenda.pop().map(|it| it.0));
        all.find(|&(time, endpoint)| self.turns[endpoint].time() == Some(time))
    }

    /// A time soon, or now and then so much later that others go to sleep meanwhile.
    pub fn after_delay(&mut self) -> u64 {
        let most = if self.rng.u32(0..64) == 0 { 100_000 } else { 1_000 };
        self.now + self.rng.u64(1..most)
    }
}

pub struct World {
    pub plan: Plan,
    pub memory: Arc<SharedMemory>,
    state: Mutex<State>,
}

impl World {
    pub fn new(plan: Plan) -> Self {
        let endpoints = plan.endpoints();
        let state = State {
            now: 0,
            rng: Rng::with_seed(!plan.seed),
            turns: vec![Turn::Never; endpoints],
            agenda: BinaryHeap::new(),
            running: 0,
            presence: vec![Presence::default(); plan.ranks],
            booting: (0..plan.ranks).collect(),
            blows: Vec::new(),
            lanes: (0..endpoints).map(|_| Lanes::default()).collect(),
            link_receivers: vec![BTreeSet::new(); endpoints],
            cues: HashMap::new(),
            registry: Registry::default(),
            refusals: Vec::new(),
            are_cards_stalled: false,
            halted: Vec::new(),
            is_over: false,
        };
        let memory = SharedMemory::with_lane_pool(plan.ranks, plan.limits, plan.lane_pool);
        Self { memory, plan, state: Mutex::new(state) }
    }

    /// There is one thread. The lock is here because platforms have to be `Sync`.
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn endpoints_of(&self, rank: usize) -> impl Iterator<Item = usize> + use<> {
        self.memory.endpoints_of(rank)
    }

    pub fn bell(&self, endpoint: usize) -> Bell<'_> {
        self.memory.bell(endpoint)
    }

    /// Suspends the running endpoint until the turn that `next` gives.
    pub fn wait(&self, next: impl FnOnce(&mut State) -> Turn) {
        let mut state = self.state();
        if state.is_over {
            drop(state);
            // The starts of a rank share its bells, and each has to hear.
            return self.announce();
        }
        let running = state.running;
        state.set_turn(running, next);
        drop(state);
        suspend();
    }

    pub fn give_way(&self) {
        self.wait(|state| Turn::At(state.after_delay()));
    }

    /// Sometimes lets others run, as an operating system might at this point.
    pub fn preempt(&self) {
        // A task that is left suspended in the middle of its panic cannot be unwound again.
        if self.state().rng.u32(0..4) == 0 && !std::thread::panicking() {
            self.give_way();
        }
    }

    /// Like a futex, it sleeps only if the bell still says so.
    pub fn sleep(&self, bell: Bell<'_>, nanoseconds: Option<u64>) {
        self.preempt();
        // The timer of a pool that is never tidied is over a minute off.
        let has_no_timer = self.plan.lane_pool.is_some_and(|it| it.idle == Duration::MAX);
        let nanoseconds = nanoseconds.filter(|&time| !has_no_timer || time < 60_000_000_000);
        if bell.state().load(Relaxed) == Bell::ASLEEP {
            self.wait(|state| Turn::Asleep { until: nanoseconds.map(|time| state.now + time) });
        }
    }

    /// Wakes an endpoint if `ring` says that its bell asks for it.
    pub fn ring(&self, endpoint: usize, ring: impl FnOnce(Bell<'_>) -> bool) {
        if ring(self.bell(endpoint)) {
            self.wake(endpoint);
        }
    }

    pub fn wake(&self, endpoint: usize) {
        let mut state = self.state();
        if matches!(state.turns[endpoint], Turn::Asleep { .. }) {
            state.set_turn(endpoint, |state| Turn::At(state.after_delay()));
        }
    }

    pub fn set_presence(&self, rank: usize, presence: Presence) {
        self.state().presence[rank] = presence;
        // A platform need not ring for a finished rank, so the runtime must not depend on it.
        if presence.life != Life::Finished {
            self.announce();
        }
    }

    pub fn announce(&self) {
        (0..self.plan.endpoints())
            .for_each(|at| self.ring(at, |bell| bell.ring(Reasons::PRESENCE)));
    }

    /// Stops a rank wherever it is. None of its code runs again, destructors included.
    pub fn halt(&self, rank: usize) {
        let mut state = self.state();
        let start = (rank, state.presence[rank].epoch);
        state.halted.push(start);
        for endpoint in self.endpoints_of(rank) {
            assert_ne!(endpoint, state.running, "a rank is stopped by another");
            state.turns[endpoint] = Turn::Never;
            self.memory.clear_bell(endpoint);
        }
    }
}
