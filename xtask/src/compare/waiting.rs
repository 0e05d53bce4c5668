//! What waiting costs: a token's lap beside busy processes, and the processor time of idle PEs.

use std::path::Path;

use anyhow::Result;
use xshell::{Cmd, Shell, cmd};

use super::rows::{CROWD_RANKS, Reference, Row};
use super::run::Run;
use super::stats::Goal::CostAtMost;
use crate::capi::{self, install};
use crate::workspace;

/// As `RING_RANKS` in `ring.h`.
const RING_RANKS: &str = "4";
/// 0.05 of a core, in nanoseconds for each second.
const IDLE_LIMIT: f64 = 50e6;
const IDLE_ROUNDS: u32 = 3;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Waiting {
    BusyPipe,
    /// The same processes, bound as our ranks are.
    BusyBoundPipe,
    BusyC,
    BusyShmem,
    /// PEs that wait in this way.
    Idle(&'static str),
}

impl Waiting {
    pub fn needs_shmem(self) -> bool {
        matches!(self, Self::BusyShmem | Self::Idle(_))
    }

    /// OpenSHMEM has been installed, if it is needed.
    pub fn build(self, sh: &Shell, programs: &Path) -> Result<()> {
        let compile = |compiler: &Path, name: &str| {
            cmd!(sh, "{compiler} -O2 -Wall xtask/peers/{name}.c -o {programs}/{name}")
        };
        let (cc, oshcc) = (Path::new("cc"), &programs.join("shmem/bin/oshcc"));
        compile(cc, "beside_busy").run()?;
        match self {
            Self::BusyPipe | Self::BusyBoundPipe => Ok(compile(cc, "pipe_ring").run()?),
            Self::BusyShmem => Ok(compile(oshcc, "shmem_ring").run()?),
            Self::Idle(_) => Ok(compile(oshcc, "shmem_idle").run()?),
            Self::BusyC => {
                install::for_linux(sh, &programs.join("c"))?;
                let compiler = cmd!(sh, "cc -O2 -Wno-unused-parameter xtask/peers/sp_ring.c");
                capi::build(sh, compiler, &programs.join("c"), &programs.join("sp_ring"))
            }
        }
    }

    /// Every setting is the default.
    pub fn command<'a>(self, sh: &'a Shell, programs: &Path) -> Cmd<'a> {
        let busy = cmd!(sh, "timeout 120 {programs}/beside_busy");
        let oshrun = programs.join("shmem/bin/oshrun");
        match self {
            Self::BusyPipe => busy.arg(programs.join("pipe_ring")),
            Self::BusyBoundPipe => busy.arg(programs.join("pipe_ring")).arg("bound"),
            Self::BusyC => busy
                .arg(workspace::target_dir().join("release/standpipe"))
                .args(["run", "-n", RING_RANKS])
                .arg(programs.join("sp_ring"))
                .env("LD_LIBRARY_PATH", programs.join("c/lib")),
            Self::BusyShmem => {
                busy.arg(oshrun).args(["-n", RING_RANKS]).arg(programs.join("shmem_ring"))
            }
            Self::Idle(wait) => {
                let pes = (CROWD_RANKS + 1).to_string();
                cmd!(sh, "timeout 120 {oshrun} -n {pes} {programs}/shmem_idle {wait}")
            }
        }
    }
}

pub fn rows() -> Vec<Row> {
    let lap = |program| Run::Waiting(program).figure("lap");
    let busy = [("c", Waiting::BusyC), ("shmem", Waiting::BusyShmem)].map(|(name, ours)| {
        let pipe = Reference::Measured("pipes", lap(Waiting::BusyPipe));
        Row::new(format!("busy-ring-{name}"), lap(ours), pipe, CostAtMost(2.0)).aim(1.0)
    });
    let pipe = Reference::Measured("bound pipes", lap(Waiting::BusyBoundPipe));
    let bound =
        Row::new("busy-ring-bound", lap(Waiting::BusyShmem), pipe, CostAtMost(2.0)).aim(1.0);
    let idle = ["barrier", "flag", "lock", "signal"].map(|wait| {
        let ours = Run::Waiting(Waiting::Idle(wait)).figure(wait);
        let name = format!("idle-64-pes-{wait}");
        let row = Row::new(name, ours, Reference::Limit(IDLE_LIMIT), CostAtMost(1.0));
        Row { max_rounds: Some(IDLE_ROUNDS), ..row }
    });
    busy.into_iter().chain([bound]).chain(idle).collect()
}
