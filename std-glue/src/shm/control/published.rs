//! What a rank publishes in its host's file: its processors, its start-up data, and at its end its
//! counters.

use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use bytemuck::{Zeroable, bytes_of, cast_slice_mut};
use standpipe_core::Counter;

use super::Control;
use super::parts::STARTUP_DATA_BYTES;
use crate::shm::CpuAllowance;
use crate::{JobError, Result};

impl Control {
    pub(crate) fn publish_allowance(&self, rank: usize, allowance: &CpuAllowance) -> Result<()> {
        let offset = self.parts.allowances + self.index_of(rank)? * size_of::<CpuAllowance>();
        Ok(self.file.write_all_at(bytes_of(allowance), offset as u64)?)
    }

    /// The allowance of each local rank. Call this once all have been published.
    pub(in crate::shm) fn allowances(&self) -> Result<Vec<CpuAllowance>> {
        let mut all = vec![CpuAllowance::zeroed(); self.local.count()];
        self.file.read_exact_at(cast_slice_mut(&mut all), self.parts.allowances as u64)?;
        Ok(all)
    }

    /// Keeps the start-up data of any rank of the job, behind its length and next to the others'.
    /// Any local rank may do so.
    pub(crate) fn keep_startup_data(&self, rank: usize, data: &[u8]) -> Result<()> {
        let record = [&(data.len() as u32).to_ne_bytes(), data].concat();
        let room = self.parts.end - self.parts.startup_data;
        let claim = |end: u32| {
            let fits = record.len() <= STARTUP_DATA_BYTES && end as usize + record.len() <= room;
            fits.then(|| end + record.len() as u32)
        };
        // Relaxed: the sum only hands out room.
        let start = self.header().startup_data_end.fetch_update(Relaxed, Relaxed, claim);
        let start =
            start.map_err(|_| JobError::Join(format!("rank {rank}'s addresses take 64 KiB")))?;
        self.file.write_all_at(&record, self.parts.startup_data as u64 + u64::from(start))?;
        // Releases the bytes to the acquire in `startup_data`.
        self.startup_data_start(rank).store(start + 1, Release);
        Ok(())
    }

    pub(crate) fn has_startup_data(&self, rank: usize) -> bool {
        // Acquires, from `keep_startup_data`, what the rank published before.
        self.startup_data_start(rank).load(Acquire) != 0
    }

    pub(crate) fn startup_data(&self, rank: usize) -> Result<Option<Vec<u8>>> {
        let Some(start) = self.startup_data_start(rank).load(Acquire).checked_sub(1) else {
            return Ok(None);
        };
        let (offset, mut len) = (self.parts.startup_data as u64 + u64::from(start), [0; 4]);
        self.file.read_exact_at(&mut len, offset)?;
        let mut data = vec![0; STARTUP_DATA_BYTES.min(u32::from_ne_bytes(len) as usize)];
        self.file.read_exact_at(&mut data, offset + len.len() as u64)?;
        Ok(Some(data))
    }

    /// Stores a local endpoint's counters. Relaxed: the counters are read after the rank's process
    /// has ended.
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
