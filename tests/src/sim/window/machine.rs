//! What both sides share: the memory, the doorbells, the clock and who runs when.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{mem, thread};

use fastrand::Rng;
use standpipe::port::AGENT;

use super::memory::{Cache, Guarded};
use super::plan::Plan;
use crate::sim::raw::suspend;
use crate::sim::world::Turn;

/// Two sides of up to two contexts.
pub(super) const ENDPOINTS: usize = 4;

/// Changes each frame as it is written.
type Tamper = Box<dyn FnMut(&mut [u32]) + Send>;

/// A value that checks of lengths, offsets and indices tend to get wrong, or one near `old`.
pub fn edge_value(rng: &mut Rng, old: u32) -> u32 {
    match rng.u32(0..8) {
        0 => 0,
        1 => rng.u32(0..8),
        2 => u32::MAX - rng.u32(0..8),
        3 => (1_u32 << rng.u32(0..32)) - rng.u32(0..2),
        4 => old ^ 1 << rng.u32(0..32),
        5 => old.wrapping_add_signed(rng.i32(-8..=8)),
        6 => rng.u32(0..1024),
        _ => rng.u32(..),
    }
}

pub(super) struct State {
    pub now: u64,
    pub rng: Rng,
    pub memory: Guarded,
    pub caches: Option<[Cache; 2]>,
    /// Words that hooks were given lately, where an eviction or a fault is the likeliest to matter.
    pub recent: [usize; 32],
    pub turns: [Turn; ENDPOINTS],
    pub running: usize,
    pub is_rung: [bool; 2],
    /// How often each side has been rung by the other.
    pub rings: [usize; 2],
    pub has_met: [bool; 2],
    /// On their way to each side. A side's reset leaves them for its next start.
    pub packets: [VecDeque<Vec<u8>>; 2],
    pub refused_packets: usize,
    pub tamper: Tamper,
    /// Stacks are being unwound, so nothing may give way.
    pub is_over: bool,
}

impl State {
    /// A time soon, or now and then so much later that the other side goes to sleep meanwhile.
    pub fn after_delay(&mut self) -> u64 {
        let most = if self.rng.u32(0..256) == 0 { 50_000 } else { 100 };
        self.now + self.rng.u64(1..most)
    }

    pub fn view(&self, side: usize) -> &Guarded {
        self.caches.as_ref().map_or(&self.memory, |caches| &caches[side].view)
    }

    pub fn pick_word(&mut self) -> usize {
        let words = self.memory.words().len();
        let near = self.recent[self.rng.usize(..self.recent.len())] + self.rng.usize(0..16);
        if self.rng.u32(0..4) == 0 { self.rng.usize(..words) } else { near.min(words - 1) }
    }

    /// One cache writes a line back if it is dirty, and fills it again.
    pub fn evict_a_line(&mut self) {
        let (at, side) = (self.pick_word(), self.rng.usize(0..2));
        if let Some(caches) = &mut self.caches {
            caches[side].clean(at..at + 1, self.memory.words());
            caches[side].invalidate(at..at + 1, self.memory.words());
        }
    }

    pub fn wake(&mut self, endpoint: usize) {
        if matches!(self.turns[endpoint], Turn::Asleep { .. }) {
            self.turns[endpoint] = Turn::At(self.after_delay());
        }
    }

    pub fn ring(&mut self, side: usize) {
        self.is_rung[side] = true;
        (side..ENDPOINTS).step_by(2).for_each(|endpoint| self.wake(endpoint));
    }
}

pub struct Machine {
    pub plan: Plan,
    state: Mutex<State>,
}

impl Machine {
    /// Its memory starts out as noise.
    pub(super) fn new(plan: Plan) -> Self {
        let mut rng = Rng::with_seed(!plan.seed);
        let words = plan.setup(AGENT).window_bytes() / 4;
        let (noise, is_at_end) = (Vec::from_iter((0..words).map(|_| rng.u32(..))), rng.bool());
        let state = State {
            now: 0,
            rng,
            memory: Guarded::new(&noise, is_at_end),
            caches: plan.lines.map(|lines| lines.map(|line| Cache::new(&noise, line, is_at_end))),
            recent: [0; 32],
            turns: [Turn::Never; ENDPOINTS],
            running: 0,
            is_rung: [false; 2],
            rings: [0; 2],
            has_met: [false; 2],
            packets: Default::default(),
            refused_packets: 0,
            tamper: Box::new(|_| ()),
            is_over: false,
        };
        Self { plan, state: Mutex::new(state) }
    }

    /// There is one thread. The lock is here because hooks have to be `Sync`.
    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Suspends the running context until the turn that `next` gives.
    pub(super) fn wait(&self, next: impl FnOnce(&mut State) -> Turn) {
        let mut state = self.state();
        // A task that is left suspended in the middle of its panic cannot be unwound again.
        if !state.is_over && !thread::panicking() {
            let running = state.running;
            state.turns[running] = next(&mut state);
            drop(state);
            suspend();
        }
    }

    /// Sleeps unless the side's doorbell is pending, and says whether it has taken a ring.
    pub(super) fn sleep(&self, side: usize, nanoseconds: Option<u64>) -> bool {
        if !self.state().is_rung[side] {
            self.wait(|state| Turn::Asleep { until: nanoseconds.map(|time| state.now + time) });
        }
        mem::take(&mut self.state().is_rung[side])
    }

    /// How often a side has been rung by the other.
    pub fn rings(&self, side: usize) -> usize {
        self.state().rings[side]
    }

    /// How often a channel has had no room for a packet.
    pub fn refused_packets(&self) -> usize {
        self.state().refused_packets
    }

    /// Lets a test see and change the packets that are on their way to a side.
    pub fn with_packets<T>(&self, side: usize, act: impl FnOnce(&mut VecDeque<Vec<u8>>) -> T) -> T {
        act(&mut self.state().packets[side])
    }

    pub fn now(&self) -> Duration {
        Duration::from_nanos(self.state().now)
    }

    /// The running context does something else for this long.
    pub fn work_for(&self, time: Duration) {
        self.wait(|state| Turn::At(state.now + time.as_nanos() as u64));
    }

    /// The window as it is in memory.
    pub fn words(&self) -> Vec<u32> {
        self.state().memory.words().iter().map(|word| word.load(Relaxed)).collect()
    }

    /// Writes to the window behind both caches.
    pub fn poke(&self, first: usize, values: impl IntoIterator<Item = u32>) {
        let state = self.state();
        let words = state.memory.words()[first..].iter();
        words.zip(values).for_each(|(word, value)| word.store(value, Relaxed));
    }

    /// Changes some word of the window.
    pub fn corrupt(&self) {
        let state = &mut *self.state();
        let at = state.pick_word();
        let word = &state.memory.words()[at];
        word.store(edge_value(&mut state.rng, word.load(Relaxed)), Relaxed);
    }

    /// From now on, each frame of either side passes through `tamper`.
    pub fn tamper(&self, tamper: impl FnMut(&mut [u32]) + Send + 'static) {
        self.state().tamper = Box::new(tamper);
    }

    pub fn ring(&self, side: usize) {
        self.state().ring(side);
    }
}
