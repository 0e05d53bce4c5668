//! The state of a client that has a pinner: what its contexts share, and what each has to itself.

use core::mem::MaybeUninit;

use tinyvec::SliceVec;

use super::blocks::ReceiveKeys;
use super::callbacks::RunWaiters;
use super::registry::ClientId;
use super::remote::RemotePins;
use super::seats::Seats;
use super::waiter::PinWaiter;
use crate::blocks::cache::table::Table;
use crate::blocks::cache::{Budget, Firehose, Holder, Pinner, Space};
use crate::blocks::storage::{Carver, Shares, room_for};
use crate::blocks::sync::AtomicU32;
use crate::engine::setup::Setup;
use crate::error::{Limit, Result};
use crate::protocols::memory::exposures::PinCache;
use crate::transport::platform::Platform;

/// How long a client that is dropped sleeps, while another thread is dropping one of its pins.
const PAUSE_NANOSECONDS: u64 = 100_000;

pub struct Pinning<'s> {
    pub firehose: Firehose<'s>,
    /// Tells this client's remote pins from those of any other in the program.
    pub client: ClientId,
    /// Each context's entries for its peers' memory. Others only ever release them.
    pub remote_tables: &'s [Table<'s>],
    /// How many symmetric blocks have been freed. The count wraps.
    pub symmetric_frees: AtomicU32,
    shares: Shares<'s>,
}

/// The contexts that may ask a rank for pins.
const fn peers(setup: &Setup, budget: &Budget) -> usize {
    setup.endpoints() - if budget.loopback { 0 } else { setup.limits.contexts }
}

/// The regions that a peer context may hold.
pub const fn share(setup: &Setup, budget: &Budget) -> usize {
    if setup.ranks > 1 { budget.share(peers(setup, budget)) } else { 0 }
}

/// How many endpoints can have a share at once: all of them, if the budget has one for each peer.
pub const fn seats(setup: &Setup, budget: &Budget) -> usize {
    match budget.peer_regions().checked_div(share(setup, budget)) {
        Some(shares) if shares < peers(setup, budget) => shares,
        Some(_) => setup.endpoints(),
        None => 0,
    }
}

/// One for each context, and as many again for users.
const fn holders(setup: &Setup) -> usize {
    2 * setup.limits.contexts
}

impl<'s> Pinning<'s> {
    /// Both the set-up and the budget are valid. Each context has `spare` bytes for its keys.
    pub const fn room_for(setup: &Setup, budget: &Budget, frame: usize, spare: usize) -> usize {
        let each = Table::room_for(RemotePins::shape(setup, budget))
            + Pins::room_for(setup, budget, frame)
            + spare;
        Firehose::room_for(budget, holders(setup))
            + room_for::<Self>(1)
            + room_for::<Table<'_>>(setup.limits.contexts)
            + setup.limits.contexts * each
    }

    pub fn carve(
        setup: &Setup,
        [frame, spare]: [usize; 2],
        budget: Budget,
        pinner: &'s dyn Pinner,
        storage: &'static mut [MaybeUninit<u8>],
    ) -> Result<&'s Self> {
        Limit::Storage.admit(Self::room_for(setup, &budget, frame, spare), storage.len())?;
        let (too_small, mut carver) = (Limit::Storage.exhausted(storage.len()), Carver(storage));
        let own = carver.bytes(Firehose::room_for(&budget, holders(setup))).ok_or(too_small)?;
        let firehose =
            Firehose::carve(budget, holders(setup), pinner, &mut Carver(own)).ok_or(too_small)?;
        firehose.reserve_holders(setup.limits.contexts);
        let mut carve = || {
            let remote_tables: &mut [Table<'_>] = carver.table(setup.limits.contexts)?;
            for table in &mut *remote_tables {
                *table = Table::new(RemotePins::shape(setup, &budget), &mut carver)?;
            }
            let each = Pins::room_for(setup, &budget, frame) + spare;
            let shares = Shares::carve(&mut carver, setup.limits.contexts, each)?;
            Some((&*remote_tables, shares))
        };
        let (remote_tables, shares) = carve().ok_or(too_small)?;
        let place = Carver(carver.0).uninit(1).and_then(<[_]>::first_mut).ok_or(too_small)?;
        let client = ClientId::register(remote_tables)?;
        let symmetric_frees = AtomicU32::new(0);
        Ok(place.write(Self { firehose, client, remote_tables, symmetric_frees, shares }))
    }

