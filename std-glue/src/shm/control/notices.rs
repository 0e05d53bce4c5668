//! What a rank leaves for others to read: a notice at its start, and its counters at its end.

use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use standpipe_core::Counter;

use super::{Control, NOTICE_BYTES};
use crate::{JobError, Result};

impl Control {
    /// Leaves bytes for the other ranks, once.
    pub(crate) fn post_notice(&self, rank: usize, notice: &[u8]) -> Result<()> {
        let fitting = notice.get(..NOTICE_BYTES).is_none().then_some(notice);
        let notice =
            fitting.ok_or_else(|| JobError::Join("this rank's addresses take 64 KiB".into()))?;
        self.file.write_all_at(notice, Self::notice_offset(self.ranks, rank) as u64)?;
        // Releases the bytes to the acquire in `notice`.
        self.station(rank).notice.store(notice.len() as u32 + 1, Release);
        Ok(())
    }

    pub(crate) fn notice(&self, rank: usize) -> Result<Option<Vec<u8>>> {
        let Some(len) = self.station(rank).notice.load(Acquire).checked_sub(1) else {
            return Ok(None);
        };
        let mut notice = vec![0; NOTICE_BYTES.min(len as usize)];
        self.file.read_exact_at(&mut notice, Self::notice_offset(self.ranks, rank) as u64)?;
        Ok(Some(notice))
    }

    /// Relaxed: they are read after the rank's process has ended.
    pub(in crate::shm) fn report(&self, endpoint: usize, counters: &[u64]) {
        let station = self.station(endpoint);
        station.counters.iter().zip(counters).for_each(|(slot, &value)| slot.store(value, Relaxed));
        station.has_reported.store(1, Relaxed);
    }

    pub(in crate::shm) fn reported(&self, endpoint: usize) -> Option<Vec<u64>> {
        let station = self.station(endpoint);
        let counters = station.counters[..Counter::ALL.len()].iter().map(|slot| slot.load(Relaxed));
        (station.has_reported.load(Relaxed) != 0).then(|| counters.collect())
    }
}
