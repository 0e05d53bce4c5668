//! What the core needs from the system around it.
#![allow(unsafe_code)]

use core::ptr::NonNull;

use super::bell::{Bell, Reasons};
use super::neighbours::Neighbours;
use super::network::Network;
use super::presence::{Life, Presence};
use crate::blocks::generations::Generations;
use crate::blocks::sync::AtomicU32;

/// What [`Platform::now`] gives on a system that has no clock.
pub const NO_CLOCK: u64 = u64::MAX;

/// How one endpoint reaches another.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Route {
    /// Through rings in memory that both map. Each half is
    /// [`Geometry::half_bytes`](super::ring::Geometry::half_bytes) long.
    Rings {
        /// The half that this endpoint sends on.
        outgoing: NonNull<u8>,
        /// The half that it receives on: the same one, if the peer is itself.
        incoming: NonNull<u8>,
    },
    /// Through the context's [`Link`](super::link::Link).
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
///   no reference points.
/// - Both stay mapped for as long as the platform exists.
pub unsafe trait Platform: Sync {
    /// How the local endpoint `from` reaches the endpoint `to` in the given epoch of the latter.
    fn route(&self, from: usize, to: usize, epoch: u32) -> Route;

    /// The bell of a local endpoint.
    fn bell(&self, endpoint: usize) -> Bell<'_>;

    /// Makes the bell of `to` get a [`Bell::call`] from `from`, and wakes its owner if need be.
    fn call(&self, from: usize, to: usize);

    /// Wakes a local endpoint from [`Platform::sleep`].
    fn wake(&self, endpoint: usize) {
        let _ = endpoint;
    }

    /// After a signal to a mapped segment: [`Bell::nudge`] and wake each context of that rank.
    fn nudge(&self, rank: usize) {
        let _ = rank;
    }

    /// Sleeps while the bell's state is [`Bell::ASLEEP`], for at most `nanoseconds` if given.
    /// Returning early is always allowed.
    fn sleep(&self, bell: Bell<'_>, nanoseconds: Option<u64>) {
        let _ = (bell, nanoseconds);
    }

    /// Offers the core to others.
    fn give_way(&self) {}

    /// Blocks a caller that waits for another, such as the holder of `endpoint`'s lock, for at most
    /// `nanoseconds`. Unlike [`Platform::give_way`], it lets tasks of lower priority run.
    fn pause(&self, endpoint: usize, nanoseconds: u64) {
        let (_, state) = (endpoint, AtomicU32::default());
        let unrung = Bell::new(&state, &[]);
        unrung.doze();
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

    /// For a flush: as [`Platform::check_life`] of every rank whose alarm is raised. It may pass over
    /// those of the last fraction of a second.
    fn check_lives(&self) {}

    /// The ranks whose exposed memory a copy may reach. Without them, only this rank's own.
    fn neighbours(&self) -> Option<&dyn Neighbours> {
        None
    }

    /// Where contexts get their links and cards from, unless users attach them.
    fn network(&self) -> Option<&dyn Network> {
        None
    }

    /// A rank's presence now. A change rings each local bell with [`Reasons::PRESENCE`], except
    /// that finishing need not.
    fn presence(&self, rank: usize) -> Presence;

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
