//! Open MPI as a peer.

use std::path::Path;

use anyhow::{Context, Result};
use xshell::{Cmd, Shell, cmd};

use super::rows::CROWD_RANKS;

/// Keeps every part of Open MPI on shared memory and loopback.
const LOCAL_ONLY: &str =
    "--mca pml ob1 --mca btl self,vader --mca osc sm --mca oob_tcp_if_include lo";

/// Compiles `mpi_crowd` into `programs` and returns Open MPI's version.
pub fn build(sh: &Shell, programs: &Path) -> Result<String> {
    let version = find_version(sh).context(
        "Open MPI is missing: install `openmpi-bin` and `libopenmpi-dev` (Debian, Ubuntu) \
         or `openmpi-devel` (Fedora), and have its `mpicc` and `mpirun` on PATH",
    )?;
    cmd!(sh, "mpicc -O3 -Wall xtask/peers/mpi_crowd.c -o {programs}/mpi_crowd").run()?;
    Ok(format!("Open MPI {version}"))
}

fn find_version(sh: &Shell) -> Option<String> {
    cmd!(sh, "mpicc --showme:version").read().ok()?;
    let banner = cmd!(sh, "mpirun --version").read().ok()?;
    let (_, version) = banner.lines().next()?.split_once("(Open MPI) ")?;
    Some(version.to_owned())
}

pub fn crowd_command<'a>(sh: &'a Shell, programs: &Path) -> Cmd<'a> {
    // `--host` promises a slot for each rank, so they would spin unless told to yield.
    launch(sh, "mpirun", CROWD_RANKS)
        .args(["--oversubscribe", "--mca", "mpi_yield_when_idle", "1"])
        .arg(programs.join("mpi_crowd"))
}

/// Unbound ranks inherit our two cores; Open MPI's own binding would pick from all of them.
pub fn launch<'a>(sh: &'a Shell, launcher: &str, ranks: u32) -> Cmd<'a> {
    let ranks = ranks.to_string();
    cmd!(sh, "{launcher} --host localhost:{ranks} -n {ranks} --bind-to none --timeout 120")
        .args(LOCAL_ONLY.split(' '))
        .args(rustix::process::geteuid().is_root().then_some("--allow-run-as-root"))
}
