//! Operations that own their buffers, and the ways to wait for them.

use core::pin::Pin;
use core::task::{self, Poll};
use core::{fmt, mem};

use super::context::Context;
use super::driver::{Awaited, Driver, Until};
use super::failed::Failed;
use crate::engine::operations::{Complete, Completion};
use crate::error::Error;

/// An operation in flight that owns a `B`, and gives it back.
///
/// Wait for a handle with [`Context::wait`], or await it on any thread while its context is being
/// polled. Either wait ends at the context's timeout. If the handle is dropped the operation goes
/// on, and drops `B` when it ends.
#[doc(alias("request", "MPI_Request"))]
#[must_use = "the operation's buffer and errors come back through its handle"]
pub struct Handle<'s, B>(State<'s, B>);

enum State<'s, B> {
    /// A mapped copy needs no descriptor.
    Done(B),
    Pending(Completion<'s, B>),
    Taken,
}

impl<'s, B> Handle<'s, B> {
    #[inline]
    pub(super) fn done(buffer: B) -> Self {
        Self(State::Done(buffer))
    }

    pub(super) fn pending(completion: Completion<'s, B>) -> Self {
        Self(State::Pending(completion))
    }

    /// Whether the operation has ended, at its target too. This call does not poll.
    pub fn is_done(&self) -> bool {
        !matches!(&self.0, State::Pending(completion) if completion.outcome().is_none())
    }

    /// Whether the operation has no more use for its buffer. This call does not poll.
    pub fn is_locally_done(&self) -> bool {
        !matches!(&self.0, State::Pending(completion) if !completion.is_released())
    }
}

// The buffer of a pending operation is in its descriptor, so nothing points into a handle.
impl<B> Unpin for Handle<'_, B> {}

impl<B> Future for Handle<'_, B> {
    type Output = Result<B, Failed<B>>;

    fn poll(mut self: Pin<&mut Self>, task: &mut task::Context<'_>) -> Poll<Self::Output> {
        if let State::Pending(completion) = &self.0
            && completion.poll(task.waker()).is_pending()
        {
            return Poll::Pending;
        }
        Poll::Ready(match mem::replace(&mut self.0, State::Taken) {
            State::Done(buffer) => Ok(buffer),
            State::Pending(mut completion) => conclude(&mut completion),
            State::Taken => Err(Failed::FOREIGN),
        })
    }
}

impl<B> fmt::Debug for Handle<'_, B> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Handle").field("done", &self.is_done()).finish()
    }
}

/// The result of an operation that has ended.
fn conclude<B>(completion: &mut Completion<'_, B>) -> Result<B, Failed<B>> {
    match (completion.outcome(), completion.take()) {
        (Some(Err(error)), buffer) => Err(Failed { error, buffer }),
        (_, buffer) => buffer.ok_or(Failed::FOREIGN),
    }
}

impl<S: 'static> Context<'_, S> {
    /// Polls until one of this context's operations has ended, and gives its buffer back.
    #[inline]
    pub fn wait<B>(&mut self, handle: Handle<'_, B>) -> Result<B, Failed<B>> {
        match handle.0 {
            State::Done(buffer) => Ok(buffer),
            State::Pending(completion) => self.driver().wait(completion),
            State::Taken => Err(Failed::FOREIGN),
        }
    }

    /// Polls until the buffer is reusable, and gives it back with a handle for remote completion.
    pub fn wait_local<'h, B>(
        &mut self,
        handle: Handle<'h, B>,
    ) -> Result<(B, Handle<'h, ()>), Failed<B>> {
        let State::Pending(mut completion) = handle.0 else {
            return self.wait(handle).map(|buffer| (buffer, Handle::done(())));
        };
        self.driver().reach(&completion, Until::Released).map_err(|_| Failed::FOREIGN)?;
        if completion.outcome().is_some() {
            return conclude(&mut completion).map(|buffer| (buffer, Handle::done(())));
        }
        let (buffer, rest) = completion.split().map_err(|_| Failed::FOREIGN)?;
        Ok((buffer, Handle::pending(rest)))
    }
}

impl Driver<'_, '_> {
    fn wait<B>(&mut self, mut completion: Completion<'_, B>) -> Result<B, Failed<B>> {
        self.reach(&completion, Until::Done).map_err(|_| Failed::FOREIGN)?;
        let result = conclude(&mut completion);
        self.worker.records.retire(completion);
        result
    }

    /// Polls until an operation has come that far, and cancels it if the timeout passes first. The
    /// call fails only for another context's operation that has further to go.
    pub(super) fn reach<B>(
        &mut self,
        completion: &Completion<'_, B>,
        until: Until,
    ) -> Result<(), Error> {
        let has_reached = || match until {
            Until::Released => completion.is_released(),
            Until::Done => completion.outcome().is_some(),
        };
        if has_reached() {
            return Ok(());
        }
        let ticket = self.worker.records.ticket_of(completion).ok_or(Error::ForeignHandle)?;
        self.worker.records.stop_awaiting(ticket);
        if let Err(error) =
            self.wait_for(Awaited::Operation(ticket), |_| has_reached().then_some(Ok(())))
        {
            self.worker.cancel(ticket, error);
            // At the next poll, a collective finds out that it has lost its buffer.
            self.worker.has_pending_work = true;
        }
        Ok(())
    }
}
