//! The front of a job's file: who is there, how the job ended, every endpoint's bell, and each
//! rank's generations.
//!
//! Each field changes in one atomic step, so a rank killed at any moment of set-up blocks nobody.
#![allow(unsafe_code)]

mod bells;
mod presence;
mod published;

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};
use std::thread::available_parallelism;

use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, fcntl_get_seals, fstat, memfd_create};
use standpipe_core::port::{self, Generations, MAX_CONTEXTS};
use standpipe_core::{Counter, Limits};

use super::doorbell::Doorbell;
use super::mapping::Mapping;
use super::memory;
use crate::{JobError, Result};

/// The most contexts of all ranks together, on one host.
pub const MAX_ENDPOINTS: usize = 4096;

const MAGIC: u64 = u64::from_le_bytes(*b"StndPipe");
/// The version of this file's layout, of the rings and frames in the file, and of what travels
/// between hosts.
pub const FORMAT: u32 = 6;
/// Room for each rank's start-up data.
const STARTUP_DATA_BYTES: usize = 64 << 10;

#[repr(C, align(128))]
struct Header {
    // The creator writes these six before anyone else has the file.
    magic: AtomicU64,
    format: AtomicU32,
    ranks: AtomicU32,
    default_segment: AtomicU64,
    cores: AtomicU32,
    /// The number of ranks on this host. Remote ranks have places in the file, and never use them.
    local_ranks: AtomicU32,

    /// Zero, or the aborting rank plus one, above the 8 bits of its status.
    abort: AtomicU32,
    /// Zero, or the first rank that was lost, plus one.
    first_lost: AtomicU32,
    /// Zero, or the job's id in the doorbells' names.
    doorbells: AtomicU64,
    /// The limits that the first rank to join asked for, each plus one.
    agreed: [AtomicU64; 8],
    presence: [AtomicU32; MAX_ENDPOINTS],
    /// Non-zero if the job outlives a failed rank. The launcher writes the flag before any rank
    /// starts.
    keeps_going: AtomicU32,
    /// The wrapping sum of the ranks' balances, above the 32 bits of how many have added theirs.
    balances: AtomicU64,
}

#[repr(C, align(128))]
struct EndpointBlock {
    state: port::AtomicU32,
    callers: [port::AtomicU32; MAX_ENDPOINTS / 32],
    /// Non-zero while the endpoint is woken at its doorbell, and not at its futex.
    sleeps_on_doorbell: AtomicU32,
    has_reported: AtomicU32,
    /// The rank's [`Process`](super::attach::Process), in the block of context 0 only.
    process: AtomicU32,
    namespace: AtomicU64,
    canary: AtomicU64,
    /// Zero, or the length of the rank's start-up data plus one. In the block of context 0 only.
    startup_data_len: AtomicU32,
    counters: [AtomicU64; 56],
}

const _: () = assert!(Counter::ALL.len() <= 56);

/// A job's file, with its control block mapped.
pub struct Control {
    file: File,
    mapping: Mapping,
    /// The whole file, for as long as a rank of this process uses it.
    whole: Mutex<Weak<Mapping>>,
    ranks: usize,
    /// Rings others' doorbells, in a job that has them.
    ringer: OnceLock<io::Result<Doorbell>>,
}

impl Control {
    /// Makes the file of a new job.
    pub fn create(ranks: usize) -> Result<Self> {
        check_job_size(ranks, 1)?;
        Self::create_part(ranks, ranks, memory::default_segment(ranks))
    }

