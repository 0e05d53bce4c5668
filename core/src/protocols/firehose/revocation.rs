//! Gets grants back from the peers that have cached them: those of withdrawn memory, and those of a
//! share that another peer needs.
//!
//! A request can overtake the answer to a move, so it applies to pending entries too. An entry
//! that is held stays valid, and is given up once it has been released.

use bytemuck::{bytes_of, try_pod_read_unaligned};

use super::{Call, Item, Move, PROTOCOL, REVOKE, initiator};
use crate::counter::Counter;
use crate::engine::frame::{Frame, Tag};
use crate::engine::wire::Place;
use crate::error::{Error, Result};
use crate::protocols::Worker;
use crate::protocols::firehose::pins::{Grant, Tenure};
use crate::protocols::firehose::remote::Status;
use crate::protocols::memory::Span;

/// The owner's side: asks each peer once for each exposure that has closed, or is recalled.
pub(super) fn ask(worker: &mut Worker<'_>) -> usize {
    let (rank, mut asked) = (worker.rank() as u32, 0);
    let serves = worker.pins.as_deref_mut().filter(|pins| !pins.grants.is_empty());
    let Some((pins, exposures)) = serves.zip(worker.client.exposures) else { return 0 };
    if !(exposures.take_news() | core::mem::take(&mut pins.must_revoke)) {
        return 0;
    }
    for (seat, grants) in pins.grants.chunks_mut(pins.remote.share).enumerate() {
        let peer = pins.seats.holder(seat);
        for at in 0..grants.len() {
            let is_due = |it: &Grant| match it.tenure {
                Tenure::Kept => it.region != 0 && !exposures.is_open(it.region, it.generation),
                tenure => tenure == Tenure::Recalled,
            };
            let Some(grant) = grants[at].filter(is_due) else { continue };
            let address = Span::address_in(grant.region, 0);
            let span = Span { rank, generation: grant.generation, address, len: 0 };
            let tag = Tag::new(PROTOCOL, REVOKE, 0, 0);
            let sent = worker.engine.wire.send(peer, Place::Retry, tag, &[bytes_of(&span)]);
            if matches!(sent, Err(Error::WouldBlock)) {
                pins.must_revoke = true;
                break;
            }
            for other in grants.iter_mut().flatten() {
                if (other.region, other.generation) == (grant.region, grant.generation) {
                    other.tenure = Tenure::Revoked;
                }
            }
            worker.engine.ledger.count(Counter::Revocations);
            asked += 1;
        }
    }
    if pins.must_revoke {
        worker.keep_polling();
    }
    asked
}

/// `None` means that it is corrupt.
pub(super) fn take_request(worker: &mut Worker<'_>, frame: &Frame<'_>) -> Option<()> {
    let span: Span = try_pod_read_unaligned(frame.bytes).ok()?;
    let remote = &mut worker.pins.as_deref_mut()?.remote;
    for slot in remote.shelf(frame.from) {
        let is_named =
            remote.table.occupant(slot).is_some_and(|it| it.space as u16 == span.region());
        if is_named && remote.notes[slot].generation == span.generation {
            remote.revoke(slot);
        }
    }
    Some(())
}

/// Fails the moves to a rank that is gone or has restarted, and lets go of its regions.
pub(super) fn forget_owner(worker: &mut Worker<'_>, rank: usize) {
    let loss = worker.loss_of(rank);
    let Some(pins) = worker.pins.as_deref_mut() else { return };
    for slot in pins.remote.shelf(rank) {
        if pins.remote.is_pending(slot) {
            pins.remote.conclude(slot, Status::Failed(loss));
        }
        pins.remote.revoke(slot);
    }
}

/// Sees to it that a rank has a shelf, for which another rank's regions may have to be given up.
pub(super) fn make_shelf(worker: &mut Worker<'_>, rank: usize) -> Result<()> {
    let Some(pins) = worker.pins.as_deref_mut() else { return Ok(()) };
    if pins.remote.take_shelf(rank) {
        return Ok(());
    }
    pins.remote.revoke_idle_shelf()?;
    comply(worker);
    let has_shelf = worker.pins.as_deref_mut().is_some_and(|pins| pins.remote.take_shelf(rank));
    if has_shelf { Ok(()) } else { Err(Error::WouldBlock) }
}

/// The initiator's side: gives up the revoked entries that nobody holds any more.
pub(super) fn comply(worker: &mut Worker<'_>) -> usize {
    let Some(pins) = worker.pins.as_deref_mut().filter(|pins| pins.remote.has_revoked) else {
        return 0;
    };
    let (mut slots, share, mut given_up) = (0..pins.remote.notes.len(), pins.remote.share, 0);
    pins.remote.has_revoked = false;
    while let Some(slot) = pins.remote.table.next_stale(&mut slots) {
        if !pins.remote.notes[slot].is_revoked {
            continue;
        }
        let (rank, len) = (pins.remote.rank_of(slot), size_of::<Move>() + size_of::<Item>());
        if matches!(worker.engine.wire.reserve(rank, Place::Retry, len), Err(Error::WouldBlock))
            || !pins.remote.table.claim(slot)
        {
            pins.remote.has_revoked = true;
            continue;
        }
        initiator::evict(pins, worker.engine.context, slot);
        pins.remote.free(slot);
        let span = Span { rank: rank as u32, ..Span::default() };
        let item = Item { slot: (slot % share) as u32, page: Item::NOTHING };
        // There is room, so this fails only if the owner is gone.
        let _ =
            initiator::send(&mut worker.engine.wire, &pins.remote, &span, &[item], Call::default());
        given_up += 1;
    }
    if pins.remote.has_revoked {
        worker.keep_polling();
    }
    given_up
}
