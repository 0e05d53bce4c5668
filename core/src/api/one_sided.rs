//! A context's puts and gets, and its waits on memory.

use core::slice;

use bytemuck::Pod;

use super::context::Context;
use super::driver::{Awaited, Until};
use super::failed::Failed;
use super::handle::Handle;
use super::pointer::Remote;
use super::signal::{Signal, SignalWord};
use crate::blocks::cache::Access;
use crate::blocks::registration_table::Watchers;
use crate::engine::operations::{Lent, Source};
use crate::engine::wait::Waiter;
use crate::error::Result;
use crate::protocols::atomics;
use crate::protocols::memory::Span;
use crate::protocols::transfers::{self, Flag, Transfer, flush, order};

/// Each operation uses as much of the front of the remote range as its buffer holds. An operation
/// that is refused leaves the target untouched, and an empty one does nothing.
impl<'s, S: 'static> Context<'s, S> {
    /// Copies `data` to `to`, and returns once it is there.
    #[inline(always)]
    pub fn put<T: Pod>(&mut self, to: Remote<T>, data: &[T]) -> Result<()> {
        self.put_until(to, data, Until::Done)
    }

    /// Copies `data` to `to`, and returns once `data` is reusable. [`Context::flush`] completes the
    /// put.
    #[inline(always)]
    pub fn put_unflushed<T: Pod>(&mut self, to: Remote<T>, data: &[T]) -> Result<()> {
        self.put_until(to, data, Until::Released)
    }

    /// Puts one value. An aligned one of 1, 2, 4 or 8 bytes arrives whole.
    #[inline(always)]
    pub fn put_value<T: Pod>(&mut self, to: Remote<T>, value: T) -> Result<()> {
        let target = to.front(&[value])?;
        if transfers::put_directly(&self.worker, target, bytemuck::bytes_of(&value)) {
            return Ok(());
        }
        self.put_value_slowly(Remote::new(target), value)
    }

    /// Copies `data` to `to`, then updates a word on the same rank, and returns once both are done.
    pub fn put_signal<T: Pod>(&mut self, to: Remote<T>, data: &[T], signal: Signal) -> Result<()> {
        let (transfer, data) = (signal.after(to.front(data)?)?, bytemuck::cast_slice(data));
        self.driver().transfer(transfer, Lent::Source(data), None, Until::Done)
    }

    /// Fills `into` from `from`.
    #[inline(always)]
    pub fn get<T: Pod>(&mut self, from: Remote<T>, into: &mut [T]) -> Result<()> {
        let (target, into) = (from.front(into)?, bytemuck::cast_slice_mut(into));
        if transfers::get_directly(&self.worker, target, into) {
            return Ok(());
        }
        self.transfer_slowly(target, Lent::Sink(into), Until::Done)
    }

    /// Gets one value. An aligned one of 1, 2, 4 or 8 bytes is read whole.
    #[inline(always)]
    pub fn get_value<T: Pod>(&mut self, from: Remote<T>) -> Result<T> {
        let mut value = T::zeroed();
        let target = from.front(&[value])?;
        if transfers::get_directly(&self.worker, target, bytemuck::bytes_of_mut(&mut value)) {
            return Ok(value);
        }
        self.get_value_slowly(Remote::new(target))
    }

    /// Starts a put that owns its buffer: a `Vec`, a `Box`, an `Arc`, a `&'static` slice, or any
    /// other of up to 12 words. This call never waits.
    pub fn start_put<T, B>(&mut self, to: Remote<T>, data: B) -> Result<Handle<'s, B>, Failed<B>>
    where
        T: Pod,
        B: AsRef<[T]> + Send + 'static,
    {
        self.start(to.span, Ok(Flag::default()), data, source)
    }

    /// As [`Context::start_put`], with a signal after the data.
    pub fn start_put_signal<T, B>(
        &mut self,
        to: Remote<T>,
        data: B,
        signal: Signal,
    ) -> Result<Handle<'s, B>, Failed<B>>
    where
        T: Pod,
        B: AsRef<[T]> + Send + 'static,
    {
        self.start(to.span, signal.0, data, source)
    }

    /// Starts a put of one value. This call never waits.
    pub fn start_put_value<T: Pod + Send>(
        &mut self,
        to: Remote<T>,
        value: T,
    ) -> Result<Handle<'s, T>, Failed<T>> {
        self.start(to.span, Ok(Flag::default()), value, |v| Lent::Source(bytemuck::bytes_of(v)))
    }

    /// Starts a get that owns the buffer that it fills. This call never waits.
    pub fn start_get<T, B>(&mut self, from: Remote<T>, into: B) -> Result<Handle<'s, B>, Failed<B>>
    where
        T: Pod,
        B: AsMut<[T]> + Send + 'static,
    {
        self.start(from.span, Ok(Flag::default()), into, |into| {
            Lent::Sink(bytemuck::cast_slice_mut(into.as_mut()))
        })
    }

    /// Starts a get of one value. This call never waits.
    pub fn start_get_value<T: Pod + Send>(&mut self, from: Remote<T>) -> Result<Handle<'s, T>> {
        Ok(self.start(from.span, Ok(Flag::default()), T::zeroed(), |value| {
            Lent::Sink(bytemuck::bytes_of_mut(value))
        })?)
    }

    /// At each target, orders this context's earlier puts before its later ones. This call never
    /// waits.
    #[inline]
    pub fn fence(&mut self) {
        order::fence(&mut self.worker);
    }

    /// Waits until all of this context's transfers have completed, and its messages have left. That
    /// includes puts which have timed out and may still land. The call reports asynchronous errors
    /// as [`Context::poll`] does.
    pub fn flush(&mut self) -> Result<()> {
        let mut driver = self.driver();
        driver.drain()?;
        driver.drain_link()?;
        driver.worker.memory.fences.flush();
        driver.report_after_flush()
    }

    /// Starts a flush of what this context has in flight to one rank. This call never waits.
    ///
    /// The flush ends once all of those operations have, whatever was started since, and after
    /// earlier flushes to that rank. The flush fails if any of them does. Only [`Context::flush`]
    /// waits for messages to cross a network.
    pub fn start_flush(&mut self, rank: usize) -> Result<Handle<'s, ()>> {
        Ok(flush::start(&mut self.worker, rank)?.map_or(Handle::done(()), Handle::pending))
    }

    /// Waits until signals or atomics have made `done` true of a word in this rank's memory, and returns the
    /// word. The data of those signals' puts is then visible.
    pub fn wait_signal<W: SignalWord>(
        &mut self,
        word: Remote<W>,
        done: impl FnMut(W) -> bool,
    ) -> Result<W> {
        // An atomic by card wakes nobody.
        let naps = atomics::has_card(&self.worker);
        self.watch(word, if naps { Waiter::napping() } else { Waiter::new() }, done)
    }

    /// As [`Context::wait_signal`], for a value that plain puts change. Plain puts wake nobody, so
    /// a long wait naps, for up to about a millisecond at a time.
    pub fn wait_value<T: Pod>(&mut self, at: Remote<T>, done: impl FnMut(T) -> bool) -> Result<T> {
        self.watch(at, Waiter::napping(), done)
    }

    fn watch<T: Pod>(
        &mut self,
        at: Remote<T>,
        mut waiter: Waiter<'s>,
        mut done: impl FnMut(T) -> bool,
    ) -> Result<T> {
        let mut value = T::zeroed();
        let (span, mut driver) = (at.front(&[value])?, self.driver());
        let (watchers, mut watch) = (driver.worker.memory.watchers(driver.worker.rank()), None);
        loop {
            // The memory is opened for each look, as exposed memory can be withdrawn meanwhile.
            let memory = driver.worker.memory.open_own(driver.worker, &span, Access::Read)?;
            driver.worker.memory.fences.read(memory.bytes(), bytemuck::bytes_of_mut(&mut value));
            drop(memory);
            if done(value) {
                return Ok(value);
            }
            driver.worker.take_error()?;
            // The watch starts only after the spinning. Otherwise updaters would fetch its cache
            // line anew for each wait.
            if watch.is_none() && driver.worker.has_spun_out(&waiter) {
                watch = watchers.map(Watchers::watch);
            }
            driver.advance(&mut waiter, Awaited::Other("a value in memory"))?;
        }
    }

    #[inline(always)]
    fn put_until<T: Pod>(&mut self, to: Remote<T>, data: &[T], until: Until) -> Result<()> {
        let (target, data) = (to.front(data)?, bytemuck::cast_slice(data));
        let has_copied = match until {
            Until::Done => transfers::put_directly(&self.worker, target, data),
            Until::Released => transfers::start_put_directly(&self.worker, target, data),
        };
        if has_copied {
            return Ok(());
        }
        self.transfer_slowly(target, Lent::Source(data), until)
    }

    #[cold]
    fn transfer_slowly(&mut self, target: Span, buffer: Lent<'_>, until: Until) -> Result<()> {
        self.driver().transfer(Transfer::plain(target), buffer, None, until)
    }

    // The slow paths of `put_value` and `get_value` are apart, so that on the fast path the value
    // never needs an address.
    #[cold]
    #[inline(never)]
    fn put_value_slowly<T: Pod>(&mut self, to: Remote<T>, value: T) -> Result<()> {
        self.put(to, &[value])
    }

    #[cold]
    #[inline(never)]
    fn get_value_slowly<T: Pod>(&mut self, from: Remote<T>) -> Result<T> {
        let mut value = T::zeroed();
        self.get(from, slice::from_mut(&mut value)).map(|()| value)
    }

    fn start<B: Send + 'static>(
        &mut self,
        remote: Span,
        flag: Result<Flag>,
        mut buffer: B,
        lend: fn(&mut B) -> Lent<'_>,
    ) -> Result<Handle<'s, B>, Failed<B>> {
        let worker = &mut self.worker;
        let mut bytes = lend(&mut buffer);
        let planned = Remote::<u8>::new(remote).front(bytes.as_slice()).and_then(|target| {
            let transfer = Signal(flag).after(target)?;
            Ok((!transfers::try_copy(worker, &transfer, &mut bytes)?).then_some(transfer))
        });
        let transfer = match planned {
            Ok(Some(transfer)) => transfer,
            Ok(None) => return Ok(Handle::done(buffer)),
            Err(error) => return Err(Failed::new(error, buffer)),
        };
        let exhausted = worker.records.exhausted();
        let (ticket, completion) = (worker.records.open(Source::Pool, buffer, lend))
            .map_err(|buffer| Failed::new(exhausted, buffer))?;
        transfers::launch(worker, ticket, transfer.rank(), transfer);
        Ok(Handle::pending(completion))
    }
}

fn source<T: Pod, B: AsRef<[T]>>(data: &mut B) -> Lent<'_> {
    Lent::Source(bytemuck::cast_slice(B::as_ref(data)))
}
