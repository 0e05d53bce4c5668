//! A rank's platform on Linux: joining the host's file, and what the rank keeps of that file.

mod liveness;
mod neighbours;
mod port;
mod robust_mutex;

use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};

use rustix::thread::{MembarrierCommand, membarrier};
use rustix::time::{ClockId, Timespec, clock_gettime};
use standpipe_core::Transport;
use standpipe_core::port::{Bell, Network, Reasons, Setup};

use self::robust_mutex::RobustMutex;
use super::attach::Attach;
use super::fork_generation::ForkGeneration;
use super::lanes::{HostLanes, choose_largest};
use super::layout::FileLayout;
use super::segment::OwnSegment;
use super::{Control, CpuAllowance, Doorbell, HostMap, LocalRanks, Mapping, Sleepers, memory};
use crate::{Config, JobError, Result, advice, reports};

/// What a panicking Rust program exits with.
pub const PANIC_STATUS: u8 = 101;

/// How a rank runs, which decides who notices its death and what ending the job means.
pub enum RankKind {
    Thread,
    /// A process that a launcher watches, or a job of one.
    Process,
    /// One of a host's processes under another launcher. Each watches the next one that is alive.
    UnderOtherLauncher,
    /// One of two processes, each of which watches the socket between them.
    OverSocket(UnixStream),
}

/// A network whose links have descriptors.
pub trait PollableNetwork: Network + Send {
    fn traffic_fd(&self, context: usize) -> BorrowedFd<'_>;
}

pub struct LinuxPlatform {
    control: Arc<Control>,
    setup: Setup,
    layout: FileLayout,
    mapping: Arc<Mapping>,
    own_segment: OwnSegment,
    lanes: HostLanes,
    kind: RankKind,
    robust_mutexes: Vec<RobustMutex>,
    attach: Attach,
    /// The network that reaches remote ranks, and its description.
    network: Option<(Box<dyn PollableNetwork>, String)>,
    /// This rank's index on its host.
    index: usize,
    /// The ranks that rings reach: the host's, or this one alone if UCX is forced.
    near: LocalRanks,
    hosts: HostMap,
    doorbells: Vec<OnceLock<Doorbell>>,
    fork_generation: ForkGeneration,
    has_barrier: bool,
    /// The contexts of each rank that are expected to need a core.
    busy_contexts: usize,
    ranks_per_core: usize,
    next_liveness_check: AtomicU64,
    next_alarm_check: AtomicU64,
    exit: fn(u8) -> !,
}

impl LinuxPlatform {
    pub fn join(
        control: Arc<Control>,
        rank: usize,
        config: &Config,
        kind: RankKind,
    ) -> Result<Self> {
        let (index, local_ranks) = (control.index_of(rank)?, control.local().count());
        let mut setup = Setup::new(rank, control.ranks(), config.limits);
        let sends_transfers = local_ranks < setup.ranks
            || config.transport == Some(Transport::Link)
            || config.force_messages;
        if let Some(contexts) = config.contexts_across_hosts.filter(|_| sends_transfers) {
            setup.limits.contexts = contexts;
        }
        setup.limits.segment = config.segment.unwrap_or_else(|| control.default_segment());
        advice::note_size(local_ranks, setup.limits.segment);
        if let Some(segment) = config.segment {
            memory::check_capacity(segment.saturating_mul(local_ranks as u64))?;
        }
        setup.limits.geometry()?;
        let local_endpoints = local_ranks * setup.limits.contexts;
        choose_largest(&mut setup.limits, config.are_ring_slots_set, local_endpoints);
        control.agree(&setup.limits)?;
        (setup.wait, setup.timeout) = (config.wait, config.timeout);
        (setup.force_messages, setup.patience) = (config.force_messages, config.patience);
        setup.without_logger = Some(reports::say);
        setup.keep_going = control.keeps_going();

        let layout = FileLayout::new(&setup, &control)?;
        memory::grow(control.descriptor(), layout.bytes as u64)?;
        let unmapped =
            |source| JobError::System { action: format!("map {}", layout.explain()), source };
        let mapping = control.map_whole(layout.bytes).map_err(unmapped)?;
        let own_segment = OwnSegment::map(
            control.descriptor(),
            (layout.segment(index) as u64, setup.limits.segment as usize),
            if matches!(kind, RankKind::Thread) { local_ranks } else { 1 },
        );
        let own_segment = own_segment.map_err(unmapped)?;
        let lanes = HostLanes::join((control.clone(), mapping.clone()), layout.lanes, index)?;
        let attach =
            Attach::new(local_ranks, config.attach).map_err(JobError::system("map a page"))?;
        control.join(rank)?;
        control.publish_process(rank, attach.own());
        let robust_mutexes = match kind {
            RankKind::Thread | RankKind::Process => Vec::new(),
            RankKind::UnderOtherLauncher | RankKind::OverSocket(_) => {
                control.publish_allowance(rank, &CpuAllowance::of(None))?;
                RobustMutex::take_all(&control, index).map_err(JobError::system("map a page"))?
            }
        };
        Ok(Self {
            index,
            near: control.local().clone(),
            busy_contexts: config.limits.contexts.min(setup.limits.contexts),
            ranks_per_core: local_ranks.div_ceil(control.cores().max(1)),
            control,
            setup,
            layout,
            mapping,
            own_segment,
            lanes,
            kind,
            robust_mutexes,
            attach,
            fork_generation: ForkGeneration::current(),
            network: None,
            hosts: HostMap::one_host(setup.ranks),
            doorbells: vec![OnceLock::new(); setup.limits.contexts],
            has_barrier: false,
            next_liveness_check: 0.into(),
            next_alarm_check: 0.into(),
            exit: config.exit,
        })
    }

