//! What the system around the core promises: its memory, its neighbours, its network and its cards.
#![allow(unsafe_code)]

use core::mem::MaybeUninit;
use core::ops::Deref;
use core::ptr::NonNull;

use super::bell::{Bell, Reasons};
use super::card::{CardLimits, Operation};
use super::link::Link;
use super::presence::{Life, Presence};
use super::ring::Geometry;
use crate::blocks::copy::SharedBytes;
use crate::blocks::generations::Generations;
use crate::blocks::sync::AtomicU32;
use crate::engine::pooling::LanePool;
use crate::engine::setup::Setup;

/// What [`Platform::now`] gives on a system that has no clock.
pub const NO_CLOCK: u64 = u64::MAX;

/// How one endpoint reaches another.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Route {
    /// Through rings in memory that both map. Each half is [`Geometry::half_bytes`] long, or
    /// [`LanePool::HALF_BYTES`] on a platform that has a [`Platform::lane_pool`].
    Rings {
        /// The half that this endpoint sends on.
        outgoing: NonNull<u8>,
        /// The half that it receives on: the same one, if the peer is itself.
        incoming: NonNull<u8>,
    },
    /// Through the context's [`Link`].
    Link,
}

/// The memory, clock and wake-ups of one rank.
///
/// Endpoints have numbers: context `c` of rank `r`, in a job of `n` ranks, is `c * n + r`.
///
/// # Safety
/// - The halves of a [`Route::Rings`] are aligned to 64 bytes, start out zeroed, and are used by
///   those two endpoints alone, which both follow the protocol. A new epoch gets new halves.
/// - A segment is initialised memory of the client's segment size, aligned to 64 bytes, into which
///   no reference points. Its view, if it has one, is the same memory.
/// - Both stay mapped for as long as the platform exists.
/// - Ranks that share rings all have a lane pool, on one memory and always the same, or none has.
/// - [`Platform::next_mapped`] passes over no rank whose registration table is mapped.
pub unsafe trait Platform: Sync {
    /// How the local endpoint `from` reaches the endpoint `to` in the given epoch of the latter.
    fn route(&self, from: usize, to: usize, epoch: u32) -> Route;

