//! A non-contiguous transfer as plain ones, its children: on its own buffer, or on bounce buffers.
#![allow(unsafe_code)]

use core::ops::Range;

use super::super::cursor::cursor;
use super::super::{Transfer, planner};
use super::{Algorithm, State, clearance, pipeline};
use crate::engine::Engine;
use crate::engine::descriptors::{Lent, Source, Ticket};
use crate::error::{Error, Result};

/// Enough to keep a card busy.
const MOST_CHILDREN: usize = 32;

/// Opens a child for the front of a part of the stream, and says how many bytes that was. Without
/// a descriptor, they go by messages.
pub(super) fn open_child(
    engine: &mut Engine<'_>,
    parent: Ticket,
    peer: usize,
    rest: Range<u64>,
) -> Result<u64> {
    let limits = &engine.shared.setup.limits;
    let (record, state) = engine.records.with_annex::<State>(parent).ok_or(Error::OutOfBounds)?;
    let (plan, children) = (&state.plan, record.outstanding - 1);
    // Beyond one for each transfer, all contexts' children leave half of the pool to others.
    let is_crowded = engine.in_flight >= limits.descriptors / (2 * limits.contexts);
    if children >= if is_crowded { 1 } else { MOST_CHILDREN } {
        return Err(Error::WouldBlock);
    }
    let (is_bounced, is_get) = (plan.algorithm == Algorithm::Bounced, plan.is_get);
    let theirs = plan.normal.remote.row(&mut state.remote_mark, rest.clone());
    let ours = plan.normal.local.row(&mut state.local_mark, rest.clone());
    let len = theirs.len.min(if is_bounced { limits.medium as u64 } else { ours.len });
    let transfer = Transfer::plain(plan.hull.part(theirs.offset, len));
    // An only child names the whole hull itself.
    if len != plan.normal.total {
        clearance::obtain(engine, parent, peer)?;
    }

    let Ok((child, _)) = engine.records.open(Source::Pool, (), |()| Lent::Nothing) else {
        return pipeline::send(engine, parent, peer, rest.start..rest.start + len);
    };
    engine.adopt(parent, child);
    let is_lent = if is_bounced {
        engine
            .records
            .bounce(child, len as usize, parent, |buffer, state: &mut State, bounce| {
                let local = &state.plan.normal.local;
                is_get || local.pack(&mut state.local_mark, rest.start, buffer.as_slice(), bounce)
            })
            .is_some()
    } else {
        // SAFETY: the parent is released only without children, and cancels them before it closes.
        unsafe {
            engine.records.share_loan(
                parent,
                ours.offset as usize..(ours.offset + len) as usize,
                child,
            )
        }
    };
    planner::prepare(
        engine,
        child,
        transfer,
        false,
        if is_bounced { scatter } else { planner::close },
    );
    engine.take_charge(child, peer);
    engine.records.get(child).into_iter().for_each(|it| cursor(it).note[0] = rest.start);
    engine.records.with_annex::<State>(parent).into_iter().for_each(|it| it.1.child = Some(child));
    if is_lent { Ok(len) } else { Err(Error::OutOfBounds) }
}

/// Issues what is left of the newest child, if anything is.
pub(super) fn issue_child(engine: &mut Engine<'_>, parent: Ticket, peer: usize) -> Result<()> {
    let Some(child) = engine.records.with_annex::<State>(parent).and_then(|it| it.1.child) else {
        return Ok(());
    };
    match planner::resume(engine, child, peer) {
        Err(Error::WouldBlock) => return Err(Error::WouldBlock),
        result => engine.issued(child, result),
    }
    engine.records.with_annex::<State>(parent).into_iter().for_each(|it| it.1.child = None);
    Ok(())
}

/// Ends a child that has a bounce buffer.
fn scatter(engine: &mut Engine<'_>, child: Ticket) {
    planner::close(engine, child);
    let Some(record) = engine.records.get(child) else { return };
    let (at, len) = (cursor(record).note[0], record.len());
    if let Some(parent) = record.parent.filter(|_| record.is_sink() && record.first_error.is_none())
    {
        engine.records.bounce(child, len, parent, |buffer, state: &mut State, bounce| {
            let Lent::Sink(into) = buffer else { return false };
            state.unpack(at, bounce, into)
        });
    }
}