    /// Makes the file of a host that has `local_ranks` of a job's ranks.
    pub(crate) fn create_part(
        ranks: usize,
        local_ranks: usize,
        default_segment: u64,
    ) -> Result<Self> {
        check_job_size(ranks, 1)?;
        let file = memfd_create("standpipe", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)
            .map_err(JobError::system("create shared memory"))?;
        memory::grow(file.as_fd(), Self::bytes(ranks) as u64)?;
        // A file that shrank would turn accesses into SIGBUS.
        fcntl_add_seals(&file, SealFlags::SHRINK)
            .map_err(JobError::system("seal shared memory"))?;
        let control = Self::map(file, ranks)?;
        let header = control.header();
        header.magic.store(MAGIC, Relaxed);
        header.format.store(FORMAT, Relaxed);
        header.ranks.store(ranks as u32, Relaxed);
        header.default_segment.store(default_segment, Relaxed);
        header.local_ranks.store(local_ranks as u32, Relaxed);
        header.cores.store(available_parallelism().map_or(1, |cores| cores.get() as u32), Relaxed);
        Ok(control)
    }

    /// Opens a file that should be a job of `ranks`.
    pub(crate) fn open(file: OwnedFd, ranks: usize) -> Result<Self> {
        check_job_size(ranks, 1)?;
        let foreign = || JobError::Join(format!("the descriptor is no job of {ranks} ranks"));
        let is_sealed = fcntl_get_seals(&file).is_ok_and(|seals| seals.contains(SealFlags::SHRINK));
        if !is_sealed
            || !fstat(&file).is_ok_and(|stat| stat.st_size as u64 >= Self::bytes(ranks) as u64)
        {
            return Err(foreign());
        }
        let control = Self::map(file, ranks)?;
        let header = control.header();
        match (header.magic.load(Relaxed), header.format.load(Relaxed)) {
            (MAGIC, FORMAT) if header.ranks.load(Relaxed) as usize == ranks => Ok(control),
            (MAGIC, format) if format != FORMAT => Err(JobError::Join(format!(
                "the job has shared-memory format {format}, and this program has format {FORMAT}"
            ))),
            _ => Err(foreign()),
        }
    }

    fn map(file: OwnedFd, ranks: usize) -> Result<Self> {
        let mapping = Mapping::shared(file.as_fd(), Self::bytes(ranks))
            .map_err(JobError::system("map the job's control block"))?;
        Ok(Self {
            file: file.into(),
            mapping,
            whole: Mutex::default(),
            ranks,
            ringer: OnceLock::new(),
        })
    }

    /// Maps the whole file, whose size the ranks have agreed on. Ranks that are threads share one
    /// mapping, as one each would take address space by the cube of their number. The first caller's
    /// segment, at the offset `own`, is aligned as a huge page is.
    pub(super) fn map_whole(&self, bytes: usize, own: usize) -> io::Result<Arc<Mapping>> {
        let mut whole = self.whole.lock().unwrap_or_else(PoisonError::into_inner);
        let map =
            || Mapping::shared_aligned(self.descriptor(), bytes, (own, 2 << 20)).map(Arc::new);
        let mapping = whole.upgrade().map_or_else(map, Ok)?;
        *whole = Arc::downgrade(&mapping);
        Ok(mapping)
    }

    pub(super) fn bytes(ranks: usize) -> usize {
        Self::generations_offset(ranks, ranks)
    }

    /// Where a rank's [`Generations`] are in the file. Each table starts on a page.
    fn generations_offset(ranks: usize, rank: usize) -> usize {
        let pages = |bytes: usize| bytes.next_multiple_of(rustix::param::page_size());
        pages(Self::startup_data_offset(ranks, ranks)) + rank * pages(size_of::<Generations>())
    }

    pub(super) fn generations(&self, rank: usize) -> &Generations {
        assert!(rank < self.ranks, "there is no rank {rank}");
        // SAFETY: the table is inside the mapping, all atomics, and valid as any bytes.
        unsafe { self.mapping.at(Self::generations_offset(self.ranks, rank)).cast().as_ref() }
    }

    /// Maps the start of a rank's table anew.
    pub(super) fn map_generations_header(&self, rank: usize) -> io::Result<Mapping> {
        let offset = Self::generations_offset(self.ranks, rank) as u64;
        Mapping::shared_at(self.descriptor(), offset, Generations::HEADER_BYTES)
    }