    /// Where lanes get memory as they need it. Without one, each has its full size from the start.
    /// It takes a clock, and ranks that never restart.
    fn lane_pool(&self) -> Option<LanePool<'_>> {
        None
    }

    /// The bell of a local endpoint.
    fn bell(&self, endpoint: usize) -> Bell<'_>;

    /// Makes the bell of `to` get a [`Bell::call`] from `from`, and wakes its owner if need be.
    fn call(&self, from: usize, to: usize);

    /// The endpoint that a bit among a bell's callers stands for. A platform that numbers only the
    /// endpoints with rings, in [`Bell::call`], keeps its bells small in a large job.
    fn caller(&self, bit: usize) -> usize {
        bit
    }

    /// The lowest rank, from `rank` on, whose segment, generations or registration table may be
    /// mapped here. It spares a large job a look at every rank. A rank past the job's counts as none.
    fn next_mapped(&self, rank: usize) -> Option<usize> {
        Some(rank)
    }

    /// Wakes a local endpoint from [`Platform::sleep`].
    fn wake(&self, endpoint: usize) {
        let _ = endpoint;
    }

    /// After a signal to a mapped segment: [`Bell::nudge`] and wake each context of that rank.
    fn nudge(&self, rank: usize) {
        let _ = rank;
    }

    /// After a write to the memory of a rank that may be waiting for one. A platform on which
    /// threads wait without a context wakes those too.
    fn wake_watchers(&self, rank: usize) {
        self.nudge(rank);
    }

    /// Sleeps while the bell's state is [`Bell::ASLEEP`], for at most `nanoseconds` if given.
    /// Returning early is always allowed.
    fn sleep(&self, bell: Bell<'_>, nanoseconds: Option<u64>) {
        let _ = (bell, nanoseconds);
    }

    /// Offers the core to others.
    fn give_way(&self) {}

    /// Whether [`Platform::give_way`] is likely to get the core back soon. If not, a wait that may
    /// sleep does so as soon as it has spun, since a sleeper that is woken goes ahead of busy tasks.
    fn is_giving_way_cheap(&self) -> bool {
        true
    }

    /// Blocks a caller that waits for another, such as the holder of `endpoint`'s lock, for at most
    /// `nanoseconds`. Unlike [`Platform::give_way`], it lets tasks of lower priority run.
    fn pause(&self, endpoint: usize, nanoseconds: u64) {
        let (_, state) = (endpoint, AtomicU32::default());
        let unrung = Bell::new(&state, &[]);
        unrung.announce_sleep();
        self.sleep(unrung, Some(nanoseconds));
    }

    /// From now on, others may [`Platform::pause`] for `endpoint` while its owner sleeps.
    fn expect_pauses(&self, endpoint: usize) {
        let _ = endpoint;
    }

    /// A monotonic clock in nanoseconds. Only timeouts read it.
    fn now(&self) -> u64;

    /// Whether [`Platform::system_barrier`] works, and peers' barriers reach this rank.
    fn has_system_barrier(&self) -> bool {
        false
    }

    /// Makes every core that runs a rank execute a full fence.
    fn system_barrier(&self) {}

    /// Where a rank's segment is mapped, if it is.
    fn segment(&self, rank: usize) -> Option<NonNull<u8>> {
        let _ = rank;
        None
    }

    /// A second mapping of this rank's segment, if [`Context::address`](crate::Context::address) and
    /// the views are to use one. Only what [`Platform::back`] has backed need be accessible there.
    fn segment_view(&self) -> Option<NonNull<u8>> {
        None
    }

    /// The size of a peer's segment, if that peer's `segment` and `exposures` may differ from this
    /// rank's. A segment that is mapped here has the size of this rank's.
    fn segment_bytes(&self, rank: usize) -> Option<u64> {
        let _ = rank;
        None
    }

    /// Puts real memory behind a range of this rank's segment, or says that it cannot.
    fn back(&self, offset: u64, len: u64) -> bool {
        let _ = (offset, len);
        true
    }

    /// Says that a range of this rank's segment is free, so its contents may be dropped.
    fn unback(&self, offset: u64, len: u64) {
        let _ = (offset, len);
    }

    /// A rank's table of live blocks, with which pointers to freed blocks are refused.
    ///
    /// Give every rank its own or none, and only if no rank ever restarts. Give a peer's wherever its
    /// segment is mapped. Raise its alarm when the rank is lost, so that copies fail without a poll.
    fn generations(&self, rank: usize) -> Option<&Generations> {
        let _ = rank;
        None
    }

    /// The alarm in a rank's [`Generations`] is raised: brings that rank's presence up to date.
    fn check_life(&self, rank: usize) {
        let _ = rank;
    }

    /// The calling thread is about to get `PeerLost` for a rank. A platform that knows why can then
    /// say so through [`set_loss_explainer`](crate::port::set_loss_explainer).
    fn note_loss(&self, rank: usize) {
        let _ = rank;
    }

    /// For a flush: as [`Platform::check_life`] of every rank whose alarm is raised. It may pass over
    /// those of the last fraction of a second.
    fn check_lives(&self) {}

    /// The ranks whose exposed memory a copy may reach. Without them, only this rank's own.
    fn neighbours(&self) -> Option<&dyn Neighbours> {
        None
    }

    /// Whether the job is the two sides of a window, which may have been built years apart.
    #[doc(hidden)]
    fn is_window(&self) -> bool {
        false
    }

    /// Where contexts get their links and cards from, unless users attach them.
    fn network(&self) -> Option<&dyn Network> {
        None
    }

    /// A rank's presence now. A change rings each local bell with [`Reasons::PRESENCE`], except
    /// that finishing need not.
    fn presence(&self, rank: usize) -> Presence;

    /// The lowest rank, from `rank` on, whose presence may be other than alive in epoch zero. It
    /// spares a large job a look at every rank. A rank past the job's counts as none.
    ///
    /// A rank has to be named before its presence changes, and from then on.
    fn next_changed(&self, rank: usize) -> Option<usize> {
        Some(rank)
    }

    /// The epoch that a rank's pointers carry in its `epoch`. It is an earlier one if the rank has
    /// taken new epochs without losing its memory, as a window's agent that was given up does.
    fn first_epoch(&self, rank: usize, epoch: u32) -> u32 {
        let _ = rank;
        epoch
    }

    /// Called now and then while a context is idle, for a platform that has to look for deaths.
    fn patrol(&self) {}

    /// Makes this rank's presence finished or lost, for itself and for its peers.
    fn leave(&self, life: Life);

    /// Hands over a context's counters as it closes, in the order of `Counter::ALL`.
    fn report(&self, context: usize, counters: &[u64]) {
        let _ = (context, counters);
    }

    /// A handler is unwinding, and this rank is about to leave: the job should end.
    fn handler_panicked(&self) {}

    /// Ends the whole job with a status.
    fn abort(&self, status: u8) -> !;
}

