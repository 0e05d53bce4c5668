//! Builds the measuring programs and turns each run into a command.

use std::{collections::HashMap, path::Path};

use anyhow::{Context, Result, bail};
use xshell::{Cmd, Shell, cmd};

use super::collectives::Collectives;
use super::launchers::{self, Launchers};
use super::probe::Readings;
use super::rows::{Reference, Row};
use super::run::Run;
use super::{c_api, mpi, shmem, tuning, ucx, ucx_build};
use crate::{crowd, workspace};

pub struct Runner<'a> {
    sh: &'a Shell,
    /// The versions of the peers in use.
    pub peer_versions: Vec<String>,
    ucx: Option<ucx::Installation>,
    launchers: Launchers,
    collectives: Collectives,
    best_settings: HashMap<Run, String>,
}

impl<'a> Runner<'a> {
    /// Builds all that `rows` need, so that no compiler runs during a measurement.
    pub fn build(sh: &'a Shell, rows: &[Row], ucx_prefix: Option<&Path>) -> Result<Self> {
        let runs = || rows.iter().flat_map(Row::runs);
        let programs = sh.create_dir(workspace::target_dir().join("peers"))?;
        let mut peer_versions = Vec::new();
        if runs().any(Run::needs_mpi) {
            peer_versions.push(mpi::build(sh, &programs)?);
        }
        let collectives = Collectives::build(sh, rows, &programs, &mut peer_versions)?;
        if runs().any(|run| matches!(run, Run::MpiShmem { .. })) {
            shmem::build_for_mpi(sh, &programs)?;
        }
        if runs().any(Run::needs_shmem) {
            shmem::build(sh, &programs)?;
        }
        if runs().any(|run| matches!(run, Run::FromC { .. })) {
            c_api::build(sh, &programs)?;
        }
        for run in runs() {
            if let Run::Waiting(program) = run {
                program.build(sh, &programs)?;
            }
        }
        let ucx = runs()
            .any(Run::needs_ucx)
            .then(|| ucx::build(sh, &programs, ucx_prefix))
            .transpose()?;
        if let Some(ucx) = &ucx {
            peer_versions.push(ucx.version.clone());
            if runs().any(Run::needs_ucx_build) {
                ucx_build::build(sh, ucx)?;
            }
        }
        crowd::build(sh)?;
        if runs().any(|run| matches!(run, Run::Pair(_))) {
            launchers::build_pair(sh)?;
        }
        let mut launchers = Launchers::default();
        runs().filter_map(Run::launcher).try_for_each(|launcher| launchers.set_up(sh, launcher))?;
        Ok(Self { sh, peer_versions, ucx, launchers, collectives, best_settings: HashMap::new() })
    }

    pub fn tune_peers(&mut self, rows: &[Row]) -> Result<()> {
        for row in rows {
            let Reference::Measured(peer, figure) = row.reference else {
                continue;
            };
            let candidates = match figure.run {
                Run::Ucx { case, bytes } => ucx::candidates(case, bytes),
                Run::UcxOverTcp { case, .. } => ucx::tcp_candidates(case),
                Run::BaselineOverTcp { .. } => ucx_build::path_candidates(),
                Run::MpiShmem { case } => shmem::mpi_candidates(case),
                _ => continue,
            };
            eprintln!("{}: trying {} settings of {peer}", row.name, candidates.len());
            let best = tuning::fastest(candidates, |settings| {
                Readings::take(&self.command(figure.run, settings)?)?.get(figure.name)
            })?;
            self.best_settings.insert(figure.run, best);
        }
        self.collectives.tune(self.sh)
    }

    pub fn best_settings(&self, row: &Row) -> Option<&str> {
        row.runs().find_map(|run| match run {
            Run::MpiCollectives { .. } => self.collectives.best_settings(row.ours.name),
            _ => self.best_settings.get(&run).map(String::as_str),
        })
    }

    pub fn measure(&self, run: Run) -> Result<Readings> {
        if let Run::MpiCollectives { kind } = run {
            return self.collectives.measure_mpi(self.sh, kind);
        }
        let settings = self.best_settings.get(&run).map_or("", String::as_str);
        let readings = Readings::take(&self.command(run, settings)?)?;
        if let Run::BenchOverTcp { transfers: "card", case, .. } = run {
            readings.ensure_card_hits(case)?;
        }
        Ok(readings)
    }

    fn ucx(&self) -> Result<&ucx::Installation> {
        self.ucx.as_ref().context("UCX was not set up")
    }

    fn bench_with_ucx(&self, transport: &str, case: &str, bytes: usize) -> Result<Cmd<'a>> {
        Ok(ucx_build::command(self.sh, self.ucx()?)
            .args(["bench", case, "--size", &bytes.to_string(), "--json"])
            .env("STANDPIPE_TRANSPORT", transport))
    }

    fn command(&self, run: Run, settings: &str) -> Result<Cmd<'a>> {
        let sh = self.sh;
        let release = workspace::target_dir().join("release");
        let programs = workspace::target_dir().join("peers");
        Ok(match run {
            Run::Bench { cases, bytes } => {
                let bytes = bytes.to_string();
                cmd!(sh, "{release}/standpipe bench {cases...} --size {bytes} --json")
            }
            Run::BenchWithRingBytes { cases, bytes, ring_bytes } => self
                .command(Run::Bench { cases, bytes }, settings)?
                .env("STANDPIPE_RING_BYTES", ring_bytes.to_string()),
            Run::BenchWithUcx { case, bytes } => self.bench_with_ucx("auto", case, bytes)?,
            Run::BenchOverTcp { transfers, case, bytes } => {
                self.bench_with_ucx("ucx", case, bytes)?.env("STANDPIPE_TRANSFERS", transfers)
            }
            Run::BaselineOverTcp { case, bytes } => {
                tuning::apply(self.bench_with_ucx("ucx", case, bytes)?, settings)
            }
            Run::BenchPins { case, regions } => {
                let regions = regions.to_string();
                cmd!(sh, "{release}/standpipe bench {case} --regions {regions} --json")
            }
            Run::FromC { case } => c_api::command(sh, &programs, case),
            Run::Crowd { mode, ranks } => crowd::command(sh, ranks as usize, mode),
            Run::Pair(launcher) => {
                self.launchers.command(sh, launcher, &release.join("examples/pair"))?
            }
            Run::PairWithUcx { has_far_rank } => self
                .launchers
                .with_far_rank(sh, &ucx_build::pair(), has_far_rank)?
                .env("LD_LIBRARY_PATH", self.ucx()?.prefix.join("lib")),
            Run::Ucx { case, bytes: size }
            | Run::UcxOverTcp { case, bytes: size }
            | Run::Ucs { case, size } => ucx::command(sh, &programs, case, size, settings),
            Run::Collectives { kind } => self.collectives.command(sh, kind),
            Run::MpiCollectives { .. } => bail!("MPI's collectives take more than one command"),
            Run::Waiting(program) => program.command(sh, &programs),
            Run::Shmem { case } => shmem::command(sh, &programs, case),
            Run::MpiShmem { case } => shmem::mpi_command(sh, &programs, case, settings),
            Run::MpiCrowd => mpi::crowd_command(sh, &programs),
        })
    }
}
