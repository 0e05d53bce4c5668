//! Non-contiguous put and get, in their blocking, scope and handle forms.

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::context::Context;
use super::driver::Until;
use super::failed::Failed;
use super::handle::Handle;
use super::pointer::Remote;
use super::scope::Scope;
use super::shape::{Layout, Shape};
use crate::blocks::layout::Runs;
use crate::engine::operations::{Complete, Keepable, Lent, Source, Ticket};
use crate::engine::unwinding::{abort_on_panic, leave_on_panic};
use crate::error::Result;
use crate::protocols::Worker;
use crate::protocols::memory::Span;
use crate::protocols::messages::Outgoing;
use crate::protocols::shapes::{self, Algorithm, PeerCompletion, Plan, State};

type Layouts<'a> = (&'a dyn Layout, &'a dyn Layout);

/// All of a transfer but its buffer and its layouts.
#[derive(Clone, Copy)]
struct Request<'a> {
    region: Span,
    unit: u64,
    algorithm: Option<Algorithm>,
    completion: Option<Outgoing<'a>>,
}

impl<'a> Request<'a> {
    #[inline]
    fn new<T: Pod, R, L>(at: Remote<T>, shape: &Shape<'a, R, L>) -> Self {
        const { assert!(size_of::<T>() > 0, "elements of a segment have a size") };
        let Shape { algorithm, completion, .. } = *shape;
        Self { region: at.span, unit: size_of::<T>() as u64, algorithm, completion }
    }

    #[inline]
    fn draft<'l>(&self, (remote, local): Layouts<'l>, buffer: &Lent<'_>) -> Result<Plan<'l>> {
        let all = || Runs::contiguous(0, buffer.as_slice().len() as u64);
        let local = local.runs(self.unit)?.unwrap_or_else(all);
        let remote = match remote.runs(self.unit)? {
            Some(remote) => remote,
            None => Runs::contiguous(0, local.statistics()?.total),
        };
        Ok(Plan::new(self.region, remote, local))
    }

    /// Checks the transfer, and carries it out now if a copy can. Returns `false` if the transfer
    /// is left for `launch`.
    fn try_copy(
        &self,
        worker: &Worker<'_>,
        layouts: Layouts<'_>,
        buffer: &mut Lent<'_>,
    ) -> Result<bool> {
        let mut plan = self.draft(layouts, buffer)?;
        plan.check(worker, buffer, self.unit, self.algorithm)?;
        let Some(completion) = self.completion else { return plan.try_copy(worker, buffer) };
        // Even an empty transfer then needs its rank.
        worker.peer(plan.rank(), 0).and(PeerCompletion::new(completion)).map(|_| false)
    }

    /// Moves the layouts into a record that has the buffer, and starts the transfer.
    fn launch(
        &self,
        worker: &mut Worker<'_>,
        ticket: Ticket,
        layouts: Keepable<'_, (impl Layout, impl Layout)>,
    ) {
        let plans = &worker.client.slots.shapes;
        let launch = |worker: &mut Worker<'_>| {
            let state = State::new(self.completion.map(PeerCompletion::new).transpose()?);
            // The buffer and the lists may have moved, so they are looked at again where they stay.
            plans.attach(worker, ticket, (state, layouts), |worker, buffer, (remote, local)| {
                self.plan(worker, (remote, local), &buffer)
            })?;
            shapes::launch(worker, ticket);
            Ok(())
        };
        if let Err(error) = leave_on_panic(worker.shared, || launch(worker)) {
            abort_on_panic(|| plans.clear(&mut worker.records, ticket));
            worker.cancel(ticket, error);
        }
    }

    fn plan<'l>(
        &self,
        worker: &Worker<'_>,
        layouts: Layouts<'l>,
        buffer: &Lent<'_>,
    ) -> Result<Plan<'l>> {
        let mut plan = self.draft(layouts, buffer)?;
        plan.check(worker, buffer, self.unit, self.algorithm).map(|()| plan)
    }
}