/// Rings the bell of a local endpoint, and wakes its owner.
pub fn ring(platform: &dyn Platform, endpoint: usize, reasons: Reasons) {
    if platform.bell(endpoint).ring(reasons) {
        platform.wake(endpoint);
    }
}

/// The memory of a [`LanePool`], in lines of 64 bytes. A line's number, its *place*, is below 2^31,
/// and is the same for all ranks that share rings.
///
/// What was lent to a lost rank comes back once [`Neighbours::has_ended`] says so.
///
/// # Safety
/// - Each reserve, and whatever `take` gives, starts out zeroed and overlaps nothing else in use.
/// - What `locate` gives is aligned to 64 bytes, and stays mapped for as long as the platform exists.
pub unsafe trait LaneMemory: Sync {
    /// The place of an endpoint's reserve, which has [`LanePool::reserve_lines`] and real memory.
    fn reserve(&self, endpoint: usize) -> u32;

    /// The place of this many lines with real memory behind them, unless there is none to spare.
    /// It does not wait for another caller.
    fn take(&self, lines: u32) -> Option<u32>;

    /// Ends the use of lines, whose memory may then be dropped.
    ///
    /// # Safety
    /// They are what one call of `take` gave, on any rank, and nothing uses them any more.
    unsafe fn give_back(&self, place: u32, lines: u32);

    /// Where lines are mapped, unless they are outside this memory.
    fn locate(&self, place: u32, lines: u32) -> Option<NonNull<u8>>;
}

/// How a copy gets at a rank's exposed memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reach {
    /// It does not, or another path is quicker.
    None,
    /// The rank has our address space.
    Pointers,
    /// Through [`Neighbours::write`] and [`Neighbours::read`].
    Attach,
}

/// The ranks on this host. Each has a registration table, in which it lists what it has exposed.
///
/// # Safety
/// - A registration table is
///   [`Limits::registration_table_bytes`](crate::Limits::registration_table_bytes) long, aligned to
///   64 bytes, starts out zeroed, and stays mapped for as long as the platform exists. A new epoch
///   gets a new one.
/// - A rank that can reach another's memory sees that rank's registration table, and is seen by it.
/// - `reach` and `has_ended` tell the truth.
pub unsafe trait Neighbours: Sync {
    /// Where a rank's registration table is mapped, if it is.
    fn registration_table(&self, rank: usize) -> Option<NonNull<u8>>;

    /// The words in which a rank, in one of its epochs, posts the small collectives of the team in
    /// `slot`. Without them, those travel in frames.
    ///
    /// A block has [`Setup::cell_words`] words, starts out zeroed, and is best aligned to 128 bytes.
    /// Two ranks get each other's blocks and their own, or neither gets the other's.
    fn cells(&self, rank: usize, epoch: u32, slot: usize) -> Option<&[AtomicU32]> {
        let _ = (rank, epoch, slot);
        None
    }

