//! Users' code that a move runs: a message's handler on the owner, and a callback on the initiator.
//!
//! Each runs either while its frame is being handled, or from a later poll.

use core::mem;

use super::{ANSWER, PROTOCOL};
use crate::blocks::cache::Access;
use crate::blocks::compact::swap;
use crate::blocks::erased::AnyState;
use crate::blocks::gather::gather;
use crate::engine::frame::{Frame, Outcome, Tag};
use crate::engine::operations::{Complete, Source, Ticket};
use crate::engine::wire::Place;
use crate::error::Error;
use crate::protocols::Worker;
use crate::protocols::firehose::pins::Pins;
use crate::protocols::firehose::waiter::PinWaiter;
use crate::protocols::messages;
use crate::protocols::messages::Refusal;
use crate::protocols::posts::{self, Task};
use crate::transport::Lane;

pub const MAX_ARGUMENT_BYTES: usize = 64;

/// A remote callback. The default is none.
#[derive(Clone, Copy, Default)]
pub struct Call<'a> {
    pub(super) timing: u8,
    pub(super) number: u16,
    pub(super) arguments: &'a [u8],
}

const NEVER: u8 = 0;
const IN_HANDLER: u8 = 1;
const FROM_POLL: u8 = 2;

impl<'a> Call<'a> {
    /// The arguments are within [`MAX_ARGUMENT_BYTES`].
    pub fn new(number: u16, arguments: &'a [u8], is_eager: bool) -> Self {
        Self { timing: if is_eager { IN_HANDLER } else { FROM_POLL }, number, arguments }
    }

    pub(super) fn of(tag: Tag, arguments: &'a [u8]) -> Option<Self> {
        (tag.count() <= FROM_POLL && arguments.len() <= MAX_ARGUMENT_BYTES).then_some(Self {
            timing: tag.count(),
            number: tag.number(),
            arguments,
        })
    }

    /// Runs the handler, which cannot reply, and gives the tag of the answer.
    fn run(self, worker: &mut Worker<'_>, state: &mut AnyState<'_>, from: usize) -> Tag {
        let tag = Tag::new(messages::PROTOCOL, messages::PLAIN, 0, self.number);
        let frame =
            Frame { from, lane: Lane::Reply, tag, bytes: self.arguments, has_reply_room: false };
        let handler = worker.client.handlers.find(worker.context, self.number);
        let refusal = match handler {
            _ if self.timing == NEVER => None,
            Some(handler) => handler.call(state, worker, &frame).err(),
            None => Some(Refusal::Unknown),
        };
        Tag::new(PROTOCOL, ANSWER, refusal.map_or(0, |refusal| refusal as u8 + 1), self.number)
    }
}

/// Runs a move's remote callback, then sends the first `len` bytes of the answer's buffer.
pub(super) fn call_and_answer(
    worker: &mut Worker<'_>,
    state: &mut AnyState<'_>,
    peer: usize,
    call: Option<Call<'_>>,
    len: usize,
) {
    let call = call.unwrap_or_default();
    if call.timing == FROM_POLL && put_off(worker, peer, call, len).is_some() {
        return;
    }
    let tag = call.run(worker, state, peer);
    if let Some(pins) = &worker.pins {
        // There is room, so this fails only if the initiator is gone.
        let _ = worker.engine.wire.send(peer, Place::Reply, tag, &[&pins.answer[..len]]);
    }
}

/// Keeps the answer and the arguments in a descriptor, and posts the rest, if there is room.
fn put_off(worker: &mut Worker<'_>, peer: usize, call: Call<'_>, len: usize) -> Option<()> {
    let (ticket, _) = worker.records.open_empty(Source::Pool)?;
    let (epoch, number, arguments) =
        (worker.presence(peer).epoch, call.number, call.arguments.len());
    let kept =
        worker.engine.records.lend_bounce_buffer(ticket, len + arguments).zip(worker.pins.as_ref());
    let posted = kept.and_then(|(copy, pins)| {
        gather(copy, &[&pins.answer[..len], call.arguments]);
        let task = Later { ticket, peer, epoch, number, len: len as u32, tag: None };
        posts::post(worker.client, worker.engine.context, task).ok()
    });
    if posted.is_none() {
        worker.settle(ticket, Ok(()));
    }
    posted
}

/// A remote callback that runs from a poll. The answer then leaves as a request.
struct Later {
    ticket: Ticket,
    peer: usize,
    epoch: u32,
    number: u16,
    len: u32,
    /// The answer's, once the callback has run.
    tag: Option<Tag>,
}

impl Later {
    fn advance(&mut self, state: &mut AnyState<'_>, worker: &mut Worker<'_>) -> Option<Outcome> {
        let len = self.len as usize;
        if worker.presence(self.peer).epoch != self.epoch || worker.is_gone(self.peer) {
            return None;
        }
        if self.tag.is_none() {
            let record = worker.records.get(self.ticket)?;
            let (kept, mut aligned) =
                (record.source(len..record.len())?, [0_u64; MAX_ARGUMENT_BYTES / 8]);
            let arguments = &mut bytemuck::bytes_of_mut(&mut aligned)[..kept.len()];
            arguments.copy_from_slice(kept);
            self.tag = Some(Call::new(self.number, arguments, false).run(worker, state, self.peer));
        }
        let answer = worker.engine.records.get(self.ticket)?.source(0..len)?;
        let sent = worker.engine.wire.send(self.peer, Place::Retry, self.tag?, &[answer]);
        matches!(sent, Err(Error::WouldBlock)).then_some(Outcome::Again)
    }
}

impl Task for Later {
    fn run(&mut self, state: &mut AnyState<'_>, worker: &mut Worker<'_>) -> Outcome {
        self.advance(state, worker).unwrap_or_else(|| {
            worker.settle(self.ticket, Ok(()));
            Outcome::Done
        })
    }
}

/// Adds a waiter, for which there is room.
pub fn await_pin(worker: &mut Worker<'_>, waiter: PinWaiter) {
    if let Some(pins) = &mut worker.pins {
        pins.waiters.push(waiter);
        pins.run_waiters = Some(run_each_waiter);
        worker.ledger.begin(1);
        worker.has_pending_work = true;
    }
}

pub(super) type RunWaiters = fn(&mut Worker<'_>, &mut AnyState<'_>, bool) -> usize;

/// Runs the callbacks whose moves have all been answered, or only the eager ones of those.
pub(super) fn run_waiters(
    worker: &mut Worker<'_>,
    state: &mut AnyState<'_>,
    only_eager: bool,
) -> usize {
    let run = worker.pins.as_ref().and_then(|pins| pins.run_waiters);
    run.map_or(0, |run| run(worker, state, only_eager))
}

fn run_each_waiter(worker: &mut Worker<'_>, state: &mut AnyState<'_>, only_eager: bool) -> usize {
    let (mut at, mut ran) = (0, 0);
    while let Some(Pins { waiters, remote, .. }) = worker.pins.as_deref_mut()
        && let Some(PinWaiter { awaited, is_eager, .. }) = waiters.get(at)
    {
        if (only_eager && !is_eager)
            || remote.locate(awaited.holds, &awaited.span, Access::Read).is_none()
        {
            at += 1;
            continue;
        }
        let last = waiters.len() - 1;
        if at != last {
            swap(waiters, at, last);
        }
        let waiter = mem::take(&mut waiters[last]);
        waiters.set_len(last);
        waiter.run(state, worker);
        worker.ledger.end(1);
        ran += 1;
    }
    ran
}
