//! Remote atomics, in their blocking, scope and handle forms.

use bytemuck::bytes_of_mut;

use super::context::Context;
use super::domain::{AtomicWord, Domain, Op, from_bits};
use super::driver::{Driver, Until};
use super::failed::Failed;
use super::handle::Handle;
use super::pointer::Remote;
use super::scope::Scope;
use crate::blocks::copy::Update;
use crate::engine::operations::{Lent, Source, Ticket};
use crate::error::{Error, Result};
use crate::protocols::Worker;
use crate::protocols::atomics;
use crate::protocols::memory::Span;

/// An operation with its type hidden.
#[derive(Clone, Copy)]
struct Request {
    word: Span,
    update: Update,
    by_card: bool,
}

impl Request {
    #[inline(always)]
    fn new<T: AtomicWord>(
        worker: &Worker<'_>,
        domain: Domain<T>,
        word: Remote<T>,
        op: Op<T>,
    ) -> Result<Self> {
        let (word, update) = (word.front(&[T::ONE])?, domain.update(op)?);
        if domain.releases {
            worker.memory.fences.release();
        }
        Ok(Self { word, update, by_card: domain.by_card })
    }

    #[inline(always)]
    fn apply_directly(&self, worker: &Worker<'_>) -> Option<u64> {
        (!self.by_card).then(|| atomics::apply_directly(worker, self.word, self.update))?
    }

    /// Checks the request, and carries it out now if this processor can.
    fn try_apply(&self, worker: &Worker<'_>) -> Result<Option<u64>> {
        atomics::try_apply(worker, &self.word, self.update, self.by_card)
    }

    fn launch(&self, worker: &mut Worker<'_>, ticket: Ticket) {
        atomics::launch(worker, ticket, &self.word, self.update, self.by_card);
    }
}

/// Each atomic acts on the first element of `word`, which is aligned to its size and writable.
/// Fences order atomics as they do puts, and atomics wake a context that sleeps in
/// [`Context::wait_signal`].
impl<'s, S: 'static> Context<'s, S> {
    /// Carries an operation out, and gives the word's old value.
    #[inline(always)]
    pub fn fetch<T: AtomicWord>(
        &mut self,
        domain: Domain<T>,
        word: Remote<T>,
        op: Op<T>,
    ) -> Result<T> {
        let request = Request::new(&self.worker, domain, word, op)?;
        match request.apply_directly(&self.worker) {
            Some(old) => Ok(from_bits(old)),
            None => self.driver().fetch(request).map(from_bits),
        }
    }

    /// Starts an operation whose old value is not wanted. [`Context::flush`] completes the
    /// operation. This call waits only when every descriptor is in use.
    #[inline(always)]
    pub fn update<T: AtomicWord>(
        &mut self,
        domain: Domain<T>,
        word: Remote<T>,
        op: Op<T>,
    ) -> Result<()> {
        let request = Request::new(&self.worker, domain, word, op)?;
        match request.apply_directly(&self.worker) {
            Some(_) => Ok(()),
            None => self.driver().update(request, None),
        }
    }

    /// Starts an operation, whose handle gives the word's old value. This call never waits.
    pub fn start_fetch<T: AtomicWord>(
        &mut self,
        domain: Domain<T>,
        word: Remote<T>,
        op: Op<T>,
    ) -> Result<Handle<'s, T>> {
        let worker = &mut self.worker;
        let request = Request::new(worker, domain, word, op)?;
        if let Some(old) = request.try_apply(worker)? {
            return Ok(Handle::done(from_bits(old)));
        }
        let exhausted = worker.records.exhausted();
        let opened = worker.records.open(Source::Pool, T::ONE, |old| Lent::Sink(bytes_of_mut(old)));
        let (ticket, completion) = opened.map_err(|_| exhausted)?;
        request.launch(worker, ticket);
        Ok(Handle::pending(completion))
    }

    /// Starts an operation that owns a buffer, whose first element gets the word's old value. That
    /// happens even if the handle is dropped. This call never waits.
    pub fn start_fetch_into<T: AtomicWord, B: AsMut<[T]> + Send + 'static>(
        &mut self,
        domain: Domain<T>,
        word: Remote<T>,
        op: Op<T>,
        mut old: B,
    ) -> Result<Handle<'s, B>, Failed<B>> {
        let worker = &mut self.worker;
        let mut plan = || {
            let first = old.as_mut().first_mut().ok_or(Error::OutOfBounds)?;
            let request = Request::new(worker, domain, word, op)?;
            let applied = request.try_apply(worker)?.map(|bits| *first = from_bits(bits));
            Ok(applied.is_none().then_some(request))
        };
        let request = match plan() {
            Ok(Some(request)) => request,
            Ok(None) => return Ok(Handle::done(old)),
            Err(error) => return Err(Failed::new(error, old)),
        };
        let exhausted = worker.records.exhausted();
        let opened = worker.records.open(Source::Pool, old, |old| {
            Lent::Sink(old.as_mut().first_mut().map_or(&mut [], bytes_of_mut))
        });
        let (ticket, completion) = opened.map_err(|old| Failed::new(exhausted, old))?;
        request.launch(worker, ticket);
        Ok(Handle::pending(completion))
    }
}

impl<'env> Scope<'_, '_, 'env> {
    /// Starts a [`Context::fetch`].
    #[inline]
    pub fn fetch<T: AtomicWord>(
        &mut self,
        domain: Domain<T>,
        word: Remote<T>,
        op: Op<T>,
        old: &'env mut T,
    ) -> Result<()> {
        let worker = &*self.driver.worker;
        let request = Request::new(worker, domain, word, op)?;
        match request
            .apply_directly(worker)
            .map_or_else(|| request.try_apply(worker), |old| Ok(Some(old)))?
        {
            Some(bits) => *old = from_bits(bits),
            None => {
                let ticket = self.open(Lent::Sink(bytes_of_mut(old)))?;
                request.launch(self.driver.worker, ticket);
            }
        }
        Ok(())
    }

    /// Starts a [`Context::update`].
    #[inline]
    pub fn update<T: AtomicWord>(
        &mut self,
        domain: Domain<T>,
        word: Remote<T>,
        op: Op<T>,
    ) -> Result<()> {
        let request = Request::new(self.driver.worker, domain, word, op)?;
        if request.apply_directly(self.driver.worker).is_some() {
            return Ok(());
        }
        let parent = self.group()?;
        self.driver.update(request, Some(parent))
    }
}

impl Driver<'_, '_> {
    #[cold]
    #[inline(never)]
    fn fetch(&mut self, request: Request) -> Result<u64> {
        if let Some(old) = request.try_apply(self.worker)? {
            return Ok(old);
        }
        let mut old = [0; 8];
        let into = Lent::Sink(&mut old[..request.word.len as usize]);
        self.with_record(into, None, Until::Done, &mut |driver, ticket, _| {
            request.launch(driver.worker, ticket);
            Ok(())
        })?;
        Ok(u64::from_le_bytes(old))
    }

    #[cold]
    #[inline(never)]
    fn update(&mut self, request: Request, parent: Option<Ticket>) -> Result<()> {
        if request.try_apply(self.worker)?.is_none() {
            let unwanted = ([0_u8; 8], request.word.len as usize);
            let (ticket, completion) =
                self.open_record(unwanted, |(old, len)| Lent::Sink(&mut old[..*len]), parent)?;
            // The completion is dropped first, so that a failure at once is reported as one that
            // nobody waits for.
            drop(completion);
            request.launch(self.worker, ticket);
        }
        Ok(())
    }
}
