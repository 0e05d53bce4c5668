//! The front of a host's file: who is there, how the job ended, and the bell of each local endpoint
//! and the generations of each local rank.
//!
//! Context `c` of the rank with index `i`, on a host of `n` ranks, is *local endpoint* `c * n + i`.
//! Each field changes in one atomic step, so a rank killed at any moment of set-up blocks nobody.
#![allow(unsafe_code)]

mod bells;
mod lives;
mod parts;
mod presence;
mod published;
mod sleepers;
mod yields;

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};
use std::thread::available_parallelism;
use std::{io, slice};

use bytemuck::{Zeroable, bytes_of, bytes_of_mut, cast_slice, cast_slice_mut};
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, fcntl_get_seals, fstat, memfd_create};
use standpipe_core::Limits;
use standpipe_core::port::Generations;

use self::lives::Lives;
use self::parts::{EndpointBlock, Header, Parts, Preamble, RankBlock};
pub use self::sleepers::Sleepers;
use super::doorbell::Doorbell;
use super::mapping::Mapping;
use super::{LocalRanks, memory};
use crate::{JobError, Result};

/// The most ranks in a job.
pub const MAX_RANKS: usize = 1 << 20;
/// The most contexts of all ranks together, on one host.
pub const MAX_LOCAL_ENDPOINTS: usize = 4096;

const MAGIC: u64 = u64::from_le_bytes(*b"StndPipe");
/// The version of this file's layout, of the rings and frames in the file, and of what travels
/// between hosts.
pub const FORMAT: u32 = 6;

/// A host's file, with its control block mapped.
pub struct Control {
    file: File,
    mapping: Mapping,
    /// The whole file, for as long as a rank of this process uses it.
    whole: Mutex<Weak<Mapping>>,
    preamble: Preamble,
    local: LocalRanks,
    parts: Parts,
    /// Rings others' doorbells, in a job that has them.
    ringer: OnceLock<io::Result<Doorbell>>,
}

impl Control {
    /// Makes the file of a new job on one host.
    pub fn create(ranks: usize) -> Result<Self> {
        check_host_size(ranks, 1)?;
        Self::create_part(ranks, LocalRanks::all(ranks), memory::default_segment(ranks))
    }

    /// Makes the file of a host that has some of a job's ranks.
    pub(crate) fn create_part(
        ranks: usize,
        local: LocalRanks,
        default_segment: u64,
    ) -> Result<Self> {
        check_job_size(ranks)?;
        check_host_size(local.count(), 1)?;
        let file = memfd_create("standpipe", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)
            .map_err(JobError::system("create shared memory"))?;
        memory::grow(file.as_fd(), Parts::new(ranks, local.count()).end as u64)?;
        // A file that shrank would turn accesses into SIGBUS.
        fcntl_add_seals(&file, SealFlags::SHRINK)
            .map_err(JobError::system("seal shared memory"))?;
        let preamble = Preamble {
            magic: MAGIC,
            format: FORMAT,
            ranks: ranks as u32,
            default_segment,
            cores: available_parallelism().map_or(1, |cores| cores.get() as u32),
            local_ranks: local.count() as u32,
        };
        let (file, list) = (File::from(file), Vec::from_iter(local.iter().map(|it| it as u32)));
        file.write_all_at(&[bytes_of(&preamble), cast_slice(&list)].concat(), 0)
            .map_err(JobError::system("write to shared memory"))?;
        Self::map(file, preamble, local)
    }

    /// Opens a file that should be a job of `ranks`.
    pub(crate) fn open(file: OwnedFd, ranks: usize) -> Result<Self> {
        check_job_size(ranks)?;
        let foreign = || JobError::Join(format!("the descriptor is no job of {ranks} ranks"));
        let (file, mut preamble) = (File::from(file), Preamble::zeroed());
        let is_ours = fcntl_get_seals(&file).is_ok_and(|seals| seals.contains(SealFlags::SHRINK))
            && file.read_exact_at(bytes_of_mut(&mut preamble), 0).is_ok()
            && preamble.magic == MAGIC;
        if is_ours && preamble.format != FORMAT {
            return Err(JobError::Join(format!(
                "the job has shared-memory format {}, and this program has format {FORMAT}",
                preamble.format
            )));
        }
        let mut list = vec![0_u32; MAX_LOCAL_ENDPOINTS.min(preamble.local_ranks as usize)];
        let bytes = Parts::new(ranks, list.len()).end as u64;
        let is_whole = is_ours
            && preamble.ranks as usize == ranks
            && fstat(&file).is_ok_and(|stat| stat.st_size as u64 >= bytes)
            && file.read_exact_at(cast_slice_mut(&mut list), size_of::<Preamble>() as u64).is_ok()
            && list.iter().all(|&rank| rank < preamble.ranks);
        let local = LocalRanks::new(list).filter(|_| is_whole).ok_or_else(foreign)?;
        Self::map(file, preamble, local)
    }

