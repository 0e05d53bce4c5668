//! Jobs that another launcher has started, perhaps on several hosts.
//!
//! Start-up is two reductions. After the census, the ranks of each host share one file, which the
//! first of them hands out. In the second each rank publishes UCX's addresses, or why it gave up.

mod census;
mod connection;
mod directory;
mod exchange;
mod gathered;
mod host_file;
mod launchers;
mod linking;
mod mpi;
mod offer;
mod pmi;
mod pmix;
mod reduction;

use std::sync::{Arc, Weak};
use std::time::Instant;

use standpipe_core::Transport;

use self::census::Greeting;
pub use self::connection::LauncherGuard;
use self::directory::Directory;
pub use self::exchange::{Deadline, Exchange, Round, missing};
pub use self::launchers::{OPEN_MPI_SIZE, PMI_SIZE, SLURM_SIZE};
pub use self::offer::Offer;
pub use self::pmi::Pmi;
use crate::shm::{Control, LinuxPlatform, RankKind};
use crate::{Config, Job, JobError, Result};

impl Config {
    /// Joins the job that `exchange` belongs to. A job with links keeps a directory, which goes on
    /// reading from the exchange.
    fn join_cluster(
        &self,
        exchange: &mut dyn Exchange,
        deadline: Instant,
    ) -> Result<(Job, Weak<Directory>)> {
        let ((rank, ranks), own) = (exchange.place(), Greeting::own(self)?);
        let listener = host_file::listen(own.socket())?;
        let census = own.exchange(exchange, deadline)?;
        let host = census.hosts.host_of(rank);
        if let Some(remote) = census.hosts.leader(usize::from(host == 0)) {
            self.check_can_reach_other_host(remote)?;
        }
        let local = census.hosts.ranks_on(host).expect("the host has this rank");
        let control = match local.rank_at(0) {
            leader if leader == rank => Control::create_part(ranks, local, census.default_segment)
                .and_then(|control| {
                    host_file::hand_out(&control, &listener, deadline).map(|()| control)
                }),
            leader => (census.socket_of(leader, deadline))
                .and_then(|socket| host_file::fetch(socket, leader, ranks, deadline)),
        };
        // If the leader has failed, this ends the others' wait.
        drop(listener);
        let platform = control.and_then(|control| {
            LinuxPlatform::join(Arc::new(control), rank, self, RankKind::UnderOtherLauncher)
        });
        let hosts = census.into_hosts();
        self.link_up(platform.map(|it| it.with_hosts(hosts)), exchange, deadline)
    }

    fn check_can_reach_other_host(&self, rank: usize) -> Result<()> {
        let obstacle = match self.transport {
            Some(Transport::Rings) => "STANDPIPE_TRANSPORT is shm",
            _ if !cfg!(feature = "ucx") => "this program was built without the feature `ucx`",
            _ => return Ok(()),
        };
        Err(JobError::Join(format!("rank {rank} is on another host, but {obstacle}")))
    }
}