    /// The lowest rank on the same host as any rank of the job. Every rank gives the same answers.
    fn first_on_host(&self, rank: usize) -> usize;

    /// The same facts in full. Without them each client asks [`Neighbours::first_on_host`] about
    /// every rank, and keeps a table of the answers.
    fn placement(&self) -> Option<&dyn Placement> {
        None
    }

    /// How to copy `len` bytes to or from another rank.
    fn reach(&self, rank: usize, len: u64) -> Reach;

    /// Whether a rank is sure never to access memory again. It may be lost and still run.
    fn has_ended(&self, rank: usize) -> bool;

    /// Copies to a rank's address space, and says whether all of it arrived.
    ///
    /// # Safety
    /// That rank has exposed the range for writing, and cannot withdraw it meanwhile.
    unsafe fn write(&self, rank: usize, address: u64, data: &[u8]) -> bool;

    /// Copies from a rank's address space, and says whether all of it came.
    ///
    /// # Safety
    /// That rank has exposed the range, and cannot withdraw it meanwhile.
    unsafe fn read(&self, rank: usize, address: u64, into: &mut [u8]) -> bool;

    /// As [`Neighbours::read`], from any address: memory that changes or goes meanwhile harms
    /// neither rank. With it, the large blocks of a collective are copied once.
    fn peek(&self, rank: usize, address: u64, into: &mut [u8]) -> bool {
        let _ = (rank, address, into);
        false
    }
}

/// Which ranks of the job share a host. Every rank gives the same answers, and quickly.
///
/// Hosts are numbered from zero, in the order of their lowest ranks. A rank's *position* is its
/// index once all ranks are sorted by host, and then by rank.
pub trait Placement: Sync {
    /// How many hosts the job has.
    fn hosts(&self) -> usize;

    /// The host of a rank.
    fn host_of(&self, rank: usize) -> usize;

    /// How many ranks the hosts before this one have. `host` is at most [`Placement::hosts`].
    fn first_position(&self, host: usize) -> usize;

    /// The position of a rank.
    fn position_of(&self, rank: usize) -> usize;

    /// The rank at a position.
    fn rank_at(&self, position: usize) -> usize;
}

/// What one context reaches other hosts with.
pub struct Ports {
    /// Carries its frames.
    pub link: NonNull<dyn Link>,
    /// Room for the longest frame.
    pub frame: NonNull<[u64]>,
    /// A card that goes with the client's pinner.
    pub card: Option<NonNull<dyn Card>>,
    /// The storage that its limits ask for.
    pub card_storage: NonNull<[MaybeUninit<u8>]>,
}

/// Supplies each context as it opens, so that users need not.
///
/// # Safety
/// What it gives for a context is that context's alone, for as long as the platform exists. A card
/// has stopped before its storage goes, and every rank's pinner belongs to that kind of card. After
/// [`Network::stop`], nothing of it uses a key, or memory that was pinned.
pub unsafe trait Network: Sync {
    /// It is called at most once for each context.
    fn open(&self, context: usize) -> Option<Ports>;

    /// Whether frames wait for a context that has not been opened. Any thread may ask, and asks
    /// again while some are on their way.
    fn has_unread_frames(&self, context: usize) -> bool {
        let _ = context;
        false
    }

    /// The client is being dropped, and will unpin and free all that it has. A context that was
    /// forgotten has neither closed its link nor stopped its card, so this has to.
    fn stop(&self) {}

    /// Tells other hosts, in a bounded time, that `rank` has aborted the job. The platform calls it
    /// from any thread, before this rank exits.
    fn spread_abort(&self, rank: usize, status: u8) {
        let _ = (rank, status);
    }
}

/// A frame that runs where its link has it, so that it need not be copied.
pub struct Loan(NonNull<[u8]>);

