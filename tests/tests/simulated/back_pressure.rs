//! Full rings, stalled receivers and greedy senders.

use std::time::Duration;

use standpipe::Error;
use standpipe_tests::mail::{ECHO, NOTE, Note};
use standpipe_tests::party::pattern;
use standpipe_tests::sim::{Plan, seeds, simulate};

#[test]
fn a_stalled_receiver_holds_a_flood_back_and_loses_nothing() {
    const FLOOD: u32 = 100;
    for seed in seeds(40) {
        simulate(Plan::new(seed, 2, 1), |mut party, sim| {
            if party.me.rank == 1 {
                sim.stall_until("held back", 1);
                party.expect((0..FLOOD).map(|at| Note::request(0.into(), &[at], &[])))?;
                return party.finish();
            }
            let (slots, cx) = (party.cx.client().limits().ring_slots as u32, &mut party.cx);
            (0..slots).try_for_each(|at| cx.try_send(1, NOTE.with([at]), &[]))?;
            for _ in 0..1000 {
                assert_eq!((cx.try_send(1, NOTE, &[]), cx.poll()), (Err(Error::WouldBlock), Ok(0)));
            }
            let (timeout, started) = (Duration::from_millis(2), sim.now());
            cx.set_timeout(Some(timeout));
            assert_eq!(cx.send(1, NOTE, &[]), Err(Error::TimedOut));
            assert!((timeout..2 * timeout).contains(&(sim.now() - started)));
            assert_eq!(cx.client().descriptors_in_use(), 0);
            cx.set_timeout(None);
            sim.cue("held back");
            (slots..FLOOD).try_for_each(|at| cx.send(1, NOTE.with([at]), &[]))?;
            party.expect([])?;
            party.finish()
        });
    }
}

#[test]
fn both_sides_fill_their_rings_with_requests_that_reply() {
    for seed in seeds(60) {
        simulate(Plan::new(seed, 2, 1), |mut party, sim| {
            let (peer, data) = (party.next, pattern(party.me, 0, party.medium));
            let mut sent = 0;
            while party.cx.try_send(peer, ECHO.with([sent]), &data).is_ok() {
                sent += 1;
            }
            sim.cue("full");
            sim.stall_until("full", 2);
            (sent..100).try_for_each(|at| party.cx.send(peer, ECHO.with([at]), &data))?;
            party.expect((0..100).map(|at| Note::reply(peer, &[at], &data)))?;
            party.finish()
        });
    }
}

#[test]
fn a_poll_keeps_its_budget_and_an_endless_sender_starves_nobody() {
    const BUDGET: usize = 8;
    const QUIET: usize = 3;
    /// Longer than any delay, so that the endless sender has refilled its ring.
    const REFILL: Duration = Duration::from_millis(1);
    for seed in seeds(24) {
        let mut plan = Plan::new(seed, 2 + QUIET, 1);
        plan.limits.ring_slots = 32;
        simulate(plan, |mut party, sim| {
            match party.me.rank {
                0 => {
                    for poll in 0..2 * (1 + QUIET) {
                        sim.stall(REFILL);
                        let before = party.cx.state().notes.len();
                        party.cx.poll_at_most(BUDGET)?;
                        assert!((1..=BUDGET).contains(&(party.cx.state().notes.len() - before)));
                        if poll == 1 {
                            sim.cue("flooded");
                        }
                    }
                    let quiet = party.cx.state().notes.iter().filter(|note| note.from.rank > 1);
                    assert_eq!(quiet.count(), QUIET);
                    sim.cue("enough");
                }
                1 => {
                    while sim.cues("enough") == 0 {
                        party.cx.send(0, NOTE, &[])?;
                    }
                }
                _ => {
                    sim.stall_until("flooded", 1);
                    party.cx.send(0, NOTE, &[])?;
                }
            }
            // Collectives' messages would take turns from the senders that are being watched.
            if party.me.rank > 1 {
                sim.stall_until("enough", 1);
            }
            party.collect()?;
            party.finish()
        });
    }
}
