//! The settings that a job starts with.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use standpipe_core::firehose::{Budget, Pinner};
use standpipe_core::{Limits, Torus, Transport, Wait};

use crate::advice::{Variable, Variables};
use crate::{Result, backlog};

/// Capacities and policies, and the ways to start a job with them.
///
/// [`Config::from_env`] follows the `STANDPIPE_*` settings, and [`Config::default`] ignores them.
/// The ranks of a job have to agree on contexts, exposures, teams, and the sizes of rings, mediums,
/// scratch areas and segments.
///
/// ```
/// let job = standpipe::Config::from_env()?.contexts(2).init()?;
/// assert_eq!(job.limits().contexts, 2);
/// # Ok::<(), standpipe::JobError>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Config {
    /// Every limit but the segment's size, whose default depends on the job.
    pub(crate) limits: Limits,
    pub(crate) segment: Option<u64>,
    pub(crate) contexts_across_hosts: Option<usize>,
    /// Whether `limits.ring_slots` was given. If not, a large job has fewer slots.
    pub(crate) are_ring_slots_set: bool,
    pub(crate) backlog: usize,
    pub(crate) wait: Wait,
    pub(crate) timeout: Option<Duration>,
    pub(crate) join_timeout: Duration,
    pub(crate) pmix_library: PathBuf,
    pub(crate) force_messages: bool,
    pub(crate) force_card: bool,
    pub(crate) attach: Option<u64>,
    pub(crate) pinning: Option<Pinning>,
    pub(crate) transport: Option<Transport>,
    pub(crate) share_packets: bool,
    pub(crate) pin_budget: Option<usize>,
    pub(crate) patience: Option<Duration>,
    pub(crate) period: Duration,
    pub(crate) torus: Option<Torus>,
    pub(crate) exit: fn(u8) -> !,
    /// The variables that have no effect on these settings, and that errors therefore do not name.
    pub(crate) ignored: Variables,
}

#[derive(Clone)]
pub(crate) struct Pinning {
    pub budget: Budget,
    pub pinner: Arc<dyn Pinner + Send>,
}

impl fmt::Debug for Pinning {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.budget.fmt(formatter)
    }
}

impl Default for Config {
    fn default() -> Self {
        let mut limits = Limits::SMALL;
        limits.ring_slots = 1024;
        Self {
            limits,
            segment: None,
            contexts_across_hosts: None,
            are_ring_slots_set: false,
            backlog: 1 << 30,
            wait: Wait::Sleep,
            timeout: None,
            join_timeout: Duration::from_secs(60),
            pmix_library: "libpmix.so.2".into(),
            force_messages: false,
            force_card: false,
            attach: Some(64 << 10),
            pinning: None,
            transport: None,
            share_packets: true,
            pin_budget: None,
            patience: Some(Duration::from_secs(30)),
            period: Duration::from_millis(10),
            torus: None,
            exit: |status| std::process::exit(status.into()),
            ignored: Variables::ALL,
        }
        .handlers(256)
        .medium(32 << 10)
        .descriptors(256)
        .posts(256)
        .allocations(4096)
        .exposures(256)
        .teams(32)
        .scratch(512 << 10)
    }
}

impl Config {
    /// The defaults, changed by the `STANDPIPE_*` settings. A wrong or unknown one is an error.
    pub fn from_env() -> Result<Self> {
        crate::settings::read(std::env::vars_os())
    }

    /// Notes that the program has set a value, which overrides its variable.
    fn ignoring(self, variable: Variable) -> Self {
        Self { ignored: self.ignored.with(variable), ..self }
    }

    /// Sets [`Limits::contexts`].
    pub fn contexts(mut self, count: usize) -> Self {
        self.limits.contexts = count;
        self.ignoring(Variable::Contexts)
    }

    /// Sets [`Limits::contexts`] for a job in which some transfers are no plain copies: one on several
    /// hosts, or one that is told to use UCX or messages. It is for a library that needs more contexts
    /// only there, and may leave them idle, so they do not count towards crowding.
    pub fn contexts_across_hosts(self, count: usize) -> Self {
        Self { contexts_across_hosts: Some(count), ..self }
    }

    /// Sets [`Limits::handlers`].
    pub fn handlers(mut self, count: usize) -> Self {
        self.limits.handlers = count;
        self.ignoring(Variable::Handlers)
    }

    /// Sets [`Limits::ring_slots`]. By default it follows the job's size.
    pub fn ring_slots(mut self, count: usize) -> Self {
        (self.limits.ring_slots, self.are_ring_slots_set) = (count, true);
        self.ignoring(Variable::RingSlots)
    }

    /// Sets [`Limits::ring_bytes`]. Zero, the default, picks it from the job's size.
    pub fn ring_bytes(mut self, bytes: usize) -> Self {
        self.limits.ring_bytes = bytes;
        self.ignoring(Variable::RingBytes)
    }

    /// Sets [`Limits::medium`].
    pub fn medium(mut self, bytes: usize) -> Self {
        self.limits.medium = bytes;
        self.ignoring(Variable::Medium)
    }

    /// Sets [`Limits::descriptors`].
    pub fn descriptors(mut self, count: usize) -> Self {
        self.limits.descriptors = count;
        self.ignoring(Variable::Descriptors)
    }

