//! Shares, the victim allowance, and prepinned regions.

use standpipe::firehose::{Mode, PinFlags};
use standpipe::{Error, Limit};

use crate::support::outcomes::Outcomes;
use crate::support::plans::{PAGE, PAIR, REGION, Shape};
use crate::support::scene::{OWNER, play};

fn full(capacity: usize) -> Error {
    Error::Exhausted { limit: Limit::Share, capacity }
}

#[test]
fn every_peer_context_can_hold_its_share_and_no_more() {
    play(Shape { ranks: 3, contexts: 2, share: 3, victim: 0 }.plans(), |scene| {
        let me = scene.cx.endpoint();
        let pins = scene.fill_share(8 * (2 * me.rank + me.context))?;
        assert_eq!(scene.touch(0..1), Err(full(3)));
        assert_eq!(scene.sim.meet(scene.cx, "full", 4), []);
        assert_eq!(scene.pinned_pages(), 12);
        assert_eq!(scene.sim.meet(scene.cx, "counted", 4), []);
        scene.release(pins);
        scene.check_share()
    });
}

#[test]
fn peers_share_one_pin_until_the_last_lets_go() {
    play(Shape { ranks: 3, share: 1, ..PAIR }.plans(), |scene| {
        let pin = scene.pin(0..1)?;
        assert_eq!(scene.sim.meet(scene.cx, "held", 2), []);
        if scene.cx.rank() == 2 {
            scene.sim.stall_until("moved on", 1);
            assert!(scene.sim.pinned_pages(OWNER).contains(&scene.address));
        } else {
            assert_eq!(scene.pinned_pages(), 1);
        }
        scene.release([pin]);
        scene.touch(9..10)?;
        scene.sim.cue("moved on");
        scene.sim.stall_until("moved on", 2);
        assert_eq!(scene.sim.pinned_pages(OWNER), [scene.address + 9 * PAGE]);
        assert_eq!(scene.sim.meet(scene.cx, "looked", 2), []);
        Ok(())
    });
}

#[test]
fn a_share_of_zero_refuses_at_once() {
    play(Shape { share: 0, victim: 4, ..PAIR }.plans(), |scene| {
        assert_eq!([scene.touch(0..1), scene.touch(0..2)], [Err(full(0)); 2]);
        assert!(scene.cx.try_pin_partial(scene.memory)?.is_none());
        assert_eq!(scene.moves(), 0);
        Ok(())
    });
}

#[test]
fn waiters_that_keep_the_whole_share_end_in_an_error_and_no_hang() {
    play(Shape { share: 2, ..PAIR }.plans(), |scene| {
        let outcomes = Outcomes::default();
        let mut start = |page| {
            scene.cx.start_pin(scene.pages(page..page + 1), PinFlags::empty(), outcomes.keep(page))
        };
        assert_eq!([0, 2, 4].map(|page| start(page).err()), [None, None, Some(full(2))]);
        let [first, second] = outcomes.wait(scene.cx)?;
        scene.release([first?, second?]);
        scene.check_share()
    });
}

#[test]
fn a_pin_that_half_fits_the_share_evicts_nothing() {
    play(Shape { share: 3, ..PAIR }.plans_in(Mode::Pages), |scene| {
        let held = scene.pin(0..1)?;
        scene.touch(5..7)?;
        assert_eq!(scene.touch(6..9), Err(full(3)));
        assert!(scene.touch(5..7)?);
        scene.release([held]);
        scene.check_share()
    });
}

#[test]
fn a_pin_that_can_never_fit_names_its_limit() {
    play(Shape { share: 2, ..PAIR }.plans(), |scene| {
        let (asked, most) = ((REGION + 1) * PAGE, REGION * PAGE);
        let too_long = Error::OverLimit { limit: Limit::RegionBytes, asked, most };
        assert_eq!(scene.touch(0..REGION + 1), Err(too_long));
        assert_eq!(scene.cx.pin(scene.memory.slice(1..=most)).err(), Some(too_long));
        if scene.plan.budget().mode == Mode::Pages {
            let too_many = Error::OverLimit { limit: Limit::Share, asked: 3, most: 2 };
            assert_eq!(scene.touch(0..3), Err(too_many));
        }
        assert_eq!(scene.moves(), 0);
        Ok(())
    });
}

#[test]
fn too_many_pins_of_the_same_pages_name_their_limit() {
    play(Shape { share: 4, ..PAIR }.plans_in(Mode::Pages), |scene| {
        let (pins, refusals): (Vec<_>, _) =
            (0..20).map(|_| scene.pin(0..4)).partition(Result::is_ok);
        assert!(matches!(
            refusals[..],
            [Err(Error::Exhausted { limit: Limit::HeldPages, .. }), ..]
        ));
        scene.release(pins.into_iter().flatten());
        assert_eq!((scene.touch(0..4)?, scene.moves()), (true, 1));
        scene.check_share()
    });
}

#[test]
fn the_owner_has_room_for_a_region_that_overlaps_the_one_it_replaces() {
    play(Shape { share: 1, ..PAIR }.plans_in(Mode::Regions), |scene| {
        for pages in [0..1, 0..2, 1..5, 4..8] {
            assert_eq!(scene.touch(pages), Ok(false));
        }
        Ok(())
    });
}

#[test]
fn what_peers_let_go_stays_pinned_within_the_victim_allowance() {
    // The second peer's share is unused, so the total alone would allow more.
    play(Shape { ranks: 3, contexts: 1, share: 2, victim: 3 }.plans(), |scene| {
        if scene.cx.rank() == 1 {
            for count in 1..10 {
                scene.touch(6 * count..6 * count + 1)?;
                assert_eq!(scene.pinned_pages(), count.min(2 + 3));
            }
        }
        Ok(())
    });
}

#[test]
fn a_move_into_a_prepinned_region_pins_nothing() {
    play(Shape { share: 4, ..PAIR }.plans(), |scene| {
        scene.ask(|owner| {
            let exposed = owner.exposed.as_ref().expect("it is exposed");
            Ok(owner.cx.client().firehose()?.prepin(exposed.pinnable(8 * PAGE..24 * PAGE)?)?)
        })?;
        assert_eq!(scene.steps(), [("pin", 8..24)]);
        for first in [8, 20, 12, 16, 10, 18] {
            scene.touch(first..first + REGION)?;
            assert!(scene.touch(first..first + REGION)?);
        }
        let steps = scene.steps();
        assert!(steps.contains(&("export", 8..24)) && steps.contains(&("unexport", 8..24)));
        assert!(steps.iter().all(|(hook, _)| !hook.ends_with("pin")), "{steps:?}");
        // One that sticks out of it is pinned like any other.
        assert!(!scene.touch(22..26)?);
        scene.check_share()
    });
}
