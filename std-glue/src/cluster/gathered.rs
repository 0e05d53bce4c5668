//! A job inside another, such as an MPI program's.

use std::io;
use std::sync::Arc;
use std::time::Instant;

use super::exchange::{Deadline, Exchange, Round};
use crate::{Config, Job, JobError, Result};

/// The most bytes that one rank gives to an all-gather. A greater length is corrupt.
const MOST_BYTES: usize = 1 << 20;

impl Config {
    /// Joins a job whose ranks can already reach each other, as `rank` of `ranks`.
    ///
    /// `all_gather(own, all)` works as `MPI_Allgather` on bytes: every rank gives as many, and `all`
    /// gets each rank's in order. Every rank calls this function, which calls that four times and
    /// keeps nothing of it. A deadline on those calls is the caller's.
    ///
    /// # Safety
    /// If `all_gather` succeeds, it has delivered the ranks' own bytes: UCX takes the addresses in
    /// them on trust. Nothing is asked of it where [`Config::transport`] forces rings.
    #[allow(unsafe_code, reason = "it vouches for the other ranks")]
    pub unsafe fn gather(
        &self,
        rank: usize,
        ranks: usize,
        all_gather: impl FnMut(&[u8], &mut [u8]) -> io::Result<()>,
    ) -> Result<Job> {
        self.note_start();
        if rank >= ranks {
            return Err(standpipe_core::Error::NoSuchRank { rank, ranks }.into());
        }
        crate::shm::check_job_size(ranks)?;
        Ok(self.join_cluster(&mut Gathered { rank, ranks, all_gather }, self.join_deadline())?.0)
    }
}

struct Gathered<F> {
    rank: usize,
    ranks: usize,
    all_gather: F,
}

impl<F: FnMut(&[u8], &mut [u8]) -> io::Result<()>> Gathered<F> {
    fn evenly(&mut self, own: &[u8]) -> Result<Vec<u8>> {
        let mut all = vec![0; own.len() * self.ranks];
        (self.all_gather)(own, &mut all).map_err(JobError::system("all-gather"))?;
        Ok(all)
    }
}

impl<F: FnMut(&[u8], &mut [u8]) -> io::Result<()>> Exchange for Gathered<F> {
    fn place(&self) -> (usize, usize) {
        (self.rank, self.ranks)
    }

    fn publish(&mut self, own: &[u8], _: usize, _: Instant) -> Result<Arc<dyn Round>> {
        let lengths = self.evenly(&(own.len() as u32).to_le_bytes())?;
        let lengths =
            Vec::from_iter(lengths.as_chunks().0.iter().map(|&it| u32::from_le_bytes(it) as usize));
        let longest = lengths.iter().copied().max().unwrap_or(0);
        if lengths[self.rank] != own.len() || longest > MOST_BYTES {
            return Err(JobError::Join(
                "the all-gather does not give each rank's bytes in order".into(),
            ));
        }
        let mut padded = own.to_vec();
        padded.resize(longest.max(1), 0);
        let all = self.evenly(&padded)?;
        if all[self.rank * padded.len()..][..padded.len()] != padded {
            let (rank, ranks) = self.place();
            let problem = format!("this is not rank {rank} of {ranks} in the all-gather");
            return Err(JobError::Join(problem));
        }
        Ok(Arc::new(Delivered { all, stride: padded.len(), lengths }))
    }

    fn delivers_everything(&self) -> bool {
        true
    }
}

struct Delivered {
    all: Vec<u8>,
    stride: usize,
    lengths: Vec<usize>,
}

impl Round for Delivered {
    fn read(&self, ranks: &[usize], _: &dyn Deadline) -> Result<Vec<Option<Vec<u8>>>> {
        let bytes =
            |&rank: &usize| Some(self.all[rank * self.stride..][..self.lengths[rank]].into());
        Ok(ranks.iter().map(bytes).collect())
    }
}