    /// Sets the bytes that each context keeps of its handlers' sends, once their rings are full and no
    /// descriptor is left: up to 8 GiB. They take memory only as they are used.
    pub fn backlog(self, bytes: usize) -> Self {
        Self { backlog: (bytes as u64).min(backlog::MOST_BYTES) as usize, ..self }
            .ignoring(Variable::Backlog)
    }

    /// Sets [`Limits::posts`].
    pub fn posts(mut self, count: usize) -> Self {
        self.limits.posts = count;
        self.ignoring(Variable::Posts)
    }

    /// Sets [`Limits::allocations`].
    pub fn allocations(mut self, count: usize) -> Self {
        self.limits.allocations = count;
        self.ignoring(Variable::Allocations)
    }

    /// Sets [`Limits::exposures`].
    pub fn exposures(mut self, count: usize) -> Self {
        self.limits.exposures = count;
        self.ignoring(Variable::Exposures)
    }

    /// Sets [`Limits::teams`].
    pub fn teams(mut self, count: usize) -> Self {
        self.limits.teams = count;
        self.ignoring(Variable::Teams)
    }

    /// Sets [`Limits::scratch`].
    pub fn scratch(mut self, bytes: usize) -> Self {
        self.limits.scratch = bytes;
        self
    }

    /// Sets [`Limits::segment`]. Only what is allocated in it takes memory.
    pub fn segment(self, bytes: u64) -> Self {
        Self { segment: Some(bytes), ..self }.ignoring(Variable::Segment)
    }

    /// Sets what blocking calls do while nothing happens.
    pub fn wait(self, wait: Wait) -> Self {
        Self { wait, ..self }
    }

    /// Sets the timeout that contexts start with.
    pub fn timeout(self, timeout: Option<Duration>) -> Self {
        Self { timeout, ..self }
    }

    /// Sets how long a wait is idle before it reports what it is waiting for.
    #[doc(alias = "stall warning")]
    pub fn patience(self, patience: Option<Duration>) -> Self {
        Self { patience, ..self }
    }

    /// Sets the period of background progress by the timer.
    pub fn period(self, period: Duration) -> Self {
        Self { period, ..self }
    }

    /// Sets what [`Job::torus`](crate::Job::torus) gives.
    pub fn torus(self, torus: Option<Torus>) -> Self {
        Self { torus, ..self }
    }

    /// Sets what ends this process once the job has been aborted, instead of `process::exit`. It gets
    /// the status, on whichever thread hears of it, inside one of the runtime's calls.
    pub fn exit_by(self, exit: fn(u8) -> !) -> Self {
        Self { exit, ..self }
    }

    /// Sets how long start-up waits for other ranks, wherever it has to, and how long a launcher
    /// has later to give a peer's address.
    pub fn join_timeout(self, join_timeout: Duration) -> Self {
        Self { join_timeout, ..self }.ignoring(Variable::JoinTimeout)
    }

    pub(crate) fn join_deadline(&self) -> Instant {
        const LONGEST: Duration = Duration::from_secs(1 << 30);
        Instant::now() + self.join_timeout.min(LONGEST)
    }

    /// Sets the library to load under a launcher that speaks PMIx: a path, or a name for the dynamic
    /// linker to find.
    pub fn pmix_library(self, library: impl Into<PathBuf>) -> Self {
        Self { pmix_library: library.into(), ..self }
    }

    /// Forces rings, or UCX between any two ranks. With `None`, UCX is for ranks on other hosts.
    pub fn transport(self, transport: Option<Transport>) -> Self {
        Self { transport, ..self }
    }

    /// Sets whether small messages over UCX wait for each other, up to the next poll.
    pub fn share_packets(self, share_packets: bool) -> Self {
        Self { share_packets, ..self }
    }

    /// Sets the most bytes that a rank registers with UCX. The least of any rank's applies to all.
    /// By default it is the segment and 256 MiB, as far as the memlock limit allows.
    pub fn pin_budget(self, bytes: usize) -> Self {
        Self { pin_budget: Some(bytes), ..self }
    }

    /// Makes put and get travel by active messages, though a copy could do them.
    pub fn force_messages(self, force_messages: bool) -> Self {
        Self { force_messages, ..self }
    }

    /// Makes put and get between hosts UCX's own even over TCP, where they otherwise go by
    /// messages. UCX then aborts a rank that is serving one whose initiator has died.
    pub fn force_card(self, force_card: bool) -> Self {
        Self { force_card, ..self }
    }

    /// Sets the least bytes for which a transfer to another process's exposed memory tries
    /// cross-memory attach. With `None` it never does, nor for up to 8 bytes, which arrive whole.
    pub fn attach(self, least: Option<u64>) -> Self {
        Self { attach: least, ..self }
    }

    /// Gives each rank a cache of registrations with this budget, so that a driver of your own can
    /// pin local and remote memory. Put and get on one host need none.
    pub fn firehose(self, budget: Budget, pinner: Arc<dyn Pinner + Send>) -> Self {
        Self { pinning: Some(Pinning { budget, pinner }), ..self }
    }
}
