//! Each collective through the C API, beside the faster of Open MPI and MPICH.
//!
//! A *cell* is a kind of collective at one size. Starting MPI takes far longer than timing a cell,
//! so one process times all cells of a kind that share their settings.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Cmd, Shell, cmd};

use super::probe::Readings;
use super::rows::{Reference, Row};
use super::run::Run;
use super::stats::{Goal::RateAtLeast, Quartiles};
use super::{mpi, tuning};
use crate::capi::install;
use crate::conda::{MPICH, UCX};
use crate::launchers::with_only_loopback;
use crate::{debian, workspace};

/// As `xtask/peers/collectives.h` names them.
const MOVES: [&str; 11] = [
    "broadcast",
    "gather",
    "scatter",
    "all-gather",
    "all-to-all",
    "in-place-all-gather",
    "in-place-all-to-all",
    "uneven-gather",
    "uneven-scatter",
    "uneven-all-gather",
    "uneven-all-to-all",
];
const REDUCTIONS: [&str; 5] = ["reduce", "all-reduce", "scan", "exclusive-scan", "reduce-scatter"];
const SIZES: [&str; 5] = ["8B", "1KiB", "16KiB", "256KiB", "4MiB"];

/// Each is an MPI, and its environment.
const SETTINGS: [&str; 7] = [
    "open-mpi",
    "open-mpi OMPI_MCA_btl_vader_single_copy_mechanism=none",
    "open-mpi OMPI_MCA_coll_sm_priority=100 OMPI_MCA_btl_vader_eager_limit=32768",
    "open-mpi OMPI_MCA_coll_basic_priority=100",
    "mpich",
    "mpich MPIR_CVAR_CH4_CMA_ENABLE=1",
    "mpich MPIR_CVAR_NOLOCAL=1",
];
/// The option that has MPI reduce in place.
const IN_PLACE: &str = "-i";
/// How often the trial times each cell with each setting.
const PASSES: usize = 3;

pub fn rows() -> Vec<Row> {
    let row = |kind, cell: &'static str| {
        let mpi = Reference::Measured("MPI", Run::MpiCollectives { kind }.figure(cell));
        let (least, aim) = match cell {
            "barrier" => (1.2, 1.5),
            "all-reduce-8B" => (1.4, 2.0),
            _ => (1.0, 1.5),
        };
        let ours = Run::Collectives { kind }.figure(cell);
        Row::new(format!("collective-{cell}"), ours, mpi, RateAtLeast(least)).aim(aim)
    };
    let sized = |kind| SIZES.map(|size| row(kind, format!("{kind}-{size}").leak()));
    let with_data = MOVES.into_iter().chain(REDUCTIONS).flat_map(sized);
    std::iter::once(row("barrier", "barrier")).chain(with_data).collect()
}

#[derive(Default)]
pub struct Collectives {
    /// The kind and the name of each cell that is to be timed.
    cells: Vec<(&'static str, &'static str)>,
    programs: PathBuf,
    mpich: PathBuf,
    /// The libraries of the UCX that MPICH was built for. Debian's is older.
    ucx: PathBuf,
    best_settings: HashMap<&'static str, String>,
}

impl Collectives {
    /// Builds the programs, if any of `rows` needs them, and adds MPICH to `peer_versions`.
    pub fn build(
        sh: &Shell,
        rows: &[Row],
        programs: &Path,
        peer_versions: &mut Vec<String>,
    ) -> Result<Self> {
        let cells = Vec::from_iter(rows.iter().filter_map(|row| match row.ours.run {
            Run::Collectives { kind } => Some((kind, row.ours.name)),
            _ => None,
        }));
        if cells.is_empty() {
            return Ok(Self::default());
        }
        debian::install(sh, &["iproute2"])?;
        let (ours, mpich) = (programs.join("c"), MPICH.install(sh)?);
        install::for_linux(sh, &ours)?;
        let compile = |compiler: &str, source: &str, program: &str| {
            cmd!(sh, "{compiler} -O3 -march=native -Wall xtask/peers/{source}_collectives.c")
                .arg("-o")
                .arg(programs.join(format!("{program}_collectives")))
        };
        let paths = |prefix: &Path| {
            let prefix = prefix.display();
            [
                format!("-I{prefix}/include"),
                format!("-L{prefix}/lib"),
                format!("-Wl,-rpath,{prefix}/lib"),
            ]
        };
        compile("cc", "sp", "sp").args(paths(&ours)).arg("-lstandpipe").run()?;
        compile("cc", "mpi", "mpich").args(paths(&mpich)).arg("-lmpi").run()?;
        compile("mpicc", "mpi", "open-mpi").run()?;
        peer_versions.push(format!("MPICH {}", MPICH.version));
        let ucx = UCX.install(sh)?.join("lib");
        Ok(Self { cells, programs: programs.to_owned(), mpich, ucx, ..Self::default() })
    }

