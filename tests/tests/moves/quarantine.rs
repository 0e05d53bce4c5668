//! An exposure that is dropped or forgotten keeps its memory for as long as that can be reached.

use std::cell::Cell;
use std::mem;
use std::time::Duration;

use standpipe::{Error, Limit, Remote};
use standpipe_tests::sim::{Pairs, Plan, seeds, simulate};

use crate::support::memory::{Census, assert_pinned};
use crate::support::plans::{PAGE, PAIR, Shape};
use crate::support::scene::{OWNER, WHILE, abandon, play};

const STALE: Error = Error::StalePointer { rank: OWNER };

#[test]
fn memory_that_no_peer_has_is_dropped_at_once() {
    play(Shape { victim: 4, ..PAIR }.plans(), |scene| {
        scene.ask(|owner| {
            let exposed = owner.take();
            let mut holder = owner.cx.client().firehose()?.holder()?;
            drop(holder.pin(exposed.pinnable(..PAGE)?)?);
            assert_eq!(owner.sim.pinned_pages(OWNER).len(), 1);
            drop(exposed);
            assert_eq!(owner.sim.pinned_pages(OWNER), []);
            Ok(())
        })?;
        assert_eq!((scene.living(), scene.touch(0..1)), (0, Err(STALE)));
        Ok(())
    });
}

#[test]
fn held_memory_is_dropped_after_its_release() {
    play(Shape { victim: 4, ..PAIR }.plans(), |scene| {
        let held = scene.pin(0..2)?;
        scene.ask(abandon)?;
        scene.linger();
        assert_eq!((scene.living(), scene.touch(5..6)), (1, Err(STALE)));
        assert_pinned(scene.sim, &held, PAGE);
        scene.release([held]);
        scene.linger();
        assert_eq!((scene.living(), scene.pinned_pages()), (0, 0));
        Ok(())
    });
}

#[test]
fn its_slot_is_taken_for_as_long() {
    let one_slot = PAIR.plans().map(|mut plan| {
        plan.limits.exposures = 1;
        plan
    });
    play(one_slot, |scene| {
        let held = scene.pin(0..1)?;
        scene.ask(abandon)?;
        let refusal = scene.ask(|owner| Ok(owner.cx.client().expose(vec![7_u8]).err()))?;
        let full = Error::Exhausted { limit: Limit::Exposures, capacity: 1 };
        assert_eq!(refusal.map(|it| (it.error, it.buffer)), Some((full, Some(vec![7]))));
        scene.release([held]);
        scene.linger();
        assert!(scene.ask(|owner| Ok(owner.cx.client().expose(vec![7_u8]).is_ok()))?);
        Ok(())
    });
}

#[test]
fn a_forgotten_exposure_serves_until_its_client_ends() {
    play(PAIR.plans(), |scene| {
        scene.ask(|owner| {
            mem::forget(owner.take());
            Ok(())
        })?;
        let _never_released = scene.pin(0..2)?;
        assert_eq!(scene.living(), 1);
        Ok(())
    });
}

#[test]
fn a_sleeping_context_0_drops_it_after_a_neighbours_copy() {
    // In these seeds others run during a copy.
    for seed in seeds(200).into_iter().filter(|seed| seed / 2 % 2 == 1) {
        let plan = Plan::new(seed, 2, 2).unmapped();
        let plan =
            Plan { neighbours: Pairs::All, rings: Pairs::All, force_messages: false, ..plan };
        let (census, published) = (Census::default(), Cell::new(Remote::default()));
        simulate(plan, move |mut party, sim| {
            let mut exposed = None;
            if (party.me.rank, party.me.context) == (OWNER, 1) {
                let opened = party.cx.client().expose(census.allocate(100, PAGE));
                published.set(exposed.insert(opened.map_err(Error::from)?).remote());
            }
            party.sync()?;
            if let Some(exposed) = exposed {
                sim.stall(Duration::from_micros(party.rng.u64(..100)));
                drop(exposed);
                sim.stall(WHILE);
                assert_eq!(census.living(), 0);
            } else if party.me == 1.into() {
                let mut puts = std::iter::repeat_with(|| party.cx.put(published.get(), &[1; 100]));
                assert_eq!(puts.find_map(Result::err), Some(STALE));
            }
            sim.cue("quiet");
            if party.me.rank != OWNER {
                sim.stall_until("quiet", 4);
            }
            party.finish()
        });
    }
}
