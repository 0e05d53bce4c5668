//! A context's ways to send requests.

use core::marker::PhantomData;

use bytemuck::{Pod, bytes_of};

use super::context::Context;
use super::driver::{Driver, Until};
use super::message::{Data, Endpoint, Long, Message, Stream};
use super::outbox::{Asker, Outbox, request_counter};
use super::pointer::Remote;
use crate::blocks::gather::{gather, total_len};
use crate::counter::Counter;
use crate::engine::Engine;
use crate::engine::frame::Tag;
use crate::engine::ledger::Ledger;
use crate::engine::operations::Lent;
use crate::engine::wire::{Place, Room};
use crate::error::{Error, Limit, Result};
use crate::protocols::Part;
use crate::protocols::Worker;
use crate::protocols::memory::Span;
use crate::protocols::messages::{self, Outgoing};
use crate::protocols::transfers::{self, Transfer, backend_for, long, order};

impl<S: 'static> Context<'_, S> {
    /// Sends a short or medium request, and polls while there is no room for it. The payload is
    /// reusable on return.
    ///
    /// Requests between two endpoints run in order. If the target cannot run one, the error comes
    /// back through [`Context::poll`].
    #[inline(always)]
    pub fn send<T: Data + ?Sized>(
        &mut self,
        to: impl Into<Endpoint>,
        message: Message<T, impl AsRef<[u32]>>,
        payload: &T,
    ) -> Result<()> {
        let (to, payload) = (to.into(), payload.as_payload());
        let worker = &mut self.worker;
        let (peer, outgoing) = (worker.peer(to.rank, to.context)?, message.outgoing(payload));
        let ledger = worker.ledger;
        if !messages::send_quickly(worker, peer, Place::Request, outgoing)? {
            self.send_on_any_route(peer, message, payload)?;
        }
        ledger.count(request_counter(payload));
        Ok(())
    }

    /// As [`Context::send`], but fails with [`Error::WouldBlock`] instead of waiting.
    #[inline(always)]
    pub fn try_send<T: Data + ?Sized>(
        &mut self,
        to: impl Into<Endpoint>,
        message: Message<T, impl AsRef<[u32]>>,
        payload: &T,
    ) -> Result<()> {
        Outbox::new(&mut self.worker).try_send(to, message, payload)
    }

    /// Answers a request that a handler put off. The call fails if the asker has restarted since.
    pub fn answer<T: Data + ?Sized>(
        &mut self,
        asker: Asker,
        message: Message<T, impl AsRef<[u32]>>,
        payload: &T,
    ) -> Result<()> {
        self.send(asker.endpoint(&self.worker)?, message, payload)
    }

    /// Sends a long request: `data`, of any size, lands at the front of `destination` in the
    /// target's memory, and then the handler runs. The data is reusable on return.
    pub fn send_long<E: Pod>(
        &mut self,
        to: impl Into<Endpoint>,
        message: Message<Long<E>, impl AsRef<[u32]>>,
        destination: Remote<E>,
        data: &[E],
    ) -> Result<()> {
        let (peer, target) = (self.peer(to.into())?, destination.front(data)?);
        self.driver().send_long(peer, message.outgoing(bytemuck::cast_slice(data)), target)
    }

    /// As [`Context::send_long`] for up to `Limits::medium` bytes, but fails with
    /// [`Error::WouldBlock`] instead of waiting.
    pub fn try_send_long<E: Pod>(
        &mut self,
        to: impl Into<Endpoint>,
        message: Message<Long<E>, impl AsRef<[u32]>>,
        destination: Remote<E>,
        data: &[E],
    ) -> Result<()> {
        Outbox::new(&mut self.worker).try_send_long(to, message, destination, data)
    }

    /// Sends any number of bytes, which reach the handler as ordered pieces, each with the
    /// message's arguments. An empty stream is one empty piece.
    pub fn send_stream(
        &mut self,
        to: impl Into<Endpoint>,
        message: Message<Stream, impl AsRef<[u32]>>,
        data: &[u8],
    ) -> Result<()> {
        let peer = self.peer(to.into())?;
        self.driver().send_stream(peer, message.outgoing(data))
    }

    /// Reserves room for up to `most` elements, to be filled in place and sent
    /// with [`Prepared::commit`]. The call polls while there is no room.
    #[inline]
    pub fn prepare<E: Pod>(
        &mut self,
        to: impl Into<Endpoint>,
        message: Message<[E], impl AsRef<[u32]>>,
        most: usize,
    ) -> Result<Prepared<'_, E>> {
        let (peer, front) = (self.peer(to.into())?, message.outgoing(&[]));
        let len = Prepared::<E>::check(&self.worker, front, most)?.iter().sum();
        self.driver()
            .insist(peer, |worker| worker.wire.reserve(peer, Place::Request, len).map(drop))?;
        Prepared::new(&mut self.worker, peer, front, most)
    }

    /// As [`Context::prepare`], but fails with [`Error::WouldBlock`] instead of waiting.
    #[inline]
    pub fn try_prepare<E: Pod>(
        &mut self,
        to: impl Into<Endpoint>,
        message: Message<[E], impl AsRef<[u32]>>,
        most: usize,
    ) -> Result<Prepared<'_, E>> {
        let peer = self.peer(to.into())?;
        Prepared::new(&mut self.worker, peer, message.outgoing(&[]), most)
    }

    /// The send on any route. This function is apart so that the inlined send keeps its message in
    /// registers.
    #[inline(never)]
    fn send_on_any_route<T: Data + ?Sized>(
        &mut self,
        peer: usize,
        message: Message<T, impl AsRef<[u32]>>,
        payload: &[u8],
    ) -> Result<()> {
        self.driver().send(peer, message.outgoing(payload))
    }

    #[inline]
    fn peer(&self, to: Endpoint) -> Result<usize> {
        self.worker.peer(to.rank, to.context)
    }
}

