//! The core's platform on Linux: futexes, `membarrier` and the job's file.
#![allow(unsafe_code)]

use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixStream;
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{panic, thread};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{FallocateFlags, fallocate};
use rustix::io::retry_on_intr;
use rustix::thread::{MembarrierCommand, membarrier, membarrier_query};
use rustix::time::{ClockId, clock_gettime};
use standpipe_core::port::{Bell, Neighbours, Network, Platform, Reach, Reasons, Route, Setup};
use standpipe_core::{Life, Presence};

use super::attach::Attach;
use super::birthplace::Birthplace;
use super::layout::Layout;
use super::{Control, Doorbell, Mapping, memory};
use crate::{Config, JobError, Result};

/// How often a rank without a launcher of ours looks for a death.
const PATROL: Duration = Duration::from_millis(100);
/// A lane that outgrows a core's own cache is twice as fast: its lines come from the shared cache,
/// instead of from the other core.
const FASTEST_AREA: usize = 1 << 20;
/// By default a context's request lanes have this much area together, until they reach their least.
const AREA_BUDGET: usize = 8 << 20;
/// Likewise for slots. A lane goes round all of them, so a job in which all ranks talk to all would
/// otherwise take 64 KiB for each pair.
const SLOT_BUDGET: usize = 1 << 15;
/// With fewer, a receiver cannot keep its distance from a flooding sender.
const LEAST_SLOTS: usize = 128;
/// What a panicking Rust program exits with.
pub const PANIC_STATUS: u8 = 101;
/// Smaller allocations are not worth a look at the host's free memory.
const LARGE_ALLOCATION: u64 = 1 << 20;
/// How much is backed between two such looks.
const BACKING_STEP: u64 = 16 << 20;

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
        Ok(Self {
            control,
            setup,
            layout,
            mapping,
            kind,
            attach,
            birthplace: Birthplace::here(),
            network: None,
            is_far: Arc::default(),
            firsts: Vec::new(),
            doorbells: vec![OnceLock::new(); setup.limits.contexts],
            has_barrier,
            next_patrol: 0.into(),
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

    /// How long it may sleep between two looks for a death, if it has to look.
    pub fn patrol_time(&self) -> Option<Duration> {
        let watches = matches!(self.kind, Kind::Watchful) && self.control.near() > 1;
        (watches || self.lifeline().is_some()).then_some(PATROL)
    }

    fn watch_next_process(&self) {
        let Setup { rank, ranks, .. } = self.setup;
        let others = (1..ranks).map(|steps| (rank + steps) % ranks);
        let running = others.filter(|&rank| self.control.life(rank) == Life::Alive);
        let near = running
            .map(|rank| (rank, self.control.process(rank)))
            .filter(|it| self.attach.can_name(it.1));
        near.take_while(|(_, process)| process.has_exited())
            .for_each(|(rank, _)| self.control.rank_ended(rank));
    }

    /// The socket to watch, while the rank at its other end is running.
    fn lifeline(&self) -> Option<(&UnixStream, usize)> {
        let Kind::Joined(socket) = &self.kind else { return None };
        let partner = 1 - self.setup.rank;
        (self.control.life(partner) == Life::Alive).then_some((socket, partner))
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

    /// Ends this process, as `rank` has aborted the job.
    fn exit(&self, rank: usize, status: u8) -> ! {
        if let Some(network) = self.network().filter(|_| !self.birthplace.is_an_ancestor()) {
            network.spread_abort(rank, status);
        }
        (self.exit)(status)
    }

    /// Where a byte of this rank's segment is in the job's file.
    pub fn file_offset(&self, offset: u64) -> u64 {
        self.layout.segment(self.setup.rank) as u64 + offset
    }

    fn change_segment(&self, how: FallocateFlags, offset: u64, len: u64) -> bool {
        if self.birthplace.is_an_ancestor() {
            return false;
        }
        let start = self.file_offset(offset);
        len == 0 || retry_on_intr(|| fallocate(self.control.descriptor(), how, start, len)).is_ok()
    }
}

fn nanoseconds(clock: ClockId) -> u64 {
    let Timespec { tv_sec, tv_nsec } = clock_gettime(clock);
    tv_sec as u64 * 1_000_000_000 + tv_nsec as u64
}

// SAFETY: `Layout` gives each direction of each pair, and each rank's segment, pages of its own in
// a new file that cannot shrink. All ranks have agreed on it, and each joins once, so every epoch
// is zero. The mapping lives as long as `self`.
unsafe impl Platform for Host {
    fn route(&self, from: usize, to: usize, _epoch: u32) -> Route {
        if self.is_far(to % self.setup.ranks) {
            return Route::Link;
        }
        let half = |from, to| self.mapping.at(self.layout.half(from, to));
        Route::Rings { outgoing: half(from, to), incoming: half(to, from) }
    }

    fn bell(&self, endpoint: usize) -> Bell<'_> {
        self.control.bell(endpoint, self.setup.endpoints())
    }

    fn call(&self, from: usize, to: usize) {
        if self.bell(to).call(from) {
            self.wake(to);
        }
    }

    fn wake(&self, endpoint: usize) {
        self.control.wake(endpoint);
    }

    fn nudge(&self, rank: usize) {
        (0..self.setup.limits.contexts)
            .map(|context| self.setup.endpoint(rank, context))
            .filter(|&endpoint| self.bell(endpoint).nudge())
            .for_each(|endpoint| self.wake(endpoint));
    }

    fn sleep(&self, bell: Bell<'_>, nanoseconds: Option<u64>) {
        for context in (0..self.doorbells.len()).filter(|&it| self.doorbells[it].get().is_some()) {
            if ptr::eq(
                self.bell(self.setup.endpoint(self.setup.rank, context)).state(),
                bell.state(),
            ) {
                self.expect_knock(context, false);
            }
        }
        let limits = [nanoseconds.map(Duration::from_nanos), self.patrol_time()];
        Control::sleep(bell, limits.into_iter().flatten().min());
        self.patrol();
    }

    fn give_way(&self) {
        thread::yield_now();
    }

    fn now(&self) -> u64 {
        nanoseconds(ClockId::Monotonic)
    }

    fn has_system_barrier(&self) -> bool {
        self.has_barrier
    }

    fn system_barrier(&self) {
        // Its only failure after registration is a lack of kernel memory, which passes.
        while membarrier(MembarrierCommand::GlobalExpedited) == Err(rustix::io::Errno::NOMEM) {}
    }

    fn segment(&self, rank: usize) -> Option<NonNull<u8>> {
        (!self.is_far(rank)).then(|| self.mapping.at(self.layout.segment(rank)))
    }

    fn back(&self, offset: u64, len: u64) -> bool {
        // In steps, because the other ranks of a symmetric allocation draw on the same free memory.
        (0..len).step_by(BACKING_STEP as usize).all(|done| {
            let rest = len - done;
            (rest < LARGE_ALLOCATION || memory::is_available(rest))
                && self.change_segment(
                    FallocateFlags::empty(),
                    offset + done,
                    rest.min(BACKING_STEP),
                )
        })
    }

    fn unback(&self, offset: u64, len: u64) {
        // Registrations of the segment are cached, and would keep the old pages.
        if self.network.is_none() {
            self.change_segment(
                FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE,
                offset,
                len,
            );
        }
    }

    fn neighbours(&self) -> Option<&dyn Neighbours> {
        Some(self)
    }

    fn network(&self) -> Option<&dyn Network> {
        self.network.as_ref().map(|(network, _)| &**network as _)
    }

    fn presence(&self, rank: usize) -> Presence {
        let life = match (self.control.aborted(), &self.kind) {
            _ if self.birthplace.is_an_ancestor() => Life::Lost,
            (None, _) => self.control.life(rank),
            (Some(_), Kind::Thread) => Life::Lost,
            (Some((rank, status)), _) => self.exit(rank, status),
        };
        // The last frames of a far rank that has finished may still be on their way. A job that
        // keeps going does not need them: that one rank has finished lets the others finish.
        let is_early = life == Life::Finished && self.is_far(rank) && !self.setup.keep_going;
        let life = if is_early { Life::Alive } else { life };
        Presence { life, epoch: 0 }
    }

    fn patrol(&self) {
        if self.patrol_time().is_none() {
            return;
        }
        let now = nanoseconds(ClockId::MonotonicCoarse);
        // Relaxed: it only spaces out the system calls.
        if now < self.next_patrol.load(Relaxed) {
            return;
        }
        self.next_patrol.store(now + PATROL.as_nanos() as u64 / 2, Relaxed);
        let Some((socket, partner)) = self.lifeline() else { return self.watch_next_process() };
        let mut watched = [PollFd::new(socket, PollFlags::RDHUP)];
        if poll(&mut watched, Some(&Timespec::default())).is_ok_and(|ready| ready > 0) {
            self.control.rank_ended(partner);
        }
    }

    fn leave(&self, life: Life) {
        self.control.leave(self.setup.rank, life);
    }

    fn report(&self, context: usize, counters: &[u64]) {
        self.control.report(self.setup.endpoint(self.setup.rank, context), counters);
    }

    fn handler_panicked(&self) {
        match self.kind {
            // The panic goes on to whoever started the threads, with its message.
            Kind::Thread => _ = self.control.abort(self.setup.rank, PANIC_STATUS),
            // The panic hook has printed the message.
            _ => self.abort(PANIC_STATUS),
        }
    }

    fn abort(&self, status: u8) -> ! {
        self.control.abort(self.setup.rank, status);
        match self.kind {
            Kind::Thread => panic::resume_unwind(Box::new(())),
            _ => self.exit(self.setup.rank, status),
        }
    }
}

// SAFETY: `Layout` gives each rank's board pages of its own, which every rank maps. Ranks that are
// threads have one address space, and a thread that ends leaves its visit.
unsafe impl Neighbours for Host {
    fn board(&self, rank: usize) -> Option<NonNull<u8>> {
        (!self.is_far(rank)).then(|| self.mapping.at(self.layout.board(rank)))
    }

    fn first_on_host(&self, rank: usize) -> usize {
        self.firsts.get(rank).copied().unwrap_or(0)
    }

    fn reach(&self, rank: usize, len: u64) -> Reach {
        if self.is_far(rank) || self.birthplace.is_an_ancestor() {
            return Reach::None;
        }
        if matches!(self.kind, Kind::Thread) {
            return Reach::Pointers;
        }
        if !self.attach.is_worth_trying(rank, len) {
            return Reach::None;
        }
        // The process of a rank that has left the job may run on.
        self.patrol();
        let is_there = self.control.life(rank) == Life::Alive;
        if is_there && self.attach.can_name(self.control.process(rank)) {
            Reach::Attach
        } else {
            Reach::None
        }
    }

    fn has_ended(&self, rank: usize) -> bool {
        self.patrol();
        let process = self.control.process(rank);
        self.control.life(rank) != Life::Alive
            && self.attach.can_name(process)
            && process.has_exited()
    }

    unsafe fn write(&self, rank: usize, address: u64, data: &[u8]) -> bool {
        let (to, data) = ((rank, self.control.process(rank)), ptr::from_ref(data).cast_mut());
        // SAFETY: the call only reads the data, and the caller vouches for the other range.
        unsafe { self.attach.copy(libc::process_vm_writev, to, data, address) }
    }

    unsafe fn read(&self, rank: usize, address: u64, into: &mut [u8]) -> bool {
        let from = (rank, self.control.process(rank));
        // SAFETY: the buffer is ours, and the caller vouches for the other range.
        unsafe { self.attach.copy(libc::process_vm_readv, from, into, address) }
    }
}
