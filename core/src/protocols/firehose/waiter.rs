//! A user's remote pin that ends in a callback.

use crate::blocks::cache::Holds;
use crate::blocks::erased::{AnyState, Erases, InlineDyn};
use crate::protocols::Worker;
use crate::protocols::memory::Span;

/// What a callback is told. No move is pending for the holds, and they are now its own.
#[derive(Clone, Copy, Default)]
pub struct Awaited {
    pub holds: Holds,
    pub span: Span,
    pub sent_move: bool,
}

pub trait PinCallback: Send + 'static {
    fn run(self, state: &mut AnyState<'_>, worker: &mut Worker<'_>, awaited: Awaited);
}

/// A callback that has yet to run, or has run.
trait Pending {
    fn run(&mut self, state: &mut AnyState<'_>, worker: &mut Worker<'_>, awaited: Awaited);
}

impl<C: PinCallback> Pending for Option<C> {
    fn run(&mut self, state: &mut AnyState<'_>, worker: &mut Worker<'_>, awaited: Awaited) {
        if let Some(callback) = self.take() {
            callback.run(state, worker, awaited);
        }
    }
}

impl<C: PinCallback> Erases<Option<C>> for dyn Pending {
    fn erase(callback: &mut Option<C>) -> &mut Self {
        callback
    }
}

#[derive(Default)]
pub struct PinWaiter {
    pub awaited: Awaited,
    /// It runs as soon as the answer to its move arrives.
    pub is_eager: bool,
    /// Six words for the callback, and one for its `Option`.
    callback: InlineDyn<dyn Pending, 7>,
}

impl PinWaiter {
    pub fn new<C: PinCallback>(awaited: Awaited, is_eager: bool, callback: C) -> Self {
        let mut waiter = Self { awaited, is_eager, callback: InlineDyn::default() };
        waiter.callback.put(Some(callback));
        waiter
    }

    pub fn run(mut self, state: &mut AnyState<'_>, worker: &mut Worker<'_>) {
        if let Some(callback) = self.callback.get() {
            callback.run(state, worker, self.awaited);
        }
    }
}
