//! Hands out tickets to an agent's tasks, and checks their answers.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Result, ensure};
use standpipe::Zeroable;
use standpipe::window::HOST;
use standpipe_exercise::pinner::{BUDGET, PageNumbers};
use standpipe_exercise::table::pattern;
use standpipe_exercise::tickets::{Answer, Desk, TASKS, TICKETS};

use crate::guest::Guest;

pub fn run(guest: &Guest) -> Result<()> {
    let job = guest.join(BUDGET, Arc::new(PageNumbers))?;
    let mut cx = job.context(())?;
    let (desk, inputs) = (Desk::open(&mut cx)?, pattern::<TICKETS>(HOST, std::process::id()));
    cx.put(desk.inputs, &inputs)?;
    // The tasks run between the two.
    cx.world().barrier()?;
    cx.world().barrier()?;

    let mut answers = [Answer::zeroed(); TICKETS];
    cx.get(desk.answers, &mut answers)?;
    for (input, answer) in inputs.into_iter().zip(answers) {
        ensure!(answer.square == u64::from(input).pow(2), "{answer:?} for {input}");
    }
    let drawn = cx.get_value(desk.next)?;
    ensure!(drawn == (TICKETS + TASKS) as u64, "{drawn} tickets were drawn");
    // A task whose awaits never gave way would have taken every ticket.
    let tasks = BTreeSet::from_iter(answers.map(|answer| answer.task)).len();
    ensure!(tasks == TASKS, "only {tasks} tasks answered");
    let turns = answers.chunk_by(|one, next| one.task == next.task).count();
    println!("  host: {TICKETS} answers are right, from {tasks} tasks in {turns} turns");
    Ok(())
}
