//! What an owner sends as a request waits for room, and is not lost.

use anyhow::Result;
use standpipe::firehose::PinFlags;
use standpipe::{Error, Message};
use standpipe_tests::mail::{Inbox, NOTE, OWN};

use crate::support::outcomes::Outcomes;
use crate::support::plans::PAIR;
use crate::support::scene::{Owner, WHILE, play};

/// Rank 1 is not polling.
fn fill_ring(owner: &mut Owner<'_, '_>) -> Result<()> {
    let mut sends = std::iter::repeat_with(|| owner.cx.try_send(1, NOTE, &[]));
    assert_eq!(sends.find_map(Result::err), Some(Error::WouldBlock));
    owner.sim.cue("full");
    Ok(())
}

#[test]
fn a_revocation() {
    play(PAIR.plans(), |scene| {
        scene.touch(0..1)?;
        scene.start(|owner| {
            fill_ring(owner)?;
            Ok(owner.withdraw().map(drop)?)
        })?;
        scene.sim.stall_until("full", 1);
        scene.sim.stall(WHILE);
        scene.join()?;
        scene.cx.state_mut().notes.clear();
        assert_eq!(scene.pinned_pages(), 0);
        Ok(())
    });
}

#[test]
fn an_answer_that_was_put_off() {
    const CALL: Message<()> = Message::new(OWN);
    play(PAIR.plans(), |scene| {
        let (outcomes, range) = (Outcomes::default(), scene.pages(0..1));
        scene.start(|owner| {
            owner.cx.client().on(CALL, |inbox: &mut Inbox, _, ()| inbox.tally += 1)?;
            fill_ring(owner)
        })?;
        scene.sim.stall_until("full", 1);
        scene.cx.start_pin_calling(range, PinFlags::empty(), (CALL, &()), outcomes.keep(0))?;
        scene.sim.stall(WHILE);
        let [pin] = outcomes.wait(scene.cx)?;
        scene.release([pin?]);
        scene.join()?;
        scene.cx.state_mut().notes.clear();
        assert_eq!(scene.ask(|owner| Ok(owner.cx.state().tally))?, 1);
        Ok(())
    });
}
