//! The example `pair` under each launcher, with its ranks bound to cores as users bind them.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Cmd, Shell, cmd};

use super::ucx::LOOPBACK;
use crate::conda::MPICH;
use crate::launchers::with_only_loopback;
use crate::{debian, slurm, workspace};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Launcher {
    Ours,
    OpenMpi,
    Mpich,
    Slurm,
}

/// The launchers that have been set up.
#[derive(Default)]
pub struct Launchers {
    hydra: Option<PathBuf>,
    slurm: Option<slurm::Cluster>,
}

pub fn build_pair(sh: &Shell) -> Result<()> {
    Ok(cmd!(sh, "cargo build --release -p standpipe --bins --example pair").run()?)
}

impl Launchers {
    pub fn set_up(&mut self, sh: &Shell, launcher: Launcher) -> Result<()> {
        match launcher {
            Launcher::OpenMpi => debian::install(sh, &["openmpi-bin", "iproute2"])?,
            Launcher::Mpich if self.hydra.is_none() => {
                self.hydra = Some(MPICH.install(sh)?.join("bin/mpiexec.hydra"));
            }
            Launcher::Slurm if self.slurm.is_none() => {
                self.slurm = Some(slurm::Cluster::start(sh)?)
            }
            _ => {}
        }
        Ok(())
    }

    /// Starts two ranks of `program`.
    pub fn command<'a>(
        &self,
        sh: &'a Shell,
        launcher: Launcher,
        program: &Path,
    ) -> Result<Cmd<'a>> {
        let apart = |launcher: &Path, options: &str| {
            let words = with_only_loopback();
            cmd!(sh, "unshare {words...} {launcher}").args(options.split(' '))
        };
        let command = match launcher {
            Launcher::Ours => sh.cmd(workspace::target_dir().join("release/standpipe")).arg("run"),
            Launcher::OpenMpi => apart(
                "mpirun.openmpi".as_ref(),
                "--allow-run-as-root --host localhost:2 --mca oob_tcp_if_include lo",
            ),
            Launcher::Mpich => apart(
                self.hydra.as_ref().context("MPICH was not set up")?,
                "-launcher fork -hosts 127.0.0.1 -iface lo -bind-to core",
            ),
            Launcher::Slurm => {
                let slurm = self.slurm.as_ref().context("Slurm was not set up")?;
                slurm.srun(sh).args(["--mpi=pmix", "--cpu-bind=cores"])
            }
        };
        Ok(command.args(["-n", "2"]).arg(program).quiet())
    }

    /// The same under MPICH, perhaps with a third rank. That one has process ids of its own, which
    /// makes it another host's.
    pub fn with_far_rank<'a>(
        &self,
        sh: &'a Shell,
        program: &Path,
        has_far: bool,
    ) -> Result<Cmd<'a>> {
        let near = self.command(sh, Launcher::Mpich, program)?.envs(LOOPBACK);
        let far = ": -n 1 unshare --pid --fork --mount-proc".split(' ');
        Ok(if has_far { near.args(far).arg(program) } else { near })
    }
}
