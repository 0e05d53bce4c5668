//! The state of a client that has a pinner: what its contexts share, and what each has to itself.

use core::mem::MaybeUninit;

use tinyvec::SliceVec;

use super::callbacks::RunWaiters;
use super::registry::ClientId;
use super::remote::RemotePins;
use super::waiter::PinWaiter;
use crate::blocks::cache::table::Table;
use crate::blocks::cache::{Budget, Firehose, Holder, Pinner, Space};
use crate::blocks::storage::{Carver, Shares, room_for};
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
    shares: Shares<'s>,
}

/// The regions that each peer context may hold.
pub const fn share(setup: &Setup, budget: &Budget) -> usize {
    let own = if budget.loopback { 0 } else { setup.limits.contexts };
    if setup.ranks > 1 { budget.share(setup.endpoints() - own) } else { 0 }
}

/// One for each context, and as many again for users.
const fn holders(setup: &Setup) -> usize {
    2 * setup.limits.contexts
}

impl<'s> Pinning<'s> {
    /// Both the set-up and the budget are valid.
    pub const fn room_for(setup: &Setup, budget: &Budget, frame: usize) -> usize {
        let each = Table::room_for(RemotePins::shape(setup, budget))
            + Pins::room_for(setup, budget, frame);
        Firehose::room_for(budget, holders(setup))
            + room_for::<Self>(1)
            + room_for::<Table<'_>>(setup.limits.contexts)
            + setup.limits.contexts * each
    }

    pub fn carve(
        setup: &Setup,
        frame: usize,
        budget: Budget,
        pinner: &'s dyn Pinner,
        storage: &'static mut [MaybeUninit<u8>],
    ) -> Result<&'s Self> {
        Limit::Storage.admit(Self::room_for(setup, &budget, frame), storage.len())?;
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
            let each = Pins::room_for(setup, &budget, frame);
            let shares = Shares::carve(&mut carver, setup.limits.contexts, each)?;
            Some((&*remote_tables, shares))
        };
        let (remote_tables, shares) = carve().ok_or(too_small)?;
        let place = Carver(carver.0).uninit(1).and_then(<[_]>::first_mut).ok_or(too_small)?;
        let client = ClientId::register(remote_tables)?;
        Ok(place.write(Self { firehose, client, remote_tables, shares }))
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
    /// The peer has been asked to give it up.
    pub is_revoked: bool,
}

pub struct Pins<'s> {
    pub holder: Holder<'s>,
    pub remote: RemotePins<'s>,
    pub waiters: SliceVec<'s, PinWaiter>,
    /// It comes with the first waiter, so that a program without callbacks does not link it.
    pub(super) run_waiters: Option<RunWaiters>,
    /// Each endpoint's share. Only context 0 serves moves, so the others have none of these.
    pub grants: &'s mut [Option<Grant>],
    /// Where the answer to a move is put together.
    pub answer: &'s mut [u8],
    /// Some grant of withdrawn memory has yet to be revoked.
    pub must_revoke: bool,
}

impl<'s> Pins<'s> {
    const fn room_for(setup: &Setup, budget: &Budget, frame: usize) -> usize {
        room_for::<Self>(1)
            + RemotePins::room_for(setup, budget)
            + room_for::<PinWaiter>(setup.limits.descriptors)
            + room_for::<Option<Grant>>(setup.endpoints() * share(setup, budget))
            + frame
    }

    /// Whether pins are in flight to a rank, which will let go of its regions.
    pub fn is_busy_with(&self, rank: usize) -> bool {
        self.waiters.iter().any(|waiter| waiter.awaited.span.rank as usize == rank)
            || self.remote.shelf(rank).any(|slot| self.remote.is_pending(slot))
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
        let pins = Self {
            holder: pinning.firehose.reserved_holder(context),
            remote: RemotePins::new(setup, budget, pinning.remote_tables[context], &mut carver)?,
            waiters: SliceVec::from_slice_len(carver.table(setup.limits.descriptors)?, 0),
            run_waiters: None,
            grants: carver.table(serves * setup.endpoints() * share(setup, budget))?,
            answer: carver.table(serves * frame)?,
            must_revoke: false,
        };
        carver.place(pins)
    }
}
