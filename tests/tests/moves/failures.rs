//! A pinner that fails gives the initiator an error, and nothing leaks.

use anyhow::Result;
use standpipe::firehose::{Mode, PinFlags};
use standpipe::{Error, Limit};
use standpipe_tests::sim::Faults;

use crate::support::outcomes::Outcomes;
use crate::support::plans::{PAGE, PAIR, Shape};
use crate::support::scene::{OWNER, Scene, play};

const NONE: Faults = Faults {
    locked_memory: None,
    refuses_pins: false,
    refuses_exports: false,
    refuses_binds: false,
};

fn fail_and_recover(
    scene: &mut Scene<'_, '_>,
    rank: usize,
    faults: Faults,
    error: Error,
) -> Result<()> {
    let outcomes = Outcomes::default();
    scene.sim.set_faults(rank, faults);
    for first in 0..2 * scene.share() {
        assert_eq!(scene.touch(first..first + 3), Err(error));
    }
    for label in 0..2 {
        scene.cx.start_pin(scene.pages(0..2), PinFlags::empty(), outcomes.keep(label))?;
    }
    assert_eq!(outcomes.wait(scene.cx)?.map(Result::err), [Some(error); 2]);
    assert!(scene.cx.try_pin_partial(scene.memory)?.is_none());
    // Two round trips, so that all that was to be given back has arrived.
    scene.ask(|_| Ok(()))?;
    let usage = scene.ask(|owner| Ok(owner.cx.client().firehose()?.usage()))?;
    assert_eq!((usage.granted.regions, scene.pinned_pages()), (0, 0));
    scene.sim.set_faults(rank, NONE);
    assert!(!scene.touch(0..3)?);
    scene.check_share()
}

#[test]
fn a_refused_pin() {
    let (faults, error) =
        (Faults { refuses_pins: true, ..NONE }, Error::PeerRefused { rank: OWNER });
    play(PAIR.plans(), move |scene| fail_and_recover(scene, OWNER, faults, error));
}

#[test]
fn a_refused_export() {
    let (faults, error) =
        (Faults { refuses_exports: true, ..NONE }, Error::PeerRefused { rank: OWNER });
    play(PAIR.plans(), move |scene| fail_and_recover(scene, OWNER, faults, error));
}

#[test]
fn a_refused_bind() {
    let (faults, error) = (Faults { refuses_binds: true, ..NONE }, Error::PinRefused { code: 22 });
    play(PAIR.plans(), move |scene| fail_and_recover(scene, 1, faults, error));
}

#[test]
fn a_system_with_no_room() {
    let error = Error::PeerExhausted { rank: OWNER, limit: Limit::LockedMemory };
    let faults = Faults { locked_memory: Some(0), ..NONE };
    play(PAIR.plans(), move |scene| fail_and_recover(scene, OWNER, faults, error));
}

#[test]
fn idle_regions_make_way_under_a_system_limit() {
    play(Shape { share: 2, victim: 8, ..PAIR }.plans(), |scene| {
        scene.sim.set_faults(OWNER, Faults { locked_memory: Some(2 * PAGE), ..NONE });
        for page in (0..40).step_by(4) {
            assert_eq!(scene.touch(page..page + 1), Ok(false));
        }
        Ok(())
    });
}

#[test]
fn the_pages_of_a_move_that_did_fit_stay_cached() {
    play(PAIR.plans_in(Mode::Pages), |scene| {
        scene.sim.set_faults(OWNER, Faults { locked_memory: Some(2 * PAGE), ..NONE });
        let error = Error::PeerExhausted { rank: OWNER, limit: Limit::LockedMemory };
        assert_eq!(scene.touch(0..4), Err(error));
        let piece = scene.cx.try_pin_partial(scene.memory)?.expect("two pages were granted");
        assert_eq!(piece.range().len(), 2 * PAGE);
        scene.release([piece]);
        scene.sim.set_faults(OWNER, NONE);
        scene.check_share()
    });
}
