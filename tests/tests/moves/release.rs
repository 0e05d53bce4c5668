//! Every way to release a remote pin.

use std::cell::RefCell;
use std::rc::Rc;
use std::thread;

use standpipe::firehose::{PinFlags, RemotePin};
use standpipe::{Error, Limit, Message, Outbox};
use standpipe_tests::mail::{Inbox, OWN};

use crate::support::outcomes::Outcome;
use crate::support::plans::{PAIR, Shape};
use crate::support::scene::play;

const TIGHT: Shape = Shape { share: 3, ..PAIR };
const FULL: Error = Error::Exhausted { limit: Limit::Share, capacity: 3 };

#[test]
fn a_region_is_free_once_its_last_pin_is_released() {
    play(TIGHT.plans(), |scene| {
        let (mut pins, again) = (scene.fill_share(0)?, scene.pin(0..1)?);
        scene.steps();
        scene.release([pins.remove(0)]);
        assert_eq!(scene.touch(20..21), Err(FULL));
        scene.release([again]);
        assert_eq!(scene.steps(), []);
        assert!(!scene.touch(20..21)?);
        assert_eq!(scene.steps()[0], ("unbind", 0..1));
        scene.release(pins);
        scene.check_share()
    });
}

#[test]
fn another_context_can_release() {
    for plan in (Shape { contexts: 2, ..TIGHT }).plans() {
        let handed = Rc::new(RefCell::new(Vec::new()));
        play([plan], move |scene| {
            if scene.cx.endpoint().context == 0 {
                scene.sim.stall_until("handed", 1);
                scene.release(handed.take());
                scene.sim.cue("released");
                return Ok(());
            }
            handed.replace(scene.fill_share(0)?);
            assert_eq!(scene.touch(20..21), Err(FULL));
            scene.sim.cue("handed");
            scene.sim.stall_until("released", 1);
            scene.check_share()
        });
    }
}

#[test]
fn a_handler_can_release() {
    const RELEASE: Message<()> = Message::new(OWN);
    thread_local!(static KEPT: RefCell<Vec<RemotePin>> = RefCell::default());
    play(TIGHT.plans(), |scene| {
        scene.cx.client().on(RELEASE, |inbox: &mut Inbox, token, ()| {
            token.release_pins(KEPT.take());
            inbox.tally += 1;
        })?;
        KEPT.set(scene.fill_share(0)?);
        assert_eq!(scene.touch(20..21), Err(FULL));
        scene.cx.send(scene.cx.endpoint(), RELEASE, &())?;
        scene.cx.wait_until(|inbox| inbox.tally == 1)?;
        scene.check_share()
    });
}

#[test]
fn callbacks_that_release_let_a_stream_of_pins_through_a_small_share() {
    play(TIGHT.plans(), |scene| {
        for page in 0..30 {
            let done = |inbox: &mut Inbox, outbox: &mut Outbox<'_>, pin: Outcome| {
                outbox.release_pins([pin.expect("it waited for a slot")]);
                inbox.tally += 1;
            };
            let flags = [PinFlags::empty(), PinFlags::COMPLETE_IN_HANDLER][page % 2];
            scene.cx.start_pin(scene.pages(2 * page..2 * page + 2), flags, done)?;
        }
        scene.cx.wait_until(|inbox| inbox.tally == 30)?;
        assert_eq!(scene.moves(), 30);
        Ok(())
    });
}

#[test]
fn another_clients_pin_is_released_in_that_client() {
    for plan in (Shape { ranks: 3, ..TIGHT }).plans() {
        let handed = Rc::new(RefCell::new(Vec::new()));
        play([plan], move |scene| {
            // Both hold the same slots, so a release that went by number would free the wrong ones.
            let pins = scene.fill_share(0)?;
            if scene.cx.rank() == 1 {
                handed.replace(pins);
                scene.sim.cue("handed");
                scene.sim.stall_until("released", 1);
                return scene.check_share();
            }
            scene.sim.stall_until("handed", 1);
            scene.release(handed.take());
            assert_eq!(scene.touch(20..21), Err(FULL));
            scene.sim.cue("released");
            scene.release(pins);
            Ok(())
        });
    }
}

#[test]
fn a_dropped_pin_is_released_on_any_thread() {
    play(TIGHT.plans(), |scene| {
        let mut pins = scene.fill_share(0)?;
        assert_eq!(scene.touch(20..21), Err(FULL));
        drop(pins.pop());
        scene.touch(20..21)?;
        thread::spawn(|| drop(pins)).join().unwrap();
        scene.check_share()
    });
}

#[test]
fn a_callback_that_ignores_its_pin_releases_it() {
    play(TIGHT.plans(), |scene| {
        for page in 0..30 {
            let done = |inbox: &mut Inbox, _: &mut Outbox<'_>, pin: Outcome| {
                inbox.tally += usize::from(pin.is_ok());
            };
            scene.cx.start_pin(scene.pages(2 * page..2 * page + 2), PinFlags::empty(), done)?;
        }
        scene.cx.wait_until(|inbox| inbox.tally == 30)?;
        scene.check_share()
    });
}
