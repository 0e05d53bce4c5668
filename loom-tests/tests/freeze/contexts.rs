//! One context is stopped inside a call, and its sibling and its peers carry on.

use crate::support::job::{
    Job, NOTE, ROUNDS, SLOTS, assert_ran_once, exchange, post_note, try_note,
};
use crate::support::steps::at_each_step;

#[test]
fn a_frozen_sender_holds_up_nobody_at_the_same_receiver() {
    at_each_step(|step| {
        Job::default().run(|[[mut victim, mut sibling], [mut receiver, _other]]| {
            let to = receiver.endpoint();
            step.freeze(
                || (0..SLOTS).for_each(|n| assert!(try_note(&mut victim, to, ROUNDS + n))),
                || exchange(&mut sibling, &mut receiver),
            );
            assert_ran_once(&mut receiver, ROUNDS + SLOTS);
        });
    });
}

#[test]
fn a_frozen_poll_holds_up_neither_senders_nor_posters() {
    at_each_step(|step| {
        Job::default().run(|[[mut victim, mut sibling], [mut sender, _other]]| {
            let (client, to) = (victim.client(), victim.endpoint());
            post_note(client, 0, 0);
            assert!(try_note(&mut sender, to, 1));
            let mut next = 3;
            step.freeze(
                || assert!(victim.poll().unwrap() >= 2),
                || {
                    post_note(client, 0, 2);
                    while try_note(&mut sender, to, next) {
                        next += 1;
                    }
                    exchange(&mut sender, &mut sibling);
                    post_note(client, 1, ROUNDS);
                    assert_ran_once(&mut sibling, ROUNDS + 1);
                },
            );
            assert!(next > 3, "the ring had a free slot");
            assert_ran_once(&mut victim, next);
        });
    });
}

#[test]
fn a_high_priority_send_returns_while_a_low_priority_one_is_stopped() {
    at_each_step(|step| {
        Job::default().run(|[[mut low, mut high], [mut receiver, _other]]| {
            step.interrupt(
                || (0..SLOTS).for_each(|value| low.send(1, NOTE, &value).unwrap()),
                || {
                    high.poll().unwrap();
                    (SLOTS..2 * SLOTS).for_each(|value| high.send(1, NOTE, &value).unwrap());
                },
            );
            assert_ran_once(&mut receiver, 2 * SLOTS);
        });
    });
}
