//! The front of a job's file: who is there, how the job ended, and every endpoint's bell.
//!
//! Each field changes in one atomic step, so a rank killed at any moment of set-up blocks nobody.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64, fence};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};
use std::thread::available_parallelism;
use std::time::Duration;

use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, fcntl_get_seals, fstat, memfd_create};
use rustix::thread::futex;
use standpipe_core::port::{self, Bell, MAX_CONTEXTS, Reasons};
use standpipe_core::{Counter, Life, Limits};

use super::attach::Process;
use super::doorbell::Doorbell;
use super::mapping::Mapping;
use super::memory;
use crate::{JobError, Result};

/// The most contexts of all ranks together, on one host.
pub const MAX_ENDPOINTS: usize = 4096;

const MAGIC: u64 = u64::from_le_bytes(*b"StndPipe");
/// Of this file's layout, of the rings and frames in it, and of what travels between hosts.
pub const FORMAT: u32 = 4;
/// Room for what a rank tells the others of its start.
const NOTICE_BYTES: usize = 64 << 10;

const ABSENT: u32 = 0;
const JOINED: u32 = 1;
const FINISHED: u32 = 2;
const LOST: u32 = 3;

#[repr(C, align(128))]
struct Header {
    // The creator writes these six before anyone else has the file.
    magic: AtomicU64,
    format: AtomicU32,
    ranks: AtomicU32,
    default_segment: AtomicU64,
    cores: AtomicU32,
    /// The ranks on this host. The others have places in the file, and never use them.
    near: AtomicU32,

    /// Zero, or the rank plus one above the 8 bits of its status.
    abort: AtomicU32,
    /// Zero, or the rank plus one.
    first_lost: AtomicU32,
    /// Zero, or what the contexts' doorbells are named after.
    doorbells: AtomicU64,
    /// What the first rank to join asked for, each plus one.
    agreed: [AtomicU64; 8],
    presence: [AtomicU32; MAX_ENDPOINTS],
    /// Non-zero if the job outlives a failed rank. It is written before any rank starts.
    keeps_going: AtomicU32,
}

#[repr(C, align(128))]
struct Station {
    state: port::AtomicU32,
    callers: [port::AtomicU32; MAX_ENDPOINTS / 32],
    /// Non-zero while it is woken at its doorbell, and not at its futex.
    expects_knock: AtomicU32,
    has_reported: AtomicU32,
    /// In the station of a rank's context 0: its [`Process`].
    process: AtomicU32,
    namespace: AtomicU64,
    landmark: AtomicU64,
    /// There too: zero, or the length of its notice plus one.
    notice: AtomicU32,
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
    knocker: OnceLock<io::Result<Doorbell>>,
}

impl Control {
    /// Makes the file of a new job.
    pub fn create(ranks: usize) -> Result<Self> {
        admit_size(ranks, 1)?;
        Self::create_part(ranks, ranks, memory::default_segment(ranks))
    }

    /// Makes the file of a host that has `near` of a job's ranks.
    pub(crate) fn create_part(ranks: usize, near: usize, default_segment: u64) -> Result<Self> {
        admit_size(ranks, 1)?;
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
        header.near.store(near as u32, Relaxed);
        header.cores.store(available_parallelism().map_or(1, |cores| cores.get() as u32), Relaxed);
        Ok(control)
    }

    /// Opens a file that should be a job of `ranks`.
    pub(crate) fn open(file: OwnedFd, ranks: usize) -> Result<Self> {
        admit_size(ranks, 1)?;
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
            knocker: OnceLock::new(),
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
        Self::notice_offset(ranks, ranks)
    }

    fn notice_offset(ranks: usize, rank: usize) -> usize {
        rank * NOTICE_BYTES + size_of::<Header>() + Self::stations(ranks) * size_of::<Station>()
    }

    fn stations(ranks: usize) -> usize {
        MAX_ENDPOINTS.min(ranks * MAX_CONTEXTS)
    }

    fn header(&self) -> &Header {
        // SAFETY: the mapping starts with a header, which is all atomics and valid as any bytes.
        unsafe { self.mapping.at(0).cast().as_ref() }
    }