impl Loan {
    /// # Safety
    /// The bytes are aligned to 8. They stay there, unchanged, until the link's next `peek`,
    /// `release`, `progress`, `sleep`, `part` or `close`, whatever is sent meanwhile.
    ///
    /// The loan goes from `peek` straight to the context. So a link that lends is not for others'
    /// safe code to hold, which could keep a loan and pass it on later.
    pub unsafe fn new(frame: &[u8]) -> Self {
        Self(frame.into())
    }

    /// # Safety
    /// The result is not used after any call that [`Loan::new`] names, or after the link has gone.
    pub(crate) unsafe fn bytes<'a>(self) -> &'a [u8] {
        // SAFETY: by the two promises.
        unsafe { self.0.as_ref() }
    }
}

/// One context's queue on an RDMA NIC, or on another engine that moves registered memory. No method
/// waits, and operations end in any order.
///
/// # Safety
/// - It touches no memory but that of its operations, and the local bytes only until each has been
///   reaped or aborted.
/// - `post` and `abort` do not unwind.
/// - It reaches no region that its owner's `Pinner` has unpinned.
#[doc(alias("NIC", "RDMA", "HCA"))]
pub unsafe trait Card: Send {
    /// Its limits, which never change.
    fn limits(&self) -> CardLimits;

    /// Whether it reaches another rank at all.
    fn reaches(&self, rank: usize) -> bool;

    /// Starts an operation, unless its queue is full.
    ///
    /// # Safety
    /// The local bytes are valid for the action, and are left alone until it is reaped or aborted.
    unsafe fn post(&mut self, operation: Operation) -> bool;

    /// An operation that has ended, at its target too, and whether it succeeded.
    fn reap(&mut self) -> Option<(u32, bool)>;

    /// Closes the link to a rank: its operations stop, and are never reaped. Later ones may fail.
    fn abort(&mut self, rank: usize);
}

/// A card, with storage for its bounce buffers that lasts for as long as the card may use them.
pub struct CardPort<'s>(&'s mut dyn Card, &'s mut [MaybeUninit<u8>]);

impl<'s> CardPort<'s> {
    /// # Safety
    /// The storage stays mapped, and is used for nothing else, until the card has stopped or its
    /// context has closed.
    pub unsafe fn new(card: &'s mut dyn Card, storage: &'s mut [MaybeUninit<u8>]) -> Self {
        Self(card, storage)
    }

    pub fn into_parts(self) -> (&'s mut dyn Card, &'s mut [MaybeUninit<u8>]) {
        (self.0, self.1)
    }
}

/// A platform with the set-up that its memory follows.
pub struct System<'s>(SystemParts<'s>);

/// What a [`System`] shows, and lets nobody change.
pub struct SystemParts<'s> {
    pub setup: &'s Setup,
    pub geometry: Geometry,
    pub platform: &'s dyn Platform,
}

impl<'s> System<'s> {
    /// # Safety
    /// As for [`Client::new`](crate::Client::new), and the geometry is the set-up's.
    #[inline]
    pub unsafe fn new(setup: &'s Setup, geometry: Geometry, platform: &'s dyn Platform) -> Self {
        Self(SystemParts { setup, geometry, platform })
    }

    /// A rank's segment, which is empty if it is not mapped here.
    pub fn segment(&self, rank: usize) -> SharedBytes<'s> {
        self.segment_at(self.platform.segment(rank))
    }

    /// The program's view of this rank's segment, which is empty if there is none. Only its live
    /// blocks may be accessed.
    pub fn segment_view(&self) -> SharedBytes<'s> {
        self.segment_at(self.platform.segment_view())
    }

    fn segment_at(&self, start: Option<NonNull<u8>>) -> SharedBytes<'s> {
        let len = self.setup.limits.segment as usize;
        // SAFETY: `Platform` promises a segment of this size that outlives it, without references.
        start.map(|at| unsafe { SharedBytes::new(at, len) }).unwrap_or_default()
    }
}

impl<'s> Deref for System<'s> {
    type Target = SystemParts<'s>;

    #[inline(always)]
    fn deref(&self) -> &SystemParts<'s> {
        &self.0
    }
}
