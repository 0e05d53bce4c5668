//! A user's remote pin that ends in a callback.
#![allow(unsafe_code)]

use crate::blocks::cache::Holds;
use crate::blocks::erased::{AnyState, Parcel};
use crate::engine::Engine;
use crate::engine::regions::Span;

/// What a callback is told. No move is pending for the holds, and they are now its own.
#[derive(Clone, Copy, Default)]
pub struct Awaited {
    pub holds: Holds,
    pub span: Span,
    pub sent_move: bool,
}

pub trait PinCallback: Send + 'static {
    fn run(self, state: &mut AnyState<'_>, engine: &mut Engine<'_>, awaited: Awaited);
}

type Run = unsafe fn(&mut Parcel, &mut AnyState<'_>, &mut Engine<'_>, Awaited);

#[derive(Default)]
pub struct PinWaiter {
    pub awaited: Awaited,
    /// It runs as soon as the answer to its move arrives.
    pub is_eager: bool,
    callback: Parcel,
    run: Option<Run>,
}

impl PinWaiter {
    pub fn new<C: PinCallback>(awaited: Awaited, is_eager: bool, callback: C) -> Self {
        let run: Run = |parcel, state, engine, awaited| {
            // SAFETY: called only on the parcel beside it, which holds a `C`.
            if let Some(callback) = unsafe { parcel.take::<C>() } {
                callback.run(state, engine, awaited);
            }
        };
        let mut waiter = Self { awaited, is_eager, callback: Parcel::default(), run: Some(run) };
        waiter.callback.put(callback);
        waiter
    }

    pub fn run(mut self, state: &mut AnyState<'_>, engine: &mut Engine<'_>) {
        if let Some(run) = self.run {
            // SAFETY: `new` stored the function together with its callback.
            unsafe { run(&mut self.callback, state, engine, self.awaited) }
        }
    }
}

impl Drop for PinWaiter {
    fn drop(&mut self) {
        self.callback.clear();
    }
}
