//! What a rank publishes in the job's file: its start-up data, and at its end its counters.

use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use standpipe_core::Counter;

use super::{Control, STARTUP_DATA_BYTES};
use crate::{JobError, Result};

impl Control {
    /// Publishes a rank's start-up data. Each rank does so once.
    pub(crate) fn publish_startup_data(&self, rank: usize, startup_data: &[u8]) -> Result<()> {
        let fitting = startup_data.get(..STARTUP_DATA_BYTES).is_none().then_some(startup_data);
        let startup_data =
            fitting.ok_or_else(|| JobError::Join("this rank's addresses take 64 KiB".into()))?;
        self.file.write_all_at(startup_data, Self::startup_data_offset(self.ranks, rank) as u64)?;
        // Releases the bytes to the acquire in `startup_data`.
        self.endpoint_block(rank).startup_data_len.store(startup_data.len() as u32 + 1, Release);
        Ok(())
    }

    pub(crate) fn startup_data(&self, rank: usize) -> Result<Option<Vec<u8>>> {
        let Some(len) = self.endpoint_block(rank).startup_data_len.load(Acquire).checked_sub(1)
        else {
            return Ok(None);
        };
        let mut startup_data = vec![0; STARTUP_DATA_BYTES.min(len as usize)];
        self.file
            .read_exact_at(&mut startup_data, Self::startup_data_offset(self.ranks, rank) as u64)?;
        Ok(Some(startup_data))
    }

    /// Stores an endpoint's counters. Relaxed: the counters are read after the rank's process has
    /// ended.
    pub(in crate::shm) fn report(&self, endpoint: usize, counters: &[u64]) {
        let block = self.endpoint_block(endpoint);
        block.counters.iter().zip(counters).for_each(|(slot, &value)| slot.store(value, Relaxed));
        block.has_reported.store(1, Relaxed);
    }

    pub(in crate::shm) fn reported(&self, endpoint: usize) -> Option<Vec<u64>> {
        let block = self.endpoint_block(endpoint);
        let counters = block.counters[..Counter::ALL.len()].iter().map(|slot| slot.load(Relaxed));
        (block.has_reported.load(Relaxed) != 0).then(|| counters.collect())
    }
}
