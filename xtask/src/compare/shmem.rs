//! One OpenSHMEM program, built and started by our commands and by Open MPI's.

use std::path::Path;

use anyhow::{Context, Result};
use xshell::{Cmd, Shell, cmd};

use super::rows::{Reference, Row};
use super::run::Run;
use super::stats::Goal::CostAtMost;
use super::{mpi, tuning};
use crate::shmem::install;

pub fn rows_beside_rust() -> Vec<Row> {
    let cases = [
        ("p", &["put"]),
        ("g", &["get"]),
        ("p-global", &["put"]),
        ("g-global", &["get"]),
        ("fetch-add", &["fetch-add"]),
    ];
    Vec::from(cases.map(|(case, cases)| {
        let rust = Reference::Measured("Rust", Run::Bench { cases, bytes: 8 }.figure(cases[0]));
        let ours = Run::Shmem { case }.figure(case);
        Row::new(format!("shmem-rust-{case}"), ours, rust, CostAtMost(2.0)).aim(1.0)
    }))
}

pub fn build(sh: &Shell, programs: &Path) -> Result<()> {
    let prefix = programs.join("shmem");
    install::release(sh, &prefix, false)?;
    compile(sh, &prefix.join("bin/oshcc"), &prefix.join("shmem_bench"))
}

pub fn build_for_mpi(sh: &Shell, programs: &Path) -> Result<()> {
    compile(sh, Path::new("oshcc"), &programs.join("shmem_bench"))
        .context("this row needs an Open MPI with OpenSHMEM, and its `oshcc` and `oshrun` on PATH")
}

fn compile(sh: &Shell, oshcc: &Path, program: &Path) -> Result<()> {
    Ok(cmd!(sh, "{oshcc} -O3 -march=native -Wall xtask/peers/shmem_bench.c -o {program}").run()?)
}

/// The ranks pin themselves, as they do under Open MPI.
pub fn command<'a>(sh: &'a Shell, programs: &Path, case: &str) -> Cmd<'a> {
    let prefix = programs.join("shmem");
    cmd!(sh, "timeout 120 {prefix}/bin/oshrun -n 2 --bind none {prefix}/shmem_bench {case}")
}

/// Open MPI's OpenSHMEM runs on UCX. Each names its transports, so none touches a network.
pub fn mpi_candidates(case: &str) -> Vec<String> {
    let on = |transport| format!("UCX_TLS={transport},self");
    let with_heaps = |transport| [on(transport), on(transport) + " OMPI_MCA_sshmem=ucx"];
    let mut candidates = Vec::from_iter(["posix", "sysv"].into_iter().flat_map(with_heaps));
    // Collectives are MPI's by default, and otherwise by one of these algorithms.
    let collectives = |name, algorithms| {
        let own = (0..algorithms).map(move |algorithm| {
            format!("OMPI_MCA_scoll=basic OMPI_MCA_scoll_basic_{name}_alg={algorithm}")
        });
        let tweaks = own.chain(["OMPI_MCA_coll_sm_priority=100".to_owned()]);
        tweaks.map(|tweak| format!("{} {tweak}", on("sysv")))
    };
    match case {
        "barrier" => candidates.extend(collectives("barrier", 6)),
        "sum" => candidates.extend(collectives("reduce", 5)),
        // Globals are not in its shared memory, and cross-memory attach reaches them.
        "put-global" => candidates.extend(["posix,cma", "sysv,cma"].map(on)),
        _ => {}
    }
    candidates
}

pub fn mpi_command<'a>(sh: &'a Shell, programs: &Path, case: &str, settings: &str) -> Cmd<'a> {
    // With its memory hooks, which only cards need, Open MPI 4.1 crashes in `shmem_finalize`.
    let command = mpi::launch(sh, "oshrun", 2).args(["--mca", "memory", "^patcher"]);
    tuning::apply(command.arg(programs.join("shmem_bench")).arg(case), settings)
}
