//! The ranks' offers, each fetched from the launcher when a rank of this host first needs it.

use std::cell::{Cell, OnceCell};
use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use standpipe_core::Life;

use super::Offer;
use super::exchange::{Deadline, Round};
use super::reduction::{garbled, unseal};
use crate::reports::say;
use crate::shm::Control;
use crate::{JobError, Result};

/// What is left of a fetch once the job or either rank has ended. An abort waits a little longer
/// than this for a worker that is fetching.
const LAST_WAIT: Duration = Duration::from_millis(300);
/// How often a fetch looks for such an end.
const LOOK_INTERVAL: Duration = Duration::from_millis(50);
/// The most that counts between two looks. A job that has been suspended has not waited that long.
const LONGEST_GAP: Duration = Duration::from_secs(1);

pub struct Directory {
    /// The host's file keeps the offers that any of its ranks has fetched.
    control: Arc<Control>,
    /// The offers for which that has no room.
    overflow: Mutex<HashMap<usize, Vec<u8>>>,
    /// Where the offers were published, until all have been fetched.
    round: Mutex<Option<Arc<dyn Round>>>,
    rank: usize,
    timeout: Duration,
}

fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Directory {
    pub fn new(
        control: Arc<Control>,
        rank: usize,
        round: Arc<dyn Round>,
        timeout: Duration,
    ) -> Self {
        Self { control, overflow: Mutex::default(), round: Mutex::new(Some(round)), rank, timeout }
    }

    /// A rank's offer. The call waits for the launcher if it has to, for at most the timeout.
    pub fn offer(&self, rank: usize) -> Result<Offer> {
        let value = match self.kept(rank)? {
            Some(value) => value,
            // `fetch_all` may have ended meanwhile, and the launcher's connection with it.
            None => self.fetch(rank).or_else(|error| self.kept(rank)?.ok_or(error))?,
        };
        Offer::read(unseal(rank, &value)?).ok_or_else(|| garbled(rank))
    }

    /// The address of an endpoint's worker. A failure is explained on standard error, unless its
    /// cause is an end that the program hears of anyway.
    #[cfg_attr(not(feature = "ucx"), expect(dead_code, reason = "only UCX has addresses"))]
    pub fn address(&self, endpoint: usize) -> Option<Vec<u8>> {
        let (context, rank) = (endpoint / self.control.ranks(), endpoint % self.control.ranks());
        let offer = self.offer(rank);
        let address =
            offer.and_then(|it| it.addresses.into_iter().nth(context).ok_or_else(|| garbled(rank)));
        address.inspect_err(|error| self.explain(rank, error)).ok()
    }

    /// Fetches every offer that this host lacks, as the launcher is about to be out of reach.
    pub fn fetch_all(&self) {
        let (ranks, host) = (self.control.ranks(), self.control.local());
        // The host's ranks start far apart, so that they share the work.
        let start = host.index_of(self.rank).unwrap_or(0) * (ranks / host.count());
        let lacking = (start..ranks).chain(0..start).filter(|&rank| !self.is_kept(rank));
        for rank in lacking.take_while(|_| !self.has_ended(self.rank)) {
            // A launcher that fails for a living rank would make each of the others wait as long.
            if let Err(error) = self.fetch(rank)
                && !self.has_ended(rank)
            {
                self.explain(rank, &error);
                break;
            }
        }
        *lock(&self.round) = None;
    }

    fn is_kept(&self, rank: usize) -> bool {
        self.control.has_startup_data(rank) || lock(&self.overflow).contains_key(&rank)
    }

    fn kept(&self, rank: usize) -> Result<Option<Vec<u8>>> {
        Ok(self.control.startup_data(rank)?.or_else(|| lock(&self.overflow).get(&rank).cloned()))
    }

    fn fetch(&self, rank: usize) -> Result<Vec<u8>> {
        let round = lock(&self.round).clone();
        let round = round.ok_or_else(|| JobError::Join("the launcher is out of reach".into()))?;
        let value = round.read_one(rank, &Fetch::new(self, rank, Instant::now()))?;
        if self.control.keep_startup_data(rank, &value).is_err() {
            lock(&self.overflow).insert(rank, value.clone());
        }
        Ok(value)
    }

    /// Whether the job, this rank or the other one has ended.
    fn has_ended(&self, rank: usize) -> bool {
        self.control.aborted().is_some()
            || [self.rank, rank].iter().any(|&it| self.control.life(it) != Life::Alive)
    }

    fn explain(&self, rank: usize, error: &JobError) {
        if !self.has_ended(rank) {
            let (own, reason) = (self.rank, error.reason());
            say(None, format_args!("rank {own} cannot get the address of rank {rank}: {reason}"));
        }
    }
}

