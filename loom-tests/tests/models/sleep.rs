//! Each kind of event races with the engine's own wait: its poll, its announcement and its sleep.
//! Endpoint 0 is the sleeper.

use std::cell::Cell;
use std::rc::Rc;

use standpipe_core::internal::Lane::{Reply, Request};
use standpipe_core::internal::bell::Reasons;
use standpipe_core::internal::sync::{AtomicU32, RELAXED, full_fence};

use crate::queue::Mailbox;
use crate::support::explore::{explore, race};
use crate::support::network::with_endpoints;

/// So few that the credit for each frame goes back at once.
const SLOTS: u32 = 2;

/// Makes a test of a model for each way in which the sleeper and its peer can have the barrier.
macro_rules! with_each_pairing {
    ($($model:ident),*) => {$(
        mod $model {
            #[test]
            fn with_the_barrier() {
                super::$model([true, true]);
            }

            #[test]
            fn with_a_fencing_sleeper() {
                super::$model([false, true]);
            }

            #[test]
            fn with_a_fencing_peer() {
                super::$model([true, false]);
            }

            #[test]
            fn with_fences_on_both_sides() {
                super::$model([false, false]);
            }
        }
    )*};
}

with_each_pairing!(
    a_watched_peers_message,
    a_message_for_an_event_loop,
    a_new_peers_messages,
    credit,
    held_credit,
    room_for_a_reply
);

fn a_watched_peers_message(has_barrier: [bool; 2]) {
    explore(4, move || {
        with_endpoints(SLOTS, has_barrier, |[mut sleeper, mut peer]| {
            sleeper.watch(1);
            race([&mut || sleeper.wait_for(|own| own.received == [1]), &mut || {
                assert!(peer.try_send(0, Request, 1));
            }]);
        });
    });
}

fn a_message_for_an_event_loop(has_barrier: [bool; 2]) {
    explore(3, move || {
        with_endpoints(SLOTS, has_barrier, |[mut sleeper, mut peer]| {
            sleeper.watch(1);
            race([&mut || sleeper.wait_outside_for(|own| own.received == [1]), &mut || {
                assert!(peer.try_send(0, Request, 1));
            }]);
        });
    });
}

/// The first message calls. The second may rely on that call, or find that the sleeper has
/// announced another sleep.
fn a_new_peers_messages(has_barrier: [bool; 2]) {
    explore(3, move || {
        with_endpoints(SLOTS, has_barrier, |[mut sleeper, mut peer]| {
            race([&mut || sleeper.wait_for(|own| own.received.len() == 2), &mut || {
                assert!(peer.try_send(0, Reply, 1) && peer.try_send(0, Request, 2));
            }]);
            sleeper.received.sort_unstable();
            assert_eq!(sleeper.received, [1, 2]);
        });
    });
}

fn credit(has_barrier: [bool; 2]) {
    explore(4, move || {
        with_endpoints(SLOTS, has_barrier, |[mut sleeper, mut peer]| {
            sleeper.watch(1);
            (0..SLOTS).for_each(|number| assert!(sleeper.try_send(1, Request, number)));
            race([&mut || sleeper.wait_for(|own| own.try_send(1, Request, SLOTS)), &mut || {
                assert_eq!(peer.poll(1), 1);
            }]);
        });
    });
}

/// The peer holds back less than a batch of credit, and returns it only as it stops watching.
fn held_credit(has_barrier: [bool; 2]) {
    const SLOTS: u32 = 8;
    explore(3, move || {
        with_endpoints(SLOTS, has_barrier, |[mut sleeper, mut peer]| {
            sleeper.watch(1);
            (0..SLOTS).for_each(|number| assert!(sleeper.try_send(1, Request, number)));
            assert_eq!(peer.poll(1), 1);
            assert!(!sleeper.try_send(1, Request, SLOTS));
            race([&mut || sleeper.wait_for(|own| own.try_send(1, Request, SLOTS)), &mut || {
                peer.stop_watching();
            }]);
        });
    });
}

/// The sleeper holds a request that cannot run until the peer takes an earlier reply.
fn room_for_a_reply(has_barrier: [bool; 2]) {
    explore(3, move || {
        with_endpoints(SLOTS, has_barrier, |[mut sleeper, mut peer]| {
            sleeper.echoes = true;
            (0..SLOTS).for_each(|number| assert!(sleeper.try_send(1, Reply, number)));
            assert!(peer.try_send(0, Request, 9));
            assert_eq!(sleeper.poll(1), 0);
            race([&mut || sleeper.wait_for(|own| own.received == [9]), &mut || {
                assert_eq!(peer.poll(1), 1);
            }]);
        });
    });
}

/// One sender is watched and the other is new, so one's call races with the other's flag.
fn two_senders(has_barrier: bool) {
    explore(2, move || {
        with_endpoints(SLOTS, [has_barrier; 3], |[mut sleeper, mut watched, mut new]| {
            sleeper.watch(1);
            race([
                &mut || sleeper.wait_for(|own| own.received.len() == 2),
                &mut || assert!(watched.try_send(0, Request, 1)),
                &mut || assert!(new.try_send(0, Request, 2)),
            ]);
            sleeper.received.sort_unstable();
            assert_eq!(sleeper.received, [1, 2]);
        });
    });
}

#[test]
fn two_senders_with_the_barrier() {
    two_senders(true);
}

#[test]
fn two_senders_with_fences() {
    two_senders(false);
}

#[test]
fn a_signal() {
    explore(5, || {
        with_endpoints(SLOTS, [false], |[mut sleeper]| {
            let (word, shared) = (AtomicU32::default(), sleeper.shared);
            race([&mut || sleeper.wait_for(|_| word.load(RELAXED) == 1), &mut || {
                word.store(1, RELAXED);
                full_fence();
                shared.platform.nudge(0);
            }]);
        });
    });
}

#[test]
fn work_from_two_posters() {
    explore(2, || {
        let mailbox = Rc::new(Mailbox::new(2));
        let sum = Rc::new(Cell::new(0));
        with_endpoints(SLOTS, [false], |[mut sleeper]| {
            let (inbox, total, shared) = (mailbox.clone(), sum.clone(), sleeper.shared);
            sleeper.pending_work = Box::new(move || {
                let values = inbox.collect();
                total.update(|total| total + values.iter().sum::<u32>());
                values.len()
            });
            let post = |value| {
                mailbox.post(value);
                shared.ring(0, Reasons::WORK);
            };
            race([&mut || sleeper.wait_for(|_| sum.get() == 11), &mut || post(1), &mut || {
                post(10)
            }]);
        });
    });
}
