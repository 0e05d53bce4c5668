//! Gives a client descriptors, and hands each operation in flight to the protocol that began it.

use super::{Bytes, Part, Protocol, Worker};
use crate::engine::operations::{self, Complete, Descriptors, Owner, Records, Slots, Ticket};
use crate::engine::setup::Setup;
use crate::error::{Error, Result};
use crate::transport::ring::Geometry;

pub static HOOKS: Protocol = Protocol {
    bytes: Some(bytes),
    share: Some(|client, carver| {
        let has_buffers = client.table.has(Part::Deferred);
        let bounce_bytes = if has_buffers { client.shared.geometry.max_frame() } else { 0 };
        let all =
            client.descriptors.insert(Descriptors::carve(&client.shared, bounce_bytes, carver)?);
        client.slots.kinds = Slots::carve(all, carver)?;
        Some(())
    }),
    open: Some(|worker, opening| {
        let all = worker.client.descriptors?;
        Records::install(worker, all, &mut opening.storage)
    }),
    poll: Some(|worker, _, _| operations::expire_awaited(worker) + operations::retry(worker)),
    cancel: Some(cancel),
    ..Protocol::new(Part::Operations)
};

pub const fn bytes(setup: &Setup, _: Geometry) -> Bytes {
    let client = Descriptors::room_for(setup) + Slots::<&Kind>::room_for(setup);
    Bytes { client, each_context: Records::room_for(setup), ..Bytes::NONE }
}

/// The two steps of [`Owner`], for one kind of operation.
pub struct Kind {
    pub resume: fn(&mut Worker<'_>, Ticket, usize) -> Result<()>,
    pub close: Option<fn(&mut Worker<'_>, Ticket)>,
}

/// Says what kind of operation a new record is for.
pub fn assign(worker: &mut Worker<'_>, ticket: Ticket, kind: &'static Kind) {
    worker.engine.records.attach(worker.client.slots.kinds, ticket, kind);
}

fn kind_of(worker: &mut Worker<'_>, ticket: Ticket) -> Option<&'static Kind> {
    worker.engine.records.state(worker.client.slots.kinds, ticket).copied()
}

fn cancel(worker: &mut Worker<'_>, peer: Option<usize>) {
    if peer.is_none() {
        worker.write_off_stalled();
    }
    let error = peer.map_or(Error::PeerLost { rank: worker.rank() }, |peer| worker.loss_of(peer));
    worker.cancel_where(error, &|record| peer.is_none() || record.peer() == peer);
}

impl<'s> Owner<'s> for Worker<'s> {
    fn resume(&mut self, ticket: Ticket, peer: usize) -> Result<()> {
        kind_of(self, ticket).map_or(Ok(()), |kind| (kind.resume)(self, ticket, peer))
    }

    fn close(&mut self, ticket: Ticket) {
        if let Some(close) = kind_of(self, ticket).and_then(|kind| kind.close) {
            close(self, ticket);
        }
    }
}
