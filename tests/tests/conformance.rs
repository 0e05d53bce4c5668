//! Runs every conformance case on every transport, in every shape.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use standpipe_tests::conformance::{self, Case, NEEDS, SHAPES};
use standpipe_tests::party::Path;
use standpipe_tests::sim::{Pairs, Plan, seeds, simulate};
use standpipe_tests::{hosted, with_cases};

/// Runs `job` with each count of ranks and of contexts.
fn in_every_shape(job: impl Fn(usize, usize, u64) -> Result<()>) -> Result<()> {
    for seed in seeds(1) {
        for (ranks, contexts) in SHAPES {
            job(ranks, contexts, seed)
                .with_context(|| format!("{ranks} ranks of {contexts} contexts, seed {seed}"))?;
        }
    }
    Ok(())
}

fn on_threads(case: Case, path: Path) -> Result<()> {
    in_every_shape(|ranks, contexts, seed| {
        hosted::within_patience(move || {
            let rank = |job: &standpipe::Job| Ok(hosted::run_rank(job, case, path, seed));
            hosted::config(contexts, path).threads(ranks, rank)?.into_iter().collect()
        })
    })
}

fn on_processes(name: &str, path: Path) -> Result<()> {
    in_every_shape(|ranks, contexts, seed| {
        let args = format!("{name} {ranks} {contexts} {path:?} {seed}");
        let program = env!("CARGO_BIN_EXE_conformance-rank");
        let output = Command::new(program).args(args.split(' ')).output()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Ok(())
    })
}

/// `route` fixes the routes and mappings. Each seed has a shape and ring sizes of its own.
fn simulated(case: Case, route: fn(Plan) -> Plan) {
    for seed in seeds(2 * SHAPES.len() as u64) {
        let (ranks, contexts) = SHAPES[seed as usize / 2 % SHAPES.len()];
        let mut plan = route(Plan::new(seed, ranks, contexts));
        let limits = &mut plan.limits;
        (limits.descriptors, limits.posts) = (NEEDS.descriptors, NEEDS.posts);
        limits.allocations = NEEDS.allocations;
        simulate(plan, move |party, _| case(party));
    }
}

macro_rules! tests {
    ($($topic:ident: [$($case:ident,)*],)*) => {$(
        mod $topic {$(
            mod $case {
                use crate::*;

                const CASE: Case = conformance::$topic::$case;
                const NAME: &str = concat!(stringify!($topic), "::", stringify!($case));

                #[test]
                fn threads_mapped() -> Result<()> {
                    on_threads(CASE, Path::Mapped)
                }

                #[test]
                fn threads_by_messages() -> Result<()> {
                    on_threads(CASE, Path::Messages)
                }

                #[test]
                fn processes_mapped() -> Result<()> {
                    on_processes(NAME, Path::Mapped)
                }

                #[test]
                fn processes_by_messages() -> Result<()> {
                    on_processes(NAME, Path::Messages)
                }

                #[test]
                fn simulated_rings() {
                    simulated(CASE, |plan| Plan { rings: Pairs::All, mapped: Pairs::All, ..plan });
                }

                #[test]
                fn simulated_link() {
                    simulated(CASE, |plan| Plan { rings: Pairs::None, ..plan.unmapped() });
                }
            }
        )*}
    )*};
}

with_cases!(tests);
