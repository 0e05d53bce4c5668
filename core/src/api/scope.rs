//! Scopes: operations on borrowed buffers, which a guard that users cannot reach completes.

use core::slice;

use bytemuck::Pod;

use super::context::Context;
use super::driver::{Awaited, Driver, Until};
use super::message::{Data, Endpoint, Message};
use super::outbox::request_counter;
use super::pointer::Remote;
use super::signal::Signal;
use crate::engine::operations::{Complete, Lender, Lent, Source, Ticket, lending};
use crate::engine::wait::BUDGET;
use crate::error::{Error, Result};
use crate::protocols::Part;
use crate::protocols::memory::Span;
use crate::protocols::transfers::{self, Transfer, order};

/// Transfers that have all completed when the closure given to [`Context::scope`] has returned.
///
/// A scope's transfers borrow their buffers for `'env`, and wait only when every descriptor is in
/// use.
pub struct Scope<'a, 's, 'env> {
    pub(super) driver: Driver<'a, 's>,
    /// The lender's root is the transfers' parent. Mapped copies need none, so the root opens with
    /// the first transfer that does.
    pub(super) lender: &'a mut Lender<'s, 'env>,
}

impl<'s, S: 'static> Context<'s, S> {
    /// Runs `body`, then waits for the transfers that it started, even if it fails or panics. The
    /// first error of any of them is the result.
    #[inline]
    pub fn scope<'env, R>(
        &mut self,
        body: impl FnOnce(&mut Scope<'_, 's, 'env>) -> Result<R>,
    ) -> Result<R> {
        let Driver { worker, mut state } = self.driver();
        lending(
            worker,
            #[inline(always)]
            |worker, lender| {
                let scope = Scope { driver: Driver { worker, state: state.reborrow() }, lender };
                let mut guard = Joins { scope, has_joined: false };
                let result = body(&mut guard.scope);
                guard.has_joined = true;
                let joined = guard.scope.join();
                result.and_then(|value| joined.map(|()| value))
            },
        )
    }
}

impl<'env> Scope<'_, '_, 'env> {
    /// Starts a put of `data` to the front of `to`.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn put<T: Pod>(&mut self, to: Remote<T>, data: &'env [T]) -> Result<()> {
        let (target, data) = (to.front(data)?, bytemuck::cast_slice(data));
        if transfers::start_put_directly(self.driver.worker, target, data) {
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
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn put_copied<T: Pod>(&mut self, to: Remote<T>, data: &[T]) -> Result<()> {
        let (target, data) = (to.front(data)?, bytemuck::cast_slice(data));
        if transfers::start_put_directly(self.driver.worker, target, data) {
            return Ok(());
        }
        self.start_copied(target, data)
    }

    /// Starts a put of one value.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn put_value<T: Pod>(&mut self, to: Remote<T>, value: T) -> Result<()> {
        self.put_copied(to, &[value])
    }

    /// Starts a get that fills `into` from the front of `from`.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn get<T: Pod>(&mut self, from: Remote<T>, into: &'env mut [T]) -> Result<()> {
        let (target, into) = (from.front(into)?, bytemuck::cast_slice_mut(into));
        if transfers::get_directly(self.driver.worker, target, into) {
            return Ok(());
        }
        self.start(Transfer::plain(target), Lent::Sink(into))
    }

    /// Starts a get of one value.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn get_value<T: Pod>(&mut self, from: Remote<T>, into: &'env mut T) -> Result<()> {
        self.get(from, slice::from_mut(into))
    }

    /// As [`Context::fence`].
    pub fn fence(&mut self) {
        order::fence(self.driver.worker);
    }

    /// As [`Context::send`].
    pub fn send<T: Data + ?Sized>(
        &mut self,
        to: impl Into<Endpoint>,
        message: Message<T, impl AsRef<[u32]>>,
        payload: &T,
    ) -> Result<()> {
        let (to, outgoing) = (to.into(), message.outgoing(payload.as_payload()));
        self.driver.send(self.driver.worker.peer(to.rank, to.context)?, outgoing)?;
        self.driver.worker.count(request_counter(outgoing.payload));
        Ok(())
    }

    /// As [`Context::poll`].
    pub fn poll(&mut self) -> Result<usize> {
        self.driver.poll(BUDGET)
    }

    #[inline(never)]
    fn start(&mut self, transfer: Transfer, mut buffer: Lent<'env>) -> Result<()> {
        if transfers::try_copy(self.driver.worker, &transfer, &mut buffer)? {
            return Ok(());
        }
        let ticket = self.open(buffer)?;
        transfers::launch(self.driver.worker, ticket, transfer.rank(), transfer);
        Ok(())
    }

    #[inline(never)]
    fn start_copied(&mut self, target: Span, data: &[u8]) -> Result<()> {
        let parent = Some(self.group()?);
        self.driver.transfer(Transfer::plain(target), Lent::Source(data), parent, Until::Released)
    }

    /// Opens a record on a buffer, which the scope waits for once it has been launched.
    pub(super) fn open(&mut self, buffer: Lent<'env>) -> Result<Ticket> {
        let parent = self.group()?;
        let (ticket, _) = self.driver.open_record((), |()| Lent::Nothing, Some(parent))?;
        self.lender.lend(&mut self.driver.worker.records, ticket, buffer);
        Ok(ticket)
    }

    pub(super) fn group(&mut self) -> Result<Ticket> {
        let worker = &mut *self.driver.worker;
        if self.lender.root().is_none()
            && let Some((_, group)) = worker.records.open_empty(Source::Scope)
        {
            self.lender.set_root(&worker.records, group);
        }
        self.lender
            .root()
            .map(|(ticket, _)| ticket)
            .ok_or_else(|| worker.table.missing(Part::Transfers))
    }

    #[inline]
    fn join(&mut self) -> Result<()> {
        self.driver.worker.memory.fences.after_put();
        if self.lender.root().is_none() { Ok(()) } else { self.wait_for_group() }
    }

    /// If the wait fails, the lender cancels the group.
    fn wait_for_group(&mut self) -> Result<()> {
        let Some((ticket, group)) = self.lender.root() else { return Ok(()) };
        self.driver.worker.settle(ticket, Ok(()));
        self.driver.wait_for(Awaited::Operation(ticket), |worker| {
            // A panic that ended the rank may have left a child that was never launched.
            let departure = worker.has_left.then(|| Err(Error::PeerLost { rank: worker.rank() }));
            group.outcome().or(departure)
        })
    }
}

/// Completes a scope that a panic leaves.
struct Joins<'a, 's, 'env> {
    scope: Scope<'a, 's, 'env>,
    has_joined: bool,
}

impl Drop for Joins<'_, '_, '_> {
    #[inline]
    fn drop(&mut self) {
        if !self.has_joined {
            // The panic is what the caller sees, so any error is dropped.
            let _ = self.scope.join();
        }
    }
}
