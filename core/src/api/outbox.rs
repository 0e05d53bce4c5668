//! What handlers and posted work can do. None of it waits or polls.

use core::cell::Cell;
use core::ops::{Deref, DerefMut};

use bytemuck::Pod;

use super::message::{Data, Endpoint, Long, Message};
use super::pointer::Remote;
use crate::blocks::cache::Access;
use crate::blocks::erased::{AnyLifetime, Family};
use crate::counter::Counter;
use crate::engine::frame::Frame;
use crate::engine::setup::Limits;
use crate::engine::wire::Place;
use crate::error::{Error, Result};
use crate::protocols::Worker;
use crate::protocols::deferred::{self, backlog};
use crate::protocols::messages;
use crate::protocols::transfers::long;
use crate::transport::Lane;

/// What posted work says when it returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Work {
    /// The work has ended, and is dropped.
    Done,
    /// The work runs again from a later poll.
    Again,
}

/// A handler context: a context as posted work and handlers see it.
#[doc(alias = "handler context")]
pub struct Outbox<'a> {
    /// The worker's own lifetime is hidden, to spare users a second one.
    pub(super) worker: AnyLifetime<'a, Workers>,
}

pub(super) struct Workers;

impl Family for Workers {
    type At<'s> = Worker<'s>;
}

impl<'a> Outbox<'a> {
    #[inline]
    pub(super) fn new(worker: &'a mut Worker<'_>) -> Self {
        Self { worker: AnyLifetime::new(worker) }
    }

    /// The address of the context that this runs on.
    pub fn endpoint(&self) -> Endpoint {
        self.worker.read(|worker, _| Endpoint { rank: worker.rank(), context: worker.context })
    }

    /// The rank that this runs on.
    pub fn rank(&self) -> usize {
        self.endpoint().rank
    }

    /// The ranks in the job.
    pub fn ranks(&self) -> usize {
        self.worker.read(|worker, _| worker.ranks)
    }

    /// The capacities in force.
    pub fn limits(&self) -> &Limits {
        self.worker.read(|worker, _| &worker.shared.setup.limits)
    }

    /// Sends a request now, or fails with [`Error::WouldBlock`] and does nothing.
    #[inline(always)]
    pub fn try_send<T: Data + ?Sized>(
        &mut self,
        to: impl Into<Endpoint>,
        message: Message<T, impl AsRef<[u32]>>,
        payload: &T,
    ) -> Result<()> {
        let (peer, payload) = (self.peer(to.into())?, payload.as_payload());
        self.worker.with(
            #[inline(always)]
            |worker| {
                let ledger = worker.ledger;
                messages::try_send(worker, peer, Place::Request, message.outgoing(payload))?;
                ledger.count(request_counter(payload));
                Ok(())
            },
        )
    }

    /// Sends a request, or copies it aside to leave in order from a later poll. This is how a
    /// handler forwards.
    ///
    /// The copy takes a descriptor, or on Linux room in the backlog. With neither left the call
    /// fails with [`Error::Exhausted`].
    pub fn send<T: Data + ?Sized>(
        &mut self,
        to: impl Into<Endpoint>,
        message: Message<T, impl AsRef<[u32]>>,
        payload: &T,
    ) -> Result<()> {
        let (peer, payload) = (self.peer(to.into())?, payload.as_payload());
        self.worker.with(|worker| {
            deferred::send_or_defer(worker, peer, message.outgoing(payload))?;
            worker.count(request_counter(payload));
            Ok(())
        })
    }

    /// Sends a long request of up to `Limits::medium` bytes now, or fails and does nothing.
    pub fn try_send_long<E: Pod>(
        &mut self,
        to: impl Into<Endpoint>,
        message: Message<Long<E>, impl AsRef<[u32]>>,
        destination: Remote<E>,
        data: &[E],
    ) -> Result<()> {
        self.send_long(self.peer(to.into())?, Place::Request, message, destination, data)
    }

