//! Requests from callers that cannot wait: copied aside when the ring is full, and sent in order.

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
    let exhausted = engine.records.exhausted();
    let (ticket, _) =
        engine.records.open(Source::Pool, (), |()| Lent::Nothing).map_err(|()| exhausted)?;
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
