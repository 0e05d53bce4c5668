//! What a job needs of whoever started it: a place where ranks publish bytes for each other.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::{JobError, Result};

/// A rank's connection to its launcher.
pub trait Exchange {
    /// This rank, and the ranks in the job.
    fn place(&self) -> (usize, usize);

    /// Publishes `own` if this rank is a multiple of `stride`, and waits until all ranks have made
    /// the call. Every rank makes it equally often, with the same stride.
    ///
    /// Past the deadline the call fails, with `missing` if the absent ranks are known.
    fn publish(&mut self, own: &[u8], stride: usize, deadline: Instant) -> Result<Arc<dyn Round>>;

    /// Whether `publish` brings all bytes to each rank, so that reading them asks nobody.
    fn delivers_everything(&self) -> bool {
        false
    }
}

/// What the ranks published in one call of [`Exchange::publish`]. Any thread may read it.
pub trait Round: Send + Sync {
    /// The bytes of each of these ranks, or `None` for one that published nothing.
    fn read(&self, ranks: &[usize], deadline: &dyn Deadline) -> Result<Vec<Option<Vec<u8>>>>;

    /// The bytes of one rank, which has to have published some.
    fn read_one(&self, rank: usize, deadline: &dyn Deadline) -> Result<Vec<u8>> {
        self.read(&[rank], deadline)?.pop().flatten().ok_or_else(|| unpublished(rank))
    }
}

/// The end of a wait, which may come nearer while the wait lasts.
pub trait Deadline {
    /// How long to wait before asking again, or `None` once the time is up.
    fn next_wait(&self) -> Option<Duration>;
}

impl Deadline for Instant {
    fn next_wait(&self) -> Option<Duration> {
        self.checked_duration_since(Instant::now()).filter(|left| !left.is_zero())
    }
}

/// The error for a rank that has passed a barrier, and whose bytes are not to be had.
pub fn unpublished(rank: usize) -> JobError {
    JobError::Join(format!("the launcher does not have what rank {rank} published"))
}

/// The error for ranks that have not arrived in time.
pub fn missing(ranks: impl IntoIterator<Item = usize>) -> JobError {
    const MOST_NAMED: usize = 16;
    let ranks = Vec::from_iter(ranks);
    let mut names = Vec::from_iter(ranks.iter().take(MOST_NAMED).map(usize::to_string)).join(", ");
    if ranks.len() > MOST_NAMED {
        names += &format!(" and {} more", ranks.len() - MOST_NAMED);
    }
    let who = if ranks.len() == 1 { "rank" } else { "ranks" };
    JobError::join_timed_out(format!("{who} {names} did not arrive in time"))
}
