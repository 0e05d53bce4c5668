//! Memory comes back only once nothing can reach it.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::time::Duration;

use anyhow::Result;
use standpipe::firehose::PinFlags;
use standpipe::{Counter, Error, Message, Remote};
use standpipe_tests::mail::{Inbox, OWN};
use standpipe_tests::sim::{Pairs, Plan, seeds, simulate};

use crate::support::memory::{Census, assert_pinned, pages};
use crate::support::outcomes::Outcomes;
use crate::support::plans::{PAGE, PAIR, Shape};
use crate::support::scene::{LEN, OWNER, Owner, WHILE, play};

const STALE: Error = Error::StalePointer { rank: OWNER };

fn withdraw(owner: &mut Owner<'_, '_>) -> Result<()> {
    owner.withdraw()?;
    owner.sim.cue("withdrawn");
    Ok(())
}

#[test]
fn cached_regions_are_revoked_with_one_request_to_each_holder() {
    play(Shape { ranks: 3, contexts: 2, share: 4, victim: 2 }.plans(), |scene| {
        scene.check_share()?;
        assert_eq!(scene.sim.meet(scene.cx, "cached", 4), []);
        if scene.cx.endpoint() == 1.into() {
            scene.ask(withdraw)?;
            assert_eq!(scene.ask(|owner| Ok(owner.cx.counter(Counter::Revocations)))?, 4);
        }
        assert_eq!(scene.sim.meet(scene.cx, "gone", 4), []);
        assert!(scene.cx.try_pin_partial(scene.memory)?.is_none());
        assert_eq!(scene.touch(32..33), Err(STALE));
        Ok(())
    });
}

#[test]
fn it_waits_for_a_held_pin() {
    play(PAIR.plans(), |scene| {
        let held = scene.pin(0..1)?;
        scene.touch(9..10)?;
        scene.steps();
        scene.start(withdraw)?;
        scene.linger();
        assert_eq!(scene.steps(), ["unbind", "unexport", "unpin"].map(|hook| (hook, 9..10)));
        assert_eq!((scene.touch(0..1), scene.sim.cues("withdrawn")), (Err(STALE), 0));
        assert_pinned(scene.sim, &held, PAGE);
        scene.release([held]);
        scene.join()?;
        assert_eq!(scene.steps(), ["unbind", "unexport", "unpin"].map(|hook| (hook, 0..1)));
        Ok(())
    });
}

#[test]
fn other_exposures_keep_their_regions_and_a_new_one_inherits_none() {
    play(PAIR.plans(), |scene| {
        scene.touch(0..1)?;
        let kept = scene.ask(|owner| {
            Ok(ManuallyDrop::new(owner.cx.client().expose(vec![0_u8; 8])?).remote())
        })?;
        let pin = scene.cx.pin(kept)?;
        scene.release([pin]);
        let new = scene.ask(|owner| {
            let memory = owner.withdraw()?;
            Ok(ManuallyDrop::new(owner.cx.client().expose(memory).map_err(Error::from)?).remote())
        })?;
        let pins = [scene.cx.pin(kept)?, scene.cx.pin(pages(new, 0..1))?];
        assert_eq!(pins.each_ref().map(|pin| pin.was_hit()), [true, false]);
        assert_eq!(scene.touch(0..1), Err(STALE));
        scene.release(pins);
        scene.memory = new;
        scene.check_share()
    });
}

#[test]
fn a_request_can_overtake_the_answer() {
    const CALL: Message<()> = Message::new(OWN);
    play(PAIR.plans().map(|plan| Plan { rings: Pairs::All, ..plan }), |scene| {
        let outcomes = Outcomes::default();
        scene.ask(|owner| {
            Ok(owner.cx.client().on(CALL, |inbox: &mut Inbox, _, ()| inbox.tally += 1)?)
        })?;
        scene.while_paused_then(
            |scene| {
                let (range, done) = (scene.pages(0..2), outcomes.keep(0));
                Ok(scene.cx.start_pin_calling(range, PinFlags::empty(), (CALL, &()), done)?)
            },
            |owner| {
                while owner.sim.pinned_pages(OWNER).is_empty() {
                    owner.cx.poll()?;
                }
                owner.exposed = owner.take().try_withdraw().err().and_then(|it| it.buffer);
                // This runs no posted work, so the answer stays behind.
                owner.cx.poll_at_most(0)?;
                assert_eq!(owner.cx.counter(Counter::Revocations), 1);
                assert_eq!(owner.cx.state().tally, 0);
                withdraw(owner)
            },
        )?;
        let [pin] = outcomes.wait(scene.cx)?;
        let pin = pin?;
        scene.linger();
        assert_pinned(scene.sim, &pin, PAGE);
        assert!(scene.cx.try_pin(pin.range())?.is_none());
        scene.release([pin]);
        scene.join()
    });
}

