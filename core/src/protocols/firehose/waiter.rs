//! A user's remote pin that ends in a callback.
#![allow(unsafe_code)]

use crate::blocks::cache::Holds;
use crate::blocks::erased::{AnyState, InlineBox};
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

type Run = unsafe fn(&mut InlineBox, &mut AnyState<'_>, &mut Worker<'_>, Awaited);

#[derive(Default)]
pub struct PinWaiter {
    pub awaited: Awaited,
    /// It runs as soon as the answer to its move arrives.
    pub is_eager: bool,
    callback: InlineBox,
    run: Option<Run>,
}

impl PinWaiter {
    pub fn new<C: PinCallback>(awaited: Awaited, is_eager: bool, callback: C) -> Self {
        let run: Run = |parcel, state, worker, awaited| {
            // SAFETY: called only on the parcel beside it, which holds a `C`.
            if let Some(callback) = unsafe { parcel.take::<C>() } {
                callback.run(state, worker, awaited);
            }
        };
        let mut waiter = Self { awaited, is_eager, callback: InlineBox::default(), run: Some(run) };
        waiter.callback.put(callback);
        waiter
    }

    pub fn run(mut self, state: &mut AnyState<'_>, worker: &mut Worker<'_>) {
        if let Some(run) = self.run {
            // SAFETY: `new` stored the function together with its callback.
            unsafe { run(&mut self.callback, state, worker, self.awaited) }
        }
    }
}

impl Drop for PinWaiter {
    fn drop(&mut self) {
        self.callback.clear();
    }
}
