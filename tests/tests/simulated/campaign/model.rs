//! What all actors of a run know, without sending anything. It outlives those that are killed.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use standpipe::Domain;
use standpipe_tests::census::Census;
use standpipe_tests::sim::{Blow, Plan, Sim};

use super::ground::{Ground, Tally};
use super::messages::Post;
use super::pins::Held;
use super::reach::Reach;

/// What each actor does, beside its collectives.
pub const STEPS: usize = 30;

/// A rank and an epoch.
pub type Start = (usize, u32);

/// How far an actor has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    Unopened,
    Doing(&'static str),
    /// All but serving, unless another era comes after this one.
    Done(u32),
}

/// One start of a rank.
pub struct Life {
    /// For each context.
    pub progress: Vec<Cell<Progress>>,
    /// Its memory. Some has been withdrawn.
    pub grounds: RefCell<Vec<Rc<Ground>>>,
    pub census: Census,
    /// Pins that any of its contexts may release.
    pub handed: RefCell<Vec<Held>>,
    /// The remote callbacks that it should run.
    pub callbacks: Tally,
}

pub struct Model {
    pub plan: Plan,
    /// An actor is one context of one start.
    pub most_actors: usize,
    pub actors: Cell<usize>,
    pub post: Post,
    pub domain: Cell<Option<Domain<u64>>>,
    pub fails_pins: bool,
    /// The rank that is killed as the others finish.
    pub last_victim: Cell<Option<usize>>,
    /// Set once the traffic has ended: the actors that are left.
    pub survivors: Cell<Option<usize>>,
    pub reach: RefCell<Reach>,
    lives: RefCell<BTreeMap<Start, Rc<Life>>>,
    steps: Cell<usize>,
    /// Each with the number of steps that all actors together take before it.
    blows: Vec<(usize, Blow)>,
}

impl Model {
    pub fn new(mut plan: Plan, rng: &mut Rng) -> Self {
        let (ranks, contexts) = (plan.ranks, plan.limits.contexts);
        // One rank is never killed.
        let spared = rng.usize(..ranks);
        let victim = |rng: &mut Rng| (spared + rng.usize(1..ranks)) % ranks;
        let count = if ranks == 1 { 0 } else { [0, 1, 1, 2, 3][rng.usize(..5)] };
        let blows = Vec::from_iter((0..count).map(|_| {
            let step = if rng.u32(..8) == 0 { 0 } else { rng.usize(..STEPS * ranks * contexts) };
            (
                step,
                if rng.bool() || plan.has_generations {
                    Blow::Kill(victim(rng))
                } else {
                    Blow::Restart(rng.usize(..ranks))
                },
            )
        }));
        let mut reach = Reach::default();
        if blows.iter().all(|(_, blow)| matches!(blow, Blow::Kill(_))) && plan.seed % 4 != 3 {
            plan = plan.with_lane_pool();
            let has_only_reserves = plan.lane_pool.is_some_and(|it| it.host == 0);
            reach.add("fault: no memory for lanes", has_only_reserves.into());
        }
        reach.add("fault: a pool of two", (plan.limits.descriptors == 2).into());
        Self {
            plan,
            most_actors: (ranks + count) * contexts,
            actors: Cell::new(0),
            post: Post::default(),
            domain: Cell::new(None),
            fails_pins: plan.budget.is_some() && rng.bool(),
            last_victim: Cell::new((ranks > 1 && rng.u32(..3) == 0).then(|| victim(rng))),
            survivors: Cell::new(None),
            reach: RefCell::new(reach),
            lives: RefCell::default(),
            steps: Cell::new(0),
            blows,
        }
    }

    pub fn count(&self, event: &str) {
        self.reach.borrow_mut().add(event, 1);
    }

    /// It need not have begun.
    pub fn life(&self, start: Start) -> Rc<Life> {
        let unborn = || Life {
            progress: vec![Cell::new(Progress::Unopened); self.plan.limits.contexts],
            grounds: RefCell::default(),
            census: Census::default(),
            handed: RefCell::default(),
            callbacks: Tally::default(),
        };
        self.lives.borrow_mut().entry(start).or_insert_with(|| Rc::new(unborn())).clone()
    }

    /// Counts a step, and has the blows that are due land within the next few.
    pub fn step(&self, sim: &Sim, rng: &mut Rng) {
        let step = self.steps.replace(self.steps.get() + 1);
        for &(_, blow) in self.blows.iter().filter(|(due, _)| *due == step) {
            let longest = if step == 0 { 2_000 } else { 30_000 };
            sim.strike_after(Duration::from_nanos(rng.u64(..longest)), blow);
            self.count(match blow {
                _ if step == 0 => "fault: a blow in set-up",
                Blow::Kill(_) => "fault: a kill in traffic",
                Blow::Restart(_) => "fault: a restart",
            });
        }
    }
}