    fn station(&self, endpoint: usize) -> &Station {
        assert!(endpoint < Self::stations(self.ranks), "there is no endpoint {endpoint}");
        let offset = size_of::<Header>() + endpoint * size_of::<Station>();
        // SAFETY: the station is inside the mapping, all atomics, and valid as any bytes.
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

    pub(super) fn near(&self) -> usize {
        self.header().near.load(Relaxed) as usize
    }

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

    /// What the contexts' doorbells are named after.
    pub(super) fn use_doorbells(&self) -> Result<u64> {
        let failed = |error: &io::Error| JobError::system("make a socket")(error.kind());
        self.knocker.get_or_init(Doorbell::unnamed).as_ref().map_err(failed)?;
        let own = super::random().max(1);
        // Relaxed: `expect_knock` publishes it.
        Ok(self.header().doorbells.compare_exchange(0, own, Relaxed, Relaxed).err().unwrap_or(own))
    }

    /// Says that a rank cannot be reached. Unlike [`Control::rank_ended`] it rings only once.
    #[cfg(feature = "ucx")]
    pub(crate) fn lose(&self, rank: usize) {
        if self.life(rank) == Life::Alive {
            self.leave(rank, Life::Lost);
        }
    }

    /// Has the survivors of a loss finish among themselves. It comes before any rank starts.
    pub(crate) fn keep_going(&self) {
        self.header().keeps_going.store(1, Relaxed);
    }

    pub(super) fn keeps_going(&self) -> bool {
        self.header().keeps_going.load(Relaxed) != 0
    }

    pub(super) fn cores(&self) -> usize {
        self.header().cores.load(Relaxed) as usize
    }

    pub(super) fn default_segment(&self) -> u64 {
        self.header().default_segment.load(Relaxed)
    }

    /// Fixes the limits that shape the file, or checks them against those that another rank fixed.
    pub(super) fn agree(&self, limits: &Limits) -> Result<()> {
        admit_size(self.ranks, limits.contexts)?;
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
            // Partners the update in `ring_all`: it sees us, or we see what it has to tell.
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

    /// Takes a rank's place, which can be done once.
    pub(super) fn join(&self, rank: usize) -> Result<()> {
        let presence = self.header().presence[..self.ranks].get(rank);
        match presence.map(|presence| presence.compare_exchange(ABSENT, JOINED, Relaxed, Relaxed)) {
            Some(Ok(_)) => Ok(()),
            Some(Err(_)) => Err(JobError::Join(format!("rank {rank} has joined before"))),
            None => {
                Err(JobError::Join(format!("there is no rank {rank} in a job of {}", self.ranks)))
            }
        }
    }

    /// After the rank has joined, and before it exposes anything.
    pub(super) fn introduce(&self, rank: usize, process: Process) {
        self.station(rank).process.store(process.id as u32, Relaxed);
        self.station(rank).landmark.store(process.landmark, Relaxed);
        // Releases the rest to the acquire in `process`.
        self.station(rank).namespace.store(process.namespace, Release);
    }

    pub(super) fn process(&self, rank: usize) -> Process {
        let Station { process, namespace, landmark, .. } = self.station(rank);
        let namespace = namespace.load(Acquire);
        Process { id: process.load(Relaxed) as i32, namespace, landmark: landmark.load(Relaxed) }
    }

    pub(crate) fn life(&self, rank: usize) -> Life {
        // Acquires the rank's last frames from the update in `leave`.
        match self.header().presence[rank].load(Acquire) {
            ABSENT | JOINED => Life::Alive,
            FINISHED => Life::Finished,
            _ => Life::Lost,
        }
    }

    /// Records how a rank left, unless it has already, and tells the others of a loss.
    pub(crate) fn leave(&self, rank: usize, life: Life) {
        let (header, now) = (self.header(), if life == Life::Finished { FINISHED } else { LOST });
        let is_running = |state| matches!(state, ABSENT | JOINED).then_some(now);
        // Ahead of the loss itself, or a peer that fails of it could take the blame.
        if now == LOST && header.presence[rank].load(Relaxed) != FINISHED {
            let _ = header.first_lost.compare_exchange(0, rank as u32 + 1, Relaxed, Relaxed);
        }
        // Releases to `life`.
        let before = header.presence[rank].fetch_update(AcqRel, Acquire, is_running);
        // Also if it was lost before: it may have been killed while it was telling the others.
        if now == LOST && before != Err(FINISHED) {
            self.ring_all();
        }
    }

    /// Says that a rank's process or thread is gone. Unless it had finished, it is lost.
    pub fn rank_ended(&self, rank: usize) {
        self.leave(rank, Life::Lost);
    }

    /// The rank that was lost before any other.
    pub fn first_lost(&self) -> Option<usize> {
        (self.header().first_lost.load(Relaxed) as usize).checked_sub(1)
    }

    /// Only the first abort counts, and this gives its rank and status.
    pub(crate) fn abort(&self, rank: usize, status: u8) -> (usize, u8) {
        let word = (rank as u32 + 1) << 8 | u32::from(status);
        // Relaxed: the bells publish it.
        let _ = self.header().abort.compare_exchange(0, word, Relaxed, Relaxed);
        self.ring_all();
        self.aborted().unwrap_or((rank, status))
    }

    /// The rank that aborted the job, and its status.
    pub fn aborted(&self) -> Option<(usize, u8)> {
        let word = self.header().abort.load(Relaxed);
        Some((((word >> 8) as usize).checked_sub(1)?, word as u8))
    }

    pub(super) fn contexts(&self) -> usize {
        // An update rather than a load, to partner the one in `agree`.
        let contexts = self.header().agreed[0].fetch_add(0, AcqRel).saturating_sub(1);
        (contexts as usize).min(Self::stations(self.ranks) / self.ranks)
    }

    fn ring_all(&self) {
        for endpoint in 0..self.contexts() * self.ranks {
            if self.bell(endpoint, 0).ring(Reasons::PRESENCE) {
                self.wake(endpoint);
            }
        }
    }

    /// The bell of an endpoint, in a job with that many.
    pub(super) fn bell(&self, endpoint: usize, endpoints: usize) -> Bell<'_> {
        let station = self.station(endpoint);
        Bell::new(&station.state, &station.callers[..endpoints.div_ceil(32)])
    }

    /// Says how an endpoint's next sleep ends. It then looks at its bell once more.
    pub(super) fn expect_knock(&self, endpoint: usize, is_expected: bool) {
        self.station(endpoint).expects_knock.store(is_expected.into(), Release);
        // Its partner is the fence in `wake`: that sees this, or the look sees the ringing.
        fence(SeqCst);
    }

    pub(super) fn wake(&self, endpoint: usize) {
        // Follows the ringer's look at the bell. Its partner is the fence in `expect_knock`.
        fence(SeqCst);
        if self.station(endpoint).expects_knock.load(Acquire) != 0 {
            let doorbells = self.header().doorbells.load(Relaxed);
            let knocker = self.knocker.get_or_init(Doorbell::unnamed);
            return knocker.iter().for_each(|knocker| knocker.ring(doorbells, endpoint));
        }
        // It fails only for a bad address.
        let _ = futex::wake(futex_word(&self.station(endpoint).state), futex::Flags::empty(), 1);
    }

    pub(super) fn sleep(bell: Bell<'_>, at_most: Option<Duration>) {
        let timeout = at_most.and_then(|time| time.try_into().ok());
        // Every way of returning is a wake-up, after which the caller looks again.
        let _ = futex::wait(
            futex_word(bell.state()),
            futex::Flags::empty(),
            Bell::ASLEEP,
            timeout.as_ref(),
        );
    }

    /// Relaxed: they are read after the rank's process has ended.
    pub(super) fn report(&self, endpoint: usize, counters: &[u64]) {
        let station = self.station(endpoint);
        station.counters.iter().zip(counters).for_each(|(slot, &value)| slot.store(value, Relaxed));
        station.has_reported.store(1, Relaxed);
    }

    pub(super) fn reported(&self, endpoint: usize) -> Option<Vec<u64>> {
        let station = self.station(endpoint);
        let counters = station.counters[..Counter::ALL.len()].iter().map(|slot| slot.load(Relaxed));
        (station.has_reported.load(Relaxed) != 0).then(|| counters.collect())
    }
}

fn futex_word(word: &port::AtomicU32) -> &AtomicU32 {
    // SAFETY: on Linux the core's atomic is the processor's, so the two can share a word.
    unsafe { AtomicU32::from_ptr(word.as_ptr()) }
}

pub fn admit_size(ranks: usize, contexts: usize) -> Result<()> {
    if !(1..=MAX_ENDPOINTS).contains(&ranks.saturating_mul(contexts)) {
        return Err(JobError::Size { ranks, contexts, most: MAX_ENDPOINTS });
    }
    Ok(())
}