    /// Decides whether this rank has cores to itself. Ranks that another program started may each
    /// be bound, so for them this has to follow the last one's join.
    pub fn settle_crowding(&mut self) -> Result<()> {
        let (contexts, ranks) = (self.busy_contexts, self.control.local().count());
        self.setup.crowded = match self.kind {
            RankKind::Thread | RankKind::Process => ranks * contexts > self.control.cores(),
            RankKind::UnderOtherLauncher | RankKind::OverSocket(_) => {
                let host = self.control.allowances()?;
                host[self.index].is_crowded(&host, contexts)
            }
        };
        if !self.setup.crowded {
            // The file's creator may have been bound to fewer cores than the ranks have together.
            self.ranks_per_core = 1;
        }
        // Crowded ranks sleep so often that a fence for each send is the cheaper side to pay on.
        self.has_barrier =
            !self.setup.crowded && membarrier(MembarrierCommand::RegisterGlobalExpedited).is_ok();
        Ok(())
    }

    /// Says in words how senders and sleepers keep from missing each other, and why.
    pub fn explain_wakeups(&self) -> &'static str {
        match (self.has_barrier, self.setup.crowded) {
            (true, _) => "futex and membarrier, so sends need no fence",
            (false, true) => "futex and fences, and waits hardly spin: contexts outnumber cores",
            (false, false) => "futex and fences, as membarrier is not available",
        }
    }

    fn local_endpoints(&self) -> usize {
        self.control.local().count() * self.setup.limits.contexts
    }

    /// The local number of one of this rank's endpoints.
    fn own_endpoint(&self, context: usize) -> usize {
        context * self.control.local().count() + self.index
    }

    fn local_bell(&self, local: usize) -> Bell<'_> {
        self.control.bell(local, self.local_endpoints())
    }

    /// Those of a rank that rings reach.
    #[inline]
    pub fn sleepers(&self, rank: usize) -> Option<&Sleepers> {
        self.index_of(rank).map(|index| self.control.sleepers(index))
    }

    pub fn setup(&self) -> &Setup {
        &self.setup
    }

    pub fn control(&self) -> &Arc<Control> {
        &self.control
    }

    /// Says where the job's ranks are, if they may not all be on this host.
    pub fn with_hosts(self, hosts: HostMap) -> Self {
        Self { hosts, ..self }
    }

    /// A context's doorbell, which the context's one owner binds on first use.
    pub fn doorbell(&self, context: usize) -> Result<Doorbell> {
        if let Some(doorbell) = self.doorbells[context].get() {
            return Ok(doorbell.clone());
        }
        let endpoint = self.own_endpoint(context);
        let doorbell = Doorbell::bind(self.control.use_doorbells()?, endpoint);
        let doorbell = doorbell.map_err(JobError::system("make a context's socket"))?;
        Ok(self.doorbells[context].get_or_init(|| doorbell).clone())
    }

    /// Sets whether a context's next sleep is on its doorbell, or on its futex.
    pub fn set_sleeps_on_doorbell(&self, context: usize, is_on_doorbell: bool) {
        self.control.set_sleeps_on_doorbell(self.own_endpoint(context), is_on_doorbell);
    }

    /// Binds a doorbell for each context, and has the contexts sleep on them from now on.
    #[cfg(feature = "ucx")]
    pub fn bind_doorbells(&self) -> Result<Vec<Doorbell>> {
        let bind = |context| {
            self.doorbell(context).inspect(|_| self.set_sleeps_on_doorbell(context, true))
        };
        (0..self.setup.limits.contexts).map(bind).collect()
    }

    /// The descriptor that becomes readable when a context's armed link has traffic.
    pub fn traffic_fd(&self, context: usize) -> Option<BorrowedFd<'_>> {
        self.network.as_ref().map(|(network, _)| network.traffic_fd(context))
    }

    #[cfg(feature = "ucx")]
    pub fn set_network(
        &mut self,
        description: String,
        network: Box<dyn PollableNetwork>,
        near: LocalRanks,
    ) {
        (self.network, self.near) = (Some((network, description)), near);
    }

    fn is_remote(&self, rank: usize) -> bool {
        !self.near.contains(rank)
    }

    /// The index of a rank that rings reach.
    fn index_of(&self, rank: usize) -> Option<usize> {
        self.control.local().index_of(rank).filter(|_| self.near.contains(rank))
    }

    /// What carries frames to a rank, and why.
    pub fn explain(&self, rank: usize) -> String {
        let is_local = self.control.local().contains(rank);
        match self.network.as_ref().filter(|_| self.is_remote(rank)) {
            None if rank == self.setup.rank => "rings: it is this rank".into(),
            None => "rings: it is on this host".into(),
            Some((_, network)) if is_local => format!("{network}: STANDPIPE_TRANSPORT is ucx"),
            Some((_, network)) => format!("{network}: it is on another host"),
        }
    }

    /// In a forked child: stops sharing the job's memory, and tells the contexts that every rank is
    /// lost.
    pub(super) fn detach_after_fork(&self) {
        self.control.privatise();
        self.mapping.privatise(self.control.descriptor());
        self.own_segment.privatise(self.control.descriptor());
        for context in 0..self.setup.limits.contexts {
            let _ = self.local_bell(self.own_endpoint(context)).ring(Reasons::PRESENCE);
        }
    }

    /// Where a byte of this rank's segment is in the job's file.
    pub fn file_offset(&self, offset: u64) -> u64 {
        self.layout.segment(self.index) as u64 + offset
    }
}

fn nanoseconds(clock: ClockId) -> u64 {
    let Timespec { tv_sec, tv_nsec } = clock_gettime(clock);
    tv_sec as u64 * 1_000_000_000 + tv_nsec as u64
}
