//! Users' code that a move runs: a message's handler on the owner, and a callback on the initiator.
//!
//! Each runs either while its frame is being handled, or from the chores of a later poll.

use super::{ANSWER, PROTOCOL};
use crate::blocks::cache::Access;
use crate::blocks::erased::AnyState;
use crate::blocks::gather::gather;
use crate::engine::Engine;
use crate::engine::descriptors::{Lent, Source, Ticket};
use crate::engine::frame::{Frame, Outcome, Refusal, Tag};
use crate::engine::pins::Pins;
use crate::engine::pins::waiter::PinWaiter;
use crate::engine::shared::posts::Task;
use crate::engine::wire::Place;
use crate::error::Error;
use crate::protocols::messages;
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
    fn run(self, engine: &mut Engine<'_>, state: &mut AnyState<'_>, from: usize) -> Tag {
        let tag = Tag::new(messages::PROTOCOL, messages::PLAIN, 0, self.number);
        let frame =
            Frame { from, lane: Lane::Reply, tag, bytes: self.arguments, has_reply_room: false };
        let handler = engine.shared.handlers.find(engine.context, self.number);
        let refusal = match handler {
            _ if self.timing == NEVER => None,
            Some(handler) => (handler.call)(state, engine, &frame).err(),
            None => Some(Refusal::Unknown),
        };
        Tag::new(PROTOCOL, ANSWER, refusal.map_or(0, |refusal| refusal as u8 + 1), self.number)
    }
}

/// Runs a move's remote callback, then sends the first `len` bytes of the answer's buffer.
pub(super) fn call_and_answer(
    engine: &mut Engine<'_>,
    state: &mut AnyState<'_>,
    peer: usize,
    call: Option<Call<'_>>,
    len: usize,
) {
    let call = call.unwrap_or_default();
    if call.timing == FROM_POLL && put_off(engine, peer, call, len).is_some() {
        return;
    }
    let tag = call.run(engine, state, peer);
    if let Some(pins) = &engine.pins {
        // There is room, so this fails only if the initiator is gone.
        let _ = engine.wire.send(peer, Place::Reply, tag, &[&pins.answer[..len]]);
    }
}

/// Keeps the answer and the arguments in a descriptor, and posts the rest, if there is room.
fn put_off(engine: &mut Engine<'_>, peer: usize, call: Call<'_>, len: usize) -> Option<()> {
    let (ticket, _) = engine.records.open(Source::Pool, (), |()| Lent::Nothing).ok()?;
    let (epoch, number, arguments) =
        (engine.presence(peer).epoch, call.number, call.arguments.len());
    let kept = engine.records.spill(ticket, len + arguments).zip(engine.pins.as_ref());
    let posted = kept.and_then(|(copy, pins)| {
        gather(copy, &[&pins.answer[..len], call.arguments]);
        let task = Later { ticket, peer, epoch, number, len: len as u32, tag: None };
        engine.shared.post(engine.context, task).ok()
    });
    if posted.is_none() {
        engine.settle(ticket, Ok(()));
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
    fn advance(&mut self, state: &mut AnyState<'_>, engine: &mut Engine<'_>) -> Option<Outcome> {
        let len = self.len as usize;
        if engine.presence(self.peer).epoch != self.epoch || engine.is_gone(self.peer) {
            return None;
        }
        if self.tag.is_none() {
            let record = engine.records.get(self.ticket)?;
            let (kept, mut aligned) =
                (record.source(len..record.len())?, [0_u64; MAX_ARGUMENT_BYTES / 8]);
            let arguments = &mut bytemuck::bytes_of_mut(&mut aligned)[..kept.len()];
            arguments.copy_from_slice(kept);
            self.tag = Some(Call::new(self.number, arguments, false).run(engine, state, self.peer));
        }
        let answer = engine.records.get(self.ticket)?.source(0..len)?;
        let sent = engine.wire.send(self.peer, Place::Retry, self.tag?, &[answer]);
        (sent == Err(Error::WouldBlock)).then_some(Outcome::Again)
    }
}

impl Task for Later {
    fn run(&mut self, state: &mut AnyState<'_>, engine: &mut Engine<'_>) -> Outcome {
        self.advance(state, engine).unwrap_or_else(|| {
            engine.settle(self.ticket, Ok(()));
            Outcome::Done
        })
    }
}

/// Adds a waiter, for which there is room.
pub fn await_pin(engine: &mut Engine<'_>, waiter: PinWaiter) {
    if let Some(pins) = &mut engine.pins {
        pins.waiters.push(waiter);
        engine.ledger.begin(1);
        engine.has_chores = true;
    }
}

/// Runs the callbacks whose moves have all been answered, or only the eager ones of those.
pub(super) fn run_waiters(
    engine: &mut Engine<'_>,
    state: &mut AnyState<'_>,
    only_eager: bool,
) -> usize {
    let (mut at, mut ran) = (0, 0);
    while let Some(Pins { waiters, remote, .. }) = engine.pins.as_deref_mut()
        && let Some(PinWaiter { awaited, is_eager, .. }) = waiters.get(at)
    {
        if (only_eager && !is_eager)
            || remote.locate(awaited.holds, awaited.span, Access::Read).is_none()
        {
            at += 1;
            continue;
        }
        waiters.swap_remove(at).run(state, engine);
        engine.ledger.end(1);
        ran += 1;
    }
    ran
}
