//! The calls that any thread may make on a client.

use standpipe_core::{Error, Message};

use crate::support::job::{Job, ROUNDS, assert_ran_once, exchange, note, post_note};
use crate::support::steps::at_each_step;

const CONTESTED: Message<u32> = Message::new(1);

#[test]
fn a_frozen_registration_holds_up_neither_a_rival_nor_messages() {
    at_each_step(|step| {
        Job::default().run(|[[mut sender, _sibling], [mut receiver, _other]]| {
            let client = receiver.client();
            let (mut victim, mut rival) = (None, None);
            step.freeze(
                || victim = client.on(CONTESTED, note).err(),
                || {
                    rival = client.on(CONTESTED, note).err();
                    exchange(&mut sender, &mut receiver);
                    sender.try_send(1, CONTESTED, &ROUNDS).unwrap();
                    assert_eq!(receiver.poll(), Ok(1));
                },
            );
            assert_eq!(victim.xor(rival), Some(Error::HandlerTaken { number: 1 }));
            assert_ran_once(&mut receiver, ROUNDS + 1);
        });
    });
}

#[test]
fn a_frozen_poster_holds_up_no_other_work() {
    at_each_step(|step| {
        Job::default().run(|[[mut context, _sibling], _peers]| {
            let client = context.client();
            step.freeze(
                || post_note(client, 0, ROUNDS),
                || {
                    for value in 0..ROUNDS {
                        post_note(client, 0, value);
                        context.poll().unwrap();
                        assert!(context.state().contains(&value));
                    }
                },
            );
            assert_ran_once(&mut context, ROUNDS + 1);
        });
    });
}
