//! Jobs that another launcher has started, perhaps on several hosts.
//!
//! Start-up is two all-gathers. After the first, the ranks of each host share one file, which the
//! first of them hands out. The second carries UCX's addresses, or the reason why a rank gave up.

mod connection;
mod exchange;
mod gathered;
mod handshake;
mod launchers;
mod linking;
mod mpi;
mod offer;
mod pmi;
mod pmix;

use std::collections::HashMap;
use std::io::ErrorKind;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, thread};

use standpipe_core::Transport;

pub use self::connection::LauncherGuard;
pub use self::exchange::{Exchange, missing};
use self::handshake::Handshake;
pub use self::launchers::{OPEN_MPI_SIZE, PMI_SIZE, SLURM_SIZE};
pub use self::offer::Offer;
pub use self::pmi::Pmi;
use crate::shm::{
    Control, LinuxPlatform, LocalRanks, RankKind, check_same_user, receive_file, send_file,
    share_of,
};
use crate::{Config, Job, JobError, Result};

const RETRY: Duration = Duration::from_millis(1);

impl Config {
    /// Joins the job that `exchange` belongs to.
    fn join_cluster(&self, exchange: &mut dyn Exchange, deadline: Instant) -> Result<Job> {
        let ((rank, ranks), own) = (exchange.place(), Handshake::own(self)?);
        let listener = address(&own).and_then(|at| UnixListener::bind_addr(&at));
        let listener = listener.map_err(JobError::system("listen for the ranks of this host"))?;
        let all = exchange.all_gather(&own.to_bytes(), deadline)?;
        let all = all.iter().enumerate().map(|(rank, bytes)| own.read(rank, bytes));
        let all: Vec<Handshake> = all.collect::<Result<_>>()?;
        if all.len() != ranks || all.get(rank).is_none_or(|it| it.to_bytes() != own.to_bytes()) {
            return Err(JobError::Join(format!(
                "this is not rank {rank} of {ranks} in the all-gather"
            )));
        }
        let is_remote = Vec::from_iter(all.iter().map(|other| other.host != own.host));
        if let Some(remote) = is_remote.iter().position(|&is_remote| is_remote) {
            self.check_can_reach_other_host(remote)?;
        }
        let local = Vec::from_iter((0..ranks).filter(|&rank| !is_remote[rank]));
        let control = match local[0] {
            first if first == rank => create(&all, &local, listener, deadline),
            first => fetch(&all[first], first, ranks, deadline),
        };
        let platform = control.and_then(|control| {
            LinuxPlatform::join(Arc::new(control), rank, self, RankKind::UnderOtherLauncher)
        });
        let mut host_leaders = HashMap::new();
        let host_leaders =
            all.iter().enumerate().map(|(rank, it)| *host_leaders.entry(&it.host).or_insert(rank));
        self.link_up(
            platform.map(|it| it.with_host_leaders(host_leaders.collect())),
            exchange,
            deadline,
        )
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

fn address(first: &Handshake) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("standpipe-{:016x}", first.header.socket))
}

/// Makes this host's file, and hands it to the host's other ranks.
fn create(
    all: &[Handshake],
    local: &[usize],
    listener: UnixListener,
    deadline: Instant,
) -> Result<Control> {
    let mut hosts = Vec::from_iter(all.iter().map(|it| (&it.host, it.header.memory)));
    hosts.sort_unstable();
    let shares =
        hosts.chunk_by(|one, other| one.0 == other.0).map(|it| share_of(it[0].1, it.len()));
    let ranks = LocalRanks::new(local.iter().map(|&it| it as u32)).expect("it has this rank");
    let control = Control::create_part(all.len(), ranks, shares.min().unwrap_or(0))?;
    listener.set_nonblocking(true)?;
    let mut waiting = local.len() - 1;
    // Ranks that never come are named by the next all-gather.
    while waiting != 0 && Instant::now() < deadline {
        match listener.accept() {
            Ok((socket, _)) => {
                waiting -= usize::from(
                    check_same_user(&socket).and_then(|()| send_file(&socket, &control)).is_ok(),
                );
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => thread::sleep(RETRY),
            Err(error) => return Err(JobError::system("meet the ranks of this host")(error)),
        }
    }
    Ok(control)
}

fn fetch(first: &Handshake, rank: usize, ranks: usize, deadline: Instant) -> Result<Control> {
    let file = address(first).and_then(|at| {
        let socket = UnixStream::connect_addr(&at)?;
        check_same_user(&socket)?;
        socket.set_read_timeout(Some(
            deadline.saturating_duration_since(Instant::now()).max(RETRY),
        ))?;
        receive_file(&socket)
    });
    Control::open(
        file.map_err(JobError::system(format_args!("get this host's memory from rank {rank}")))?,
        ranks,
    )
}