impl Driver<'_, '_> {
    /// Sends a request, and polls while there is no room.
    pub(super) fn send(&mut self, peer: usize, message: Outgoing<'_>) -> Result<()> {
        message.check(self.worker)?;
        let send =
            |worker: &mut Worker<'_>| message.send_on(&mut worker.wire, peer, Place::Request);
        match send(self.worker) {
            Err(Error::WouldBlock) => self.insist(peer, send),
            Err(error) => Err(self.refuse_with(error)),
            Ok(()) => Ok(()),
        }
    }

    fn send_long(&mut self, peer: usize, mut message: Outgoing<'_>, target: Span) -> Result<()> {
        Outgoing { payload: &[], ..message }.check(self.worker)?;
        let is_mapped = long::resolve(self.worker, peer, &target)?.is_some();
        if !is_mapped && message.check(self.worker).is_err() {
            self.worker.table.require(Part::Transfers)?;
            let data = Lent::Source(core::mem::take(&mut message.payload));
            if target.is_exposed() || backend_for(self.worker, target).is_some() {
                self.transfer(Transfer::plain(target), data, None, Until::Done)?;
            } else {
                self.insist(peer, |worker| order::await_late_puts(worker, target.rank as usize))?;
                self.with_record(data, None, Until::Released, &mut |driver, ticket, _| {
                    transfers::launch(driver.worker, ticket, peer, Transfer::plain(target));
                    Ok(())
                })?;
            }
        }
        self.insist(peer, |worker| long::try_send(worker, peer, Place::Request, message, &target))
    }

    fn send_stream(&mut self, peer: usize, stream: Outgoing<'_>) -> Result<()> {
        let (total, most) = (stream.payload.len(), self.worker.shared.setup.limits.medium);
        for offset in (0..total.max(1)).step_by(most) {
            let header = [offset as u64, total as u64];
            let payload = &stream.payload[offset..total.min(offset + most)];
            let piece = Outgoing { header: bytes_of(&header), payload, ..stream };
            self.send(peer, piece)?;
            self.worker.count(Counter::PiecesSent);
        }
        Ok(())
    }
}

/// A medium message that is being written in place. Dropping the message sends nothing.
#[must_use = "nothing is sent until it is committed"]
pub struct Prepared<'a, E> {
    room: Room<'a>,
    /// The payload, where it reaches the ring sooner by a copy.
    staged: Option<&'a mut [u8]>,
    ledger: &'a Ledger,
    tag: Tag,
    /// The bytes of the arguments, ahead of the payload.
    front: usize,
    most: usize,
    element: PhantomData<E>,
}

impl<'a, E: Pod> Prepared<'a, E> {
    /// The bytes of the arguments and of the payload, if a message can have them.
    #[inline]
    fn check(worker: &Worker<'_>, args: Outgoing<'_>, most: usize) -> Result<[usize; 2]> {
        let len = most.saturating_mul(size_of::<E>());
        args.check(worker)?;
        messages::admit_payload(worker, len)?;
        Ok([total_len(&args.parts()), len])
    }

    #[inline]
    fn new(
        worker: &'a mut Worker<'_>,
        peer: usize,
        args: Outgoing<'_>,
        most: usize,
    ) -> Result<Self> {
        let [front, len] = Self::check(worker, args, most)?;
        let ledger = worker.ledger;
        let Engine { wire, staging, .. } = &mut worker.engine;
        let mut room = wire.reserve(peer, Place::Request, front + len)?;
        gather(room.bytes(), &args.parts());
        let staged = (!room.take_in_place(len)).then(|| staging.front(len));
        Ok(Self { room, staged, ledger, tag: args.tag(), front, most, element: PhantomData })
    }

    /// The reserved elements. They start out as whatever this context has sent before.
    #[inline]
    pub fn buffer(&mut self) -> &mut [E] {
        bytemuck::cast_slice_mut(match &mut self.staged {
            Some(staged) => staged,
            None => &mut self.room.bytes()[self.front..],
        })
    }

    /// Sends the first `len` elements.
    #[inline]
    pub fn commit(mut self, len: usize) -> Result<(), Error> {
        Limit::Prepared.admit(len, self.most)?;
        let len = len * size_of::<E>();
        if let Some(staged) = self.staged {
            self.room.write_staged(self.front, &staged[..len]);
        }
        self.room.commit(self.tag, self.front + len);
        self.ledger.count(Counter::MediumsSent);
        Ok(())
    }
}
