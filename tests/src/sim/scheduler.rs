//! Starts the ranks of a plan, and runs whichever context is due next.

use std::panic::{self, AssertUnwindSafe};
use std::rc::Rc;
use std::sync::Arc;
use std::thread;

use anyhow::{Context, Result, anyhow, bail, ensure};
use corosensei::CoroutineResult;
use standpipe::Life;

use super::card::SimCard;
use super::heap::FixedHeap;
use super::link::SimLink;
use super::raw::{self, Node, Task};
use super::world::{Turn, World};
use super::{Blow, Plan, SEED, Sim};
use crate::mail::{self, Inbox};
use crate::party::Party;

/// Far more than any test needs for this many endpoints, so a job that takes them is going round in
/// circles.
const MOST_TURNS: usize = 2_000_000;
const USUAL_ENDPOINTS: usize = 64;

type Program = Rc<dyn Fn(Party<'_>, &Sim) -> Result<()>>;

/// Runs `program` on every context of every rank, and again on a rank that restarts.
///
/// It panics, and says how to replay the run, if a context fails or the job hangs.
pub fn simulate(plan: Plan, program: impl Fn(Party<'_>, &Sim) -> Result<()> + 'static) {
    let heap = plan.budget.and_then(|_| FixedHeap::enter(plan.seed));
    let mut scheduler = Scheduler {
        world: Arc::new(World::new(plan)),
        program: Rc::new(program),
        tasks: (0..plan.endpoints()).map(|_| None).collect(),
        halted: Vec::new(),
    };
    let outcome = scheduler.run();
    drop((scheduler, heap));
    if let Err(error) = outcome {
        let (thread, seed) = (thread::current(), plan.seed);
        let test = thread.name().unwrap_or_default();
        panic!("{error:?}\n{plan:?}\nreplay: {SEED}={seed} cargo test -p standpipe-tests {test}");
    }
}

struct Scheduler {
    world: Arc<World>,
    program: Program,
    tasks: Vec<Option<Task>>,
    /// The tasks of earlier starts, kept so that their destructors run only after the job.
    halted: Vec<Task>,
}

impl Scheduler {
    fn run(&mut self) -> Result<()> {
        let most = MOST_TURNS * self.world.plan.endpoints().div_ceil(USUAL_ENDPOINTS);
        for _ in 0..most {
            self.strike();
            let booting = std::mem::take(&mut self.world.state().booting);
            booting.into_iter().try_for_each(|rank| self.boot(rank))?;
            let refusal = self.world.state().refusals.pop();
            refusal.map_or(Ok(()), |refusal| Err(anyhow!("a card refused {refusal}")))?;
            let Some(endpoint) = self.next_due()? else { return self.check_pins() };
            let ranks = self.world.plan.ranks;
            self.resume(endpoint).with_context(|| {
                format!("rank {} context {}", endpoint % ranks, endpoint / ranks)
            })?;
        }
        bail!("livelock: still running after {most} turns: {:?}", self.world.state().turns)
    }

    /// Deals one blow that is due.
    fn strike(&self) {
        let mut state = self.world.state();
        let Some(due) = state.blows.iter().position(|&(time, _)| time <= state.now) else { return };
        let (_, blow @ (Blow::Kill(rank) | Blow::Restart(rank))) = state.blows.remove(due);
        let life = state.presence[rank].life;
        state.running = usize::MAX;
        drop(state);
        match (blow, life) {
            (Blow::Kill(_), Life::Alive) => Sim::new(self.world.clone()).kill(rank),
            (Blow::Restart(_), Life::Alive | Life::Lost) => {
                Sim::new(self.world.clone()).restart(rank)
            }
            _ => {}
        }
    }

    /// Each rank that ran to its end has undone every pin and bind.
    fn check_pins(&self) -> Result<()> {
        let state = self.world.state();
        let starts = state.presence.iter().enumerate().map(|(rank, it)| (rank, it.epoch));
        for start in starts.filter(|start| !state.halted.contains(start)) {
            let left = state.registry.leftovers(start);
            ensure!(left == 0, "rank {} left {left} registrations and keys behind", start.0);
        }
        Ok(())
    }

    fn boot(&mut self, rank: usize) -> Result<()> {
        let node = Rc::new(Node::boot(self.world.clone(), rank)?);
        mail::register(node.client())?;
        for endpoint in self.world.endpoints_of(rank) {
            let (world, node, program) = (self.world.clone(), node.clone(), self.program.clone());
            let task = raw::task(move || run_context(world, &node, endpoint, &program));
            self.halted.extend(self.tasks[endpoint].replace(task));
            self.world.state().set_turn(endpoint, |state| Turn::At(state.after_delay()));
        }
        Ok(())
    }

    /// Moves the clock to the next turn, and says whose it is.
    fn next_due(&self) -> Result<Option<usize>> {
        let mut state = self.world.state();
        let Some((time, endpoint)) = state.next_turn() else {
            let all_ended = state.turns.iter().all(|turn| *turn == Turn::Never);
            ensure!(all_ended, "deadlock or lost wake-up: {:?}", state.turns);
            return Ok(None);
        };
        (state.now, state.running, state.turns[endpoint]) = (time, endpoint, Turn::Never);
        Ok(Some(endpoint))
    }

    fn resume(&mut self, endpoint: usize) -> Result<()> {
        let task = self.tasks[endpoint].as_mut().context("it has a turn but no task")?;
        match panic::catch_unwind(AssertUnwindSafe(|| task.resume(()))) {
            Ok(CoroutineResult::Yield(())) => Ok(()),
            Ok(CoroutineResult::Return(result)) => result,
            Err(_) => Err(anyhow!("it panicked, as printed above")),
        }
    }
}

impl Drop for Scheduler {
    /// Unfinished tasks are about to be unwound, and their destructors must find nothing to wait for.
    fn drop(&mut self) {
        self.world.state().is_over = true;
        self.world.announce();
    }
}

fn run_context(world: Arc<World>, node: &Node, endpoint: usize, program: &Program) -> Result<()> {
    let (plan, client) = (world.plan, node.client());
    let (context, inbox) = (endpoint / plan.ranks, Inbox::new(plan.limits.contexts));
    let mut frame = vec![0; plan.limits.geometry()?.max_frame().div_ceil(8)];
    let mut link = SimLink::new(world.clone(), endpoint, frame.clone());
    let start = (client.rank(), client.presence(client.rank())?.epoch);
    let mut card = plan.card.map(|limits| {
        let storage = Box::new_uninit_slice(limits.storage_bytes(plan.ranks));
        (SimCard::new(world.clone(), limits, start, context), storage)
    });
    // A context with a link only naps, which would hide lost wake-ups from those that need none.
    let mut cx = if (0..plan.ranks).all(|peer| plan.shares_rings(client.rank(), peer)) {
        client.context_at(context, inbox)?
    } else {
        client.context_with_link(context, &mut link, &mut frame, inbox)?
    };
    if let Some((card, storage)) = &mut card {
        raw::attach_card(&mut cx, card, storage)?;
    }
    program(Party::new(cx, plan.paths(), plan.seed), &Sim::new(world))
}
