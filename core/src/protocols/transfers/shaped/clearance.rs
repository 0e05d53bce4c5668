//! Checks the whole hull of a transfer whose children each name only a piece of it.
//!
//! Only its owner knows the bounds of exposed memory. Without this, the pieces inside them would
//! move although another is refused.

use super::{State, pipeline};
use crate::blocks::cache::Access;
use crate::engine::Engine;
use crate::engine::descriptors::Ticket;
use crate::engine::regions::Span;
use crate::error::{Error, Result};
use crate::protocols::moves;
use crate::transport::neighbours::Reach;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Clearance {
    #[default]
    Needed,
    /// An empty frame that names the hull is on its way.
    Asked,
    Given,
}

/// Fails with `WouldBlock` until the hull is known to be inside its memory.
pub(super) fn obtain(engine: &mut Engine<'_>, ticket: Ticket, peer: usize) -> Result<()> {
    let (record, state) = engine.records.with_annex::<State>(ticket).ok_or(Error::OutOfBounds)?;
    let (hull, so_far, is_answered) = (state.plan.hull, state.clearance, record.outstanding == 1);
    let clearance = match so_far {
        Clearance::Given => return Ok(()),
        Clearance::Asked if is_answered => Clearance::Given,
        Clearance::Asked => Clearance::Asked,
        Clearance::Needed if is_known_inside(engine, hull)? => Clearance::Given,
        Clearance::Needed => {
            pipeline::send(engine, ticket, peer, 0..0).map(|_| Clearance::Asked)?
        }
    };
    engine
        .records
        .with_annex::<State>(ticket)
        .into_iter()
        .for_each(|it| it.1.clearance = clearance);
    if clearance == Clearance::Given { Ok(()) } else { Err(Error::WouldBlock) }
}

/// A neighbour's board has the bounds, and so does any grant that is still cached.
fn is_known_inside(engine: &Engine<'_>, hull: Span) -> Result<bool> {
    if !hull.is_exposed() {
        return Ok(true);
    }
    if engine.reach(hull) != Reach::None {
        return hull.locate(engine.visit(hull)?.extent, Access::Read).map(|_| true);
    }
    let Ok((remote, pages)) = moves::check(engine, hull.part(0, 1)) else { return Ok(false) };
    let Some(holds) = moves::find(remote, pages, hull.generation) else { return Ok(false) };
    let found = remote.locate(holds, hull, Access::Read);
    remote.release(holds);
    Ok(matches!(found, Some(Ok(_))))
}
