//! The campaigns that the suites have time for only in part.

use anyhow::Result;
use xshell::{Shell, cmd};

/// Times the suite's 500 seeds.
const EFFORT: &str = "200";

pub fn campaign(sh: &Shell) -> Result<()> {
    let test = cmd!(sh, "cargo test -p standpipe-tests --test simulated campaign:: -- --nocapture");
    Ok(test.env("SIM_EFFORT", EFFORT).run()?)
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