    /// As the client is dropped: its remote pins have nothing to release from now on.
    pub fn close(&self, setup: &Setup, platform: &dyn Platform) {
        self.client.unregister(|| platform.pause(setup.rank, PAUSE_NANOSECONDS));
    }
}

impl PinCache for Pinning<'_> {
    fn unpin(&self, space: Space) -> bool {
        self.firehose.retire(space)
    }

    fn unpin_all(&self) {
        self.firehose.clear();
    }
}

/// A local region that a peer holds, in the place that the peer chose for it in its share.
#[derive(Clone, Copy)]
pub struct Grant {
    pub slot: usize,
    pub region: u16,
    pub generation: u32,
    pub tenure: Tenure,
}

impl Grant {
    pub fn recall(&mut self) {
        if self.tenure == Tenure::Kept {
            self.tenure = Tenure::Recalled;
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tenure {
    Kept,
    /// The peer has yet to be asked to give it up.
    Recalled,
    /// It has been asked.
    Revoked,
}

pub struct Pins<'s> {
    pub holder: Holder<'s>,
    pub remote: RemotePins<'s>,
    pub waiters: SliceVec<'s, PinWaiter>,
    /// It comes with the first waiter, so that a program without callbacks does not link it.
    pub(super) run_waiters: Option<RunWaiters>,
    /// The endpoints that have shares. Only context 0 serves moves, so the others have none.
    pub(super) seats: Seats<'s>,
    /// Each seat's share.
    pub grants: &'s mut [Option<Grant>],
    /// Moves that were refused for want of a seat. The count wraps.
    pub(super) unseated: u8,
    /// Where the answer to a move is put together.
    pub answer: &'s mut [u8],
    /// Some grant that is recalled, or of withdrawn memory, has yet to be revoked.
    pub must_revoke: bool,
    /// A grant has ended, which a freed block may be waiting for.
    pub has_ended_grants: bool,
    /// It comes with a card, so that a program without one does not link it.
    pub receive_keys: Option<ReceiveKeys>,
    /// What is left of the context's storage, from which its keys are cut.
    pub spare: Carver<'s>,
}

impl<'s> Pins<'s> {
    const fn room_for(setup: &Setup, budget: &Budget, frame: usize) -> usize {
        room_for::<Self>(1)
            + RemotePins::room_for(setup, budget)
            + room_for::<PinWaiter>(setup.limits.descriptors)
            + Seats::room_for(seats(setup, budget), setup.endpoints())
            + room_for::<Option<Grant>>(seats(setup, budget) * share(setup, budget))
            + frame
    }

    /// Whether pins are in flight to a rank, or with `None` to any, which will let go of its regions.
    pub fn is_busy_with(&self, rank: Option<usize>) -> bool {
        let is_its = |it: &PinWaiter| rank.is_none_or(|rank| it.awaited.span.rank as usize == rank);
        let mut slots = rank.map_or(0..self.remote.notes.len(), |rank| self.remote.shelf(rank));
        self.waiters.iter().any(is_its) || slots.any(|slot| self.remote.is_pending(slot))
    }

    /// Once for each context of a client with a pinner.
    pub fn open(
        pinning: &'s Pinning<'s>,
        setup: &'s Setup,
        frame: usize,
        context: usize,
    ) -> Option<&'s mut Self> {
        let (budget, mut carver) = (pinning.firehose.budget(), pinning.shares.claim(context)?);
        let serves = usize::from(context == 0);
        let seats = serves * seats(setup, budget);
        let pins = Self {
            holder: pinning.firehose.reserved_holder(context),
            remote: RemotePins::new(setup, budget, pinning.remote_tables[context], &mut carver)?,
            waiters: SliceVec::from_slice_len(carver.table(setup.limits.descriptors)?, 0),
            run_waiters: None,
            seats: Seats::carve(seats, setup.endpoints(), &mut carver)?,
            grants: carver.table(seats * share(setup, budget))?,
            unseated: 0,
            answer: carver.table(serves * frame)?,
            must_revoke: false,
            has_ended_grants: false,
            receive_keys: None,
            spare: Carver(&mut []),
        };
        let pins = carver.place(pins)?;
        pins.spare = carver;
        Some(pins)
    }
}
