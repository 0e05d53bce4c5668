use fastrand::Rng;
use standpipe_core::internal::ring::INLINE_BYTES;

use crate::lane::{AREA_CREDIT, FIRST_SLOT, Lane, SLOT_CREDIT, addresses};

const LENGTH: usize = FIRST_SLOT + 1;
const POSITION: usize = FIRST_SLOT + 3;
const IN_AREA: u32 = 1 << 31;
const AREA: u32 = 1024;

fn lane_with(length: u32, position: u32) -> Lane {
    let mut lane = Lane::new(2);
    assert!(lane.send(100));
    assert_eq!(lane.read(LENGTH), IN_AREA | 100, "the format has changed");
    lane.overwrite(LENGTH, length);
    lane.overwrite(POSITION, position);
    lane
}

/// Near a boundary, more often than not.
fn nonsense(random: &mut Rng) -> u32 {
    let base = random.choice([0, AREA, IN_AREA, IN_AREA | AREA]).unwrap();
    if random.u8(..4) == 0 {
        random.u32(..)
    } else {
        base.wrapping_add_signed(random.i32(-400..400))
    }
}

#[test]
fn an_inline_length_that_leaves_the_slot_is_corrupt() {
    for length in [INLINE_BYTES as u32 + 1, 64, AREA, IN_AREA - 1] {
        assert!(lane_with(length, 0).peek_addresses().is_err(), "length {length}");
    }
}

#[test]
fn a_frame_that_leaves_the_area_is_corrupt() {
    for (len, position) in [(AREA + 1, 0), (IN_AREA - 1, 0), (65, AREA - 64), (100, u32::MAX)] {
        assert!(
            lane_with(IN_AREA | len, position).peek_addresses().is_err(),
            "{len} at {position}"
        );
    }
    assert!(lane_with(IN_AREA | 64, AREA - 64).peek_addresses().is_ok());
}

#[test]
fn no_length_or_position_leads_outside_the_lane() {
    let (mut random, mut accepted) = (Rng::with_seed(1), 0);
    for _ in 0..20_000 {
        let (length, position) = (nonsense(&mut random), nonsense(&mut random));
        let lane = lane_with(length, position);
        if let Ok(payload) = lane.peek_addresses() {
            assert!(lane.contains(&payload), "length {length:#x} at {position:#x}");
            assert_eq!(payload.start % 16, 0);
            accepted += 1;
        }
    }
    assert!((1..20_000).contains(&accepted));
}

#[test]
fn no_credit_leads_the_producer_outside_the_lane() {
    let (mut random, mut lane, mut accepted) = (Rng::with_seed(2), Lane::new(2), 0);
    for _ in 0..20_000 {
        lane.overwrite(SLOT_CREDIT, nonsense(&mut random));
        lane.overwrite(AREA_CREDIT, nonsense(&mut random));
        let len = random.usize(..=lane.geometry.max_frame());
        let Some(mut vacancy) = lane.producer.reserve(len) else { continue };
        let room = addresses(vacancy.bytes());
        vacancy.publish(0, len);
        assert!(lane.contains(&room));
        accepted += 1;
    }
    assert_ne!(accepted, 0);
}
