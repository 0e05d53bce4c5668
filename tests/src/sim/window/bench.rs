//! Boots, runs, stops and resets the sides of a window, for a test that stands outside them.

use std::cell::RefCell;
use std::panic::{self, AssertUnwindSafe};
use std::rc::Rc;
use std::sync::Arc;
use std::thread;

use anyhow::{Context, Result, anyhow, bail, ensure};
use corosensei::CoroutineResult;
use fastrand::Rng;
use standpipe::Client;
use standpipe::port::{AGENT, AgentSetup, HOST, WindowSetup};

use super::boot::{Firmware, Side, run_agent, run_direct};
use super::machine::{ENDPOINTS, Machine};
use super::plan::Plan;
use crate::conformance::Case;
use crate::mail::{self, Inbox};
use crate::party::{Party, Path};
use crate::paths::{Carrier, Memory, Paths};
use crate::sim::SEED;
use crate::sim::raw::{self, Task};
use crate::sim::world::Turn;

/// Far more than any test needs, so a run that takes them is going round in circles.
const MOST_STEPS: usize = 3_000_000;

/// It panics, and says how to replay the run, if `direct` fails.
pub fn simulate(plan: Plan, direct: impl FnOnce(&mut Bench) -> Result<()>) {
    if let Err(error) = try_simulate(plan, direct) {
        let (thread, seed) = (thread::current(), plan.seed);
        let test = thread.name().unwrap_or_default();
        panic!("{error:?}\n{plan:?}\nreplay: {SEED}={seed} cargo test -p standpipe-tests {test}");
    }
}

pub fn try_simulate(plan: Plan, direct: impl FnOnce(&mut Bench) -> Result<()>) -> Result<()> {
    direct(&mut Bench {
        tasks: Default::default(),
        started: Rc::default(),
        halted: Vec::new(),
        machine: Arc::new(Machine::new(plan)),
        rng: Rng::with_seed(plan.seed.rotate_left(32)),
        is_frozen: [false; ENDPOINTS],
    })
}

pub struct Bench {
    tasks: [Option<Task>; ENDPOINTS],
    /// Tasks that have yet to get their first turn, with their endpoints.
    started: Rc<RefCell<Vec<(usize, Task)>>>,
    /// The tasks of earlier starts, kept so that their destructors run only after the test.
    halted: Vec<Task>,
    pub machine: Arc<Machine>,
    pub rng: Rng,
    /// Endpoints that get no turn.
    pub is_frozen: [bool; ENDPOINTS],
}

