use crate::lane::{AREA_CREDIT, Lane, SLOT_CREDIT, addresses};
use crate::properties::exercise;

const HALF: u32 = 1 << 31;

/// Marks drop a position's top bit, so they wrap at half the range too.
#[test]
fn counters_cross_their_wrap_without_overwrite_or_false_full() {
    for (limit, short) in [0, HALF].into_iter().flat_map(|l| (0..40).map(move |s| (l, s))) {
        let slots = 2 << (short % 4);
        let start = [short, 64 * short].map(|distance| limit.wrapping_sub(distance));
        let mut lane = Lane::starting_at(slots, 256, start);
        exercise(&mut lane, slots, short.into());
        lane.consumer.return_credit();
        assert!(lane.read(SLOT_CREDIT).wrapping_sub(start[0]) > short, "it never got there");
    }
}

#[test]
fn a_lane_holds_exactly_its_slots_across_the_wrap() {
    for short in 0..=8 {
        let mut lane = Lane::starting_at(4, 256, [0_u32.wrapping_sub(short), 0]);
        for _lap in 0..3 {
            assert_eq!((0..8).filter(|_| lane.send(8)).count(), 4);
            lane.drain();
        }
    }
}

/// Senders share no counter, so the busy one's jump stands for the frames that it would have sent.
#[test]
fn a_sender_idles_while_another_covers_over_half_the_range() {
    let mut idle = Lane::new(4);
    assert!(idle.send(8) && idle.send(300));
    for position in [HALF / 2, HALF - 64, HALF + HALF / 2, u32::MAX - 63] {
        exercise(&mut Lane::starting_at(4, 256, [position; 2]), 4, position.into());
    }
    assert_eq!((0..8).filter(|_| idle.send(8)).count(), 2);
    exercise(&mut idle, 4, 0);
}

/// Frames of 16 MiB that nobody fills take the area's counter all the way round in earnest.
#[test]
fn the_area_counter_goes_round_without_overwrite_or_false_full() {
    const PAYLOAD: usize = 1 << 24;
    let mut lane = Lane::starting_at(8, PAYLOAD, [0; 2]);
    let (mut credit, mut wraps) = (0, 0);
    for tag in 0..600 {
        lane.producer.reserve(PAYLOAD).expect("falsely full").publish(tag, PAYLOAD);
        assert!(lane.send(100));
        let large = lane.consumer.peek().unwrap().unwrap();
        assert_eq!(large.tag, tag);
        lane.consumer.release(large);
        // A reservation now must stay clear of the small frame.
        let small = lane.peek_addresses().unwrap();
        let next = addresses(lane.producer.reserve(PAYLOAD).expect("falsely full").bytes());
        assert!(next.end <= small.start || small.end <= next.start);
        assert!(lane.receive());
        let before = std::mem::replace(&mut credit, lane.read(AREA_CREDIT));
        wraps += u32::from(credit < before);
    }
    assert!(wraps >= 2);
}
