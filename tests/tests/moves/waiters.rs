//! Pins that end in a callback.

use std::time::Duration;

use standpipe::firehose::PinFlags;
use standpipe::{Counter, Error, Limit, Outbox};
use standpipe_tests::mail::Inbox;
use standpipe_tests::sim::{Pairs, Plan, simulate};

use crate::support::memory::assert_pinned;
use crate::support::outcomes::Outcomes;
use crate::support::plans::{PAGE, PAIR};
use crate::support::scene::play;

fn with_descriptors(count: usize) -> impl Iterator<Item = Plan> {
    PAIR.plans().map(move |mut plan| {
        plan.limits.descriptors = count;
        plan
    })
}

#[test]
fn many_wait_for_one_move() {
    play(PAIR.plans(), |scene| {
        let outcomes = Outcomes::default();
        let ranges = [0..4, 0..4, 1..2, 3..4, 1..3, 0..1].map(|pages| scene.pages(pages));
        scene.while_paused(|scene| {
            for (label, &range) in ranges.iter().enumerate() {
                let flags = PinFlags::from_bits_truncate(label as u32);
                assert!(scene.cx.start_pin(range, flags, outcomes.keep(label))?.is_none());
                scene.cx.poll()?;
            }
            assert_eq!(outcomes.count(), 0);
            Ok(())
        })?;
        for (label, pin) in outcomes.wait::<6>(scene.cx)?.into_iter().enumerate() {
            let pin = pin?;
            assert_eq!((pin.range(), pin.was_hit()), (ranges[label], label != 0));
            assert_pinned(scene.sim, &pin, PAGE);
            scene.release([pin]);
        }
        assert_eq!((scene.moves(), scene.cx.counter(Counter::RemoteHits)), (1, 5));
        scene.check_share()
    });
}

#[test]
fn more_waiters_than_descriptors_take_turns() {
    play(with_descriptors(2), |scene| {
        let outcomes = Outcomes::default();
        for label in 0..20 {
            scene.cx.start_pin(scene.pages(0..1), PinFlags::empty(), outcomes.keep(label))?;
        }
        let pins: Result<Vec<_>, _> = outcomes.wait::<20>(scene.cx)?.into_iter().collect();
        scene.release(pins?);
        assert_eq!(scene.moves(), 1);
        Ok(())
    });
}

#[test]
fn a_hit_completes_from_a_later_poll_unless_it_is_returned() {
    play(PAIR.plans(), |scene| {
        let (outcomes, range) = (Outcomes::default(), scene.pages(0..2));
        scene.touch(0..2)?;
        let returned = scene.cx.start_pin(range, PinFlags::RETURN_IF_PINNED, outcomes.keep(0))?;
        for flags in [PinFlags::empty(), PinFlags::COMPLETE_IN_HANDLER] {
            assert!(scene.cx.start_pin(range, flags, outcomes.keep(1))?.is_none());
        }
        assert_eq!(outcomes.count(), 0);
        scene.cx.poll()?;
        assert_eq!(outcomes.count(), 2);
        let [first, second] = outcomes.wait(scene.cx)?;
        let pins = [returned.expect("it is pinned"), first?, second?];
        assert!(pins.iter().all(|pin| pin.was_hit()));
        scene.release(pins);
        Ok(())
    });
}

#[test]
fn a_returned_hit_does_not_wait_for_other_waiters() {
    play(with_descriptors(1), |scene| {
        let (outcomes, flags) = (Outcomes::default(), PinFlags::RETURN_IF_PINNED);
        scene.touch(0..1)?;
        scene.while_paused(|scene| {
            assert!(scene.cx.start_pin(scene.pages(9..10), flags, outcomes.keep(0))?.is_none());
            scene.cx.set_timeout(Some(Duration::from_millis(1)));
            let hit = scene.cx.start_pin(scene.pages(0..1), flags, outcomes.keep(1))?;
            scene.cx.set_timeout(None);
            scene.release([hit.expect("it is pinned")]);
            Ok(())
        })?;
        let [pin] = outcomes.wait(scene.cx)?;
        scene.release([pin?]);
        Ok(())
    });
}

#[test]
fn completion_comes_with_the_answer_or_from_the_next_poll() {
    // A link's frames run among the chores, where the two are in one poll.
    play(PAIR.plans().map(|plan| Plan { rings: Pairs::All, ..plan }), |scene| {
        let outcomes = Outcomes::default();
        for (label, flags) in [(0, PinFlags::empty()), (1, PinFlags::COMPLETE_IN_HANDLER)] {
            scene.cx.start_pin(scene.pages(0..1), flags, outcomes.keep(label))?;
        }
        while !scene.steps().contains(&("bind", 0..1)) {
            assert_eq!(outcomes.count(), 0);
            scene.sim.stall(Duration::from_micros(1));
            scene.cx.poll()?;
        }
        for expected in [1, 0] {
            let [(label, pin)] = outcomes.take().try_into().expect("one in each poll");
            assert_eq!(label, expected);
            scene.release([pin?]);
            scene.cx.poll()?;
        }
        Ok(())
    });
}

#[test]
fn without_descriptors_only_the_blocking_pin_can_miss() {
    play(with_descriptors(0), |scene| {
        let never = |_: &mut Inbox, _: &mut Outbox<'_>, _| panic!("it was refused");
        let refusal = scene.cx.start_pin(scene.pages(0..1), PinFlags::empty(), never).err();
        assert_eq!(refusal, Some(Error::Exhausted { limit: Limit::Descriptors, capacity: 0 }));
        assert_eq!(scene.moves(), 0);
        assert!(!scene.touch(0..1)?);
        Ok(())
    });
}

#[test]
fn a_pin_that_times_out_leaves_its_move_to_the_next() {
    play(PAIR.plans(), |scene| {
        scene.while_paused(|scene| {
            scene.cx.set_timeout(Some(Duration::from_micros(300)));
            assert_eq!(scene.touch(0..2), Err(Error::TimedOut));
            scene.cx.set_timeout(None);
            Ok(())
        })?;
        assert!(scene.touch(0..2)?);
        scene.check_share()
    });
}

#[test]
fn quiesce_and_finish_wait_for_callbacks() {
    let outcomes = Outcomes::default();
    let mut started = 0;
    for plan in PAIR.plans() {
        let outcomes = outcomes.clone();
        simulate(plan, move |mut party, _| {
            let exposed = party.cx.client().expose(vec![0_u8; 8])?;
            let theirs = party.share(exposed.remote())?[party.next.rank];
            let own = Outcomes::default();
            party.cx.start_pin(theirs, PinFlags::empty(), own.keep(0))?;
            party.cx.world().quiesce()?;
            assert_eq!(own.count(), 1);
            party.cx.start_pin(theirs, PinFlags::empty(), outcomes.keep(0))?;
            party.cx.finish().map_err(Error::from)?;
            Ok(())
        });
        started += 2;
    }
    assert_eq!(outcomes.count(), started);
}
