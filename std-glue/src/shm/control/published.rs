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

    /// Publishes a local rank's start-up data, next to that of the others. Each rank does so once.
    pub(crate) fn publish_startup_data(&self, rank: usize, data: &[u8]) -> Result<()> {
        let block = self.rank_block(rank).filter(|_| data.len() < STARTUP_DATA_BYTES);
        let block =
            block.ok_or_else(|| JobError::Join("this rank's addresses take 64 KiB".into()))?;
        // Relaxed: the sum only hands out room.
        let start = u64::from(self.header().startup_data_end.fetch_add(data.len() as u32, Relaxed));
        self.file.write_all_at(data, self.parts.startup_data as u64 + start)?;
        // Releases the bytes to the acquire in `startup_data`.
        block.startup_data.store(start << 32 | (data.len() as u64 + 1), Release);
        Ok(())
    }

    pub(crate) fn startup_data(&self, rank: usize) -> Result<Option<Vec<u8>>> {
        let place = self.rank_block(rank).map_or(0, |block| block.startup_data.load(Acquire));
        let Some(len) = (place as u32).checked_sub(1) else { return Ok(None) };
        let mut data = vec![0; STARTUP_DATA_BYTES.min(len as usize)];
        self.file.read_exact_at(&mut data, self.parts.startup_data as u64 + (place >> 32))?;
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
