//! Standpipe measured beside its peers.
//!
//! Cores move and clocks change from second to second, so only figures taken
//! next to each other compare. Each round measures both sides of every row, and
//! a row is judged by the median of its rounds' ratios.

mod c_api;
mod collectives;
mod launchers;
mod mpi;
mod plot;
mod probe;
mod rows;
mod run;
mod runner;
mod shmem;
mod stats;
mod table;
mod tcp;
mod tuning;
mod ucx;
mod ucx_build;
mod waiting;

use std::collections::{HashMap, hash_map::Entry};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use xshell::Shell;

use rows::{Reference, Row};
use runner::Runner;
use stats::Pair;

#[derive(clap::Args)]
pub struct Options {
    /// Rows to measure, such as `flood-4KiB`, or `flood` for every size [default: all].
    #[arg(value_name = "ROW")]
    rows: Vec<String>,
    /// How many times to measure each row.
    #[arg(long, value_name = "N", default_value_t = 15, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Use the UCX installed here, instead of fetching 1.22.0 with micromamba.
    #[arg(long, value_name = "DIR")]
    ucx_prefix: Option<PathBuf>,
    /// Also draw the ratios, as an SVG file.
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
}

pub fn run(sh: &Shell, options: &Options) -> Result<()> {
    let rows = rows::select(&options.rows)?;
    let mut runner = Runner::build(sh, &rows, options.ucx_prefix.as_deref())?;
    keep_to_two_cores()?;
    runner.tune_peers(&rows)?;

    let mut samples = vec![Vec::new(); rows.len()];
    for round in 0..options.rounds {
        eprintln!("round {} of {}", round + 1, options.rounds);
        measure_round(&runner, &rows, round, &mut samples)?;
    }
    table::print_results(&rows, &samples);
    table::print_peer_settings(&rows, &runner);
    options.plot.as_deref().map_or(Ok(()), |path| plot::draw(path, &rows, &samples))
}

/// Adds one pair of figures to the samples of each row.
fn measure_round(
    runner: &Runner,
    rows: &[Row],
    round: u32,
    samples: &mut [Vec<Pair>],
) -> Result<()> {
    // Rows that name the same run share it, which keeps its cases back to back.
    let mut finished = HashMap::new();
    for (row, samples) in rows.iter().zip(samples) {
        if row.max_rounds.is_some_and(|max| round >= max) {
            continue;
        }
        let mut runs: Vec<_> = row.runs().collect();
        // Neither side always inherits the other's caches and clock speed.
        if round % 2 == 1 {
            runs.reverse();
        }
        for run in runs {
            if let Entry::Vacant(entry) = finished.entry(run) {
                entry.insert(runner.measure(run)?);
            }
        }
        samples.push(Pair {
            ours: finished[&row.ours.run].get(row.ours.name)?,
            reference: match row.reference {
                Reference::Measured(_, figure) => finished[&figure.run].get(figure.name)?,
                Reference::Limit(limit) => limit,
            },
        });
    }
    Ok(())
}

/// Everything started from here on inherits the first two allowed cores.
fn keep_to_two_cores() -> Result<()> {
    let allowed = sched_getaffinity(None)?;
    ensure!(allowed.count() >= 2, "the comparison needs two cores");
    let mut chosen = CpuSet::new();
    for core in (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).take(2) {
        chosen.set(core);
    }
    Ok(sched_setaffinity(None, &chosen)?)
}
