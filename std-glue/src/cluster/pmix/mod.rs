//! An all-gather over PMIx, which Open MPI's `mpirun` and `srun --mpi=pmix` serve.
//!
//! Launchers may ignore PMIx's own timeouts, so this module makes the calls that do not block, and
//! waits here. The calls that have no such form run on a thread.

mod client;

use std::ffi::{CStr, CString};
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

use self::client::{Client, Found, RANK_WILDCARD, SUCCESS};
use super::exchange::{Exchange, everyone};
use crate::{JobError, Result, ThreadBuilder};

const JOB_SIZE: &CStr = c"pmix.job.size";
/// How long the launcher has, after a fence that failed, to find what the ranks have published.
const STRAGGLER_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Pmix {
    client: Client,
    ranks: u32,
    /// Counts the all-gathers, as a key of an earlier round might be answered from a cache.
    round: usize,
}

impl Pmix {
    pub fn init(deadline: Instant) -> Result<Self> {
        let client = by_deadline("PMIx_Init", deadline, Client::connect)?;
        match answer(&client.get(RANK_WILDCARD, JOB_SIZE), deadline) {
            Some(Ok(Found::Number(ranks))) if client.rank() < ranks => {
                Ok(Self { client, ranks, round: 0 })
            }
            Some(Err(status)) => Err(client.error("PMIx_Get of the job's size", status)),
            Some(Ok(_)) => Err(JobError::Join("PMIx gives no valid size for the job".into())),
            None => Err(timed_out("PMIx_Get")),
        }
    }

    pub fn finalize(self) {
        self.client.finalize();
    }

    fn collect(&self, key: &CStr, deadline: Instant) -> Result<Vec<Vec<u8>>> {
        let asked = Vec::from_iter((0..self.ranks).map(|rank| self.client.get(rank, key)));
        let all = asked.iter().enumerate().map(|(rank, asked)| match answer(asked, deadline) {
            Some(Ok(Found::Bytes(bytes))) => Ok(Some(bytes)),
            Some(Ok(_)) => Err(JobError::Join(format!("PMIx does not give what rank {rank} put"))),
            Some(Err(_)) | None => Ok(None),
        });
        everyone(all.collect::<Result<_>>()?)
    }
}

impl Exchange for Pmix {
    fn place(&self) -> (usize, usize) {
        (self.client.rank() as usize, self.ranks as usize)
    }

    fn all_gather(&mut self, own: &[u8], deadline: Instant) -> Result<Vec<Vec<u8>>> {
        self.round += 1;
        let key = CString::new(format!("standpipe.{}", self.round)).expect("it has no NUL");
        let (client, own_key, own) = (self.client, key.clone(), own.to_vec());
        // A late rank still publishes, so that the others do not name it as missing.
        let published_by = deadline.max(Instant::now() + STRAGGLER_TIMEOUT);
        by_deadline("PMIx_Commit", published_by, move || client.publish(&own_key, &own))?;
        let failure = match answer(&self.client.fence(), deadline) {
            Some(SUCCESS) => {
                return self.collect(&key, deadline.max(Instant::now() + STRAGGLER_TIMEOUT));
            }
            Some(status) => self.client.error("PMIx_Fence", status),
            None => timed_out("PMIx_Fence"),
        };
        // An error that names the missing ranks is more useful than the fence's.
        self.collect(&key, Instant::now() + STRAGGLER_TIMEOUT).and(Err(failure))
    }
}

/// Makes a call that blocks until the launcher answers. Past the deadline its thread is left behind.
fn by_deadline<T: Send + 'static>(
    name: &str,
    deadline: Instant,
    call: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let (sender, outcome) = channel();
    let thread = ThreadBuilder::new("pmix").block_signals().spawn(move || _ = sender.send(call()));
    let thread = thread.map_err(JobError::system(format_args!("start a thread for {name}")))?;
    let outcome = answer(&outcome, deadline).ok_or_else(|| timed_out(name))?;
    let _ = thread.join();
    outcome
}

fn answer<T>(asked: &Receiver<T>, deadline: Instant) -> Option<T> {
    asked.recv_timeout(deadline.saturating_duration_since(Instant::now())).ok()
}

fn timed_out(call: &str) -> JobError {
    JobError::join_timed_out(format!("the launcher did not answer {call} in time"))
}
