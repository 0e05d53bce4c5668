//! A context closes a record, while another thread waits for its completion, awaits it or drops it.
//!
//! Loom fails a model if the owned buffer, or a descriptor's record or outcome, is ever raced.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Poll, Wake, Waker};

use loom::sync::{Condvar, Mutex};
use standpipe_core::internal::engine::operations::{Complete, Completion, Lent, Source, Ticket};
use standpipe_core::{Error, Result};

use crate::support::endpoint::Endpoint;
use crate::support::explore::{explore, race, spin};
use crate::support::network::with_descriptors;
use crate::support::plain::Plain;

const DATA: u8 = 7;
const FAILURE: Result<()> = Err(Error::OutOfBounds);

/// What a model knows of a [`Buffer`], also once that has been dropped.
#[derive(Default)]
struct Witness {
    /// Accessed whenever the buffer's byte is, as loom cannot watch a plain byte.
    access: Plain,
    drops: Cell<u32>,
}

struct Buffer([u8; 1], Rc<Witness>);

// SAFETY: loom runs all the threads of a model on one real thread.
unsafe impl Send for Buffer {}

impl Buffer {
    #[track_caller]
    fn assert_filled(&self) {
        assert_eq!((self.0, self.1.access.get()), ([DATA], 1));
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.1.access.set(2);
        self.1.drops.update(|drops| drops + 1);
    }
}

/// A get that owns its buffer, as its context sees it.
struct Get {
    ticket: Ticket,
    witness: Rc<Witness>,
}

impl Get {
    fn open<'s>(context: &mut Endpoint<'s>) -> Option<(Self, Completion<'s, Buffer>)> {
        let witness = Rc::<Witness>::default();
        let buffer = Buffer([0], witness.clone());
        let opened = context.records.open(Source::PoolOrSpare, buffer, |it| Lent::Sink(&mut it.0));
        opened.ok().map(|(ticket, completion)| (Self { ticket, witness }, completion))
    }

    fn fill(&self, context: &mut Endpoint<'_>) {
        context.records.get(self.ticket).unwrap().sink(0..1).unwrap()[0] = DATA;
        self.witness.access.set(1);
    }

    fn end(&self, context: &mut Endpoint<'_>, result: Result<()>) {
        self.fill(context);
        context.settle(self.ticket, result);
    }

    #[track_caller]
    fn assert_dropped_once(&self) {
        assert_eq!(self.witness.drops.get(), 1);
    }
}

/// A task's wake-up, with no timeout: a lost one is a deadlock.
#[derive(Default)]
struct Task {
    is_woken: Mutex<bool>,
    executor: Condvar,
}

impl Wake for Task {
    fn wake(self: Arc<Self>) {
        *self.is_woken.lock().unwrap() = true;
        self.executor.notify_one();
    }
}

/// An executor for the poll that a handle's future makes.
fn block_on<B>(completion: &Completion<'_, B>) -> Result<()> {
    loop {
        // A new waker for each poll, so that only a wake of the latest one counts.
        let task = Arc::<Task>::default();
        if let Poll::Ready(outcome) = completion.poll(&Waker::from(task.clone())) {
            return outcome;
        }
        let mut is_woken = task.is_woken.lock().unwrap();
        while !*is_woken {
            is_woken = task.executor.wait(is_woken).unwrap();
        }
    }
}

/// The context ends a get while another thread waits with `wait`, and then takes the buffer.
fn waiting(wait: fn(&Completion<'_, Buffer>) -> Result<()>) {
    explore(4, move || {
        with_descriptors(1, |mut context, descriptors| {
            let (get, completion) = Get::open(&mut context).unwrap();
            let mut completion = Some(completion);
            race([&mut || get.end(&mut context, FAILURE), &mut || {
                let mut completion = completion.take().unwrap();
                assert_eq!(wait(&completion), FAILURE);
                completion.take().unwrap().assert_filled();
            }]);
            get.assert_dropped_once();
            assert_eq!((descriptors.in_use(), context.take_error()), (0, Ok(())));
        });
    });
}

#[test]
fn a_waiter_gets_the_outcome_and_the_filled_buffer() {
    waiting(|completion| spin(|| completion.outcome()));
}

#[test]
fn a_future_is_woken_and_gets_the_outcome_and_the_filled_buffer() {
    waiting(block_on);
}

#[test]
fn a_released_buffer_is_taken_while_the_record_is_still_open() {
    explore(4, || {
        with_descriptors(1, |mut context, descriptors| {
            let (get, completion) = Get::open(&mut context).unwrap();
            let mut completion = Some(completion);
            let mut end = || {
                get.fill(&mut context);
                context.records.release(get.ticket);
                context.settle(get.ticket, Ok(()));
            };
            race([&mut end, &mut || {
                let split = || completion.take()?.split().map_err(|it| completion = Some(it)).ok();
                let (buffer, rest) = spin(split);
                buffer.assert_filled();
                assert_eq!(block_on(&rest), Ok(()));
            }]);
            get.assert_dropped_once();
            assert_eq!(descriptors.in_use(), 0);
        });
    });
}

/// A handle is dropped as its record closes, and the context then opens the descriptor again. With no
/// pool, that is the context's spare descriptor.
fn dropping(pooled: usize) {
    explore(4, move || {
        with_descriptors(pooled, |mut context, descriptors| {
            let (first, completion) = Get::open(&mut context).unwrap();
            // With a pool, this keeps the spare descriptor out of the race.
            let spare = (pooled != 0).then(|| Get::open(&mut context).unwrap());
            let (mut completion, mut second) = (Some(completion), None);
            let mut end_and_reuse = || {
                first.end(&mut context, Ok(()));
                let (get, mut completion) = spin(|| Get::open(&mut context));
                first.assert_dropped_once();
                get.end(&mut context, FAILURE);
                assert_eq!(completion.outcome(), Some(FAILURE));
                completion.take().unwrap().assert_filled();
                second = Some(get);
            };
            race([&mut end_and_reuse, &mut || drop(completion.take())]);
            [first, second.unwrap()].iter().for_each(Get::assert_dropped_once);
            assert_eq!(descriptors.in_use(), spare.iter().count());
            spare.iter().for_each(|(get, _)| get.end(&mut context, Ok(())));
        });
    });
}

#[test]
fn a_dropped_handles_buffer_is_dropped_once_and_its_descriptor_returns_to_the_pool() {
    dropping(1);
}

#[test]
fn a_dropped_handles_buffer_is_dropped_once_and_the_spare_descriptor_is_free_again() {
    dropping(0);
}

#[test]
fn a_future_is_dropped_as_its_record_is_cancelled() {
    explore(4, || {
        with_descriptors(1, |mut context, descriptors| {
            let (get, completion) = Get::open(&mut context).unwrap();
            let (mut completion, task) = (Some(completion), Arc::<Task>::default());
            let mut cancel = || {
                get.fill(&mut context);
                context.cancel(get.ticket, Error::TimedOut);
            };
            race([&mut cancel, &mut || {
                let _ = completion.take().unwrap().poll(&Waker::from(task.clone()));
            }]);
            get.assert_dropped_once();
            assert_eq!((descriptors.in_use(), Arc::strong_count(&task)), (0, 1));
        });
    });
}
