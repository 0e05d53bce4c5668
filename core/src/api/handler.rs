//! Registering handlers, and calling them on frames.

use core::marker::PhantomData;
use core::ops::{Bound, RangeBounds};

use bitflags::bitflags;

use super::client::{Client, Transport};
use super::message::{Message, Payload};
use super::outbox::Token;
use crate::blocks::erased::AnyState;
use crate::counter::Counter;
use crate::engine::frame::{Frame, Outcome};
use crate::engine::receive::from_ring;
use crate::error::{Error, Limit, Result};
use crate::protocols::Worker;
use crate::protocols::messages::{self, Handle, Refusal, Registration, Run};
use crate::transport::Lane;
use crate::transport::rings::Incoming;

bitflags! {
    /// What a handler asks for or promises. Registration honours every hint, or fails.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Hints: u32 {
        /// Messages from one endpoint run in the order they were sent. Every transport does this.
        const ORDERED = 1;
        /// Each payload arrives in one piece, which rules out streams.
        const CONTIGUOUS = 1 << 1;
        /// Every rank is reached through shared memory.
        const SHARED_MEMORY = 1 << 2;
        /// The handler never replies, so it runs even while the sender takes no replies.
        const NO_REPLY = 1 << 3;
    }
}

impl Client<'_> {
    /// Registers the handler of a message on every context, and returns the largest payload, in
    /// bytes, that reaches it in one call.
    ///
    /// A handler gets the context's state, a [`Token`] and the payload, and can capture two words,
    /// such as a `&'static` reference. A handler cannot wait or poll. A number is registered once,
    /// at any time, from any thread.
    #[inline]
    pub fn on<T, S, F>(&self, message: Message<T>, handler: F) -> Result<usize>
    where
        T: Payload + ?Sized,
        S: 'static,
        F: Fn(&mut S, &mut Token<'_>, T::View<'_>) + Copy + Send + Sync + 'static,
    {
        self.install(
            None,
            message.number(),
            &Registration::new(Typed::<T, S, F, true>(handler, PhantomData)),
        )
    }

    /// As [`Client::on`], with hints, and for a range of contexts.
    ///
    /// The range `..` means all contexts, in one step. A handler for a narrower range takes
    /// precedence there. If two threads race to register overlapping ranges, the one that fails
    /// keeps the contexts that it won.
    pub fn on_contexts<T, S, F>(
        &self,
        contexts: impl RangeBounds<usize>,
        hints: Hints,
        message: Message<T>,
        handler: F,
    ) -> Result<usize>
    where
        T: Payload + ?Sized,
        S: 'static,
        F: Fn(&mut S, &mut Token<'_>, T::View<'_>) + Copy + Send + Sync + 'static,
    {
        self.honour(hints, T::KIND)?;
        let handler = if hints.contains(Hints::NO_REPLY) {
            Registration::new(Typed::<T, S, F, false>(handler, PhantomData))
        } else {
            Registration::new(Typed::<T, S, F, true>(handler, PhantomData))
        };
        let bounds = (contexts.start_bound().cloned(), contexts.end_bound().cloned());
        self.install_on(bounds, message.number(), &handler)
    }

    fn honour(&self, hints: Hints, kind: u8) -> Result<()> {
        // This ends at the first link, so it looks at no more ranks than a host has.
        let all_rings =
            || (0..self.ranks()).all(|rank| self.transport(rank) == Ok(Transport::Rings));
        let honoured = Hints::all().contains(hints)
            && !(hints.contains(Hints::CONTIGUOUS) && kind == messages::PIECE)
            && (!hints.contains(Hints::SHARED_MEMORY) || all_rings());
        if honoured { Ok(()) } else { Err(Error::UnsupportedHint) }
    }

    fn install_on(
        &self,
        bounds: (Bound<usize>, Bound<usize>),
        number: u16,
        handler: &Registration,
    ) -> Result<usize> {
        let setup = self.state.shared.setup;
        match bounds {
            (Bound::Unbounded, Bound::Unbounded) => return self.install(None, number, handler),
            (_, Bound::Included(last)) => setup.admit_context(last)?,
            (_, Bound::Excluded(end)) => setup.admit_context(end.saturating_sub(1))?,
            (Bound::Included(first) | Bound::Excluded(first), _) => setup.admit_context(first)?,
        }
        let mut contexts = (0..setup.limits.contexts).filter(|context| bounds.contains(context));
        if contexts.clone().any(|context| self.state.handlers.is_overridden(context, number)) {
            return Err(Error::HandlerTaken { number });
        }
        contexts.try_fold(setup.limits.medium, |_, at| self.install(Some(at), number, handler))
    }

    #[inline]
    fn install(
        &self,
        context: Option<usize>,
        number: u16,
        handler: &Registration,
    ) -> Result<usize> {
        let limits = self.limits();
        Limit::MessageNumber.admit(number.into(), limits.handlers - 1)?;
        if self.state.handlers.install(context, number, handler) {
            Ok(limits.medium)
        } else {
            Err(Error::HandlerTaken { number })
        }
    }
}

