//! The campaigns that the suites have time for only in part.

use std::num::NonZero;

use anyhow::Result;
use xshell::{Shell, cmd};

/// What the suite runs of the campaign, and `SIM_EFFORT` multiplies.
const SUITE_SEEDS: u64 = 500;

pub fn campaign(sh: &Shell, seeds: NonZero<u64>) -> Result<()> {
    let test = cmd!(sh, "cargo test -p standpipe-tests --test simulated campaign:: -- --nocapture");
    Ok(test.env("SIM_EFFORT", seeds.get().div_ceil(SUITE_SEEDS).to_string()).run()?)
}

pub fn kills(sh: &Shell) -> Result<()> {
    run_at_full_length(sh, "random_kills::")
}

pub fn soak(sh: &Shell) -> Result<()> {
    run_at_full_length(sh, "soak::")
}

fn run_at_full_length(sh: &Shell, module: &str) -> Result<()> {
    Ok(cmd!(sh, "cargo test -p standpipe --test system {module} -- --nocapture")
        .env("FULL_LENGTH", "1")
        .run()?)
}
