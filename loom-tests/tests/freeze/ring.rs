use standpipe_core::internal::ring::{Consumer, Producer, Word};
use standpipe_core::internal::sync::RELAXED;
use standpipe_loom_tests::{Lane, receive};

use crate::support::steps::at_each_step;

/// Inline and in the area, for more than a lap of two slots.
const LENGTHS: [usize; 6] = [8, 64, 384, 48, 384, 384];

/// Sends frames from number `next` on, for as long as there is room.
fn fill(producer: &mut Producer, next: &mut u32) {
    while let Some(&len) = LENGTHS.get(*next as usize)
        && let Some(vacancy) = producer.reserve(len)
    {
        vacancy.words().iter().for_each(|word| word.store(*next, RELAXED));
        vacancy.publish(*next, len);
        *next += 1;
    }
}

/// Takes the frames that are there, which must be whole and start at number `next`.
fn drain(consumer: &mut Consumer, next: &mut u32) {
    let mut check = |tag, words: &[Word]| {
        let payload: Vec<_> = words.iter().map(|word| word.load(RELAXED)).collect();
        assert_eq!((tag, payload), (*next, vec![*next; LENGTHS[*next as usize] / 4]));
        *next += 1;
    };
    while receive(consumer, &mut check).is_some() {}
}

/// Freezes one side in each lap in turn, while the other does all that it can.
fn every_frame_arrives_once(producer_is_frozen: bool) {
    const LAPS: usize = 3;
    for frozen_lap in 0..LAPS {
        at_each_step(|step| {
            let mut lane = Lane::new(2);
            let ((producer, consumer), mut sent, mut received) = (lane.sides(), 0, 0);
            let mut send = || fill(producer, &mut sent);
            let mut take = || drain(consumer, &mut received);
            for lap in 0..LAPS {
                if lap == frozen_lap && producer_is_frozen {
                    step.freeze(&mut send, &mut take);
                }
                send();
                if lap == frozen_lap && !producer_is_frozen {
                    step.freeze(&mut take, &mut send);
                }
                take();
            }
            assert_eq!([sent, received], [LENGTHS.len() as u32; 2]);
        });
    }
}

#[test]
fn a_frozen_producer_shows_only_whole_frames() {
    every_frame_arrives_once(true);
}

#[test]
fn a_frozen_consumers_frames_are_never_overwritten() {
    every_frame_arrives_once(false);
}
