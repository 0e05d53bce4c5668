//! The simulator at a size that the suite has no time or memory for.

use anyhow::Result;
use xshell::{Shell, cmd};

const TEST: &str = "scale::each_collective_takes_steps_that_grow_as_the_logarithm_of_the_ranks";

pub fn run(sh: &Shell, ranks: usize) -> Result<()> {
    let test = cmd!(sh, "cargo test -p standpipe-tests --test simulated -- --exact {TEST}");
    Ok(test.arg("--nocapture").env("SIM_RANKS", ranks.to_string()).run()?)
}
