//! Runs every conformance case on every transport, in every shape.

use std::cell::RefCell;
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::rc::Rc;
use std::{env, thread};

use anyhow::{Context, Result, ensure};
use standpipe::Counter;
use standpipe::firehose::Mode;
use standpipe::window::{SeqPacket, Window};
use standpipe_tests::conformance::{self, Case, EXPOSED_SHAPES, NEEDS, SHAPES};
use standpipe_tests::party::Path;
use standpipe_tests::paths::{Carrier, Memory, Paths};
use standpipe_tests::sim::{Faults, Pairs, Plan, SEED, seeds, simulate, window};
use standpipe_tests::{hosted, with_cases};

type Shapes = &'static [(usize, usize)];

/// Runs `job` with each count of ranks and of contexts.
fn in_every_shape(shapes: Shapes, job: impl Fn(usize, usize, u64) -> Result<()>) -> Result<()> {
    for seed in seeds(1) {
        for &(ranks, contexts) in shapes {
            job(ranks, contexts, seed)
                .with_context(|| format!("{ranks} ranks of {contexts} contexts, seed {seed}"))?;
        }
    }
    Ok(())
}

fn on_threads(case: Case, shapes: Shapes, paths: Paths) -> Result<()> {
    in_every_shape(shapes, |ranks, contexts, seed| {
        hosted::within_patience(move || {
            let rank = |job: &standpipe::Job| Ok(hosted::run_rank(job, case, paths, seed));
            hosted::config(contexts, paths).threads(ranks, rank)?.into_iter().collect()
        })
    })
}

/// `open` gives the host's side and the agent's.
fn on_threads_over(case: Case, open: fn() -> Result<[Window; 2]>) -> Result<()> {
    in_every_shape(&[(2, 2)], |_, contexts, seed| {
        hosted::within_patience(move || {
            let config = hosted::config(contexts, Path::MappedWithinRank).ring_bytes(0);
            let run = |window| {
                hosted::run_rank(&*config.window(window)?, case, Path::MappedWithinRank, seed)
            };
            let [host, agent] = open()?;
            thread::scope(|threads| {
                let agent = threads.spawn(|| run(agent.as_agent(false)));
                run(host).and(agent.join().expect("the agent panicked"))
            })
        })
    })
}

fn a_file() -> Result<[Window; 2]> {
    const BYTES: usize = 1 << 20;
    let (file, (host, agent)) = (tempfile::NamedTempFile::new()?, UnixStream::pair()?);
    file.as_file().set_len(BYTES as u64)?;
    let open = |socket| Window::open(&file, 0, BYTES).map(|it| it.doorbell(socket));
    Ok([open(host)?, open(agent)?])
}

fn a_socket_pair() -> Result<[Window; 2]> {
    let (host, agent) = SeqPacket::pair()?;
    Ok([Window::over(host)?, Window::over(agent)?])
}

/// The program starts its own ranks, unless it is emulated: see `cargo xtask foreign`.
fn job_of(ranks: usize) -> Command {
    let program = env!("CARGO_BIN_EXE_conformance-rank");
    let emulation = env::var_os("CONFORMANCE_LAUNCHER").zip(env::var_os("CONFORMANCE_EMULATOR"));
    let Some((launcher, emulator)) = emulation else { return Command::new(program) };
    let mut job = Command::new(launcher);
    job.args(["run", "-n", &ranks.to_string(), "--"]).arg(emulator).arg(program);
    job
}

fn on_processes(name: &str, shapes: Shapes, paths: &str) -> Result<()> {
    in_every_shape(shapes, |ranks, contexts, seed| {
        let args = format!("{name} {ranks} {contexts} {paths} {seed}");
        let on_loopback = [("UCX_TLS", "tcp"), ("UCX_NET_DEVICES", "lo")];
        let output = job_of(ranks).envs(on_loopback).args(args.split(' ')).output()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Ok(())
    })
}

/// Each seed has ring sizes of its own, and two in three have pooled lanes.
fn plan(seed: u64, (ranks, contexts): (usize, usize)) -> Plan {
    let plain = Plan::new(seed, ranks, contexts);
    let mut plan =
        [plain, plain.with_lane_pool(), plain.with_lane_pool().never_tidied()][seed as usize % 3];
    let limits = &mut plan.limits;
    (limits.descriptors, limits.posts) = (NEEDS.descriptors, NEEDS.posts);
    limits.allocations = NEEDS.allocations;
    Plan {
        has_generations: true,
        backlog: seed.is_multiple_of(2).then_some(hosted::BACKLOG),
        ..plan
    }
}

/// `route` fixes the routes and mappings.
fn simulated(case: Case, route: fn(Plan) -> Plan) {
    for seed in seeds(2 * SHAPES.len() as u64) {
        let plan = route(plan(seed, SHAPES[seed as usize / 2 % SHAPES.len()]));
        simulate(plan, move |party, _| case(party));
    }
}

/// Each shape four times, with segments that are mapped and with some that are not.
fn exposed_plans() -> impl Iterator<Item = Plan> {
    seeds(4 * EXPOSED_SHAPES.len() as u64).into_iter().map(|seed| {
        let shape = EXPOSED_SHAPES[seed as usize / 4 % EXPOSED_SHAPES.len()];
        let mapped = if seed.is_multiple_of(2) { Pairs::All } else { Pairs::None };
        Plan { mapped, ..plan(seed, shape).with_exposed_plots() }
    })
}

