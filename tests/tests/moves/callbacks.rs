//! The handler that a move runs on the owner.

use std::time::Duration;

use anyhow::Result;
use bytemuck::{Pod, Zeroable, bytes_of};
use standpipe::firehose::{PinFlags, RemotePin};
use standpipe::{Error, Limit, Message, Remote};
use standpipe_tests::mail::{Inbox, NOTE, Note, OWN};
use standpipe_tests::sim::{Faults, Pairs, Plan};

use crate::support::memory::forge;
use crate::support::outcomes::Outcomes;
use crate::support::plans::{PAIR, Shape};
use crate::support::scene::{LEN, OWNER, Scene, play};

/// As large as arguments can be.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Errand {
    number: u64,
    text: [u8; 56],
}

const ERRAND: Message<Errand> = Message::new(OWN);
const TIMINGS: [PinFlags; 2] = [PinFlags::empty(), PinFlags::CALL_IN_HANDLER];

fn errand(number: u64) -> Errand {
    Errand { number, text: [number as u8; 56] }
}

fn listen(scene: &mut Scene<'_, '_>) -> Result<()> {
    scene.ask(|owner| {
        owner.cx.client().on(ERRAND, |inbox: &mut Inbox, token, errand| {
            assert_eq!(token.reply(NOTE, &[]), Err(Error::CannotReply));
            assert!(token.run_again().is_err());
            inbox.notes.push(Note::request(token.source(), &[], bytes_of(errand)));
        })?;
        Ok(())
    })
}

fn start(
    scene: &mut Scene<'_, '_>,
    range: Remote<u8>,
    flags: PinFlags,
    (number, outcomes): (u64, &Outcomes),
) -> Result<Option<RemotePin>, Error> {
    let done = outcomes.keep(number as usize);
    scene.cx.start_pin_calling(range, flags, (ERRAND, &errand(number)), done)
}

#[track_caller]
fn assert_ran(scene: &mut Scene<'_, '_>, numbers: &[u64]) -> Result<()> {
    let me = scene.cx.endpoint();
    let mut ran = scene.ask(move |owner| {
        Ok(Vec::from_iter(owner.cx.state_mut().notes.extract_if(.., |note| note.from == me)))
    })?;
    ran.sort_by(|one, other| one.bytes.cmp(&other.bytes));
    let note = |&number| Note::request(me, &[], bytes_of(&errand(number)));
    assert_eq!(ran, Vec::from_iter(numbers.iter().map(note)));
    Ok(())
}

#[test]
fn it_runs_once_and_only_for_the_call_that_sent_the_move() {
    for flags in TIMINGS {
        play(Shape { contexts: 2, ..PAIR }.plans(), move |scene| {
            if scene.cx.endpoint().context == 0 {
                return Ok(());
            }
            let (outcomes, range) = (Outcomes::default(), scene.pages(0..4));
            listen(scene)?;
            start(scene, range, flags, (1, &outcomes))?;
            start(scene, range, flags, (2, &outcomes))?;
            let [miss, waiter] = outcomes.wait(scene.cx)?;
            start(scene, range, flags, (3, &outcomes))?;
            let [hit] = outcomes.wait(scene.cx)?;
            let pins = [miss?, waiter?, hit?];
            assert_eq!(pins.each_ref().map(RemotePin::was_hit), [false, true, true]);
            scene.release(pins);
            assert_ran(scene, &[1])
        });
    }
}

/// Whether the callback runs in the same poll of the owner as its move.
fn runs_with_its_move(scene: &mut Scene<'_, '_>, flags: PinFlags) -> Result<bool> {
    let outcomes = Outcomes::default();
    listen(scene)?;
    scene.while_paused_then(
        |scene| Ok(start(scene, scene.pages(0..1), flags, (1, &outcomes))?),
        |owner| {
            while owner.sim.pinned_pages(OWNER).is_empty() {
                owner.cx.poll()?;
            }
            if owner.cx.state().notes.is_empty() {
                owner.sim.stall(Duration::from_millis(3));
                let hooks = owner.sim.take_hooks();
                assert!(hooks.iter().all(|(rank, _)| *rank == OWNER), "it has answered: {hooks:?}");
                owner.sim.cue("put off");
            }
            Ok(())
        },
    )?;
    scene.join()?;
    let [pin] = outcomes.wait(scene.cx)?;
    scene.release([pin?]);
    assert_ran(scene, &[1])?;
    Ok(scene.sim.cues("put off") == 0)
}

