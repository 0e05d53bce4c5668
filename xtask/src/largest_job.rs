//! What one real rank of a job of 2^20 costs, under a launcher that makes up the others.

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::ucx;

/// The test holds the memory. A time is judged only here.
const MOST_SECONDS: f64 = 2.0;

pub fn run(sh: &Shell) -> Result<()> {
    ucx::install(sh)?;
    let selection = ucx::SELECTION;
    let output =
        cmd!(sh, "cargo test {selection...} --test hosts -- -q --nocapture a_rank_of_a_million")
            .read()?;
    let rows = Vec::from_iter(output.lines().filter(|line| line.starts_with('|')));
    ensure!(!rows.is_empty(), "the test printed no rows:\n{output}");
    println!("\n| One rank of 2^20 | Peak MiB | Gets from the launcher | Seconds to start |");
    println!("|---|--:|--:|--:|\n{}", rows.join("\n"));
    for row in rows {
        let seconds: f64 = row.rsplit('|').nth(1).context("a row has no time")?.trim().parse()?;
        ensure!(seconds <= MOST_SECONDS, "start-up took more than {MOST_SECONDS} s: {row}");
    }
    Ok(())
}
