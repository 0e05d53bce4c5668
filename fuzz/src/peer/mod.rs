//! A live context, whose peers are a script.
//!
//! The context runs a program of blocking calls. Each time that it has nothing to do, the script's
//! next frames arrive, or its next writes reach the shared memory. A sample is what real peers did
//! while they ran the same program, so it leads through every state of the protocol.

mod anchored;
mod link;
mod platform;
mod programs;
mod stage;
mod window;

use std::thread;

use anyhow::Result;
use standpipe::port::{AGENT, HOST};
use standpipe_tests::sim::window::Plan;

use self::programs::{PAIRS, Program};
use self::stage::{Seat, Stage, TIMEOUT};
use crate::script::Script;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Carrier {
    Link,
    Rings,
    Window,
    /// The agent has one, and its host a `Window`.
    DirectWindow,
}

struct Scene {
    carrier: Carrier,
    plan: Plan,
    program: Program,
    ranks: usize,
    /// The one under test.
    rank: usize,
}

impl Carrier {
    /// Each program, with its number of ranks.
    fn programs(self) -> Vec<(Program, usize)> {
        let pairs = (0..PAIRS).map(|task| (Program::Pair(task), 2));
        let crowd = |ranks| (Program::Crowd, ranks);
        match self {
            Self::Link => pairs.chain([2, 3, 5].map(crowd)).collect(),
            Self::Rings | Self::Window => pairs.chain([crowd(2)]).collect(),
            Self::DirectWindow => vec![(Program::Messages, 2)],
        }
    }
}

impl Scene {
    fn new(carrier: Carrier, [program, variant]: [u8; 2]) -> Self {
        let programs = carrier.programs();
        let (program, ranks) = programs[usize::from(program) % programs.len()];
        let mut plan = Plan { timeout: Some(TIMEOUT), ..Plan::new(variant.into(), 1) };
        // Only in format 1 does a changed frame get past the window, to the protocols.
        (plan.limits.teams, plan.format) = (4, 1 + u32::from(variant) % 2);
        let rank =
            if carrier == Carrier::DirectWindow { AGENT } else { usize::from(variant) % ranks };
        Self { carrier, plan, program, ranks, rank }
    }

    fn shared_bytes(&self) -> usize {
        match self.carrier {
            Carrier::Link => 0,
            Carrier::Rings => 2 * platform::half_bytes(self),
            Carrier::Window | Carrier::DirectWindow => self.plan.setup(HOST).window_bytes(),
        }
    }

    fn run(&self, seat: Seat<'_>) -> Result<()> {
        match self.carrier {
            Carrier::Link | Carrier::Rings => platform::run(self, seat),
            Carrier::DirectWindow if seat.rank == AGENT => window::run_direct(self, seat),
            Carrier::Window | Carrier::DirectWindow => window::run(self, seat),
        }
    }
}

pub fn run(carrier: Carrier, input: &[u8]) -> Result<()> {
    let Script { scene, steps } = Script::read(input);
    let scene = Scene::new(carrier, scene);
    scene.run(Stage::new(&scene, Some(steps)).seat(scene.rank))
}

pub fn samples(carrier: Carrier) -> Vec<Vec<u8>> {
    let programs = carrier.programs().into_iter().zip(0..);
    let scenes = programs.flat_map(|((_, ranks), at)| (0..ranks as u8).map(move |rank| [at, rank]));
    scenes.map(|scene| record(carrier, scene).to_bytes()).collect()
}

fn record(carrier: Carrier, choice: [u8; 2]) -> Script {
    let scene = &Scene::new(carrier, choice);
    let stage = Stage::new(scene, None);
    thread::scope(|threads| {
        for seat in (0..scene.ranks).map(|rank| stage.seat(rank)) {
            threads.spawn(move || {
                let outcome = seat.in_turn(|| scene.run(seat));
                outcome.unwrap_or_else(|error| panic!("scene {choice:?} fails: {error:?}"));
            });
        }
    });
    Script { scene: choice, steps: stage.into_recording() }
}
