//! Puts by messages, whose descriptors the contexts and the holders of handles share.

use std::sync::Arc;

use standpipe_core::{Handle, Remote};

use crate::support::job::{Context, DESCRIPTORS, Job, ROUNDS};
use crate::support::steps::{Step, at_each_step};

/// Two chunks.
const WORDS: usize = 100;

type Buffer = Arc<[u32]>;

/// The target of the victim's put, and a sibling context with puts of its own.
struct Others<'s> {
    sibling: Context<'s>,
    target: Context<'s>,
    word: Remote<u32>,
}

impl Others<'_> {
    fn keep_putting(&mut self) {
        for value in 0..ROUNDS {
            let handle = self.sibling.start_put_value(self.word, value).unwrap();
            while !handle.is_done() {
                self.target.poll().unwrap();
                self.sibling.poll().unwrap();
            }
            assert_eq!(self.sibling.wait(handle).unwrap(), value);
        }
    }
}

struct Put<'s> {
    initiator: Context<'s>,
    to: Remote<u32>,
    data: Buffer,
}

impl<'s> Put<'s> {
    fn start(&mut self) -> Handle<'s, Buffer> {
        self.initiator.start_put(self.to, self.data.clone()).unwrap()
    }
}

/// Runs a scenario that starts one put and drops its handle. The data must then land, the buffer
/// must be dropped once, and every descriptor must come back.
fn leaves_nothing_behind(scenario: impl for<'s> Fn(&Step, &mut Put<'s>, &mut Others<'s>)) {
    at_each_step(|step| {
        let job = Job { force_messages: true, ..Job::default() };
        job.run(|[[initiator, sibling], [mut target, _other]]| {
            let (to, word) = (target.alloc_local(WORDS).unwrap(), target.alloc_local(1).unwrap());
            let mut put = Put { initiator, to, data: (1..=WORDS as u32).collect() };
            let mut others = Others { sibling, target, word };
            scenario(step, &mut put, &mut others);
            while others.target.poll().unwrap() + put.initiator.poll().unwrap() != 0 {}

            let mut landed = [0; WORDS];
            others.target.get(to, &mut landed).unwrap();
            assert_eq!(landed, *put.data);
            assert_eq!(Arc::strong_count(&put.data), 1);
            assert_eq!(put.initiator.client().descriptors_in_use(), 0);
            let started = std::iter::from_fn(|| put.initiator.start_put_value(word, 0).ok());
            assert_eq!(started.take(2 * DESCRIPTORS).count(), DESCRIPTORS);
        });
    });
}

#[test]
fn a_frozen_start_holds_up_no_other_put() {
    leaves_nothing_behind(|step, put, others| {
        step.freeze(|| drop(put.start()), || others.keep_putting());
    });
}

#[test]
fn a_put_completes_while_the_drop_of_its_handle_is_frozen() {
    leaves_nothing_behind(|step, put, others| {
        let handle = put.start();
        step.freeze(
            || drop(handle),
            || {
                others.keep_putting();
                put.initiator.flush().unwrap();
                others.keep_putting();
            },
        );
    });
}

#[test]
fn a_frozen_drop_of_a_finished_handle_holds_up_no_other_put() {
    leaves_nothing_behind(|step, put, others| {
        let handle = put.start();
        others.target.poll().unwrap();
        put.initiator.poll().unwrap();
        assert!(handle.is_done());
        step.freeze(|| drop(handle), || others.keep_putting());
    });
}

#[test]
fn a_handle_is_dropped_while_its_completion_is_frozen() {
    leaves_nothing_behind(|step, put, others| {
        let handle = put.start();
        others.target.poll().unwrap();
        step.freeze(
            || assert_ne!(put.initiator.poll().unwrap(), 0),
            || {
                drop(handle);
                others.keep_putting();
            },
        );
    });
}
