//! Checks the whole bounding extent of a transfer whose children each name only a piece of it.
//!
//! Only its owner knows the bounds of exposed memory. Without this, the pieces inside them would
//! move although another is refused.

use super::with_state;
use crate::blocks::cache::Access;
use crate::engine::operations::Ticket;
use crate::error::{Error, Result};
use crate::protocols::Worker;
use crate::protocols::memory::Span;
use crate::protocols::transfers::chunker;
use crate::transport::platform::Reach;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum BoundsCheck {
    #[default]
    Needed,
    /// An empty frame that names the bounding extent is on its way.
    Asked,
    Passed,
}

/// Fails with `WouldBlock` until the bounding extent is known to be inside its memory.
pub(super) fn check(worker: &mut Worker<'_>, ticket: Ticket, peer: usize) -> Result<()> {
    let (record, state, plan) = with_state(worker, ticket).ok_or(Error::OutOfBounds)?;
    let (bounding_extent, is_answered) = (plan.bounding_extent, record.in_flight() == 0);
    let bounds_check = match state.bounds_check {
        BoundsCheck::Passed => return Ok(()),
        BoundsCheck::Asked if is_answered => BoundsCheck::Passed,
        BoundsCheck::Asked => BoundsCheck::Asked,
        BoundsCheck::Needed => match is_known_inside(worker, &bounding_extent)? {
            true => BoundsCheck::Passed,
            false => chunker::send_chunk(worker, ticket, peer, &bounding_extent, 0..0)
                .map(|_| BoundsCheck::Asked)?,
        },
    };
    if let Some((_, state, _)) = with_state(worker, ticket) {
        state.bounds_check = bounds_check;
    }
    if bounds_check == BoundsCheck::Passed { Ok(()) } else { Err(Error::WouldBlock) }
}

/// A neighbour's registration table has the bounds, and so does any grant that is still cached.
fn is_known_inside(worker: &Worker<'_>, bounding_extent: &Span) -> Result<bool> {
    if !bounding_extent.is_exposed() {
        return Ok(true);
    }
    if worker.memory.reach(bounding_extent) != Reach::None {
        return worker.memory.locate(worker, bounding_extent, Access::Read).map(|_| true);
    }
    Ok(worker
        .transfers
        .backend
        .is_some_and(|backend| (backend.knows_bounds)(worker, *bounding_extent)))
}
