//! Every kind of operation at random, through kills, restarts, failing pinners and pools of two.
//!
//! A plain model says what should have happened: no byte is lost, doubled or misplaced, nothing
//! hangs, no descriptor or pin leaks, and nothing fails without a cause.

mod actor;
mod atomics;
mod blocks;
mod collectives;
mod exposures;
mod ground;
mod messages;
mod model;
mod pins;
mod reach;
mod transfers;

use std::panic;
use std::rc::Rc;
use std::sync::Mutex;
use std::thread::{self, available_parallelism};

use fastrand::Rng;
use standpipe::firehose::Amount;
use standpipe_tests::sim::{Plan, seeds, simulate};

use self::actor::Actor;
use self::model::Model;
use self::reach::Reach;

/// `cargo xtask campaign` multiplies it.
const SEEDS: u64 = 500;
const MOST_FAILURES: usize = 20;

fn plan(seed: u64, rng: &mut Rng) -> Plan {
    let sizes = [(1, 2), (2, 1), (2, 2), (2, 4), (3, 1), (3, 1), (3, 2), (4, 1), (5, 1), (7, 1)];
    let (ranks, contexts) = sizes[rng.usize(..sizes.len())];
    let has_generations = rng.u32(..3) == 0;
    let plain = Plan { keep_going: true, has_generations, ..Plan::new(seed, ranks, contexts) };
    let mut plan = match rng.u32(..6) {
        _ if ranks == 1 => plain,
        0 | 1 => plain,
        2 => Plan { card: None, neighbours: plain.neighbours, ..plain.with_cards() },
        3 => plain.with_cards(),
        4 => plain.with_cards_for_segments(),
        _ => plain.with_cards_for_atomics(),
    };
    if let Some(budget) = plan.budget.as_mut().filter(|_| plan.card.is_none() && rng.bool()) {
        budget.victim = Amount::default();
    }
    if let Some(budget) = plan.budget.as_mut().filter(|_| rng.u32(..3) == 0) {
        budget.sharers = rng.usize(1..3);
    }
    plan.limits.segment = if has_generations { 56 << 10 } else { 32 << 10 };
    plan.limits.exposures = contexts + 2;
    if rng.bool() {
        plan.limits.descriptors = 2;
        plan.backlog = seed.is_multiple_of(2).then_some(64 << 10);
    }
    plan
}

fn play(seed: u64) -> Reach {
    let mut rng = Rng::with_seed(seed ^ 0xCA3B_A160);
    let model = Rc::new(Model::new(plan(seed, &mut rng), &mut rng));
    let shared = model.clone();
    simulate(model.plan, move |party, sim| Actor::enter(party, sim, &shared)?.play());
    model.reach.take()
}

#[test]
fn mixed_operations_match_a_model_through_every_fault() {
    let (seeds, test) = (seeds(SEEDS), thread::current());
    let (left, found) = (Mutex::new(seeds.iter()), Mutex::new((Reach::default(), Vec::new())));
    let next = || left.lock().unwrap().next().copied();
    let work = || {
        while let Some(seed) = next().filter(|_| found.lock().unwrap().1.len() < MOST_FAILURES) {
            let outcome = panic::catch_unwind(|| play(seed));
            let (total, failed) = &mut *found.lock().unwrap();
            outcome.map_or_else(|_| failed.push(seed), |reach| total.absorb(&reach));
        }
    };
    thread::scope(|scope| {
        for _ in 0..available_parallelism().map_or(1, usize::from) {
            // A replay needs the test's name.
            let worker = thread::Builder::new().name(test.name().unwrap_or_default().into());
            worker.spawn_scoped(scope, work).unwrap();
        }
    });
    let (total, failed) = found.into_inner().unwrap();
    assert!(failed.is_empty(), "these seeds failed, as printed above: {failed:?}");
    println!("{} seeds reached:\n{total}", seeds.len());
    let missed = total.missed();
    assert!(seeds.len() == 1 || missed.is_empty(), "not reached: {missed:?}");
}
