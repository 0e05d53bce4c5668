use standpipe_loom_tests::Lane;

use crate::support::explore::{explore, race, spin};
use crate::support::frames::{INLINE, try_receive, try_send};

const IN_AREA: usize = 64;
/// Two of these fit the area, and the third overwrites the first.
const LARGEST: usize = 384;

fn frames_arrive_whole_and_in_order(slots: usize, lengths: &'static [usize]) {
    explore(3, move || {
        let mut lane = Lane::new(slots);
        let (producer, consumer) = lane.sides();
        let frames = || (1..).zip(lengths);
        race([
            &mut || frames().for_each(|(number, &len)| spin(|| try_send(producer, number, len))),
            &mut || {
                frames()
                    .for_each(|(number, _)| assert_eq!(spin(|| try_receive(consumer)).0, number))
            },
        ]);

        assert_eq!(try_receive(consumer), None);
    });
}

#[test]
fn inline_frames_reuse_slots_across_a_lap() {
    frames_arrive_whole_and_in_order(2, &[INLINE; 4]);
}

#[test]
fn a_slot_changes_between_inline_and_area_frames() {
    frames_arrive_whole_and_in_order(2, &[INLINE, IN_AREA, IN_AREA, INLINE]);
}

#[test]
fn the_largest_frames_reuse_slots_and_area_together() {
    frames_arrive_whole_and_in_order(2, &[LARGEST; 3]);
}

/// With slots to spare, the area's credit is all that protects its bytes.
#[test]
fn the_area_is_reused_on_its_own_credit() {
    frames_arrive_whole_and_in_order(4, &[LARGEST; 3]);
}