fn on_rings() -> impl Iterator<Item = Plan> {
    PAIR.plans().map(|plan| Plan { rings: Pairs::All, ..plan })
}

#[test]
fn it_runs_from_a_later_poll_or_in_the_handler_by_choice() {
    for (flags, is_at_once) in TIMINGS.into_iter().zip([false, true]) {
        play(on_rings(), move |scene| {
            assert_eq!(runs_with_its_move(scene, flags)?, is_at_once);
            Ok(())
        });
    }
}

#[test]
fn it_runs_in_the_handler_if_it_cannot_be_posted() {
    let without_posts = on_rings().map(|mut plan| {
        plan.limits.posts = 0;
        plan
    });
    play(without_posts, |scene| {
        assert!(runs_with_its_move(scene, PinFlags::empty())?);
        Ok(())
    });
}

#[test]
fn a_flood_of_them_outruns_the_owners_descriptors() {
    let starved = Shape { ranks: 4, ..PAIR }.plans().map(|mut plan| {
        (plan.limits.descriptors, plan.limits.posts) = (2, 8);
        plan
    });
    play(starved, |scene| {
        let outcomes = Outcomes::default();
        if scene.cx.rank() == 1 {
            listen(scene)?;
        }
        assert_eq!(scene.sim.meet(scene.cx, "listening", 3), []);
        for number in 0..8 {
            let range = scene.pages(2 * number..2 * number + 1);
            start(scene, range, PinFlags::empty(), (number as u64, &outcomes))?;
        }
        let pins: Result<Vec<_>, _> = outcomes.wait::<8>(scene.cx)?.into_iter().collect();
        scene.release(pins?);
        assert_ran(scene, &[0, 1, 2, 3, 4, 5, 6, 7])
    });
}

#[test]
fn it_does_not_run_for_a_range_that_is_refused() {
    for flags in TIMINGS {
        play(PAIR.plans(), move |scene| {
            let outcomes = Outcomes::default();
            listen(scene)?;
            let too_long = forge(scene.memory.slice(LEN - 1..), |it| it.len += 1);
            start(scene, too_long, flags, (1, &outcomes))?;
            let [outside] = outcomes.wait(scene.cx)?;
            scene.sim.set_faults(OWNER, Faults { refuses_pins: true, ..Faults::default() });
            start(scene, scene.pages(0..2), flags, (2, &outcomes))?;
            let [refused] = outcomes.wait(scene.cx)?;
            assert_eq!(outside.err(), Some(Error::OutOfBounds));
            assert_eq!(refused.err(), Some(Error::PeerRefused { rank: OWNER }));
            assert_ran(scene, &[])
        });
    }
}

#[test]
fn a_handler_that_cannot_run_is_reported_and_the_pin_stands() {
    for flags in TIMINGS {
        play(PAIR.plans(), move |scene| {
            let (outcomes, rank) = (Outcomes::default(), OWNER);
            scene.ask(|owner| {
                owner.cx.client().on(Message::<u32>::new(OWN + 1), |_: &mut String, _, _| {})?;
                owner.cx.client().on(Message::<u64>::new(OWN + 2), |_: &mut Inbox, _, _| {})?;
                Ok(())
            })?;
            for (number, expected) in [
                (OWN, Error::UnknownHandler { rank, number: OWN }),
                (OWN + 1, Error::WrongState { rank, number: OWN + 1 }),
                (OWN + 2, Error::WrongPayload { rank, number: OWN + 2 }),
                (u16::MAX, Error::UnknownHandler { rank, number: u16::MAX }),
            ] {
                let page = 2 * usize::from(number % 16);
                let (range, call) = (scene.pages(page..page + 1), (Message::new(number), &7_u32));
                scene.cx.start_pin_calling(range, flags, call, outcomes.keep(0))?;
                assert_eq!(scene.cx.wait_until(|_| false), Err(expected));
                let [pin] = outcomes.wait(scene.cx)?;
                scene.release([pin?]);
            }
            Ok(())
        });
    }
}

#[test]
fn arguments_that_are_too_large_send_nothing() {
    play(PAIR.plans(), |scene| {
        let (call, done) = ((Message::new(OWN), &[0_u8; 65]), Outcomes::default().keep(0));
        let refusal = scene.cx.start_pin_calling(scene.pages(0..1), PinFlags::empty(), call, done);
        let expected = Error::OverLimit { limit: Limit::CallbackArguments, asked: 65, most: 64 };
        assert_eq!((refusal.err(), scene.moves()), (Some(expected), 0));
        Ok(())
    });
}