    fn map(file: File, preamble: Preamble, local: LocalRanks) -> Result<Self> {
        let parts = Parts::new(preamble.ranks as usize, local.count());
        let mapping = Mapping::sparse(file.as_fd(), parts.startup_data)
            .map_err(JobError::system("map the job's control block"))?;
        let (whole, ringer) = Default::default();
        Ok(Self { file, mapping, whole, preamble, local, parts, ringer })
    }

    /// Maps the whole file, whose size the ranks have agreed on. Ranks that are threads share one
    /// mapping, as one each would take address space by the cube of their number.
    pub(super) fn map_whole(&self, bytes: usize) -> io::Result<Arc<Mapping>> {
        let mut whole = self.whole.lock().unwrap_or_else(PoisonError::into_inner);
        let map = || Mapping::sparse(self.descriptor(), bytes).map(Arc::new);
        let mapping = whole.upgrade().map_or_else(map, Ok)?;
        *whole = Arc::downgrade(&mapping);
        Ok(mapping)
    }

    /// The bytes of the file that are the control block's.
    pub(super) fn bytes(&self) -> usize {
        self.parts.end
    }

    fn generations_offset(&self, index: usize) -> usize {
        assert!(index < self.local.count(), "there is no local rank {index}");
        self.parts.generations(index)
    }

    pub(super) fn generations(&self, index: usize) -> &Generations {
        // SAFETY: the table is inside the mapping, all atomics, and valid as any bytes.
        unsafe { self.mapping.at(self.generations_offset(index)).cast().as_ref() }
    }

    /// Where a local rank's two alarms are in the file. Each starts [`Generations::HEADER_BYTES`] of
    /// room for a mutex.
    pub(super) fn alarm_offsets(&self, index: usize) -> [usize; 2] {
        [self.generations_offset(index), self.parts.rank_blocks + index * size_of::<RankBlock>()]
    }

    fn header(&self) -> &Header {
        // SAFETY: the header is inside the mapping, all atomics, and valid as any bytes.
        unsafe { self.mapping.at(self.parts.header).cast().as_ref() }
    }

    /// A rank's block, if the rank is on this host.
    fn rank_block(&self, rank: usize) -> Option<&RankBlock> {
        let offset = self.parts.rank_blocks + self.local.index_of(rank)? * size_of::<RankBlock>();
        // SAFETY: the block is inside the mapping, all atomics, and valid as any bytes.
        Some(unsafe { self.mapping.at(offset).cast().as_ref() })
    }

    fn endpoint_block(&self, local: usize) -> &EndpointBlock {
        assert!(local < self.parts.endpoints, "there is no local endpoint {local}");
        let offset = self.parts.endpoint_blocks + local * size_of::<EndpointBlock>();
        // SAFETY: the block is inside the mapping, all atomics, and valid as any bytes.
        unsafe { self.mapping.at(offset).cast().as_ref() }
    }

    /// Zero, or where a rank's start-up data is in their area, plus one.
    fn startup_data_start(&self, rank: usize) -> &AtomicU32 {
        assert!(rank < self.ranks(), "there is no rank {rank}");
        let offset = self.parts.startup_data_starts + rank * size_of::<AtomicU32>();
        // SAFETY: the word is inside the mapping, aligned, and valid as any bytes.
        unsafe { self.mapping.at(offset).cast().as_ref() }
    }

    fn lives(&self) -> Lives<'_> {
        let (start, ranks) = (self.mapping.at(self.parts.lives).cast().as_ptr(), self.ranks());
        // SAFETY: the words are inside the mapping, all atomics, and valid as any bytes.
        Lives::new(unsafe { slice::from_raw_parts(start, Lives::words(ranks)) }, ranks)
    }

    /// The job's file, for ranks to inherit.
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }

    pub(crate) fn ranks(&self) -> usize {
        self.preamble.ranks as usize
    }

    pub(super) fn privatise(&self) {
        self.mapping.privatise(self.descriptor());
    }

    pub(crate) fn local(&self) -> &LocalRanks {
        &self.local
    }

    /// The local number of one of the job's endpoints, which has to be on this host.
    pub(super) fn local_endpoint(&self, endpoint: usize) -> usize {
        let (context, rank) = (endpoint / self.ranks(), endpoint % self.ranks());
        context * self.local.count() + self.local.index_of(rank).expect("it is on this host")
    }

    /// The job's number for a local endpoint.
    pub(super) fn job_endpoint(&self, local: usize) -> usize {
        let count = self.local.count();
        local / count * self.ranks() + self.local.rank_at(local % count)
    }

    pub(crate) fn has_every_rank(&self) -> bool {
        self.local.count() == self.ranks()
    }

    /// The cores that the file's creator may use.
    pub(super) fn cores(&self) -> usize {
        self.preamble.cores as usize
    }

    pub(super) fn default_segment(&self) -> u64 {
        self.preamble.default_segment
    }

    /// Fixes the limits that shape the file, or checks them against those that another rank fixed.
    pub(super) fn agree(&self, limits: &Limits) -> Result<()> {
        check_host_size(self.local.count(), limits.contexts)?;
        let asked = [
            ("STANDPIPE_CONTEXTS", limits.contexts as u64),
            ("STANDPIPE_RING_SLOTS", limits.ring_slots as u64),
            ("STANDPIPE_MEDIUM", limits.medium as u64),
            ("STANDPIPE_RING_BYTES", limits.ring_bytes as u64),
            ("STANDPIPE_SEGMENT", limits.segment),
            ("STANDPIPE_EXPOSURES", limits.exposures as u64),
            ("STANDPIPE_TEAMS", limits.teams as u64),
            ("STANDPIPE_SCRATCH", limits.scratch as u64),
        ];
        for ((name, value), agreed) in asked.into_iter().zip(&self.header().agreed) {
            // Pairs with the update in `contexts`: either `ring_all` sees this rank's contexts and
            // rings them, or this rank sees the change that `ring_all` announces.
            match agreed.compare_exchange(0, value + 1, AcqRel, Acquire) {
                Err(theirs) if theirs != value + 1 => {
                    let theirs = theirs - 1;
                    let clash = format!("{name} is {value} here, and {theirs} on another rank");
                    return Err(JobError::Join(clash));
                }
                _ => {}
            }
        }
        Ok(())
    }

    pub(super) fn contexts(&self) -> usize {
        // A read-modify-write rather than a load, to pair with the one in `agree`.
        let contexts = self.header().agreed[0].fetch_add(0, AcqRel).saturating_sub(1);
        (contexts as usize).min(self.parts.endpoints / self.local.count())
    }
}

