//! An exchange over PMIx, which Open MPI's `mpirun` and `srun --mpi=pmix` serve.
//!
//! Launchers may ignore PMIx's own timeouts, so this module makes the calls that do not block, and
//! waits here. The calls that have no such form run on a thread.

mod client;

use std::ffi::{CStr, CString};
use std::path::PathBuf;
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::sync::{Arc, PoisonError, RwLock};
use std::time::{Duration, Instant};
use std::{env, thread};

use self::client::{Client, Found, RANK_WILDCARD, SUCCESS, Status};
use super::exchange::{Deadline, Exchange, Round, missing};
use crate::{JobError, Result, ThreadBuilder};

const JOB_SIZE: &CStr = c"pmix.job.size";
/// How long the launcher has, after a fence that failed, to find what the ranks have published.
const STRAGGLER_TIMEOUT: Duration = Duration::from_secs(1);
/// After such a fence a rank looks for this many of the ranks that follow it.
const MOST_SOUGHT: usize = 128;
/// Before this version, a server that has any key of a distant rank never asks for a later one.
const FETCHES_LATER_KEYS: u32 = 4;

pub struct Pmix {
    client: Client,
    /// Whether the library has yet to be finalized. Gets hold the lock while they start.
    is_open: Arc<RwLock<bool>>,
    ranks: usize,
    /// Whether fences have to bring what was published to every host.
    collects: bool,
    /// Counts the rounds, as a key of an earlier round might be answered from a cache.
    round: usize,
}

impl Pmix {
    pub fn init(library: PathBuf, deadline: Instant) -> Result<Self> {
        let client = by_deadline("PMIx_Init", deadline, move || Client::connect(&library))?;
        let ranks = match answer(&client.get(RANK_WILDCARD, JOB_SIZE), &deadline) {
            Some(Ok(Found::Number(ranks))) if client.rank() < ranks => ranks as usize,
            Some(Err(status)) => return Err(client.error("PMIx_Get of the job's size", status)),
            Some(Ok(_)) => {
                return Err(JobError::Join("PMIx gives no valid size for the job".into()));
            }
            None => return Err(timed_out("PMIx_Get")),
        };
        // The server states its own version, which need not be the library's.
        let versions = [client.version(), env::var("PMIX_VERSION").unwrap_or_default()];
        let collects = versions.iter().any(|it| major_version(it) < Some(FETCHES_LATER_KEYS));
        Ok(Self { client, is_open: Arc::new(RwLock::new(true)), ranks, collects, round: 0 })
    }

    pub fn finalize(self) {
        *self.is_open.write().unwrap_or_else(PoisonError::into_inner) = false;
        self.client.finalize();
    }

    /// The error that names the next ranks that have not published, if there are any.
    fn find_missing(&self, key: &Key) -> Option<JobError> {
        let (rank, ranks) = self.place();
        let mut sought = Vec::from_iter((1..ranks).take(MOST_SOUGHT).map(|it| (rank + it) % ranks));
        sought.sort_unstable();
        let (asked, deadline) = (key.ask(&sought).ok()?, Instant::now() + STRAGGLER_TIMEOUT);
        let is_absent = |asked| !matches!(answer(asked, &deadline), Some(Ok(_)));
        let absent = sought.into_iter().zip(&asked).filter(|it| is_absent(it.1));
        let absent = Vec::from_iter(absent.map(|it| it.0));
        if absent.is_empty() && ranks - 1 > MOST_SOUGHT {
            // The launcher ends the job at the first exit, which should be of a rank that knows more.
            thread::sleep(2 * STRAGGLER_TIMEOUT);
        }
        (!absent.is_empty()).then(|| missing(absent))
    }
}

impl Exchange for Pmix {
    fn place(&self) -> (usize, usize) {
        (self.client.rank() as usize, self.ranks)
    }

    fn publish(&mut self, own: &[u8], stride: usize, deadline: Instant) -> Result<Arc<dyn Round>> {
        self.round += 1;
        let name = CString::new(format!("standpipe.{}", self.round)).expect("it has no NUL");
        if self.place().0.is_multiple_of(stride) {
            let (client, name, own) = (self.client, name.clone(), own.to_vec());
            // A late rank still publishes, so that the others do not name it as missing.
            let published_by = deadline.max(Instant::now() + STRAGGLER_TIMEOUT);
            by_deadline("PMIx_Commit", published_by, move || client.publish(&name, &own))?;
        }
        let key = Key { client: self.client, is_open: self.is_open.clone(), name };
        let failure = match answer(&self.client.fence(self.collects), &deadline) {
            Some(SUCCESS) => return Ok(Arc::new(key)),
            Some(status) => self.client.error("PMIx_Fence", status),
            None => timed_out("PMIx_Fence"),
        };
        // An error that names the missing ranks is more useful than the fence's.
        Err((stride == 1).then(|| self.find_missing(&key)).flatten().unwrap_or(failure))
    }
}

/// The key of one round.
struct Key {
    client: Client,
    is_open: Arc<RwLock<bool>>,
    name: CString,
}

impl Key {
    fn ask(&self, ranks: &[usize]) -> Result<Vec<Receiver<Result<Found, Status>>>> {
        let is_open = self.is_open.read().unwrap_or_else(PoisonError::into_inner);
        if !*is_open {
            return Err(JobError::Join("this rank has left its launcher".into()));
        }
        Ok(ranks.iter().map(|&rank| self.client.get(rank as u32, &self.name)).collect())
    }
}

impl Round for Key {
    fn read(&self, ranks: &[usize], deadline: &dyn Deadline) -> Result<Vec<Option<Vec<u8>>>> {
        let read = |(rank, asked)| match answer(&asked, deadline) {
            Some(Ok(Found::Bytes(bytes))) => Ok(Some(bytes)),
            Some(Ok(_)) => Err(JobError::Join(format!("PMIx does not give what rank {rank} put"))),
            Some(Err(status)) => {
                Err(self.client.error(&format!("PMIx_Get from rank {rank}"), status))
            }
            None => Err(timed_out(&format!("PMIx_Get from rank {rank}"))),
        };
        ranks.iter().zip(self.ask(ranks)?).map(read).collect()
    }
}

/// The first number in a text such as `OpenPMIx 4.2.2`.
fn major_version(text: &str) -> Option<u32> {
    text.split(|it: char| !it.is_ascii_digit()).find(|it| !it.is_empty())?.parse().ok()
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
    let outcome = answer(&outcome, &deadline).ok_or_else(|| timed_out(name))?;
    let _ = thread.join();
    outcome
}

fn answer<T>(asked: &Receiver<T>, deadline: &dyn Deadline) -> Option<T> {
    while let Some(wait) = deadline.next_wait() {
        match asked.recv_timeout(wait) {
            Err(RecvTimeoutError::Timeout) => {}
            outcome => return outcome.ok(),
        }
    }
    asked.try_recv().ok()
}

fn timed_out(call: &str) -> JobError {
    JobError::join_timed_out(format!("the launcher did not answer {call} in time"))
}
