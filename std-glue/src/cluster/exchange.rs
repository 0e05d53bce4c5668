//! What a job needs of whoever started it: a way for all ranks to hear from each other.

use std::time::Instant;

use crate::Result;

/// The most bytes that one rank gives to an all-gather. A greater length is corrupt.
pub const MOST_BYTES: usize = 1 << 20;

/// A rank's connection to its launcher, for start-up only.
pub trait Exchange {
    /// This rank, and the ranks in the job.
    fn place(&self) -> (usize, usize);

    /// Gives every rank's bytes, in order of rank. They may differ in length, up to 64 KiB. Every
    /// rank calls it equally often.
    ///
    /// Past the deadline the call fails, with `missing` if the absent ranks are known.
    fn all_gather(&mut self, own: &[u8], deadline: Instant) -> Result<Vec<Vec<u8>>>;
}

/// Every rank's bytes, or the error that names those who have given none.
pub fn everyone(all: Vec<Option<Vec<u8>>>) -> Result<Vec<Vec<u8>>> {
    if all.contains(&None) {
        return Err(missing((0..all.len()).filter(|&rank| all[rank].is_none())));
    }
    Ok(all.into_iter().flatten().collect())
}

/// The error for ranks that have not arrived in time.
pub fn missing(ranks: impl IntoIterator<Item = usize>) -> crate::JobError {
    const MOST_NAMED: usize = 16;
    let ranks = Vec::from_iter(ranks);
    let mut names = Vec::from_iter(ranks.iter().take(MOST_NAMED).map(usize::to_string)).join(", ");
    if ranks.len() > MOST_NAMED {
        names += &format!(" and {} more", ranks.len() - MOST_NAMED);
    }
    let who = if ranks.len() == 1 { "rank" } else { "ranks" };
    crate::JobError::join_timed_out(format!("{who} {names} did not arrive in time"))
}
