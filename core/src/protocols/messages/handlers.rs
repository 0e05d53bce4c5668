//! Handlers with their types hidden. Only this module pairs a record with a closure's captures.
#![allow(unsafe_code)]

use super::Refusal;
use crate::blocks::FAST_PATHS;
use crate::blocks::dispatch::{Captures, DispatchTable, Entry, Slot};
use crate::blocks::erased::AnyState;
use crate::blocks::storage::{Carver, room_for};
use crate::blocks::sync::{AtomicU32, RELAXED};
use crate::engine::frame::{Frame, Outcome, Tag};
use crate::engine::setup::Limits;
use crate::protocols::Worker;
use crate::transport::rings::Incoming;

/// A peer's oldest requests, for as long as they have one tag.
#[derive(Clone, Copy)]
pub struct Run {
    pub from: Incoming,
    pub tag: Tag,
    pub budget: usize,
}

/// A user's closure, with what it takes to call it on a frame. It has at most two words.
pub trait Handle: Copy + Send + Sync + 'static {
    const MAY_REPLY: bool;

    fn call(
        self,
        state: &mut AnyState<'_>,
        worker: &mut Worker<'_>,
        frame: &Frame<'_>,
    ) -> Result<Outcome, Refusal>;

    /// Returns how many requests ran, and whether the next one has been put off.
    fn repeat(self, state: &mut AnyState<'_>, worker: &mut Worker<'_>, run: Run) -> (usize, bool);
}

type Call = unsafe fn(
    &mut AnyState<'_>,
    &mut Worker<'_>,
    &Frame<'_>,
    &Captures,
) -> Result<Outcome, Refusal>;
type Repeat = unsafe fn(&mut AnyState<'_>, &mut Worker<'_>, Run, &Captures) -> (usize, bool);

/// The functions of one type of [`Handle`]. Each has to be given the captures of that type.
struct Record {
    call: Call,
    repeat: Option<Repeat>,
    may_reply: bool,
}

/// A handler that is ready for the table.
#[derive(Clone, Copy)]
pub struct Registration {
    record: &'static Record,
    captures: Option<Captures>,
}

impl Registration {
    #[inline]
    pub fn new<H: Handle>(handler: H) -> Self {
        let record = const {
            let repeat: Repeat = |state, worker, run, captures| {
                // SAFETY: by the promise of a record's caller, the captures are those of an `H`.
                unsafe { captures.closure::<H>() }.repeat(state, worker, run)
            };
            &Record {
                call: |state, worker, frame, captures| {
                    // SAFETY: as above.
                    unsafe { captures.closure::<H>() }.call(state, worker, frame)
                },
                repeat: if FAST_PATHS { Some(repeat) } else { None },
                may_reply: H::MAY_REPLY,
            }
        };
        Self { record, captures: Captures::of(handler) }
    }
}

/// A client's dispatch table.
pub struct Handlers<'s> {
    table: DispatchTable<'s, Record>,
    /// Not zero once a context has been given a handler of its own.
    has_overrides: AtomicU32,
}

impl<'s> Handlers<'s> {
    const fn slots(limits: &Limits) -> usize {
        DispatchTable::<Record>::slots(limits.handlers, limits.contexts)
    }

    pub const fn room_for(limits: &Limits) -> usize {
        room_for::<Slot<Record>>(Self::slots(limits))
    }

    #[inline]
    pub fn carve(limits: &Limits, carver: &mut Carver<'s>) -> Option<Self> {
        let table = DispatchTable::new(carver.table(Self::slots(limits))?, limits.contexts);
        Some(Self { table, has_overrides: AtomicU32::new(0) })
    }

    /// Registers a handler for one context, or with `None` for all. Returns `false` if the slot is taken.
    #[inline]
    pub fn install(&self, context: Option<usize>, number: u16, handler: &Registration) -> bool {
        if FAST_PATHS && context.is_some() {
            // Relaxed: whatever orders a registration before a poll orders this too.
            self.has_overrides.store(1, RELAXED);
        }
        self.table
            .slot(context, number)
            .is_some_and(|slot| slot.set(handler.record, handler.captures.as_ref()))
    }

    /// Whether a handler that was found earlier may have been overridden since.
    #[inline(always)]
    pub fn has_overrides(&self) -> bool {
        self.has_overrides.load(RELAXED) != 0
    }

    /// Whether a context has a handler of its own for a number.
    pub fn is_overridden(&self, context: usize, number: u16) -> bool {
        self.table.slot(Some(context), number).is_some_and(|slot| slot.get().is_some())
    }

    #[inline]
    pub fn find(&self, context: usize, number: u16) -> Option<Handler<'s>> {
        self.table.find(context, number).map(Handler)
    }
}

/// A handler in the table.
#[derive(Clone, Copy)]
pub struct Handler<'s>(Entry<'s, Record>);

impl Handler<'_> {
    #[inline(always)]
    pub fn may_reply(self) -> bool {
        self.0.record.may_reply
    }

    #[inline(always)]
    pub fn call(
        self,
        state: &mut AnyState<'_>,
        worker: &mut Worker<'_>,
        frame: &Frame<'_>,
    ) -> Result<Outcome, Refusal> {
        // SAFETY: `install` stored the record and the captures of one `Registration`.
        unsafe { (self.0.record.call)(state, worker, frame, self.0.captures) }
    }

    /// As [`Handle::repeat`]. It runs nothing where that loop is not built.
    #[inline(always)]
    pub fn repeat(
        self,
        state: &mut AnyState<'_>,
        worker: &mut Worker<'_>,
        run: Run,
    ) -> (usize, bool) {
        let Some(repeat) = self.0.record.repeat else { return (0, false) };
        // SAFETY: as in `call`.
        unsafe { repeat(state, worker, run, self.0.captures) }
    }
}