    /// Finds each cell's fastest MPI and settings. One that cannot run here is reported and dropped.
    pub fn tune(&mut self, sh: &Shell) -> Result<()> {
        let all = self.cells_where(|_| true);
        let reductions = self.cells_where(|kind| REDUCTIONS.contains(&kind));
        let trials = SETTINGS.into_iter().flat_map(|settings| {
            [(settings.to_owned(), &all), (format!("{settings} {IN_PLACE}"), &reductions)]
        });
        let mut trials = Vec::from_iter(trials.filter(|(_, cells)| !cells.is_empty()));
        let mut times: HashMap<(&str, String), Vec<f64>> = HashMap::new();
        for pass in 1..=PASSES {
            trials.retain(|(settings, cells)| {
                eprintln!("collectives: pass {pass} of {PASSES} with `{settings}`");
                let timed =
                    Readings::take(&self.mpi_command(sh, settings, cells)).and_then(|all| {
                        cells.iter().try_for_each(|&cell| {
                            times.entry((cell, settings.clone())).or_default().push(all.get(cell)?);
                            Ok(())
                        })
                    });
                timed.inspect_err(|error| eprintln!("dropping `{settings}`: {error:#}")).is_ok()
            });
        }
        for &cell in &all {
            let scores = trials.iter().filter_map(|(settings, _)| {
                let times = times.get(&(cell, settings.clone()))?;
                Some((Quartiles::of(times.iter().copied()).median, settings))
            });
            let best = scores.min_by(|(a, _), (b, _)| a.total_cmp(b));
            let (_, best) = best.context("no MPI ran with any of its settings")?;
            self.best_settings.insert(cell, best.clone());
        }
        Ok(())
    }

    pub fn best_settings(&self, cell: &str) -> Option<&str> {
        self.best_settings.get(cell).map(String::as_str)
    }

    /// The ranks pin themselves, as they do under MPI.
    pub fn command<'a>(&self, sh: &'a Shell, kind: &str) -> Cmd<'a> {
        let (programs, target) = (&self.programs, workspace::target_dir());
        cmd!(
            sh,
            "timeout 120 {target}/release/standpipe run -n 2 --bind none {programs}/sp_collectives"
        )
        .args(self.cells_where(|it| it == kind))
    }

    /// Times each cell of a kind with its best settings.
    pub fn measure_mpi(&self, sh: &Shell, kind: &str) -> Result<Readings> {
        let mut by_settings: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
        for cell in self.cells_where(|it| it == kind) {
            by_settings.entry(&self.best_settings[cell]).or_default().push(cell);
        }
        by_settings.iter().try_fold(Readings::default(), |all, (settings, cells)| {
            Ok(all.and(Readings::take(&self.mpi_command(sh, settings, cells))?))
        })
    }

    fn cells_where(&self, is_wanted: impl Fn(&str) -> bool) -> Vec<&'static str> {
        self.cells.iter().filter(|(kind, _)| is_wanted(kind)).map(|&(_, cell)| cell).collect()
    }

    fn mpi_command<'a>(&self, sh: &'a Shell, settings: &str, cells: &[&str]) -> Cmd<'a> {
        let (name, settings) = settings.split_once(' ').unwrap_or((settings, ""));
        let (mpich, apart) = (&self.mpich, with_only_loopback());
        let launcher = match name {
            "mpich" => cmd!(sh, "unshare {apart...} {mpich}/bin/mpiexec.hydra -n 2")
                .args("-launcher fork -hosts 127.0.0.1 -iface lo".split(' '))
                .args(["-genv", "LD_LIBRARY_PATH"])
                .arg(&self.ucx)
                .env("UCX_TLS", "sm,self"),
            _ => mpi::launch(sh, "mpirun", 2),
        };
        let program = self.programs.join(format!("{name}_collectives"));
        tuning::apply(launcher.arg(program), settings).args(cells)
    }
}
