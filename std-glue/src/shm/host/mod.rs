//! One rank's part in its host's file: joining it, and what the rank keeps of it.

mod death_lock;
mod neighbours;
mod patrol;
mod platform;

use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};

use rustix::thread::{MembarrierCommand, membarrier, membarrier_query};
use rustix::time::{ClockId, Timespec, clock_gettime};
use standpipe_core::port::{Network, Platform, Reasons, Setup};

use self::death_lock::DeathLock;
use super::attach::Attach;
use super::birthplace::Birthplace;
use super::layout::Layout;
use super::{Control, Doorbell, Mapping, memory};
use crate::{Config, JobError, Result, reports};

/// A lane that outgrows a core's own cache is twice as fast: its lines come from the shared cache,
/// instead of from the other core.
const FASTEST_AREA: usize = 2 << 20;
/// By default a context's request lanes have this much area together, until they reach their least.
const AREA_BUDGET: usize = 8 << 20;
/// Likewise for slots. A lane goes round all of them, so a job in which all ranks talk to all would
/// otherwise take 64 KiB for each pair.
const SLOT_BUDGET: usize = 1 << 15;
/// With fewer, a receiver cannot keep its distance from a flooding sender.
const LEAST_SLOTS: usize = 128;
/// What a panicking Rust program exits with.
pub const PANIC_STATUS: u8 = 101;

/// What a rank is, which says who notices its death and what ending the job means.
pub enum Kind {
    Thread,
    /// A process that a launcher watches, or a job of one.
    Process,
    /// One of a host's processes under another launcher. Each watches the next one that is alive.
    Watchful,
    /// One of two processes, each of which watches the socket between them.
    Joined(UnixStream),
}

/// A network whose links have descriptors.
pub trait Reaching: Network + Send {
    fn traffic(&self, context: usize) -> BorrowedFd<'_>;
}

pub struct Host {
    control: Arc<Control>,
    setup: Setup,
    layout: Layout,
    mapping: Arc<Mapping>,
    kind: Kind,
    death_lock: Option<DeathLock>,
    attach: Attach,
    /// What reaches other ranks, and a description of it.
    network: Option<(Box<dyn Reaching>, String)>,
    /// Empty without a network.
    is_far: Arc<[bool]>,
    /// Empty if the job has one host.
    firsts: Vec<usize>,
    doorbells: Vec<OnceLock<Doorbell>>,
    birthplace: Birthplace,
    has_barrier: bool,
    next_patrol: AtomicU64,
    next_look_at_alarms: AtomicU64,
    exit: fn(u8) -> !,
}

/// Whether this kernel lets senders skip their fence.
pub fn has_membarrier() -> bool {
    membarrier_query().contains_command(MembarrierCommand::GlobalExpedited)
}

impl Host {
    pub fn join(control: Arc<Control>, rank: usize, config: &Config, kind: Kind) -> Result<Self> {
        let mut setup = Setup::new(rank, control.ranks(), config.limits);
        setup.limits.segment = config.segment.unwrap_or_else(|| control.default_segment());
        if let Some(segment) = config.segment {
            memory::admit(segment.saturating_mul(control.near() as u64))?;
        }
        setup.limits.geometry()?;
        let near = control.near() * setup.limits.contexts;
        if setup.limits.ring_bytes == 0 {
            let share = AREA_BUDGET / near.next_power_of_two();
            setup.limits.ring_bytes = share.min(FASTEST_AREA);
        }
        if !config.are_ring_slots_set {
            let share = SLOT_BUDGET / near.next_power_of_two();
            setup.limits.ring_slots = share.clamp(LEAST_SLOTS, setup.limits.ring_slots);
        }
        control.agree(&setup.limits)?;
        (setup.wait, setup.timeout) = (config.wait, config.timeout);
        (setup.force_messages, setup.patience) = (config.force_messages, config.patience);
        setup.without_logger = Some(reports::say);
        (setup.crowded, setup.keep_going) = (near > control.cores(), control.keeps_going());

        let layout = Layout::new(&setup)?;
        memory::grow(control.descriptor(), layout.bytes as u64)?;
        let mapping = control.map_whole(layout.bytes, layout.segment(rank)).map_err(|source| {
            JobError::System { action: format!("map {}", layout.explain()), source }
        })?;
        // Crowded ranks sleep so often that a fence for each send is the cheaper side to pay on.
        let has_barrier =
            !setup.crowded && membarrier(MembarrierCommand::RegisterGlobalExpedited).is_ok();
        let attach =
            Attach::new(setup.ranks, config.attach).map_err(JobError::system("map a page"))?;
        control.join(rank)?;
        control.introduce(rank, attach.own());
        let death_lock = match kind {
            Kind::Thread | Kind::Process => None,
            Kind::Watchful | Kind::Joined(_) => {
                DeathLock::take(&control, rank).map_err(JobError::system("map a page"))?
            }
        };
        Ok(Self {
            control,
            setup,
            layout,
            mapping,
            kind,
            death_lock,
            attach,
            birthplace: Birthplace::here(),
            network: None,
            is_far: Arc::default(),
            firsts: Vec::new(),
            doorbells: vec![OnceLock::new(); setup.limits.contexts],
            has_barrier,
            next_patrol: 0.into(),
            next_look_at_alarms: 0.into(),
            exit: config.exit,
        })
    }

