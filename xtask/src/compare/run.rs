//! The executions that a comparison is made of.

use super::launchers::Launcher;
use super::waiting::Waiting;

/// One execution of a measuring program.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Run {
    Bench {
        cases: &'static [&'static str],
        bytes: usize,
    },
    BenchWithRingBytes {
        cases: &'static [&'static str],
        bytes: usize,
        ring_bytes: usize,
    },
    /// The build with `ucx`, whose ranks use rings as they share a host.
    BenchWithUcx {
        case: &'static str,
        bytes: usize,
    },
    BenchOverTcp {
        /// `STANDPIPE_TRANSFERS`.
        transfers: &'static str,
        case: &'static str,
        bytes: usize,
    },
    /// One of our own cases as a reference, by whichever path is the faster.
    BaselineOverTcp {
        case: &'static str,
        bytes: usize,
    },
    BenchPins {
        case: &'static str,
        regions: usize,
    },
    /// `sp_words.c`.
    FromC {
        case: &'static str,
    },
    Crowd {
        mode: &'static str,
        ranks: u32,
    },
    Pair(Launcher),
    /// The build with `ucx`, with or without a third rank on another host.
    PairWithUcx {
        has_far_rank: bool,
    },
    Ucx {
        case: &'static str,
        bytes: usize,
    },
    UcxOverTcp {
        case: &'static str,
        bytes: usize,
    },
    /// UCX's cache or pool, where no transport or setting has a say.
    Ucs {
        case: &'static str,
        size: usize,
    },
    /// The chosen sizes of one collective, through the C API.
    Collectives {
        kind: &'static str,
    },
    /// The same, each by the MPI that is the faster at it.
    MpiCollectives {
        kind: &'static str,
    },
    MpiCrowd,
    Waiting(Waiting),
    /// `shmem_bench.c` on our OpenSHMEM.
    Shmem {
        case: &'static str,
    },
    /// The same program on Open MPI's.
    MpiShmem {
        case: &'static str,
    },
}

impl Run {
    pub fn needs_ucx_build(self) -> bool {
        matches!(
            self,
            Self::BenchWithUcx { .. }
                | Self::BenchOverTcp { .. }
                | Self::BaselineOverTcp { .. }
                | Self::PairWithUcx { .. }
        )
    }

    pub fn launcher(self) -> Option<Launcher> {
        match self {
            Self::Pair(launcher) => Some(launcher),
            Self::PairWithUcx { .. } => Some(Launcher::Mpich),
            _ => None,
        }
    }

    pub fn needs_ucx(self) -> bool {
        self.needs_ucx_build()
            || matches!(self, Self::Ucx { .. } | Self::UcxOverTcp { .. } | Self::Ucs { .. })
    }

    pub fn needs_shmem(self) -> bool {
        matches!(self, Self::Shmem { .. }) || matches!(self, Self::Waiting(it) if it.needs_shmem())
    }

    pub fn needs_mpi(self) -> bool {
        matches!(self, Self::MpiCollectives { .. } | Self::MpiCrowd | Self::MpiShmem { .. })
    }

    pub fn figure(self, name: &'static str) -> Figure {
        Figure { run: self, name }
    }
}

/// One of the readings that a run gives.
#[derive(Clone, Copy)]
pub struct Figure {
    pub run: Run,
    pub name: &'static str,
}
