use fastrand::Rng;
use standpipe_core::internal::ring::INLINE_BYTES;

use crate::lane::{FIRST_SLOT, Lane, SLOT_WORDS};

/// Favours the lengths at which the ring changes its ways.
fn length(random: &mut Rng, max: usize) -> usize {
    match random.u8(..4) {
        0 => random.usize(..=INLINE_BYTES),
        1 => random.choice([0, INLINE_BYTES, INLINE_BYTES + 1, 64, 65, max - 1, max]).unwrap(),
        _ => random.usize(..=max),
    }
}

/// Sends, cancels and receives at random. The lane itself compares each frame with its queue.
pub fn exercise(lane: &mut Lane, slots: usize, seed: u64) {
    println!("seed {seed}");
    let (mut random, max) = (Rng::with_seed(seed), lane.geometry.max_frame());
    let eagerness = random.u8(3..8);
    for _ in 0..1000 {
        let (reserved, action) = (length(&mut random, max), random.u8(..12));
        let was_promised = lane.producer.has_full_room();
        assert!(was_promised || lane.in_flight() != 0, "a drained lane has no room");
        if action < eagerness {
            let len = if random.bool() { reserved } else { random.usize(..=reserved) };
            let mut payload = vec![0; len];
            random.fill(&mut payload);
            assert!(lane.send_within(reserved, &payload) || !was_promised, "falsely full");
            assert!(lane.in_flight() <= slots);
        } else if action < 10 {
            lane.receive();
        } else if action == 10 {
            lane.consumer.return_credit();
        } else if let Some(mut cancelled) = lane.producer.reserve(reserved) {
            cancelled.bytes().fill(0xff);
        }
    }
    lane.drain();
}

#[test]
fn a_lane_behaves_as_a_queue() {
    for seed in 0..300 {
        let (slots, payload) = (2 << (seed % 6), 256 << (seed / 6 % 3));
        exercise(&mut Lane::starting_at(slots, payload, [0; 2]), slots, seed);
    }
}

#[test]
fn a_drained_lane_has_room_for_the_largest_frame_at_every_offset() {
    for (len, frames) in [49, 128, 192, 320].into_iter().flat_map(|l| (0..40).map(move |n| (l, n)))
    {
        // So many slots that only the area's own rule gives credit back.
        let mut lane = Lane::new(256);
        (0..frames).for_each(|_| assert!(lane.send(len) && lane.receive()));
        assert!(lane.producer.has_full_room());
        assert!(lane.send(lane.geometry.max_frame()) && lane.receive());
    }
}

#[test]
fn an_oversized_frame_is_refused() {
    let mut lane = Lane::new(2);
    for len in [lane.geometry.max_frame() + 1, u32::MAX as usize, usize::MAX] {
        assert!(lane.producer.reserve(len).is_none());
    }
}

#[test]
fn payload_never_passes_for_a_mark() {
    const SLOTS: usize = 4;
    // A lane that runs one frame ahead shows the mark that the consumer will look for next.
    let (mut lane, mut ahead) = (Lane::new(SLOTS), Lane::new(SLOTS));
    assert!(ahead.send(0) && ahead.receive());
    for (next, words) in (1..).zip(1..=lane.geometry.max_frame() / 4) {
        assert!(ahead.send(0) && ahead.receive());
        let mark = ahead.read(FIRST_SLOT + next % SLOTS * SLOT_WORDS);
        assert!(lane.send_within(4 * words, &mark.to_le_bytes().repeat(words)));
        assert!(lane.receive());
        assert!(!lane.consumer.is_ready());
    }
}