    pub fn setup(&self) -> &Setup {
        &self.setup
    }

    pub fn control(&self) -> &Arc<Control> {
        &self.control
    }

    /// For each rank, the lowest one on its host.
    pub fn among_hosts(self, firsts: Vec<usize>) -> Self {
        Self { firsts, ..self }
    }

    /// Hangs it on first use, by its context's one owner.
    pub fn doorbell(&self, context: usize) -> Result<Doorbell> {
        if let Some(doorbell) = self.doorbells[context].get() {
            return Ok(doorbell.clone());
        }
        let endpoint = self.setup.endpoint(self.setup.rank, context);
        let doorbell = Doorbell::hang(self.control.use_doorbells()?, endpoint);
        let doorbell = doorbell.map_err(JobError::system("make a context's socket"))?;
        Ok(self.doorbells[context].get_or_init(|| doorbell).clone())
    }

    /// Says whether a context's next sleep ends at its doorbell, or at its futex.
    pub fn expect_knock(&self, context: usize, is_expected: bool) {
        self.control.expect_knock(self.setup.endpoint(self.setup.rank, context), is_expected);
    }

    /// One for each context, which sleeps nowhere else from now on.
    #[cfg(feature = "ucx")]
    pub fn hang_doorbells(&self) -> Result<Vec<Doorbell>> {
        let hang = |context| self.doorbell(context).inspect(|_| self.expect_knock(context, true));
        (0..self.setup.limits.contexts).map(hang).collect()
    }

    /// What becomes readable when a context's link has traffic, once that is armed.
    pub fn traffic(&self, context: usize) -> Option<BorrowedFd<'_>> {
        self.network.as_ref().map(|(network, _)| network.traffic(context))
    }

    #[cfg(feature = "ucx")]
    pub fn reach_by(
        &mut self,
        description: String,
        network: Box<dyn Reaching>,
        is_far: Arc<[bool]>,
    ) {
        (self.network, self.is_far) = (Some((network, description)), is_far);
    }

    fn is_far(&self, rank: usize) -> bool {
        self.is_far.get(rank) == Some(&true)
    }

    /// What carries frames to a rank, and why.
    pub fn explain(&self, rank: usize) -> String {
        let is_near = self.attach.can_name(self.control.process(rank));
        match self.network.as_ref().filter(|_| self.is_far(rank)) {
            None if rank == self.setup.rank => "rings: it is this rank".into(),
            None => "rings: it is on this host".into(),
            Some((_, network)) if is_near => format!("{network}: STANDPIPE_TRANSPORT is ucx"),
            Some((_, network)) => format!("{network}: it is on another host"),
        }
    }

    /// In a forked child: stops sharing the job's memory, and tells the contexts that it is over.
    pub(super) fn disown(&self) {
        self.control.privatise();
        self.mapping.privatise(self.control.descriptor());
        for context in 0..self.setup.limits.contexts {
            let _ =
                self.bell(self.setup.endpoint(self.setup.rank, context)).ring(Reasons::PRESENCE);
        }
    }

    /// Where a byte of this rank's segment is in the job's file.
    pub fn file_offset(&self, offset: u64) -> u64 {
        self.layout.segment(self.setup.rank) as u64 + offset
    }
}

fn nanoseconds(clock: ClockId) -> u64 {
    let Timespec { tv_sec, tv_nsec } = clock_gettime(clock);
    tv_sec as u64 * 1_000_000_000 + tv_nsec as u64
}
