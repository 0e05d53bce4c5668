//! A pointer that is not to another rank's exposed memory is an error at the initiator.

use standpipe::firehose::PinFlags;
use standpipe::{Error, Remote};

use crate::support::memory::{assert_pinned, forge};
use crate::support::outcomes::Outcomes;
use crate::support::plans::{PAGE, PAIR};
use crate::support::scene::{LEN, OWNER, WHOLE_PAGES, play};

/// One step in the region's part of an address.
const NEXT_REGION: u64 = 1 << 48;

#[test]
fn some_are_refused_without_a_message() {
    play(PAIR.plans(), |scene| {
        let (own, page) = (scene.cx.client().expose(vec![0_u8; 8])?, scene.pages(0..1));
        let segment = scene.ask(|owner| Ok(owner.cx.alloc_local::<u8>(8)?))?;
        for (range, error) in [
            (segment, Error::NotExposed),
            (own.remote(), Error::WrongRank { rank: 1 }),
            (Remote::default(), Error::OutOfBounds),
            (scene.memory.slice(5..5), Error::OutOfBounds),
            (scene.memory.at(LEN), Error::OutOfBounds),
            (scene.memory.slice(LEN - 1..LEN + 1), Error::OutOfBounds),
            (forge(page, |it| it.rank = 2), Error::NoSuchRank { rank: 2, ranks: 2 }),
            (forge(page, |it| it.len = u64::MAX), Error::OutOfBounds),
            (forge(page, |it| it.address |= NEXT_REGION - 1), Error::OutOfBounds),
            (forge(page, |it| it.address += 4 * NEXT_REGION), Error::OutOfBounds),
            (forge(page, |it| it.generation += 1 << 24), Error::StalePointer { rank: OWNER }),
        ] {
            let (cx, done) = (&mut *scene.cx, Outcomes::default().keep(0));
            let refusals = [
                cx.pin(range).err(),
                cx.try_pin(range).err(),
                cx.try_pin_partial(range).err(),
                cx.start_pin(range, PinFlags::empty(), done).err(),
            ];
            assert_eq!(refusals, [Some(error); 4], "{range:?}");
        }
        assert_eq!(scene.moves(), 0);
        Ok(())
    });
}

#[test]
fn the_owner_refuses_the_others_and_pins_nothing() {
    play(PAIR.plans(), |scene| {
        let (page, stale) = (scene.pages(0..1), Error::StalePointer { rank: OWNER });
        let cases = [
            (forge(page, |it| it.generation += 1), stale),
            (forge(page, |it| it.address += NEXT_REGION), stale),
            (forge(page, |it| it.address += 100 * PAGE as u64), Error::OutOfBounds),
            (forge(page, |it| it.address += 1 << 40), Error::OutOfBounds),
            (forge(page, |it| it.address -= PAGE as u64), Error::OutOfBounds),
        ];
        for (range, error) in cases.repeat(3) {
            assert_eq!(scene.cx.pin(range).err(), Some(error), "{range:?}");
        }
        assert_eq!(scene.steps(), []);
        scene.touch(0..1)?;
        assert_eq!(scene.cx.pin(cases[0].0).err(), Some(stale), "a hit has its generation");
        scene.check_share()
    });
}

#[test]
fn a_range_that_sticks_out_fails_alone() {
    play(PAIR.plans(), |scene| {
        let (outcomes, tail) = (Outcomes::default(), scene.memory.slice(LEN - PAGE..));
        let ranges = [2 * PAGE as u64, 0, 1].map(|more| forge(tail, |it| it.len += more));
        for (label, range) in ranges.into_iter().enumerate() {
            scene.cx.start_pin(range, PinFlags::empty(), outcomes.keep(label))?;
        }
        let [far, valid, near] = outcomes.wait(scene.cx)?;
        assert_eq!([far.err(), near.err()], [Some(Error::OutOfBounds); 2]);
        let valid = valid?;
        assert_pinned(scene.sim, &valid, PAGE);
        assert!(scene.steps().iter().all(|(_, pages)| pages.end <= WHOLE_PAGES + 1));

        // The last page is cached now, but only part of it is exposed.
        assert_eq!(scene.cx.pin(ranges[2]).err(), Some(Error::OutOfBounds));
        assert_eq!(scene.cx.try_pin(ranges[2]).err(), Some(Error::OutOfBounds));
        assert_eq!(scene.moves(), 1);
        scene.release([valid]);
        scene.check_share()
    });
}
