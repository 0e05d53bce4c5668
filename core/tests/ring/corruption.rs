use fastrand::Rng;
use standpipe_core::internal::ring::INLINE_BYTES;

use crate::lane::{AREA_CREDIT, FIRST_SLOT, Lane, SLOT_CREDIT, addresses};

const LENGTH: usize = FIRST_SLOT + 1;
const RESERVED: usize = FIRST_SLOT + 3;
const AREA: u32 = 1024;

fn lane_with(length: u32, reserved: u32) -> Lane {
    let mut lane = Lane::new(2);
    assert!(lane.send(100));
    assert_eq!([LENGTH, RESERVED].map(|word| lane.read(word)), [100; 2], "the format has changed");
    lane.overwrite(LENGTH, length);
    lane.overwrite(RESERVED, reserved);
    lane
}

/// Near a boundary, more often than not.
fn nonsense(random: &mut Rng) -> u32 {
    let base = random.choice([0, AREA / 4, AREA, 1 << 31]).unwrap();
    if random.u8(..4) == 0 {
        random.u32(..)
    } else {
        base.wrapping_add_signed(random.i32(-400..400))
    }
}

#[test]
fn a_length_past_the_reserved_one_is_corrupt() {
    let inline = INLINE_BYTES as u32;
    for (length, reserved) in [(1, 0), (inline + 1, inline), (101, 100), (u32::MAX, 100)] {
        assert!(lane_with(length, reserved).peek_addresses().is_err(), "{length} of {reserved}");
    }
}

#[test]
fn a_frame_past_the_longest_is_corrupt() {
    let longest = Lane::new(2).geometry.max_frame() as u32;
    for len in [longest + 1, AREA, AREA + 1, u32::MAX] {
        assert!(lane_with(len, len).peek_addresses().is_err(), "{len}");
    }
    assert!(lane_with(longest, longest).peek_addresses().is_ok());
}

#[test]
fn no_length_leads_outside_the_lane() {
    let (mut random, mut accepted) = (Rng::with_seed(1), 0);
    for _ in 0..20_000 {
        let (length, reserved) = (nonsense(&mut random), nonsense(&mut random));
        let lane = lane_with(length, reserved);
        if let Ok(payload) = lane.peek_addresses() {
            assert!(lane.contains(&payload), "length {length:#x} of {reserved:#x}");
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