impl Bench {
    /// Starts a side. Once it has met the other, it runs `register`, and `program` on each context.
    pub fn boot(
        &mut self,
        setup: WindowSetup,
        register: fn(&Client<'_>) -> Result<()>,
        program: impl Fn(&Side, usize) -> Result<()> + 'static,
    ) {
        let (machine, started, rank) =
            (self.machine.clone(), Rc::downgrade(&self.started), setup.setup.rank);
        self.start(rank, move || {
            let shared = Rc::new((Side::boot(machine, setup)?, program));
            let (side, program) = &*shared;
            side.machine().state().has_met[rank] = true;
            register(side.client())?;
            for context in 1..side.client().limits().contexts {
                let shared = shared.clone();
                let task = raw::task(move || (shared.1)(&shared.0, context));
                started
                    .upgrade()
                    .context("no bench")?
                    .borrow_mut()
                    .push((2 * context + rank, task));
            }
            program(side, 0)
        });
    }

    /// Starts a `DirectWindow`. Its program gets what sleeps until the doorbell, and serves that.
    pub fn boot_direct(
        &mut self,
        program: impl FnOnce(&Client<'_>, &dyn Fn()) -> Result<()> + 'static,
    ) {
        let (machine, setup) = (self.machine.clone(), self.machine.plan.setup(AGENT));
        self.start(AGENT, move || run_direct(machine, setup, program));
    }

    /// Starts an `Agent`, which offers a segment of that many bytes if there are any.
    pub fn boot_agent(
        &mut self,
        setup: AgentSetup,
        segment: usize,
        program: impl FnOnce(Firmware<'_>) -> Result<()> + 'static,
    ) {
        assert!(!self.machine.plan.copies_by_hooks, "the plan is not `with_agent`");
        let machine = self.machine.clone();
        self.start(AGENT, move || run_agent(machine, setup, segment, program));
    }

    /// Boots both sides, in either order and some way apart.
    pub fn boot_both(
        &mut self,
        register: fn(&Client<'_>) -> Result<()>,
        program: impl Fn(&Side, usize) -> Result<()> + Clone + 'static,
    ) -> Result<()> {
        let (plan, first) = (self.machine.plan, self.rng.usize(HOST..=AGENT));
        self.boot(plan.setup(first), register, program.clone());
        self.run_for_up_to(200)?;
        self.boot(plan.setup(1 - first), register, program);
        Ok(())
    }

    /// Runs a conformance case to its end.
    pub fn run_case(&mut self, case: Case, plots: Memory) -> Result<()> {
        let paths = Paths { segments: Path::MappedWithinRank, exposed: Carrier::Messages, plots };
        let program = move |side: &Side, context| {
            let Plan { limits, seed, .. } = side.machine().plan;
            let cx = side.client().context_at(context, Inbox::new(limits.contexts))?;
            case(Party::new(cx, paths, seed))
        };
        self.boot_both(mail::register, program)?;
        self.run()
    }

    fn start(&mut self, rank: usize, body: impl FnOnce() -> Result<()> + 'static) {
        self.halt(rank);
        let state = &mut *self.machine.state();
        (state.is_rung[rank], state.has_met[rank]) = (false, false);
        self.tasks[rank] = Some(raw::task(body));
        state.turns[rank] = Turn::At(state.after_delay());
    }

    /// Stops a side wherever it is. None of its code runs again, and its dirty lines are lost.
    pub fn halt(&mut self, rank: usize) {
        let state = &mut *self.machine.state();
        for endpoint in (rank..ENDPOINTS).step_by(2) {
            self.halted.extend(self.tasks[endpoint].take());
            state.turns[endpoint] = Turn::Never;
        }
        let words = state.memory.words();
        state.caches.iter_mut().for_each(|it| it[rank].invalidate(0..words.len(), words));
    }

    /// Whether a side's last boot has got as far as its client.
    pub fn has_met(&self, rank: usize) -> bool {
        self.machine.state().has_met[rank]
    }

    /// Whether a side has a context that has neither ended nor been halted.
    pub fn is_running(&self, rank: usize) -> bool {
        self.tasks.iter().skip(rank).step_by(2).any(Option::is_some)
    }

    /// Runs whoever is due up to its next hook, and says which endpoint that was, if any.
    pub fn step(&mut self) -> Result<Option<usize>> {
        let mut state = self.machine.state();
        let due = state.turns.iter().enumerate().filter_map(|(endpoint, turn)| match *turn {
            _ if self.is_frozen[endpoint] => None,
            Turn::At(time) | Turn::Asleep { until: Some(time) } => Some((time, endpoint)),
            Turn::Asleep { until: None } | Turn::Never => None,
        });
        let Some((time, endpoint)) = due.min() else { return Ok(None) };
        (state.now, state.running) = (time.max(state.now), endpoint);
        state.turns[endpoint] = Turn::Never;
        state.evict_a_line();
        drop(state);

        let task = self.tasks[endpoint].as_mut().context("it has a turn but no task")?;
        let outcome = match panic::catch_unwind(AssertUnwindSafe(|| task.resume(()))) {
            Ok(CoroutineResult::Yield(())) => None,
            Ok(CoroutineResult::Return(result)) => Some(result),
            Err(_) => Some(Err(anyhow!("it panicked, as printed above"))),
        };
        for (endpoint, task) in self.started.take() {
            let mut state = self.machine.state();
            (self.tasks[endpoint], state.turns[endpoint]) = (Some(task), Turn::At(state.now));
        }
        if let Some(result) = outcome {
            self.tasks[endpoint] = None;
            result.with_context(|| format!("side {} context {}", endpoint % 2, endpoint / 2))?;
        }
        Ok(Some(endpoint))
    }

    /// Takes that many steps, or fewer if nobody is due.
    pub fn run_for(&mut self, steps: usize) -> Result<()> {
        (0..steps).try_for_each(|_| self.step().map(drop))
    }

    /// Takes a number of steps that the seed picks.
    pub fn run_for_up_to(&mut self, steps: usize) -> Result<()> {
        let steps = self.rng.usize(..=steps);
        self.run_for(steps)
    }

    pub fn run_until(&mut self, mut is_done: impl FnMut(&Self) -> bool) -> Result<()> {
        for _ in 0..MOST_STEPS {
            if is_done(self) {
                return Ok(());
            }
            let has_run = self.step()?.is_some();
            ensure!(has_run, "deadlock or lost wake-up: {:?}", self.machine.state().turns);
        }
        bail!("livelock: still running after {MOST_STEPS} steps")
    }

    /// Runs until every context has ended.
    pub fn run(&mut self) -> Result<()> {
        self.run_until(|bench| !bench.is_running(HOST) && !bench.is_running(AGENT))
    }
}

impl Drop for Bench {
    fn drop(&mut self) {
        self.machine.state().is_over = true;
    }
}
