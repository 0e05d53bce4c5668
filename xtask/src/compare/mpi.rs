//! Open MPI as a peer.

use std::path::Path;

use anyhow::{Context, Result};
use xshell::{Cmd, Shell, cmd};

use super::rows::{CROWD_RANKS, KIB};
use super::tuning;

/// Keeps every part of Open MPI on shared memory and loopback.
const LOCAL_ONLY: &str =
    "--mca pml ob1 --mca btl self,vader --mca osc sm --mca oob_tcp_if_include lo";

/// Compiles the MPI programs into `programs` and returns Open MPI's version.
pub fn build(sh: &Shell, programs: &Path) -> Result<String> {
    let version = find_version(sh).context(
        "Open MPI is missing: install `openmpi-bin` and `libopenmpi-dev` (Debian, Ubuntu) \
         or `openmpi-devel` (Fedora), and have its `mpicc` and `mpirun` on PATH",
    )?;
    for name in ["mpi_allreduce", "mpi_barrier", "mpi_crowd"] {
        cmd!(sh, "mpicc -O3 -march=native -Wall xtask/peers/{name}.c -o {programs}/{name} -lm")
            .run()?;
    }
    Ok(format!("Open MPI {version}"))
}

fn find_version(sh: &Shell) -> Option<String> {
    cmd!(sh, "mpicc --showme:version").read().ok()?;
    let banner = cmd!(sh, "mpirun --version").read().ok()?;
    let (_, version) = banner.lines().next()?.split_once("(Open MPI) ")?;
    Some(version.to_owned())
}

/// The components that implement a barrier, starting with the default.
pub fn barrier_candidates() -> Vec<String> {
    Vec::from(["tuned", "sm", "basic"].map(|name| format!("--mca coll_{name}_priority 100")))
}

pub fn barrier_command<'a>(sh: &'a Shell, programs: &Path, settings: &str) -> Cmd<'a> {
    mpirun(sh, 2).args(settings.split_whitespace()).arg(programs.join("mpi_barrier"))
}

/// Each way to move and combine the data, both in place (`-i`) and between two buffers.
pub fn all_reduce_candidates(bytes: usize) -> Vec<String> {
    let algorithm = |name| {
        format!(
            "OMPI_MCA_coll_tuned_use_dynamic_rules=1 OMPI_MCA_coll_tuned_allreduce_algorithm={name}"
        )
    };
    let mut tweaks = vec![
        "OMPI_MCA_coll_tuned_priority=100".to_owned(),
        "OMPI_MCA_coll_sm_priority=100".to_owned(),
        algorithm("recursive_doubling"),
    ];
    if bytes >= 4 * KIB {
        let by_two_copies = "OMPI_MCA_btl_vader_single_copy_mechanism=none";
        tweaks.extend([
            algorithm("ring"),
            algorithm("rabenseifner"),
            algorithm("segmented_ring")
                + " OMPI_MCA_coll_tuned_allreduce_algorithm_segmentsize=131072",
            by_two_copies.to_owned(),
            format!("{} {by_two_copies}", algorithm("ring")),
        ]);
    }
    tweaks.into_iter().flat_map(|tweak| [format!("{tweak} -i"), tweak]).collect()
}

pub fn all_reduce_command<'a>(
    sh: &'a Shell,
    programs: &Path,
    bytes: usize,
    settings: &str,
) -> Cmd<'a> {
    let command = mpirun(sh, 2).arg(programs.join("mpi_allreduce")).arg(bytes.to_string());
    tuning::apply(command, settings)
}

pub fn crowd_command<'a>(sh: &'a Shell, programs: &Path) -> Cmd<'a> {
    // `--host` promises a slot for each rank, so they would spin unless told to yield.
    mpirun(sh, CROWD_RANKS)
        .args(["--oversubscribe", "--mca", "mpi_yield_when_idle", "1"])
        .arg(programs.join("mpi_crowd"))
}

fn mpirun(sh: &Shell, ranks: u32) -> Cmd<'_> {
    launch(sh, "mpirun", ranks)
}

/// Unbound ranks inherit our two cores; Open MPI's own binding would pick from all of them.
pub fn launch<'a>(sh: &'a Shell, launcher: &str, ranks: u32) -> Cmd<'a> {
    let ranks = ranks.to_string();
    cmd!(sh, "{launcher} --host localhost:{ranks} -n {ranks} --bind-to none --timeout 120")
        .args(LOCAL_ONLY.split(' '))
        .args(rustix::process::geteuid().is_root().then_some("--allow-run-as-root"))
}
