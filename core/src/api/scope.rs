//! Scopes: operations on borrowed buffers, which a guard that users cannot reach completes.
#![allow(unsafe_code)]

use core::marker::PhantomData;
use core::slice;

use bytemuck::Pod;

use super::context::Context;
use super::driver::{Driver, Until};
use super::message::{Data, Endpoint, Message};
use super::outbox::request_counter;
use super::pointer::Remote;
use super::signal::Signal;
use crate::engine::descriptors::{Completion, Lent, Source, Ticket};
use crate::engine::wait::BUDGET;
use crate::error::{Error, Result};
use crate::protocols::transfers::{self, Transfer};

/// Transfers that have all completed when the closure given to [`Context::scope`] has returned.
///
/// They borrow their buffers for `'env`, and wait only when every descriptor is in use.
pub struct Scope<'a, 's, 'env> {
    pub(super) driver: Driver<'a, 's>,
    /// The transfers' parent. Mapped copies need none, so it opens with the first that does.
    group: Option<(Ticket, Completion<'s, ()>)>,
    buffers: PhantomData<&'env mut &'env ()>,
}

impl<'s, S: 'static> Context<'s, S> {
    /// Runs `body`, then waits for the transfers that it started, even if it fails or panics. The
    /// first error of any of them is the result.
    #[inline]
    pub fn scope<'env, R>(
        &mut self,
        body: impl FnOnce(&mut Scope<'_, 's, 'env>) -> Result<R>,
    ) -> Result<R> {
        let mut guard = Joins(Scope { driver: self.driver(), group: None, buffers: PhantomData });
        let result = body(&mut guard.0);
        let joined = guard.0.join();
        result.and_then(|value| joined.map(|()| value))
    }
}

impl<'env> Scope<'_, '_, 'env> {
    /// Starts a put of `data` to the front of `to`.
    #[inline]
    pub fn put<T: Pod>(&mut self, to: Remote<T>, data: &'env [T]) -> Result<()> {
        let (target, data) = (to.front(data)?, bytemuck::cast_slice(data));
        if transfers::start_put_directly(self.driver.engine, target, data) {
            return Ok(());
        }
        self.start(Transfer::plain(target), Lent::Source(data))
    }

    /// Starts a put, and the update of a word once its data is there.
    pub fn put_signal<T: Pod>(
        &mut self,
        to: Remote<T>,
        data: &'env [T],
        signal: Signal,
    ) -> Result<()> {
        self.start(signal.after(to.front(data)?)?, Lent::Source(bytemuck::cast_slice(data)))
    }

    /// Starts a put, and returns once `data` is reusable.
    #[inline]
    pub fn put_copied<T: Pod>(&mut self, to: Remote<T>, data: &[T]) -> Result<()> {
        let (target, data) = (to.front(data)?, bytemuck::cast_slice(data));
        if transfers::start_put_directly(self.driver.engine, target, data) {
            return Ok(());
        }
        let parent = Some(self.group()?);
        self.driver.transfer(Transfer::plain(target), Lent::Source(data), parent, Until::Released)
    }

    /// Starts a put of one value.
    #[inline]
    pub fn put_value<T: Pod>(&mut self, to: Remote<T>, value: T) -> Result<()> {
        self.put_copied(to, &[value])
    }

    /// Starts a get that fills `into` from the front of `from`.
    #[inline]
    pub fn get<T: Pod>(&mut self, from: Remote<T>, into: &'env mut [T]) -> Result<()> {
        let (target, into) = (from.front(into)?, bytemuck::cast_slice_mut(into));
        if transfers::get_directly(self.driver.engine, target, into) {
            return Ok(());
        }
        self.start(Transfer::plain(target), Lent::Sink(into))
    }

    /// Starts a get of one value.
    #[inline]
    pub fn get_value<T: Pod>(&mut self, from: Remote<T>, into: &'env mut T) -> Result<()> {
        self.get(from, slice::from_mut(into))
    }

    /// As [`Context::fence`].
    pub fn fence(&mut self) {
        self.driver.engine.fence();
    }

    /// As [`Context::send`].
    pub fn send<T: Data + ?Sized>(
        &mut self,
        to: impl Into<Endpoint>,
        message: Message<T, impl AsRef<[u32]>>,
        payload: &T,
    ) -> Result<()> {
        let (to, outgoing) = (to.into(), message.outgoing(payload.as_payload()));
        self.driver.send(self.driver.engine.peer(to.rank, to.context)?, outgoing)?;
        self.driver.engine.count(request_counter(outgoing.payload));
        Ok(())
    }

    /// As [`Context::poll`].
    pub fn poll(&mut self) -> Result<usize> {
        self.driver.poll(BUDGET)
    }

    #[inline(never)]
    fn start(&mut self, transfer: Transfer, mut buffer: Lent<'env>) -> Result<()> {
        if transfers::try_copy(self.driver.engine, &transfer, &mut buffer)? {
            return Ok(());
        }
        let ticket = self.open(buffer)?;
        transfers::launch(self.driver.engine, ticket, transfer.rank(), transfer);
        Ok(())
    }

    /// Opens a record on a buffer, which the scope waits for once it has been launched.
    pub(super) fn open(&mut self, buffer: Lent<'env>) -> Result<Ticket> {
        let parent = self.group()?;
        // SAFETY: `'env` outlives `Joins`, which ends every child of the group.
        Ok(unsafe { self.driver.open_on(buffer, Some(parent)) }?.0)
    }

    pub(super) fn group(&mut self) -> Result<Ticket> {
        if self.group.is_none() {
            self.group =
                self.driver.engine.records.open(Source::Scope, (), |()| Lent::Nothing).ok();
        }
        self.group.as_ref().map(|(ticket, _)| *ticket).ok_or(Error::MessagesOnly)
    }

    #[inline]
    fn join(&mut self) -> Result<()> {
        self.driver.engine.fences.after_put();
        self.group.take().map_or(Ok(()), |(ticket, group)| self.driver.join(ticket, &group))
    }
}

/// Completes a scope that a panic leaves.
struct Joins<'a, 's, 'env>(Scope<'a, 's, 'env>);

impl Drop for Joins<'_, '_, '_> {
    #[inline]
    fn drop(&mut self) {
        // The panic is the news.
        let _ = self.0.join();
    }
}