/// A user's closure, for a payload of `T` and a state of `S`.
struct Typed<T: ?Sized, S, F, const MAY_REPLY: bool>(F, PhantomData<fn(&T, S)>);

impl<T: ?Sized, S, F: Copy, const MAY_REPLY: bool> Copy for Typed<T, S, F, MAY_REPLY> {}

impl<T: ?Sized, S, F: Copy, const MAY_REPLY: bool> Clone for Typed<T, S, F, MAY_REPLY> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T, S, F, const MAY_REPLY: bool> Handle for Typed<T, S, F, MAY_REPLY>
where
    T: Payload + ?Sized,
    S: 'static,
    F: Fn(&mut S, &mut Token<'_>, T::View<'_>) + Copy + Send + Sync + 'static,
{
    const MAY_REPLY: bool = MAY_REPLY;

    #[inline(always)]
    fn call(
        self,
        state: &mut AnyState<'_>,
        worker: &mut Worker<'_>,
        frame: &Frame<'_>,
    ) -> Result<Outcome, Refusal> {
        run::<T, S, F, MAY_REPLY>(self.0, state.get().ok_or(Refusal::WrongState)?, worker, frame)
    }

    /// All that is unusual is left to the general loop.
    #[inline(always)]
    fn repeat(
        self,
        state: &mut AnyState<'_>,
        worker: &mut Worker<'_>,
        Run { from, tag, budget }: Run,
    ) -> (usize, bool) {
        let (Some(state), mut is_put_off) = (state.get::<S>(), false) else {
            return (0, false);
        };
        let ran = from_ring(
            worker,
            Incoming { lane: Lane::Request, ..from },
            budget,
            #[inline(always)]
            |worker, frame| {
                if frame.tag.0 != tag.0 || !frame.has_reply_room {
                    return Outcome::Again;
                }
                let outcome = run::<T, S, F, MAY_REPLY>(self.0, state, worker, frame);
                is_put_off = matches!(outcome, Ok(Outcome::Again));
                outcome.unwrap_or(Outcome::Again)
            },
        );
        (ran, is_put_off)
    }
}

#[inline(always)]
fn run<T, S, F, const MAY_REPLY: bool>(
    handler: F,
    state: &mut S,
    worker: &mut Worker<'_>,
    frame: &Frame<'_>,
) -> Result<Outcome, Refusal>
where
    T: Payload + ?Sized,
    S: 'static,
    F: Fn(&mut S, &mut Token<'_>, T::View<'_>) + Copy + Send + Sync + 'static,
{
    let ledger = worker.ledger;
    let parts = messages::split(frame).filter(|_| frame.tag.kind() == T::KIND);
    let (args, bytes) = parts.ok_or(Refusal::WrongPayload)?;
    let payload = T::view(worker, bytes)?;
    let mut token = Token::new(worker, frame, args, MAY_REPLY);
    handler(state, &mut token, payload);
    if token.runs_again() {
        return Ok(Outcome::Again);
    }
    if token.leaves_asker_waiting() {
        messages::send_refusal(worker, frame, Refusal::NoReply);
    }
    ledger.count(Counter::HandlersRun);
    Ok(Outcome::Done)
}