/// A shape that is refused leaves its target untouched, and an empty one moves nothing.
impl<'s, S: 'static> Context<'s, S> {
    /// Copies the shape's elements of `data` to its elements of `to`, and returns once they are there.
    #[inline]
    pub fn put_shaped<T: Pod>(
        &mut self,
        to: Remote<T>,
        data: &[T],
        shape: Shape<'_, impl Layout, impl Layout>,
    ) -> Result<()> {
        self.run_shaped(Request::new(to, &shape), shape.borrow(), Lent::Source(cast_slice(data)))
    }

    /// Fills the shape's elements of `into` from its elements of `from`.
    #[inline]
    pub fn get_shaped<T: Pod>(
        &mut self,
        from: Remote<T>,
        into: &mut [T],
        shape: Shape<'_, impl Layout, impl Layout>,
    ) -> Result<()> {
        self.run_shaped(
            Request::new(from, &shape),
            shape.borrow(),
            Lent::Sink(cast_slice_mut(into)),
        )
    }

    /// As [`Context::start_put`], for a shape. The operation owns the layouts, and drops them.
    pub fn start_put_shaped<T, B>(
        &mut self,
        to: Remote<T>,
        data: B,
        shape: Shape<'_, impl Layout + Send + 'static, impl Layout + Send + 'static>,
    ) -> Result<Handle<'s, B>, Failed<B>>
    where
        T: Pod,
        B: AsRef<[T]> + Send + 'static,
    {
        self.start_shaped(to, data, shape, |data| Lent::Source(cast_slice(B::as_ref(data))))
    }

    /// As [`Context::start_get`], for a shape. The operation owns the layouts, and drops them.
    pub fn start_get_shaped<T, B>(
        &mut self,
        from: Remote<T>,
        into: B,
        shape: Shape<'_, impl Layout + Send + 'static, impl Layout + Send + 'static>,
    ) -> Result<Handle<'s, B>, Failed<B>>
    where
        T: Pod,
        B: AsMut<[T]> + Send + 'static,
    {
        self.start_shaped(from, into, shape, |into| Lent::Sink(cast_slice_mut(into.as_mut())))
    }

    fn run_shaped(
        &mut self,
        request: Request<'_>,
        layouts: Layouts<'_>,
        mut buffer: Lent<'_>,
    ) -> Result<()> {
        if request.try_copy(&self.worker, layouts, &mut buffer)? {
            return Ok(());
        }
        self.driver().with_record(buffer, None, Until::Done, &mut |driver, ticket, lender| {
            request.launch(driver.worker, ticket, lender.keepable(layouts));
            Ok(())
        })
    }

    fn start_shaped<T: Pod, B: Send + 'static>(
        &mut self,
        at: Remote<T>,
        mut buffer: B,
        shape: Shape<'_, impl Layout + Send + 'static, impl Layout + Send + 'static>,
        lend: fn(&mut B) -> Lent<'_>,
    ) -> Result<Handle<'s, B>, Failed<B>> {
        let (worker, request) = (&mut self.worker, Request::new(at, &shape));
        match request.try_copy(worker, shape.borrow(), &mut lend(&mut buffer)) {
            Ok(false) => {}
            Ok(true) => return Ok(Handle::done(buffer)),
            Err(error) => return Err(Failed::new(error, buffer)),
        }
        let exhausted = worker.records.exhausted();
        let (ticket, completion) = (worker.records.open(Source::Pool, buffer, lend))
            .map_err(|buffer| Failed::new(exhausted, buffer))?;
        request.launch(worker, ticket, Keepable::owned(shape.layouts));
        Ok(Handle::pending(completion))
    }
}

impl<'env> Scope<'_, '_, 'env> {
    /// Starts a [`Context::put_shaped`].
    #[inline]
    pub fn put_shaped<T: Pod>(
        &mut self,
        to: Remote<T>,
        data: &'env [T],
        shape: Shape<'_, impl Layout + 'env, impl Layout + 'env>,
    ) -> Result<()> {
        self.start_shaped(to, Lent::Source(cast_slice(data)), shape)
    }

    /// Starts a [`Context::get_shaped`].
    #[inline]
    pub fn get_shaped<T: Pod>(
        &mut self,
        from: Remote<T>,
        into: &'env mut [T],
        shape: Shape<'_, impl Layout + 'env, impl Layout + 'env>,
    ) -> Result<()> {
        self.start_shaped(from, Lent::Sink(cast_slice_mut(into)), shape)
    }

    fn start_shaped<T: Pod>(
        &mut self,
        at: Remote<T>,
        mut buffer: Lent<'env>,
        shape: Shape<'_, impl Layout + 'env, impl Layout + 'env>,
    ) -> Result<()> {
        let request = Request::new(at, &shape);
        if !request.try_copy(self.driver.worker, shape.borrow(), &mut buffer)? {
            let ticket = self.open(buffer)?;
            request.launch(self.driver.worker, ticket, self.lender.keepable(shape.layouts));
        }
        Ok(())
    }
}
