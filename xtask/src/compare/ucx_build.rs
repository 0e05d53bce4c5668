//! Standpipe with the feature `ucx`, on the library that its peer uses.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use xshell::{Cmd, Shell, cmd};

use super::ucx::{Installation, LOOPBACK};
use crate::workspace;

/// A folder of its own keeps the plain binary, and the UCX that the feature compiles.
fn target_dir() -> PathBuf {
    workspace::target_dir().join("with-ucx")
}

fn binary() -> PathBuf {
    target_dir().join("release/standpipe")
}

pub fn pair() -> PathBuf {
    target_dir().join("release/examples/pair")
}

pub fn build(sh: &Shell, ucx: &Installation) -> Result<()> {
    cmd!(sh, "cargo build --release -p standpipe --bin standpipe --example pair --features ucx")
        .env("CARGO_TARGET_DIR", target_dir())
        .run()?;
    let (binary, libraries) = (binary(), ucx.prefix.join("lib"));
    let loaded = cmd!(sh, "ldd {binary}").env("LD_LIBRARY_PATH", &libraries).read()?;
    let wanted = libraries.join("libucp.so").display().to_string();
    ensure!(loaded.contains(&wanted), "the build with `ucx` does not load {wanted}:\n{loaded}");
    Ok(())
}

/// The paths that a put over TCP can take.
pub fn path_candidates() -> Vec<String> {
    Vec::from(["messages", "card"].map(|path| format!("STANDPIPE_TRANSFERS={path}")))
}

pub fn command<'a>(sh: &'a Shell, ucx: &Installation) -> Cmd<'a> {
    sh.cmd(binary()).quiet().env("LD_LIBRARY_PATH", ucx.prefix.join("lib")).envs(LOOPBACK)
}
