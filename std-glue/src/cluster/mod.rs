//! Jobs that another launcher has started, perhaps on several hosts.
//!
//! Start-up is two all-gathers. After the first, the ranks of each host share one file, which the
//! first of them hands out. The second carries UCX's addresses, or the reason why a rank gave up.

mod connection;
mod exchange;
mod gathered;
mod greeting;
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

pub use self::connection::KeptConnection;
pub use self::exchange::{Exchange, missing};
use self::greeting::Greeting;
pub use self::launchers::{OPEN_MPI_SIZE, PMI_SIZE, SLURM_SIZE};
pub use self::offer::Offer;
pub use self::pmi::Pmi;
use crate::shm::{Control, Host, Kind, admit_user, receive_file, send_file, share_of};
use crate::{Config, Job, JobError, Result};

const RETRY: Duration = Duration::from_millis(1);

impl Config {
    /// Joins the job that `exchange` belongs to.
    fn join_cluster(&self, exchange: &mut dyn Exchange, deadline: Instant) -> Result<Job> {
        let ((rank, ranks), own) = (exchange.place(), Greeting::own(self)?);
        let listener = address(&own).and_then(|at| UnixListener::bind_addr(&at));
        let listener = listener.map_err(JobError::system("listen for the ranks of this host"))?;
        let all = exchange.all_gather(&own.to_bytes(), deadline)?;
        let all = all.iter().enumerate().map(|(rank, bytes)| own.read(rank, bytes));
        let all: Vec<Greeting> = all.collect::<Result<_>>()?;
        if all.len() != ranks || all.get(rank).is_none_or(|it| it.to_bytes() != own.to_bytes()) {
            return Err(JobError::Join(format!(
                "this is not rank {rank} of {ranks} in the all-gather"
            )));
        }
        let is_far = Vec::from_iter(all.iter().map(|other| other.host != own.host));
        if let Some(far) = is_far.iter().position(|&is_far| is_far) {
            self.admit_other_host(far)?;
        }
        let near = Vec::from_iter((0..ranks).filter(|&rank| !is_far[rank]));
        let host = match near[0] {
            first if first == rank => create(&all, near.len(), listener, deadline),
            first => fetch(&all[first], first, ranks, deadline),
        };
        let host =
            host.and_then(|control| Host::join(Arc::new(control), rank, self, Kind::Watchful));
        let mut firsts = HashMap::new();
        let firsts =
            all.iter().enumerate().map(|(rank, it)| *firsts.entry(&it.host).or_insert(rank));
        self.link_up(
            host.map(|host| host.among_hosts(firsts.collect())),
            is_far,
            exchange,
            deadline,
        )
    }

    fn admit_other_host(&self, rank: usize) -> Result<()> {
        let obstacle = match self.transport {
            Some(Transport::Rings) => "STANDPIPE_TRANSPORT is shm",
            _ if !cfg!(feature = "ucx") => "this program was built without the feature `ucx`",
            _ => return Ok(()),
        };
        Err(JobError::Join(format!("rank {rank} is on another host, but {obstacle}")))
    }
}

fn address(first: &Greeting) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("standpipe-{:016x}", first.facts.socket))
}

/// Makes this host's file, and hands it to the host's other ranks.
fn create(
    all: &[Greeting],
    near: usize,
    listener: UnixListener,
    deadline: Instant,
) -> Result<Control> {
    let mut hosts = Vec::from_iter(all.iter().map(|it| (&it.host, it.facts.memory)));
    hosts.sort_unstable();
    let shares =
        hosts.chunk_by(|one, other| one.0 == other.0).map(|it| share_of(it[0].1, it.len()));
    let control = Control::create_part(all.len(), near, shares.min().unwrap_or(0))?;
    listener.set_nonblocking(true)?;
    let mut waiting = near - 1;
    // Those that never come are named by the next all-gather.
    while waiting != 0 && Instant::now() < deadline {
        match listener.accept() {
            Ok((socket, _)) => {
                waiting -= usize::from(
                    admit_user(&socket).and_then(|()| send_file(&socket, &control)).is_ok(),
                );
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => thread::sleep(RETRY),
            Err(error) => return Err(JobError::system("meet the ranks of this host")(error)),
        }
    }
    Ok(control)
}

fn fetch(first: &Greeting, rank: usize, ranks: usize, deadline: Instant) -> Result<Control> {
    let file = address(first).and_then(|at| {
        let socket = UnixStream::connect_addr(&at)?;
        admit_user(&socket)?;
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
