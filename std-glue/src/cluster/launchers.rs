//! Tells from the environment which launcher has started this rank, and joins its job.
//!
//! Only a rank that has joined finalizes its connection. A rank that exits without finalizing makes
//! the launcher end the job, so the others do not wait for their deadline.

use std::env;
use std::os::fd::AsFd;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use rustix::net::sockopt::socket_type;

use super::Exchange;
use super::connection::LauncherConnection;
use super::mpi::Mpi;
use super::pmi::Pmi;
use super::pmix::Pmix;
use crate::settings::{launcher_number, wrong};
use crate::shm::{check_job_size, copy_inherited, replace_inherited};
use crate::{Config, Job, JobError, Result};

const PMI_FD: &str = "PMI_FD";
const PMI_RANK: &str = "PMI_RANK";
pub const PMI_SIZE: &str = "PMI_SIZE";
pub const OPEN_MPI_SIZE: &str = "OMPI_COMM_WORLD_SIZE";
pub const SLURM_SIZE: &str = "SLURM_STEP_NUM_TASKS";

enum Launcher {
    Pmi { descriptor: usize, rank: usize, ranks: usize },
    Pmix { ranks: Option<usize> },
}

impl Launcher {
    /// `mpirun` and `mpiexec` may run under `srun`, whose variables then describe their daemons.
    fn find() -> Result<Option<Self>> {
        let namespace = env::var("PMIX_NAMESPACE").ok().filter(|name| !name.is_empty());
        if let (Some(_), ranks @ Some(_)) = (&namespace, launcher_number(OPEN_MPI_SIZE)?) {
            return Ok(Some(Self::Pmix { ranks }));
        }
        if let Some(descriptor) = launcher_number(PMI_FD)? {
            let place = launcher_number(PMI_RANK)?.zip(launcher_number(PMI_SIZE)?);
            let (rank, ranks) = place.filter(|(rank, ranks)| rank < ranks).ok_or_else(|| {
                let problem = format!("it needs a {PMI_RANK} that is less than {PMI_SIZE}");
                wrong(PMI_FD, &descriptor.to_string())(problem)
            })?;
            return Ok(Some(Self::Pmi { descriptor, rank, ranks }));
        }
        let Some(namespace) = namespace else { return Ok(None) };
        let is_slurm = namespace.starts_with("slurm.pmix.");
        Ok(Some(Self::Pmix { ranks: if is_slurm { launcher_number(SLURM_SIZE)? } else { None } }))
    }
}

impl Config {
    /// Joins a job of a PMI-1 or PMIx launcher. Returns `None` without such a launcher, or if it
    /// has started one process: that may be a shell, whose programs would all share its connection.
    pub(crate) fn join_other_launcher(&self) -> Result<Option<Job>> {
        match Launcher::find()? {
            None | Some(Launcher::Pmi { ranks: 1, .. } | Launcher::Pmix { ranks: Some(1) }) => {
                Ok(None)
            }
            Some(Launcher::Pmi { descriptor, rank, ranks }) => {
                self.join_by_pmi(descriptor, rank, ranks).map(Some)
            }
            Some(Launcher::Pmix { ranks }) => self.join_by_pmix(ranks).map(Some),
        }
    }

    fn join_by_pmi(&self, descriptor: usize, rank: usize, ranks: usize) -> Result<Job> {
        check_job_size(ranks)?;
        claim_only_join()?;
        let (deadline, number) = (self.join_deadline(), descriptor.try_into().unwrap_or(-1));
        // The original descriptor stays open, or `mpiexec` would kill a rank that fails before it
        // said why.
        let socket = copy_inherited(number).ok().filter(|it| socket_type(it).is_ok());
        let socket = socket.ok_or_else(|| {
            let problem = "it is not an open socket: a wrapper may have closed it";
            wrong(PMI_FD, &descriptor.to_string())(problem.into())
        })?;
        let is_first_client = Mpi::find() != Mpi::Initialized;
        let open = if is_first_client { Pmi::init } else { Pmi::resume };
        let mut pmi = open(socket.into(), (rank, ranks), deadline)?;
        let (job, directory) = self.join_cluster(&mut pmi, deadline)?;
        let answers_init = is_first_client && env::var_os(SLURM_SIZE).is_some();
        (pmi.share(answers_init, directory))
            .and_then(|socket| replace_inherited(number, socket.as_fd()))
            .map_err(JobError::system("keep PMI_FD open for MPI"))?;
        Ok(job.connected_by(LauncherConnection::Pmi(pmi).keep()))
    }

    fn join_by_pmix(&self, stated: Option<usize>) -> Result<Job> {
        claim_only_join()?;
        let deadline = self.join_deadline();
        let mut pmix = Pmix::init(self.pmix_library.clone(), deadline)?;
        let (_, ranks) = pmix.place();
        // A library that finds no server may carry on as a job of one.
        if let Some(stated) = stated.filter(|&stated| stated != ranks) {
            let problem = format!("the launcher has started {stated} ranks, but PMIx has {ranks}");
            return Err(JobError::Join(problem));
        }
        check_job_size(ranks)?;
        LauncherConnection::finalize_early_at_exit();
        let (job, _) = self.join_cluster(&mut pmix, deadline)?;
        Ok(job.connected_by(LauncherConnection::Pmix(pmix.into()).keep()))
    }
}

/// Refuses a second join. The launcher's keys can be put once, and the connection may since have
/// been finalized.
fn claim_only_join() -> Result<()> {
    static IS_TAKEN: AtomicBool = AtomicBool::new(false);
    // Relaxed: the flag guards no other memory.
    if IS_TAKEN.swap(true, Relaxed) {
        return Err(JobError::Join("a rank can join only once".into()));
    }
    Ok(())
}
