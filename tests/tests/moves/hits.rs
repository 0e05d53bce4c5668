//! What a hit and a miss cost.

use std::time::Duration;

use standpipe::Counter;
use standpipe::firehose::{Access, Mode};
use standpipe_tests::sim::{Hook, Pairs, Plan};

use crate::support::memory::assert_pinned;
use crate::support::plans::{PAGE, PAIR, Shape};
use crate::support::scene::{LEN, play};

#[test]
fn a_hit_needs_nothing_of_the_owner() {
    play(PAIR.plans(), |scene| {
        assert!(!scene.touch(3..6)?);
        scene.steps();
        // A message for each would fill the ring, and block.
        scene.while_paused(|scene| {
            for round in 0..40 {
                assert!(scene.touch(3 + round % 3..6)?);
            }
            Ok(())
        })?;
        assert_eq!((scene.moves(), scene.cx.counter(Counter::RemoteHits)), (1, 40));
        assert_eq!(scene.steps(), []);
        Ok(())
    });
}

#[test]
fn a_miss_is_one_round_trip_even_if_it_evicts() {
    const LATENCY: Duration = Duration::from_millis(10);
    let distant = |plan| Plan { rings: Pairs::None, latency: LATENCY, ..plan };
    play(Shape { share: 2, ..PAIR }.plans().step_by(4).map(distant), |scene| {
        for page in [0, 10, 20, 30, 40] {
            let started = scene.sim.now();
            assert!(!scene.touch(page..page + 1)?);
            assert_eq!((scene.sim.now() - started).div_duration_f64(LATENCY) as u32, 2);
        }
        assert_eq!((scene.moves(), scene.cx.counter(Counter::RemoteEvictions)), (5, 3));
        assert_eq!(scene.pinned_pages(), 2);
        assert_eq!(scene.ask(|owner| Ok(owner.cx.counter(Counter::MovesServed)))?, 5);
        Ok(())
    });
}

#[test]
fn one_move_brings_all_missing_runs_and_pins_each_in_one_call() {
    play(PAIR.plans_in(Mode::Pages), |scene| {
        scene.touch(2..3)?;
        scene.steps();
        assert!(!scene.touch(0..4)?);
        let pins = Vec::from_iter(scene.steps().into_iter().filter(|(hook, _)| *hook == "pin"));
        assert_eq!(pins, [("pin", 0..2), ("pin", 3..4)]);
        assert_eq!(scene.moves(), 2);
        Ok(())
    });
}

#[test]
fn a_move_does_not_evict_the_pages_that_its_pin_has_already() {
    play(Shape { share: 4, ..PAIR }.plans_in(Mode::Pages), |scene| {
        for pages in [1..2, 10..13, 0..4] {
            scene.steps();
            scene.touch(pages)?;
        }
        assert!(scene.steps().iter().all(|(_, pages)| !pages.contains(&1)));
        assert_eq!((scene.cx.counter(Counter::RemoteEvictions), scene.pinned_pages()), (3, 4));
        Ok(())
    });
}

#[test]
fn an_answer_can_exceed_the_request() {
    play(PAIR.plans_in(Mode::Regions), |scene| {
        let held = scene.pin(0..1)?;
        scene.touch(2..4)?;
        scene.steps();
        assert!(!scene.touch(1..2)?);
        assert_eq!(scene.steps(), [("pin", 0..4), ("export", 0..4), ("bind", 0..4)]);
        let merged = scene.pin(0..4)?;
        assert!(merged.was_hit() && merged.key() != held.key());
        scene.release([held, merged]);
        Ok(())
    });
}

#[test]
fn superseded_regions_stay_while_held_then_go_first_and_leak_no_slot() {
    play(Shape { share: 3, ..PAIR }.plans_in(Mode::Regions), |scene| {
        let held = scene.pin(0..1)?;
        scene.touch(1..2)?;
        scene.touch(2..3)?;
        let mut evicted_by = |page| {
            scene.steps();
            scene.touch(page..page + 1).map(|_| scene.steps().remove(0))
        };
        assert_eq!(evicted_by(10)?, ("unbind", 0..2));
        scene.release([held]);
        scene.touch(20..21)?;
        assert_eq!(scene.steps()[0], ("unbind", 0..1));
        for page in 0..60 {
            scene.touch(page % 30..page % 30 + 1)?;
        }
        scene.check_share()
    });
}

#[test]
fn a_pin_names_its_own_bytes_whatever_their_alignment() {
    play(PAIR.plans(), |scene| {
        for bytes in [0..1, PAGE - 1..PAGE + 1, 5 * PAGE + 7..8 * PAGE + 1, LEN - 101..LEN] {
            let range = scene.memory.slice(bytes.clone());
            let pin = scene.cx.pin(range)?;
            let address = (scene.address + bytes.start) as u64;
            assert_eq!((pin.range(), pin.address(), pin.access()), (range, address, Access::Write));
            assert_pinned(scene.sim, &pin, PAGE);
            scene.release([pin]);
        }
        Ok(())
    });
}

#[test]
fn read_only_memory_is_pinned_for_reading() {
    static CONSTANT: [u8; 8] = [1; 8];
    play(PAIR.plans(), |scene| {
        let theirs = scene.ask(|owner| {
            let exposed = owner.cx.client().expose_read_only(&CONSTANT[..])?;
            let remote = exposed.remote();
            std::mem::forget(exposed);
            owner.exposed = None;
            Ok(remote)
        })?;
        let pin = scene.cx.pin::<u8>(theirs)?;
        assert_eq!((pin.access(), pin.address()), (Access::Read, CONSTANT.as_ptr().addr() as u64));
        let hooks = scene.sim.take_hooks();
        assert!(matches!(hooks[0].1, Hook::Pin(region) if !region.writable), "{hooks:?}");
        scene.release([pin]);
        Ok(())
    });
}
