//! All that a rank sees of its peers: a script that is played, or real ranks that take turns.

use std::collections::VecDeque;
use std::mem;
use std::panic::{self, AssertUnwindSafe};
use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytemuck::cast_slice;
use standpipe::Life;
use standpipe_tests::sim::window::Guarded;

use super::Scene;
use crate::script::{Act, Step};

const TURN: Duration = Duration::from_micros(1);
pub const TIMEOUT: Duration = Duration::from_millis(10);
/// A rank that reads the clock this often between two steps of a script hangs.
const MOST_LOOKS: usize = 100_000;
/// A cache line has one writer, so a recording has whole ones.
const LINE_WORDS: usize = 16;

/// What one rank knows.
pub struct View {
    /// The frames that have arrived: each sender's requests, then its replies.
    pub lanes: Vec<VecDeque<Step>>,
    pub lives: Vec<Life>,
    pub is_stalled: bool,
    /// What real peers have done since its last turn.
    news: Vec<Step>,
    has_ended: bool,
}

struct State {
    memory: Guarded,
    views: Vec<View>,
    now: Duration,
    looks: usize,
    /// What is left of it. Without one, every rank is real.
    script: Option<VecDeque<Step>>,
    turn: usize,
    recording: Vec<Step>,
}

pub struct Stage {
    state: Mutex<State>,
    turn_passed: Condvar,
    /// The rank that a recording is for.
    listener: usize,
}

/// One rank's place on a stage.
#[derive(Clone, Copy)]
pub struct Seat<'s> {
    stage: &'s Stage,
    pub rank: usize,
}

impl Stage {
    pub fn new(scene: &Scene, script: Option<Vec<Step>>) -> Self {
        let view = |_| View {
            lanes: vec![VecDeque::new(); 2 * scene.ranks],
            lives: vec![Life::Alive; scene.ranks],
            is_stalled: false,
            news: Vec::new(),
            has_ended: false,
        };
        let state = State {
            memory: Guarded::new(&vec![0; scene.shared_bytes() / 4], true),
            views: (0..scene.ranks).map(view).collect(),
            now: Duration::ZERO,
            looks: 0,
            script: script.map(VecDeque::from),
            turn: scene.rank,
            recording: Vec::new(),
        };
        Self { state: Mutex::new(state), turn_passed: Condvar::new(), listener: scene.rank }
    }

    pub fn seat(&self, rank: usize) -> Seat<'_> {
        Seat { stage: self, rank }
    }

    pub fn into_recording(self) -> Vec<Step> {
        mem::take(&mut self.state().recording)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn apply(&mut self, to: usize, step: Step) {
        let view = &mut self.views[to];
        let from = usize::from(step.rank) % view.lives.len();
        match step.act {
            Act::Write => {
                let words = self.memory.words();
                let first = step.word as usize % words.len().max(1);
                for (word, &value) in words[first..].iter().zip(step.bytes.as_chunks().0) {
                    word.store(u32::from_le_bytes(value), Relaxed);
                }
            }
            Act::Delay => self.now += TIMEOUT,
            Act::Stall => view.is_stalled ^= true,
            // A script does not speak for the rank itself, nor for one that has gone.
            _ if from == to || view.lives[from] != Life::Alive => {}
            Act::Request => view.lanes[2 * from].push_back(step),
            Act::Reply => view.lanes[2 * from + 1].push_back(step),
            Act::Finish => view.lives[from] = Life::Finished,
            Act::Die => view.lives[from] = Life::Lost,
            Act::Pause => {}
        }
    }

    /// Up to the next pause. After the last, the peers are silent for ever.
    fn play(&mut self, to: usize) {
        while let Some(step) = self.script.as_mut().and_then(VecDeque::pop_front) {
            self.looks = 0;
            if step.act == Act::Pause {
                return;
            }
            self.apply(to, step);
        }
        self.now += TIMEOUT;
    }

    fn words(&self) -> Vec<u32> {
        self.memory.words().iter().map(|word| word.load(Relaxed)).collect()
    }

    fn record(&mut self, before: &[u32], news: &[Step]) {
        let after = self.words();
        let lines = before.chunks(LINE_WORDS).zip(after.chunks(LINE_WORDS));
        let changed = lines.zip((0..).step_by(LINE_WORDS)).filter(|((old, new), _)| old != new);
        let writes = changed.map(|((_, new), at)| Step::new(Act::Write, 0, at, cast_slice(new)));
        let pause = Step::new(Act::Pause, 0, 0, &[]);
        self.recording.extend(writes.chain(news.iter().cloned()).chain([pause]));
    }
}

impl<'s> Seat<'s> {
    /// Lets the peers act.
    pub fn idle(self) {
        let mut state = self.stage.state();
        state.now += TURN;
        if state.script.is_some() {
            return state.play(self.rank);
        }
        let before = state.words();
        self.pass_turn(state);
        let mut state = self.await_turn();
        let news = mem::take(&mut state.views[self.rank].news);
        if self.rank == self.stage.listener {
            state.record(&before, &news);
        }
        state.looks = 0;
        news.into_iter().for_each(|step| state.apply(self.rank, step));
    }

    /// In nanoseconds.
    pub fn now(self) -> u64 {
        let mut state = self.stage.state();
        state.looks += 1;
        assert!(state.looks != MOST_LOOKS, "rank {} hangs", self.rank);
        state.now.as_nanos() as u64
    }

    /// A script does not listen.
    pub fn tell(self, to: usize, act: Act, word: u32, bytes: &[u8]) {
        let mut state = self.stage.state();
        let step = || Step::new(act, self.rank, word, bytes);
        if to == self.rank {
            state.views[to].lanes[2 * to + usize::from(act == Act::Reply)].push_back(step());
        } else if state.script.is_none() {
            state.views[to].news.push(step());
        }
    }

    pub fn with_view<T>(self, look: impl FnOnce(&mut View) -> T) -> T {
        look(&mut self.stage.state().views[self.rank])
    }

    /// An access past its end faults.
    pub fn memory(self) -> NonNull<[u8]> {
        self.stage.state().memory.bytes()
    }

    /// Runs a real rank. Only one runs at a time, so a recording is the same each time.
    pub fn in_turn<T>(self, rank: impl FnOnce() -> T) -> T {
        drop(self.await_turn());
        let outcome = panic::catch_unwind(AssertUnwindSafe(rank));
        let mut state = self.stage.state();
        state.views[self.rank].has_ended = true;
        self.pass_turn(state);
        outcome.unwrap_or_else(|payload| panic::resume_unwind(payload))
    }

    fn pass_turn(self, mut state: MutexGuard<'_, State>) {
        let ranks = state.views.len();
        let mut others = (1..ranks).map(|steps| (self.rank + steps) % ranks);
        state.turn = others.find(|&rank| !state.views[rank].has_ended).unwrap_or(self.rank);
        self.stage.turn_passed.notify_all();
    }

    fn await_turn(self) -> MutexGuard<'s, State> {
        let stage = self.stage;
        let waited = stage.turn_passed.wait_while(stage.state(), |state| state.turn != self.rank);
        waited.unwrap_or_else(PoisonError::into_inner)
    }
}
