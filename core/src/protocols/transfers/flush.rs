//! A flush of what a context has in flight to one rank.

use super::order;
use crate::engine::operations::{Completion, Source, launch};
use crate::error::Result;
use crate::protocols::deferred::backlog;
use crate::protocols::operations::{Kind, assign};
use crate::protocols::{Part, Worker};

static FLUSH: Kind = Kind {
    resume: |worker, ticket, peer| {
        if let Some(&mut end) = worker.engine.records.state(worker.client.slots.flush_marks, ticket)
        {
            backlog::send_up_to(worker, peer, end)?;
        }
        order::await_late_puts(worker, peer)
    },
    close: None,
};

/// `None` means that nothing is in flight to the rank.
pub fn start<'s>(worker: &mut Worker<'s>, rank: usize) -> Result<Option<Completion<'s, ()>>> {
    let peer = worker.peer(rank, 0)?;
    worker.memory.admit_rank(worker, peer)?;
    worker.memory.fences.flush();
    let is_held =
        backlog::has_frames(worker, peer) || order::await_late_puts(worker, peer).is_err();
    if worker.records.in_flight() == 0
        || !(is_held || worker.records.find(None, &|it| it.peer() == Some(peer)).is_some())
    {
        return Ok(None);
    }
    let (end, marks) = (backlog::end(worker, peer), worker.client.slots.flush_marks);
    worker.table.require(Part::Transfers)?;
    let (ticket, completion) =
        worker.records.open_empty(Source::Pool).ok_or(worker.records.exhausted())?;
    worker.records.gather(ticket, peer);
    worker.records.attach(marks, ticket, end);
    assign(worker, ticket, &FLUSH);
    launch(worker, ticket, peer);
    Ok(Some(completion))
}
