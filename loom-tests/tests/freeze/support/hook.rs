//! Counts the atomic steps of the calling thread, and runs an interrupt before a chosen one.
#![allow(unsafe_code)]

use std::cell::Cell;

use standpipe_core::internal::sync::STEP_HOOK;

/// Far more steps than any work here needs, unless it waits for somebody.
const STEP_BUDGET: usize = 20_000;

struct Plan {
    steps: usize,
    /// The interrupt ran at its step, and not ahead of it.
    reached: bool,
    interrupt_at: usize,
    interrupt: Option<Box<dyn FnOnce()>>,
}

thread_local! {
    /// Empty while an interrupt runs, so that its steps are not the task's.
    static PLAN: Cell<Option<Plan>> = const { Cell::new(None) };
}

struct DropsPlan;

impl Drop for DropsPlan {
    fn drop(&mut self) {
        PLAN.take();
    }
}

/// Runs `task` within the budget of steps, and `interrupt` before step `at`, or else after it.
/// Says whether the task got as far as that step.
pub fn run_interrupted<'a>(at: usize, task: impl FnOnce(), interrupt: impl FnOnce() + 'a) -> bool {
    STEP_HOOK.call_once(|| before_step);
    let interrupt: Box<dyn FnOnce() + 'a> = Box::new(interrupt);
    // SAFETY: the plan is dropped before this function ends, on unwind too.
    let interrupt: Box<dyn FnOnce()> = unsafe { std::mem::transmute(interrupt) };
    let _guard = DropsPlan;
    PLAN.set(Some(Plan { steps: 0, reached: false, interrupt_at: at, interrupt: Some(interrupt) }));
    task();
    interrupt_now();
    PLAN.take().is_some_and(|plan| plan.reached)
}

/// Runs `task` within the budget of steps.
pub fn run_bounded(task: impl FnOnce()) {
    run_interrupted(usize::MAX, task, || {});
}

/// Runs the interrupt ahead of its step. Says `false` if it has run already.
pub fn interrupt_now() -> bool {
    let Some(mut plan) = PLAN.take() else { return false };
    let was_pending = plan.interrupt.take().map(|interrupt| interrupt()).is_some();
    PLAN.set(Some(plan));
    was_pending
}

fn before_step() {
    let Some(mut plan) = PLAN.take() else { return };
    assert!(plan.steps < STEP_BUDGET, "blocked: not done after {STEP_BUDGET} steps");
    let is_due = plan.steps == plan.interrupt_at && plan.interrupt.is_some();
    plan.reached |= is_due;
    plan.steps += 1;
    PLAN.set(Some(plan));
    if is_due {
        interrupt_now();
    }
}
