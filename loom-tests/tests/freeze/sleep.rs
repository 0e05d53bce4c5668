//! News arrives at each step of a real wait's poll, arm and sleep, and last of all in the sleep.
//! The platform fails the test if the sleeper would then block, or if it asks for a timer.

use standpipe_core::{Counter, Outbox, Signal, Work};

use crate::support::job::{Context, Job, NOTE, SLOTS, assert_ran_once, post_note, try_note};
use crate::support::steps::{Step, at_each_step};

/// Gives `scenario` a sleeper on rank 0 and a peer on rank 1: with and without the system barrier
/// on either side, and both as strangers and watching each other.
fn always_wakes(
    force_messages: bool,
    scenario: impl Fn(&Step, &mut Context<'_>, &mut Context<'_>),
) {
    for has_barrier in [[true, true], [true, false], [false, true], [false, false]] {
        for have_talked in [false, true] {
            let mut last_run_slept = false;
            at_each_step(|step| {
                let job = Job { has_barrier, force_messages };
                job.run(|[[mut sleeper, _sibling], [mut peer, _other]]| {
                    if have_talked {
                        greet(&mut sleeper, &mut peer);
                        greet(&mut peer, &mut sleeper);
                    }
                    scenario(step, &mut sleeper, &mut peer);
                    last_run_slept = sleeper.counter(Counter::Sleeps) != 0;
                });
            });
            assert!(last_run_slept, "the steps never led to a sleep");
        }
    }
}

fn greet(from: &mut Context<'_>, to: &mut Context<'_>) {
    assert!(try_note(from, to.endpoint(), 0));
    assert_ran_once(to, 1);
    to.state_mut().clear();
}

fn wait_for_a_note(sleeper: &mut Context<'_>) {
    sleeper.wait_until(|log| !log.is_empty()).unwrap();
}

#[test]
fn a_message_ends_wait_until() {
    always_wakes(false, |step, sleeper, peer| {
        step.interrupt(|| wait_for_a_note(sleeper), || peer.try_send(0, NOTE, &0).unwrap());
        assert_ran_once(sleeper, 1);
    });
}

#[test]
fn posted_work_ends_wait_until() {
    always_wakes(false, |step, sleeper, _| {
        let client = sleeper.client();
        step.interrupt(|| wait_for_a_note(sleeper), || post_note(client, 0, 0));
        assert_ran_once(sleeper, 1);
    });
}

#[test]
fn credit_ends_a_blocking_send() {
    always_wakes(false, |step, sleeper, peer| {
        (0..SLOTS).for_each(|value| sleeper.try_send(1, NOTE, &value).unwrap());
        step.interrupt(|| sleeper.send(1, NOTE, &SLOTS).unwrap(), || assert_ran_once(peer, SLOTS));
        assert_ran_once(peer, SLOTS + 1);
    });
}

#[test]
fn credit_ends_the_flush_of_a_deferred_message() {
    always_wakes(false, |step, sleeper, peer| {
        let overfill = |_: &mut Vec<u32>, outbox: &mut Outbox<'_>| {
            (0..=SLOTS).for_each(|value| outbox.send(1, NOTE, &value).unwrap());
            Work::Done
        };
        sleeper.client().post(0, overfill).unwrap();
        assert_eq!(sleeper.poll(), Ok(1));
        step.interrupt(|| sleeper.flush().unwrap(), || assert_ran_once(peer, SLOTS));
        assert_ran_once(peer, SLOTS + 1);
    });
}

/// The put has more chunks than the ring has slots, so its last one waits on the retry list.
#[test]
fn the_targets_poll_ends_the_wait_for_a_stalled_puts_buffer() {
    always_wakes(true, |step, sleeper, peer| {
        let data = vec![7_u8; (SLOTS as usize + 1) * sleeper.client().limits().medium];
        let handle = sleeper.start_put(peer.alloc_local(data.len()).unwrap(), data).unwrap();
        assert!(!handle.is_locally_done());
        step.interrupt(
            || drop(sleeper.wait_local(handle).unwrap()),
            || assert_ne!(peer.poll().unwrap(), 0),
        );
    });
}

fn a_signal_ends_wait_signal(force_messages: bool) {
    always_wakes(force_messages, |step, sleeper, peer| {
        let words = sleeper.alloc_local::<u32>(2).unwrap();
        let (data, flag) = (words.at(0), words.at(1));
        step.interrupt(
            || assert_eq!(sleeper.wait_signal(flag, |value| value != 0), Ok(1)),
            || drop(peer.start_put_signal(data, [7], Signal::add(flag, 1)).unwrap()),
        );
        assert_eq!(sleeper.get_value(data), Ok(7));
    });
}

#[test]
fn a_mapped_signal_ends_wait_signal() {
    a_signal_ends_wait_signal(false);
}

#[test]
fn a_signal_by_message_ends_wait_signal() {
    a_signal_ends_wait_signal(true);
}
