//! A sender hands lanes and blocks to its receiver, and gets them back, while either falls asleep.

use standpipe_core::internal::Lane::{Reply, Request};

use crate::support::explore::{explore, race};
use crate::support::network::with_lane_pool;

/// The first frame fills the home, so the second follows a move, into a lane that has been cleared.
#[test]
fn frames_follow_a_move_in_order() {
    explore(2, || {
        with_lane_pool(2 << 10, |[mut sleeper, mut peer]| {
            sleeper.watch(1);
            race([&mut || sleeper.wait_for(|own| own.received.len() == 2), &mut || {
                assert!(peer.try_send(0, Reply, 1) && peer.try_send(0, Reply, 2));
            }]);
            assert_eq!(sleeper.received, [1, 2]);
        });
    });
}

/// The host has nothing beside the reserves, so the second frame needs the first one's block back.
#[test]
fn a_returned_block_wakes_its_sender() {
    explore(2, || {
        with_lane_pool(0, |[mut sleeper, mut peer]| {
            sleeper.watch(1);
            assert!(sleeper.try_send_long(1, Request, 1) && !sleeper.try_send_long(1, Request, 2));
            race([&mut || sleeper.wait_for(|own| own.try_send_long(1, Request, 2)), &mut || {
                assert_eq!(peer.poll(1), 1);
            }]);
            peer.wait_for(|own| own.received == [1, 2]);
        });
    });
}

/// The sleeper holds a request that cannot run until the peer returns the block of an earlier reply.
#[test]
fn a_returned_block_makes_room_for_a_reply() {
    explore(2, || {
        with_lane_pool(0, |[mut sleeper, mut peer]| {
            sleeper.echoes = true;
            assert!(sleeper.try_send_long(1, Reply, 1) && peer.try_send(0, Request, 2));
            assert_eq!(sleeper.poll(1), 0);
            race([&mut || sleeper.wait_for(|own| own.received == [2]), &mut || {
                assert_eq!(peer.poll(1), 1);
            }]);
            peer.wait_for(|own| own.received == [1, 2]);
        });
    });
}
