//! A non-contiguous transfer as plain ones, its children: on its own buffer, or on bounce buffers.

use core::ops::Range;

use super::{Algorithm, bounds, pipeline, with_state};
use crate::engine::operations::{Complete, Lent, Source, Ticket};
use crate::error::{Error, Result};
use crate::protocol_set::Protocols;
use crate::protocols::Worker;
use crate::protocols::operations::Kind;
use crate::protocols::transfers::{Transfer, planner};

static BOUNCED_CHILD: Kind = Kind { resume: planner::resume, close: Some(scatter) };

/// Enough to keep a card busy.
const MOST_CHILDREN: u32 = 32;

/// Opens a child for the front of a part of the stream, and says how many bytes that was. Without
/// a descriptor, they go by messages.
pub(super) fn open_child(
    worker: &mut Worker<'_>,
    parent: Ticket,
    peer: usize,
    rest: Range<u64>,
) -> Result<u64> {
    let (limits, slots) = (&worker.shared.setup.limits, &worker.client.slots);
    let most_children = if worker.is_pool_crowded() { 1 } else { MOST_CHILDREN };
    let (record, state, plan) = with_state(worker, parent).ok_or(Error::OutOfBounds)?;
    let children = record.in_flight();
    if children >= most_children {
        return Err(Error::WouldBlock);
    }
    let (is_bounced, is_get) = (plan.algorithm == Algorithm::Bounced, plan.is_get);
    let theirs = plan.normal.remote.row(&mut state.remote_mark, rest.clone());
    let ours = plan.normal.local.row(&mut state.local_mark, rest.clone());
    let len = theirs.len.min(if is_bounced { limits.medium as u64 } else { ours.len });
    let transfer = Transfer::plain(plan.bounding_extent.part(theirs.offset, len));
    // An only child names the whole bounding extent itself.
    if len != plan.normal.total {
        bounds::check(worker, parent, peer)?;
    }

    let Some((child, _)) = worker.records.open_empty(Source::Pool) else {
        return match worker.wire.require(peer, Protocols::SHAPES) {
            Ok(()) => pipeline::send(worker, parent, peer, rest.start..rest.start + len),
            // The next child to end leaves its descriptor.
            Err(_) if children != 0 => Err(Error::WouldBlock),
            Err(_) => Err(worker.records.exhausted()),
        };
    };
    let records = &mut worker.engine.records;
    records.adopt(parent, child);
    records.set_peer(child, peer);
    let lent = if is_bounced {
        records.attach(slots.shape_offsets, child, rest.start);
        records.bounce((child, len as usize), &slots.shapes, |buffer, state, plan, bounce| {
            let local = &plan.normal.local;
            is_get || local.pack(&mut state.local_mark, rest.start, buffer.as_slice(), bounce)
        })
    } else {
        records.share_loan(child, ours.offset as usize..(ours.offset + len) as usize)
    };
    let kind = if is_bounced { &BOUNCED_CHILD } else { &planner::TRANSFER };
    planner::prepare(worker, child, &transfer, false, kind);
    with_state(worker, parent).ok_or(Error::OutOfBounds)?.1.child = Some(child);
    lent.map(|()| len).ok_or(Error::OutOfBounds)
}

/// Issues what is left of the newest child, if anything is.
pub(super) fn issue_child(worker: &mut Worker<'_>, parent: Ticket, peer: usize) -> Result<()> {
    let Some(child) = with_state(worker, parent).and_then(|(_, state, _)| state.child) else {
        return Ok(());
    };
    match planner::resume(worker, child, peer) {
        Err(Error::WouldBlock) => return Err(Error::WouldBlock),
        result => worker.issued(child, result),
    }
    if let Some((_, state, _)) = with_state(worker, parent) {
        state.child = None;
    }
    Ok(())
}

/// Ends a child that has a bounce buffer.
fn scatter(worker: &mut Worker<'_>, child: Ticket) {
    planner::close(worker, child);
    let (records, slots) = (&mut worker.engine.records, &worker.client.slots);
    if let Some((record, &mut at)) = records.with_state(slots.shape_offsets, child)
        && record.is_sink()
        && !record.has_failed()
    {
        let len = record.len();
        records.bounce((child, len), &slots.shapes, |buffer, state, plan, bounce| {
            let Lent::Sink(into) = buffer else { return false };
            state.unpack(plan, at, bounce, into)
        });
    }
}