    /// Answers a request that was put off, as [`Outbox::send`] would. The call fails if the asker
    /// has restarted since.
    pub fn answer<T: Data + ?Sized>(
        &mut self,
        asker: Asker,
        message: Message<T, impl AsRef<[u32]>>,
        payload: &T,
    ) -> Result<()> {
        self.send(self.worker.read(|worker, _| asker.endpoint(worker))?, message, payload)
    }

    /// Copies from this rank's own segment or exposed memory.
    pub fn read<T: Pod>(&self, from: Remote<T>, into: &mut [T]) -> Result<()> {
        self.worker.read(|worker, _| {
            let memory = worker.memory.open_own(worker, &from.front(into)?, Access::Read)?;
            worker.memory.fences.read(memory.bytes(), bytemuck::cast_slice_mut(into));
            Ok(())
        })
    }

    /// Copies to this rank's own segment or exposed memory.
    pub fn write<T: Pod>(&self, to: Remote<T>, data: &[T]) -> Result<()> {
        self.worker.read(|worker, _| {
            let memory = worker.memory.open_own(worker, &to.front(data)?, Access::Write)?;
            memory.bytes().write(bytemuck::cast_slice(data));
            worker.memory.fences.after_put();
            Ok(())
        })
    }

    #[inline]
    fn peer(&self, to: Endpoint) -> Result<usize> {
        self.worker.read(|worker, _| worker.peer(to.rank, to.context))
    }

    fn send_long<E: Pod>(
        &mut self,
        peer: usize,
        place: Place,
        message: Message<Long<E>, impl AsRef<[u32]>>,
        destination: Remote<E>,
        data: &[E],
    ) -> Result<()> {
        let outgoing = message.outgoing(bytemuck::cast_slice(data));
        // The limit is the same on every path, though a mapped copy would need none.
        self.worker.with(|worker| {
            outgoing.check(worker)?;
            long::try_send(worker, peer, place, outgoing, &destination.front(data)?)
        })
    }
}

#[inline]
pub(super) fn request_counter(payload: &[u8]) -> Counter {
    if payload.is_empty() { Counter::ShortsSent } else { Counter::MediumsSent }
}

/// A reply handle: the sender of a request that will be answered later.
#[doc(alias = "reply handle")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Asker {
    endpoint: Endpoint,
    epoch: u32,
}

impl Asker {
    pub(super) fn endpoint(self, worker: &Worker<'_>) -> Result<Endpoint> {
        let rank = self.endpoint.rank;
        if worker.presence(rank).epoch != self.epoch {
            return Err(Error::PeerLost { rank });
        }
        Ok(self.endpoint)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Standing {
    MayReply,
    /// A reply has failed, and the requester had this count of sends to it then. The handler may
    /// still reply.
    HasFailed(u32),
    /// A request whose handler has the `NO_REPLY` hint.
    Silent,
    /// A reply, or a request that has had one.
    Answered,
    RunsAgain,
}

/// A handler's view of the message that it is running. A token is an [`Outbox`] too.
pub struct Token<'a> {
    outbox: Outbox<'a>,
    from: usize,
    number: u16,
    args: &'a [u32],
    standing: Standing,
    /// The handler has taken its asker, and so will answer later.
    is_put_off: Cell<bool>,
}

impl<'a> Token<'a> {
    #[inline]
    pub(super) fn new(
        worker: &'a mut Worker<'_>,
        frame: &Frame<'_>,
        args: &'a [u32],
        may_reply: bool,
    ) -> Self {
        let standing = match frame.lane {
            Lane::Reply => Standing::Answered,
            Lane::Request if may_reply => Standing::MayReply,
            Lane::Request => Standing::Silent,
        };
        let (from, number) = (frame.from, frame.tag.number());
        Self {
            outbox: Outbox::new(worker),
            from,
            number,
            args,
            standing,
            is_put_off: Cell::new(false),
        }
    }

    #[inline]
    pub(super) fn runs_again(&self) -> bool {
        self.standing == Standing::RunsAgain
    }

    /// Whether a reply has failed, and the handler has found no other way to answer.
    #[inline]
    pub(super) fn leaves_asker_waiting(&self) -> bool {
        matches!(self.standing, Standing::HasFailed(sends) if sends == self.sends_to_source())
            && !self.is_put_off.get()
    }

