//! Requests from callers that cannot wait: copied aside when the ring is full, and sent in order.
//! Each takes a descriptor while there are any, and else goes to the backlog.

use super::{Outgoing, try_send};
use crate::blocks::gather::{gather, total_len};
use crate::engine::Engine;
use crate::engine::counters::Counter;
use crate::engine::descriptors::{Lent, Source, Ticket};
use crate::engine::frame::Tag;
use crate::engine::wire::Place;
use crate::error::{Error, Result};

pub fn send_or_defer(engine: &mut Engine<'_>, peer: usize, message: Outgoing<'_>) -> Result<()> {
    match try_send(engine, peer, Place::Request, message) {
        Err(Error::WouldBlock) => defer(engine, peer, message),
        sent => sent,
    }
}

fn defer(engine: &mut Engine<'_>, peer: usize, message: Outgoing<'_>) -> Result<()> {
    let limits = &engine.shared.setup.limits;
    // Where there is a backlog, all contexts' messages leave half of the pool to handles.
    let is_crowded = engine.in_flight >= limits.descriptors / (2 * limits.contexts);
    let overflows = engine.has_backlog(peer) || (is_crowded && engine.shared.backlog().is_some());
    let opened =
        (!overflows).then(|| engine.records.open(Source::Pool, (), |()| Lent::Nothing).ok());
    let Some((ticket, _)) = opened.flatten() else {
        engine.add_to_backlog(peer, message.tag(), &message.parts())?;
        engine.count(Counter::MessagesDeferred);
        return Ok(());
    };
    if let Some(copy) = engine.records.spill(ticket, total_len(&message.parts())) {
        gather(copy, &message.parts());
    }
    if let Some(record) = engine.records.get(ticket) {
        record.scratch[0] = message.tag().0.into();
    }
    engine.count(Counter::MessagesDeferred);
    engine.launch(ticket, peer, resume);
    Ok(())
}

fn resume(engine: &mut Engine<'_>, ticket: Ticket, peer: usize) -> Result<()> {
    let Some(record) = engine.records.get(ticket) else { return Ok(()) };
    let tag = Tag(record.scratch[0] as u32);
    engine.wire.send(peer, Place::Retry, tag, &[record.lent().as_slice()])
}
