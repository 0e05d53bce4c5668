//! Requests from callers that cannot wait: copied aside when the ring is full, and sent in order.
//! Each takes a descriptor's bounce buffer while there are any, and else goes to the backlog.

pub mod backlog;

pub use self::backlog::{Backlog, BacklogCounts};
use super::messages::{Outgoing, try_send};
use super::operations::{Kind, assign};
use super::{Bytes, Part, Protocol, Worker};
use crate::blocks::gather::{gather, total_len};
use crate::blocks::sparse::SparseTable;
use crate::counter::Counter;
use crate::engine::frame::Tag;
use crate::engine::operations::{Descriptors, Slots, Source, Ticket, launch};
use crate::engine::setup::Setup;
use crate::engine::wire::Place;
use crate::error::{Error, Result};
use crate::transport::ring::Geometry;

const WITHOUT_BACKLOG: Protocol = Protocol {
    bytes: Some(bytes),
    share: Some(|client, carver| {
        client.slots.deferred_tags = Slots::carve(client.descriptors?, carver)?;
        Some(())
    }),
    open: Some(|worker, opening| {
        let setup = worker.shared.setup;
        worker.backlogs = SparseTable::carve(setup.endpoints(), setup.rank, &mut opening.storage)?;
        Some(())
    }),
    ..Protocol::new(Part::Deferred)
};

pub static HOOKS: Protocol = WITHOUT_BACKLOG;

/// It replaces [`HOOKS`] once the client has a [`Backlog`].
pub static HOOKS_WITH_BACKLOG: Protocol = Protocol {
    poll: Some(|worker, _, _| backlog::send_all(worker)),
    cancel: Some(backlog::discard),
    ..WITHOUT_BACKLOG
};

static DEFERRED: Kind = Kind { resume, close: None };

pub const fn bytes(setup: &Setup, geometry: Geometry) -> Bytes {
    let buffers = Descriptors::room_for_bounce_buffers(setup, geometry.max_frame());
    let each_context = SparseTable::<BacklogCounts>::room_for(setup.endpoints());
    Bytes { client: buffers + Slots::<Tag>::room_for(setup), each_context, ..Bytes::NONE }
}

pub fn send_or_defer(worker: &mut Worker<'_>, peer: usize, message: Outgoing<'_>) -> Result<()> {
    match try_send(worker, peer, Place::Request, message) {
        Err(Error::WouldBlock) => defer(worker, peer, message.tag(), &message.parts()),
        sent => sent,
    }
}

fn defer(worker: &mut Worker<'_>, peer: usize, tag: Tag, parts: &[&[u8]]) -> Result<()> {
    if worker.shared.setup.limits.descriptors != 0 {
        worker.table.require(Part::Deferred)?;
    }
    let overflows = backlog::has_frames(worker, peer)
        || (worker.client.backlog.is_some() && worker.is_pool_crowded());
    if !overflows && let Some((ticket, _)) = worker.records.open_empty(Source::Pool) {
        let records = &mut worker.engine.records;
        if let Some(copy) = records.lend_bounce_buffer(ticket, total_len(parts)) {
            gather(copy, parts);
        }
        records.attach(worker.client.slots.deferred_tags, ticket, tag);
        assign(worker, ticket, &DEFERRED);
        launch(worker, ticket, peer);
    } else {
        backlog::push(worker, peer, tag, parts)?;
    }
    worker.count(Counter::MessagesDeferred);
    Ok(())
}

fn resume(worker: &mut Worker<'_>, ticket: Ticket, peer: usize) -> Result<()> {
    let (engine, tags) = (&mut worker.engine, worker.client.slots.deferred_tags);
    let Some((record, tag)) = engine.records.with_state(tags, ticket) else { return Ok(()) };
    engine.wire.send(peer, Place::Retry, *tag, &[record.lent().as_slice()])
}