    /// Who sent the message.
    #[inline]
    pub fn source(&self) -> Endpoint {
        self.outbox.worker.read(|worker, _| {
            // Most messages come from a context 0, which spares them a division.
            if crate::blocks::FAST_PATHS && self.from < worker.ranks {
                return self.from.into();
            }
            let context = self.from.checked_div(worker.ranks).unwrap_or(0);
            Endpoint { rank: worker.rank_of(self.from), context }
        })
    }

    #[inline]
    fn sends_to_source(&self) -> u32 {
        self.outbox.worker.read(|worker, _| backlog::sends_to(worker, self.from))
    }

    /// The message's number, for a handler that serves several.
    #[inline]
    pub fn number(&self) -> u16 {
        self.number
    }

    /// The arguments that the sender gave with [`Message::with`].
    #[inline]
    pub fn args(&self) -> &'a [u32] {
        self.args
    }

    /// Replies to a request, once. There is always room for a reply, but the call fails with
    /// [`Error::PeerLost`] if the requester has died meanwhile.
    ///
    /// If the reply is refused, the requester gets [`Error::ReplyFailed`], unless the handler goes
    /// on to reply or send to the requester, takes its [`Token::asker`], or runs again.
    #[inline(always)]
    pub fn reply<T: Data + ?Sized>(
        &mut self,
        message: Message<T, impl AsRef<[u32]>>,
        payload: &T,
    ) -> Result<()> {
        let outgoing = message.outgoing(payload.as_payload());
        self.reply_by(|outbox, to| {
            outbox.worker.with(
                #[inline(always)]
                |worker| messages::try_send(worker, to, Place::Reply, outgoing),
            )
        })
    }

    /// Replies with up to `Limits::reply` bytes that land in the requester's segment.
    pub fn reply_long<E: Pod>(
        &mut self,
        message: Message<Long<E>, impl AsRef<[u32]>>,
        destination: Remote<E>,
        data: &[E],
    ) -> Result<()> {
        self.reply_by(|outbox, to| outbox.send_long(to, Place::Reply, message, destination, data))
    }

    /// Counts as a reply that was refused, for a handler that cannot make its own.
    #[inline]
    pub fn fail_reply(&mut self) {
        if self.may_reply() {
            self.standing = Standing::HasFailed(self.sends_to_source());
        }
    }

    #[inline(always)]
    fn may_reply(&self) -> bool {
        matches!(self.standing, Standing::MayReply | Standing::HasFailed(_))
    }

    /// Names the sender for a later `answer`, from this context or another.
    pub fn asker(&self) -> Asker {
        self.is_put_off.set(true);
        let endpoint = self.source();
        Asker {
            endpoint,
            epoch: self.outbox.worker.read(|worker, _| worker.presence(endpoint.rank).epoch),
        }
    }

    /// Leaves an unanswered request in its ring, to run again from a later poll. Requests behind it
    /// wait, so its sender is held back. Endpoints that hold each other back in a cycle stall.
    pub fn run_again(&mut self) -> Result<()> {
        if self.standing == Standing::Answered {
            return Err(Error::CannotReply);
        }
        self.standing = Standing::RunsAgain;
        Ok(())
    }

    #[inline(always)]
    fn reply_by(&mut self, send: impl FnOnce(&mut Outbox<'a>, usize) -> Result<()>) -> Result<()> {
        if !self.may_reply() {
            return Err(Error::CannotReply);
        }
        send(&mut self.outbox, self.from).inspect_err(|_| self.fail_reply())?;
        self.standing = Standing::Answered;
        self.outbox.worker.with(|worker| worker.count(Counter::RepliesSent));
        Ok(())
    }
}

impl<'a> Deref for Token<'a> {
    type Target = Outbox<'a>;

    #[inline]
    fn deref(&self) -> &Outbox<'a> {
        &self.outbox
    }
}

impl DerefMut for Token<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.outbox
    }
}
