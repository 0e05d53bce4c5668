//! Ranks that are processes: under a launcher, alone, or started by the program itself.

use std::sync::Arc;
use std::{env, process};

use crate::cluster::{OPEN_MPI_SIZE, PMI_SIZE, SLURM_SIZE};
use crate::launch::{Bind, Launch};
use crate::settings::{JOB_FD, RANK, SIZE, launcher_number, wrong};
use crate::shm::{Control, LinuxPlatform, RankKind, claim_inherited};
use crate::{Config, Job, JobError, Result};

/// The variables in which launchers give the number of ranks.
const SIZES: [&str; 5] = [SIZE, OPEN_MPI_SIZE, PMI_SIZE, SLURM_SIZE, "FLUX_JOB_SIZE"];
/// The variables in which launchers give a rank's number. Some launchers set nothing else.
const RANKS: [&str; 7] = [
    RANK,
    "OMPI_COMM_WORLD_RANK",
    "PMI_RANK",
    "PMIX_RANK",
    "FLUX_TASK_RANK",
    "PALS_RANKID",
    "ALPS_APP_PE",
];
/// All that `mpiexec -pmi-port` says of its job.
const PMI_PORT: &str = "PMI_PORT";

impl Config {
    /// Joins the job that a launcher started, or makes a job of one.
    ///
    /// Under `standpipe run` the call waits for nobody. Under a launcher that speaks PMI-1 or PMIx
    /// it waits for all ranks, up to [`Config::join_timeout`]. MPI may start and end before or
    /// after it.
    pub fn init(&self) -> Result<Job> {
        match self.join_launched()? {
            Some(job) => Ok(job),
            None => self.enter(LinuxPlatform::join(
                Arc::new(Control::create(1)?),
                0,
                self,
                RankKind::Process,
            )?),
        }
    }

    /// Runs this program again, with the same arguments, as `ranks` processes, and returns in each.
    ///
    /// The calling process becomes their launcher, and exits with the job's status, so call this
    /// first in `main`. Under `standpipe run`, or as one of several ranks of another launcher, it
    /// joins that job instead, whatever its size.
    pub fn spawn(&self, ranks: usize) -> Result<Job> {
        if let Some(job) = self.join_launched()? {
            return Ok(job);
        }
        if ranks == 1 {
            return self.init();
        }
        let program = env::current_exe().map_err(JobError::system("find this program"))?.into();
        let args = env::args_os().skip(1).collect();
        let launch = Launch { program, args, ranks, bind: Bind::Share, keep_going: false };
        let status = launch.supervise(&Control::create(ranks)?);
        process::exit(status.map_err(std::io::Error::other)?.into())
    }

    fn join_launched(&self) -> Result<Option<Job>> {
        self.note_start();
        let [rank, ranks, descriptor] = [RANK, SIZE, JOB_FD].map(launcher_number);
        let (rank, ranks, Some(descriptor)) = (rank?, ranks?, descriptor?) else {
            let job = self.join_other_launcher()?;
            return if job.is_some() {
                Ok(job)
            } else {
                refuse_unreachable_launchers().map(|()| None)
            };
        };
        let text = descriptor.to_string();
        let refuse = |problem: String| wrong(JOB_FD, &text)(problem);
        let Some((rank, ranks)) = rank.zip(ranks) else {
            return Err(refuse(format!("it is set without {RANK} and {SIZE}")));
        };
        let platform = claim_inherited(descriptor.try_into().unwrap_or(-1), |file| {
            let file =
                file.map_err(|_| refuse("it is not open: a rank can join only once".into()))?;
            let control = Control::open(file, ranks).map_err(|error| match error {
                JobError::Join(problem) => refuse(problem),
                error => error,
            })?;
            LinuxPlatform::join(Arc::new(control), rank, self, RankKind::Process)
        })?;
        self.enter(platform).map(Some)
    }
}

/// Running as N jobs of one would give wrong answers in silence.
fn refuse_unreachable_launchers() -> Result<()> {
    if let Some(port) = env::var_os(PMI_PORT).filter(|port| !port.is_empty()) {
        let problem = "PMI is spoken only on PMI_FD: start the job without `-pmi-port`";
        return Err(wrong(PMI_PORT, &port.to_string_lossy())(problem.into()));
    }
    let (sizes, ranks) = (SIZES.map(|name| (name, 1)), RANKS.map(|name| (name, 0)));
    for (name, harmless) in sizes.into_iter().chain(ranks) {
        if let Some(value) = launcher_number(name)?.filter(|&value| value != harmless) {
            let problem = "this looks like one of several ranks, but there is no way to reach the \
                           others: use `standpipe run`, `mpirun`, `mpiexec`, or `srun` with \
                           `--mpi=pmix` or `--mpi=pmi2`";
            return Err(wrong(name, &value.to_string())(problem.into()));
        }
    }
    Ok(())
}