    fn startup_data_offset(ranks: usize, rank: usize) -> usize {
        rank * STARTUP_DATA_BYTES
            + size_of::<Header>()
            + Self::endpoint_blocks(ranks) * size_of::<EndpointBlock>()
    }

    fn endpoint_blocks(ranks: usize) -> usize {
        MAX_ENDPOINTS.min(ranks * MAX_CONTEXTS)
    }

    fn header(&self) -> &Header {
        // SAFETY: the mapping starts with a header, which is all atomics and valid as any bytes.
        unsafe { self.mapping.at(0).cast().as_ref() }
    }

    fn endpoint_block(&self, endpoint: usize) -> &EndpointBlock {
        assert!(endpoint < Self::endpoint_blocks(self.ranks), "there is no endpoint {endpoint}");
        let offset = size_of::<Header>() + endpoint * size_of::<EndpointBlock>();
        // SAFETY: the block is inside the mapping, all atomics, and valid as any bytes.
        unsafe { self.mapping.at(offset).cast().as_ref() }
    }

    /// The job's file, for ranks to inherit.
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }

    pub(super) fn ranks(&self) -> usize {
        self.ranks
    }

    pub(super) fn privatise(&self) {
        self.mapping.privatise(self.descriptor());
    }

    pub(super) fn local_ranks(&self) -> usize {
        self.header().local_ranks.load(Relaxed) as usize
    }

    pub(crate) fn has_every_rank(&self) -> bool {
        self.local_ranks() == self.ranks
    }

    pub(super) fn cores(&self) -> usize {
        self.header().cores.load(Relaxed) as usize
    }

    pub(super) fn default_segment(&self) -> u64 {
        self.header().default_segment.load(Relaxed)
    }

    /// Fixes the limits that shape the file, or checks them against those that another rank fixed.
    pub(super) fn agree(&self, limits: &Limits) -> Result<()> {
        check_job_size(self.ranks, limits.contexts)?;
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
        (contexts as usize).min(Self::endpoint_blocks(self.ranks) / self.ranks)
    }
}

pub fn check_job_size(ranks: usize, contexts: usize) -> Result<()> {
    if !(1..=MAX_ENDPOINTS).contains(&ranks.saturating_mul(contexts)) {
        return Err(JobError::Size { ranks, contexts, most: MAX_ENDPOINTS });
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::mem::offset_of;
    use std::os::unix::fs::FileExt;

    use standpipe_core::Life;

    use super::*;

    /// Any change to these bytes needs a new [`FORMAT`].
    #[test]
    fn the_control_block_has_these_bytes() {
        let control = Control::create_part(3, 2, 1 << 20).unwrap();
        control.header().cores.store(6, Relaxed);
        control.agree(&Limits::SMALL).unwrap();
        control.join(0).unwrap();
        control.leave(1, Life::Finished);
        control.leave(2, Life::Lost);
        control.abort(1, 9);
        let mut words = [0_u32; 31];
        control.file.read_exact_at(bytemuck::cast_slice_mut(&mut words), 0).unwrap();
        assert_eq!(bytemuck::cast_slice::<_, u8>(&words[..2]), b"StndPipe");
        assert_eq!(words[2..12], [6, 3, 1 << 20, 0, 6, 2, 0x209, 3, 0, 0]);
        assert_eq!(words[12..28], [2, 0, 9, 0, 257, 0, 1, 0, 1, 0, 1, 0, 2, 0, 1, 0]);
        assert_eq!(words[28..], [1, 2, 3]);
        assert_eq!([offset_of!(Header, keeps_going), size_of::<Header>()], [16_496, 16_512]);
        assert_eq!([offset_of!(EndpointBlock, counters), size_of::<EndpointBlock>()], [552, 1024]);
    }
}