fn between_neighbours(case: Case) {
    for plan in exposed_plans() {
        simulate(Plan { neighbours: Pairs::All, ..plan }, move |party, _| case(party));
    }
}

/// With one context and with two.
fn through_a_window(case: Case, plots: Memory, carrier: fn(window::Plan) -> window::Plan) {
    for seed in seeds(2) {
        let mut plan = carrier(window::Plan::new(seed, 1 + seed as usize % 2));
        plan.limits = self::plan(seed, (2, plan.limits.contexts)).limits;
        window::simulate(plan, |bench| bench.run_case(case, plots));
    }
}

const PIECES: [Counter; 5] = [
    Counter::CardInline,
    Counter::CardBounced,
    Counter::CardZeroCopy,
    Counter::CardComposed,
    Counter::CardRerouted,
];

/// Gives the kinds of piece that occurred, each with its mode.
fn by_cards(case: Case) -> Vec<(Mode, Counter)> {
    let seen = Rc::new(RefCell::new(Vec::new()));
    for plan in exposed_plans().map(Plan::with_cards) {
        let seen = seen.clone();
        simulate(plan, move |party, sim| {
            // Transfers to the third rank, where there is one, have to be rerouted.
            sim.set_faults(2, Faults { refuses_exports: true, ..Faults::default() });
            let (client, context) = (party.cx.client(), party.me.context);
            case(party)?;
            let kinds = PIECES.into_iter().filter(|&it| client.counter(context, it) != Ok(0));
            seen.borrow_mut().extend(kinds.map(|kind| (plan.budget().mode, kind)));
            Ok(())
        });
    }
    seen.take()
}

#[test]
fn the_card_runner_meets_every_kind_of_piece_in_both_modes() {
    let seen = by_cards(conformance::transfers::blocking);
    if env::var_os(SEED).is_some() {
        // One seed has one mode.
        return;
    }
    for mode in [Mode::Regions, Mode::Pages] {
        assert_eq!(
            PIECES.into_iter().find(|&kind| !seen.contains(&(mode, kind))),
            None,
            "{mode:?}"
        );
    }
}

/// Makes a module for each case, with the tests that the macro `runners` gives.
macro_rules! tests {
    ($runners:ident; $($topic:ident: [$($case:ident,)*],)*) => {$(
        mod $topic {$(
            mod $case {
                use crate::*;

                const CASE: Case = conformance::$topic::$case;
                const NAME: &str = concat!(stringify!($topic), "::", stringify!($case));

                $runners!();
            }
        )*}
    )*};
}

macro_rules! plain_runners {
    () => {
        #[test]
        fn threads_mapped() -> Result<()> {
            on_threads(CASE, &SHAPES, Path::Mapped.into())
        }

        #[test]
        fn threads_by_messages() -> Result<()> {
            on_threads(CASE, &SHAPES, Path::Messages.into())
        }

        #[test]
        fn threads_over_a_window() -> Result<()> {
            on_threads_over(CASE, a_file)
        }

        #[test]
        fn threads_over_packets() -> Result<()> {
            on_threads_over(CASE, a_socket_pair)
        }

        #[test]
        fn processes_mapped() -> Result<()> {
            on_processes(NAME, &SHAPES, "Mapped")
        }

        #[test]
        fn processes_by_messages() -> Result<()> {
            on_processes(NAME, &SHAPES, "Messages")
        }

        #[cfg(feature = "ucx")]
        #[test]
        fn processes_over_ucx() -> Result<()> {
            on_processes(NAME, &[(2, 1), (3, 4)], "Ucx")
        }

        #[test]
        fn simulated_rings() {
            simulated(CASE, |plan| Plan { rings: Pairs::All, mapped: Pairs::All, ..plan });
        }

        #[test]
        fn simulated_link() {
            simulated(CASE, |plan| Plan { rings: Pairs::None, ..plan.unmapped() });
        }

        #[test]
        fn simulated_cards() {
            simulated(CASE, Plan::with_cards_for_segments);
        }

        #[test]
        fn simulated_window() {
            through_a_window(CASE, Memory::Segment, |plan| plan);
        }

        #[test]
        fn simulated_packets() {
            through_a_window(CASE, Memory::Segment, window::Plan::over_packets);
        }
    };
}

macro_rules! exposed_runners {
    () => {
        #[test]
        fn threads_by_pointers() -> Result<()> {
            on_threads(CASE, &EXPOSED_SHAPES, Paths::with_exposed_plots(Carrier::Copy))
        }

        #[test]
        fn processes_attached() -> Result<()> {
            on_processes(NAME, &EXPOSED_SHAPES, "ExposedAttach")
        }

        #[test]
        fn processes_by_messages() -> Result<()> {
            on_processes(NAME, &EXPOSED_SHAPES, "ExposedMessages")
        }

        #[cfg(feature = "ucx")]
        #[test]
        fn processes_over_ucx() -> Result<()> {
            on_processes(NAME, &[(2, 1), (3, 4)], "ExposedUcx")
        }

        #[test]
        fn simulated_neighbours() {
            between_neighbours(CASE);
        }

        #[test]
        fn simulated_cards() {
            by_cards(CASE);
        }

        #[test]
        fn simulated_window() {
            through_a_window(CASE, Memory::Exposed, |plan| plan);
        }

        #[test]
        fn simulated_packets() {
            through_a_window(CASE, Memory::Exposed, window::Plan::over_packets);
        }
    };
}

with_cases!(tests, plain_runners);

mod exposed {
    standpipe_tests::with_exposed_cases!(tests, exposed_runners);
}