struct Fetch<'a> {
    directory: &'a Directory,
    rank: usize,
    last_look: Cell<Instant>,
    waited: Cell<Duration>,
    /// When the fetch first saw an end.
    ended: OnceCell<Instant>,
}

impl<'a> Fetch<'a> {
    fn new(directory: &'a Directory, rank: usize, start: Instant) -> Self {
        let (waited, ended) = Default::default();
        Self { directory, rank, last_look: start.into(), waited, ended }
    }
}

impl Deadline for Fetch<'_> {
    fn next_wait(&self) -> Option<Duration> {
        let now = Instant::now();
        self.waited.set(self.waited.get() + LONGEST_GAP.min(now - self.last_look.replace(now)));
        let mut left = self.directory.timeout.checked_sub(self.waited.get())?;
        if self.directory.has_ended(self.rank) {
            left = left.min(LAST_WAIT.checked_sub(self.ended.get_or_init(Instant::now).elapsed())?);
        }
        Some(left.min(LOOK_INTERVAL))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicUsize;
    use std::sync::atomic::Ordering::Relaxed;
    use std::thread;

    use super::*;
    use crate::shm::LocalRanks;

    /// Has this many bytes for each rank, or with none never answers.
    struct Launcher(usize, AtomicUsize);

    impl Round for Launcher {
        fn read(&self, ranks: &[usize], deadline: &dyn Deadline) -> Result<Vec<Option<Vec<u8>>>> {
            self.1.fetch_add(ranks.len(), Relaxed);
            if self.0 == 0 {
                loop {
                    thread::sleep(
                        deadline.next_wait().ok_or_else(|| JobError::Join("late".into()))?,
                    );
                }
            }
            Ok(ranks.iter().map(|&rank| Some(vec![rank as u8; self.0])).collect())
        }
    }

    fn host(bytes: usize, timeout: Duration) -> ([Directory; 2], Arc<Launcher>) {
        let control = Arc::new(Control::create_part(50, LocalRanks::all(2), 0).unwrap());
        let launcher = Arc::new(Launcher(bytes, 0.into()));
        (
            [0, 1].map(|rank| Directory::new(control.clone(), rank, launcher.clone(), timeout)),
            launcher,
        )
    }

    #[test]
    fn a_host_fetches_each_offer_once_and_loses_none_when_its_file_is_full() {
        for (bytes, reads) in [(300, 50..=50), (20_000, 51..=99)] {
            let (ranks, launcher) = host(bytes, Duration::MAX);
            ranks.iter().for_each(Directory::fetch_all);
            assert!(reads.contains(&launcher.1.load(Relaxed)));
            for (directory, rank) in ranks.iter().flat_map(|it| (0..50).map(move |rank| (it, rank)))
            {
                assert_eq!(directory.kept(rank).unwrap(), Some(vec![rank as u8; bytes]));
            }
        }
    }

    #[test]
    fn a_fetch_outlasts_a_suspension() {
        let ([directory, _], _) = host(0, Duration::from_secs(5));
        let fetch = Fetch::new(&directory, 9, Instant::now() - Duration::from_secs(10));
        assert_eq!(fetch.next_wait(), Some(LOOK_INTERVAL));
    }

    #[test]
    fn a_fetch_ends_with_its_timeout_or_with_the_job_or_either_rank() {
        assert!(host(0, Duration::from_millis(10)).0[0].offer(9).is_err());
        let ends: [fn(&Control); 3] =
            [|it| it.rank_ended(9), |it| it.leave(0, Life::Finished), |it| _ = it.abort(1, 3)];
        thread::scope(|scope| {
            for end in ends {
                let ([own, neighbour], launcher) = host(0, Duration::MAX);
                scope.spawn(move || assert!(own.offer(9).is_err()));
                while launcher.1.load(Relaxed) == 0 {
                    thread::yield_now();
                }
                end(&neighbour.control);
            }
        });
    }
}