#[test]
fn a_timeout_leaves_it_closed_for_a_second_try() {
    play(PAIR.plans(), |scene| {
        let held = scene.pin(0..1)?;
        let first_try = scene.ask(|owner| {
            owner.cx.set_timeout(Some(WHILE));
            let outcome = owner.withdraw().err();
            owner.cx.set_timeout(None);
            Ok(outcome)
        })?;
        assert_eq!((first_try, scene.touch(5..6)), (Some(Error::TimedOut), Err(STALE)));
        assert_pinned(scene.sim, &held, PAGE);
        scene.release([held]);
        scene.ask(withdraw)
    });
}

#[test]
fn a_try_closes_it_and_succeeds_once_peers_have_let_go() {
    fn attempt(owner: &mut Owner<'_, '_>) -> Result<Result<usize, Error>> {
        Ok(owner.take().try_withdraw().map(|memory| memory.addresses().len()).map_err(|failed| {
            owner.exposed = failed.buffer;
            failed.error
        }))
    }
    play(Shape { victim: 4, ..PAIR }.plans(), |scene| {
        scene.touch(0..2)?;
        assert_eq!(scene.ask(attempt)?, Err(Error::StillReachable));
        scene.linger();
        assert_eq!((scene.ask(attempt)?, scene.pinned_pages()), (Ok(LEN), 0));
        Ok(())
    });
}

#[test]
fn any_context_can_withdraw_while_moves_arrive() {
    for plan in (Shape { contexts: 2, share: 4, victim: 2, ..PAIR }).plans() {
        let (census, published) = (Census::default(), Cell::new(Remote::default()));
        simulate(plan, move |mut party, sim| {
            let mut exposed = None;
            if (party.me.rank, party.me.context) == (OWNER, 1) {
                let opened = party.cx.client().expose(census.allocate(LEN, PAGE));
                published.set(exposed.insert(opened.map_err(Error::from)?).remote());
            }
            party.sync()?;
            if let Some(exposed) = exposed {
                sim.stall(Duration::from_micros(party.rng.u64(..400)));
                let memory = party.cx.withdraw(exposed).map_err(Error::from)?;
                assert!(!memory.is_pinned(sim, OWNER));
            }
            while party.me.rank != OWNER {
                let first = party.rng.usize(..60);
                match party.cx.pin(pages(published.get(), first..first + 2)) {
                    Ok(pin) => {
                        sim.stall(Duration::from_micros(2));
                        assert_pinned(sim, &pin, PAGE);
                        party.cx.client().release_pins([pin]);
                    }
                    Err(STALE) => break,
                    Err(error) => return Err(error.into()),
                }
            }
            party.sync()?;
            assert_eq!(sim.pinned_pages(OWNER), []);
            party.finish()
        });
    }
}

#[test]
fn it_waits_for_a_neighbour_in_mid_copy() {
    // In these seeds others run during a copy.
    for seed in seeds(200).into_iter().filter(|seed| seed / 2 % 2 == 1) {
        let plan = Plan::new(seed, 2, 1).unmapped();
        simulate(Plan { neighbours: Pairs::All, force_messages: false, ..plan }, |mut party, _| {
            let exposed = party.cx.client().expose(vec![0_u8; 100])?;
            let theirs = party.share(exposed.remote())?[OWNER];
            if party.me.rank == OWNER {
                party.cx.set_timeout(Some(Duration::from_micros(party.rng.u64(1..50))));
                assert_eq!(party.cx.wait_until(|_| false), Err(Error::TimedOut));
                party.cx.set_timeout(None);
                let mut memory = party.cx.withdraw(exposed).map_err(Error::from)?;
                memory.fill(0);
                party.sync()?;
                assert_eq!(std::hint::black_box(memory), [0; 100], "a put landed afterwards");
            } else {
                let mut puts = std::iter::repeat_with(|| party.cx.put(theirs, &[1; 100]));
                assert_eq!(puts.find_map(Result::err), Some(STALE));
                party.sync()?;
            }
            party.finish()
        });
    }
}