pub fn check_job_size(ranks: usize) -> Result<()> {
    if !(1..=MAX_RANKS).contains(&ranks) {
        return Err(JobError::Ranks { ranks, most: MAX_RANKS });
    }
    Ok(())
}

pub fn check_host_size(ranks: usize, contexts: usize) -> Result<()> {
    if !(1..=MAX_LOCAL_ENDPOINTS).contains(&ranks.saturating_mul(contexts)) {
        return Err(JobError::Size { ranks, contexts, most: MAX_LOCAL_ENDPOINTS });
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::mem::offset_of;

    use standpipe_core::Life;
    use standpipe_core::port::Reasons;

    use super::*;

    fn host_with(local: &[u32], ranks: usize) -> Control {
        Control::create_part(ranks, LocalRanks::new(local.to_vec()).unwrap(), 1 << 20).unwrap()
    }

    /// Any change to these bytes needs a new [`FORMAT`].
    #[test]
    fn the_control_block_has_these_bytes() {
        let control = host_with(&[0, 2], 3);
        control.agree(&Limits::SMALL).unwrap();
        control.join(0).unwrap();
        control.leave(1, Life::Finished);
        control.leave(2, Life::Lost);
        control.abort(1, 9);
        let words = |offset: u64, count: usize| {
            let mut words = vec![0_u32; count];
            control.file.read_exact_at(cast_slice_mut(&mut words), offset).unwrap();
            words
        };
        assert_eq!(cast_slice::<_, u8>(&words(0, 2)), b"StndPipe");
        assert_eq!(words(8, 8), [6, 3, 1 << 20, 0, control.cores() as u32, 2, 0, 2]);
        let header = rustix::param::page_size() as u64;
        assert_eq!(words(header, 4), [0x209, 3, 0, 0]);
        assert_eq!(words(header + 16, 16), [2, 0, 9, 0, 257, 0, 1, 0, 1, 0, 1, 0, 2, 0, 1, 0]);
        assert_eq!(words(header + 384 + 128 * 1024, 4), [1, 0, 0b11_10_01, 0]);
        assert_eq!([offset_of!(Header, keeps_going), size_of::<RankBlock>()], [80, 88]);
        assert_eq!([offset_of!(EndpointBlock, counters), size_of::<EndpointBlock>()], [528, 1024]);
    }

    #[test]
    fn a_host_of_the_largest_job_pays_for_the_ranks_that_it_has_or_hears_of() {
        let (ranks, made) = (MAX_RANKS, host_with(&[7, 500_000], MAX_RANKS));
        let control = Control::open(made.file.try_clone().unwrap().into(), ranks).unwrap();
        control.agree(&Limits::SMALL).unwrap();
        let endpoints = [7, 500_000, ranks + 7, ranks + 500_000];
        assert_eq!(endpoints.map(|it| control.local_endpoint(it)), [0, 1, 2, 3]);
        assert_eq!([0, 1, 2, 3].map(|it| control.job_endpoint(it)), endpoints);

        made.leave(ranks - 1, Life::Lost);
        assert_eq!(control.next_departed(0), Some(ranks - 1));
        assert!((0..2).all(|local| control.bell(local, 2).is_rung_for(Reasons::PRESENCE)));
        assert!(control.join(8).is_err());
        made.keep_startup_data(ranks - 2, b"address").unwrap();
        assert_eq!(control.startup_data(ranks - 2).unwrap().unwrap(), b"address");
        let bytes = fstat(&made.file).unwrap().st_blocks as usize * 512;
        assert!(bytes <= 8 * rustix::param::page_size(), "{bytes}");
    }
}
