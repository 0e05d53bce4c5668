//! The example `crowd`, whose jobs the measurements of start-up and memory run.

use anyhow::Result;
use xshell::{Cmd, Shell, cmd};

use crate::workspace;

/// With the `standpipe` command, optimised.
pub fn build(sh: &Shell) -> Result<()> {
    let build = cmd!(sh, "cargo build --release -p standpipe --bins --example crowd");
    Ok(build.env("CARGO_TARGET_DIR", workspace::target_dir()).run()?)
}

pub fn command<'a>(sh: &'a Shell, ranks: usize, mode: &str) -> Cmd<'a> {
    let (release, ranks) = (workspace::target_dir().join("release"), ranks.to_string());
    cmd!(sh, "{release}/standpipe run -n {ranks} -- {release}/examples/crowd {mode}")
}
