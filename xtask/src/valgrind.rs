//! Runs the tests that need Valgrind.

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::debian;

pub fn run(sh: &Shell) -> Result<()> {
    debian::install(sh, &["valgrind"])?;
    // With any narrower selection the features would differ, and all would be built again.
    let report = cmd!(sh, "cargo test --workspace --test system -- --ignored valgrind")
        .ignore_status()
        .read()?;
    ensure!(report.contains("ok. 1 passed"), "{report}");
    Ok(())
}
