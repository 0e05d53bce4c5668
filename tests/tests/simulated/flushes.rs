//! Flush groups around a put that a stalled card holds up, while messages still flow.

use std::time::Duration;

use anyhow::Result;
use standpipe::port::Capabilities;
use standpipe::{Error, Remote};
use standpipe_tests::party::{Cx, Party};
use standpipe_tests::plots::Plots;
use standpipe_tests::sim::{Sim, seeds, simulate};

use crate::cards::pair::{self, OWNER, card, linger, plan};

/// Gives `work` the owner's memory: some that the stalled card reaches, and some that messages do.
fn with_stalled_card(work: fn(&mut Party<'_>, &Sim, Remote<u8>, Remote<u8>) -> Result<()>) {
    for seed in seeds(20) {
        simulate(plan(seed, card(4, Capabilities::empty())), move |mut party, sim| {
            let (held_up, plots) = (pair::expose(&mut party, 8)?, Plots::new(&mut party, 3000)?);
            if party.me.rank != OWNER {
                sim.stall_cards(true);
                work(&mut party, sim, held_up, plots.on(OWNER))?;
                sim.stall_cards(false);
            }
            if sim.cues("killed") == 0 { party.finish() } else { Ok(()) }
        });
    }
}

fn impatiently<'s, R>(cx: &mut Cx<'s>, act: impl FnOnce(&mut Cx<'s>) -> R) -> R {
    cx.set_timeout(Some(Duration::ZERO));
    let outcome = act(cx);
    cx.set_timeout(None);
    outcome
}

#[test]
fn a_group_ignores_later_operations() {
    with_stalled_card(|party, _, held_up, flowing| {
        let cx = &mut party.cx;
        let (earlier, group) = (cx.start_put(flowing, vec![1; 3000])?, cx.start_flush(OWNER)?);
        let later = cx.start_put_value(held_up, 1)?;
        assert!(!group.is_done());
        cx.wait(group)?;
        assert_eq!((earlier.is_done(), later.is_done()), (true, false));
        Ok(())
    });
}

#[test]
fn a_group_waits_for_earlier_groups() {
    with_stalled_card(|party, sim, held_up, flowing| {
        let cx = &mut party.cx;
        let (slow, first) = (cx.start_put_value(held_up, 1)?, cx.start_flush(OWNER)?);
        let (quick, second) = (cx.start_put_value(flowing, 1)?, cx.start_flush(OWNER)?);
        linger(cx, sim)?;
        assert_eq!([quick.is_done(), first.is_done(), second.is_done()], [true, false, false]);
        sim.stall_cards(false);
        cx.wait(second)?;
        assert!(slow.is_done() && first.is_done());
        Ok(())
    });
}

#[test]
fn the_members_of_a_cancelled_group_hold_up_the_groups_after_it() {
    with_stalled_card(|party, sim, held_up, _| {
        let (cx, is_started_first) = (&mut party.cx, party.rng.bool());
        let (slow, cancelled) = (cx.start_put_value(held_up, 1)?, cx.start_flush(OWNER)?);
        let next = is_started_first.then(|| cx.start_flush(OWNER));
        assert_eq!(
            impatiently(cx, |cx| cx.wait(cancelled)).map_err(Error::from),
            Err(Error::TimedOut)
        );
        let next = next.unwrap_or_else(|| cx.start_flush(OWNER))?;
        linger(cx, sim)?;
        assert_eq!((slow.is_done(), next.is_done()), (false, false));
        sim.stall_cards(false);
        cx.wait(next)?;
        assert_eq!(cx.wait(slow)?, 1);
        Ok(())
    });
}

#[test]
fn a_members_failure_fails_every_group_that_began_before_it() {
    with_stalled_card(|party, sim, held_up, _| {
        let cx = &mut party.cx;
        let (doomed, slow) = (cx.start_put_value(held_up, 1)?, cx.start_put_value(held_up, 1)?);
        let [first, second] = [cx.start_flush(OWNER)?, cx.start_flush(OWNER)?];
        assert!(impatiently(cx, |cx| cx.wait(doomed)).is_err());
        // Cancelling the first group does not hide it from the second.
        if party.rng.bool() {
            assert!(impatiently(cx, |cx| cx.wait(first)).is_err());
        } else {
            sim.stall_cards(false);
            assert_eq!(cx.wait(first).map_err(Error::from), Err(Error::TimedOut));
        }
        sim.stall_cards(false);
        assert_eq!(cx.wait(second).map_err(Error::from), Err(Error::TimedOut));
        assert!(slow.is_done());
        let afterwards = cx.start_flush(OWNER)?;
        Ok(cx.wait(afterwards)?)
    });
}

#[test]
fn a_lost_peer_fails_every_group() {
    with_stalled_card(|party, sim, held_up, flowing| {
        let (cx, lost) = (&mut party.cx, Error::PeerLost { rank: OWNER });
        drop(cx.start_put_value(held_up, 1)?);
        let first = cx.start_flush(OWNER)?;
        if party.rng.bool() {
            linger(cx, sim)?;
        }
        drop(cx.start_put(flowing, vec![1; 3000])?);
        let groups = [first, cx.start_flush(OWNER)?, cx.start_flush(OWNER)?];
        sim.kill(OWNER);
        sim.cue("killed");
        assert_eq!(groups.map(|group| cx.wait(group).map_err(Error::from)), [Err(lost); 3]);
        assert_eq!((party.news(), party.cx.client().descriptors_in_use()), (lost, 0));
        Ok(())
    });
}
