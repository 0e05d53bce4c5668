//! Transfers that are given up, or lose their peer, while a stalled card has them.

use std::mem;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use standpipe::port::Capabilities;
use standpipe::{Error, Remote};
use standpipe_tests::party::{Cx, Party};
use standpipe_tests::plots::assert_bytes;
use standpipe_tests::sim::{Plan, Sim, seeds, simulate};

use super::pair::{self, OWNER, REGION, card, contents, linger, round_trip};

const SOURCE_BYTE: u8 = 0x22;
/// Written to a buffer once it is its owner's again. It must stay there, and never travel.
const REUSED_BYTE: u8 = 0xDD;
/// Inline, bounced, zero-copy, composed, and more pieces than the share has room for.
const LENS: [usize; 5] = [8, 1000, 4000, 4001, 6 * REGION];
const LONGEST: usize = 6 * REGION;
const LOST: Error = Error::PeerLost { rank: OWNER };

fn plan(seed: u64) -> Plan {
    let mut card = card(4, Capabilities::ALIGNED_SINK);
    card.inline = 8;
    pair::plan(seed, card)
}

/// Runs `abandon` with the card stalled, and a timeout that over the seeds catches a piece waiting
/// for its move, waiting for the queue, half posted and posted. It gives back what it has reused.
fn while_stalled(abandon: fn(&mut Cx<'_>, &Sim, Remote<u8>) -> Result<Vec<u8>>) {
    for seed in seeds(30) {
        pair::run(plan(seed), LENS[seed as usize % LENS.len()], move |party, sim, theirs| {
            let (cx, pinned) = (&mut party.cx, sim.pinned_pages(0));
            if party.rng.bool() {
                // The transfer will find its remote pin there.
                cx.get_value(theirs)?;
            }
            sim.stall_cards(true);
            cx.set_timeout(Some(Duration::from_micros([0, 3, 500][party.rng.usize(..3)])));
            let mut reused = abandon(cx, sim, theirs)?;
            assert_eq!(sim.pinned_pages(0), pinned);
            reused.fill(REUSED_BYTE);
            cx.set_timeout(None);
            sim.stall_cards(false);
            linger(cx, sim)?;
            assert_bytes(&reused, &vec![REUSED_BYTE; reused.len()]);
            let mut found = vec![0; theirs.len()];
            cx.get(theirs, &mut found)?;
            let mut pairs = found.into_iter().zip(contents(theirs.len()));
            assert!(pairs.all(|(found, old)| found == old || found == SOURCE_BYTE));
            round_trip(cx, theirs, 0)
        });
    }
}

#[test]
fn a_blocking_call_that_times_out_lets_go_of_its_buffer() {
    while_stalled(|cx, _, theirs| {
        let data = vec![SOURCE_BYTE; theirs.len()];
        assert_eq!(cx.put(theirs, &data), Err(Error::TimedOut));
        Ok(data)
    });
    while_stalled(|cx, _, theirs| {
        let mut into = vec![0; theirs.len()];
        assert_eq!(cx.get(theirs, &mut into), Err(Error::TimedOut));
        Ok(into)
    });
}

#[test]
fn a_handle_that_times_out_lets_go_of_its_buffer() {
    while_stalled(|cx, _, theirs| {
        let handle = cx.start_get(theirs, vec![0; theirs.len()])?;
        let failed = cx.wait(handle).expect_err("the card is stalled");
        assert_eq!(failed.error, Error::TimedOut);
        Ok(failed.buffer.expect("it comes back"))
    });
}

#[test]
fn a_scope_that_panics_and_times_out_lets_go_of_all_its_buffers() {
    while_stalled(|cx, _, theirs| {
        let mut buffer = vec![SOURCE_BYTE; 2 * theirs.len()];
        let (data, into) = buffer.split_at_mut(theirs.len());
        let unwound = panic::catch_unwind(AssertUnwindSafe(|| {
            cx.scope(|scope| -> Result<(), Error> {
                scope.put(theirs, data).and(scope.get(theirs, into))?;
                panic::resume_unwind(Box::new("on purpose"))
            })
        }));
        assert!(unwound.is_err());
        Ok(buffer)
    });
}

#[test]
fn a_timeout_that_closes_the_link_fails_the_others_on_it() {
    for seed in seeds(10) {
        pair::run(plan(seed), 8000, |party, sim, theirs| {
            let cx = &mut party.cx;
            sim.stall_cards(true);
            let impatient = cx.start_get(theirs, vec![0; 4000])?;
            let other = cx.start_get(theirs.slice(4000..), vec![0; 4000])?;
            linger(cx, sim)?;
            cx.set_timeout(Some(Duration::ZERO));
            let errors = [impatient, other].map(|handle| cx.wait(handle).err().map(Error::from));
            assert_eq!(errors, [Error::TimedOut, Error::CardFailed { rank: OWNER }].map(Some));
            cx.set_timeout(None);
            sim.stall_cards(false);
            round_trip(cx, theirs, 0)
        });
    }
}

#[test]
fn a_dropped_put_keeps_its_buffer_until_it_has_landed() {
    for seed in seeds(10) {
        pair::run(plan(seed), LENS[seed as usize % LENS.len()], |party, sim, theirs| {
            let (cx, data) = (&mut party.cx, Arc::<[u8]>::from(vec![SOURCE_BYTE; theirs.len()]));
            sim.stall_cards(true);
            drop(cx.start_put(theirs, data.clone())?);
            linger(cx, sim)?;
            assert_eq!(Arc::strong_count(&data), 2);
            sim.stall_cards(false);
            cx.flush()?;
            assert_eq!(Arc::strong_count(&data), 1);
            let mut found = vec![0; data.len()];
            cx.get(theirs, &mut found)?;
            assert_bytes(&found, &data);
            Ok(())
        });
    }
}

#[test]
fn dropped_and_forgotten_gets_end_their_pins_and_hold_nothing_up() {
    for seed in seeds(10) {
        simulate(plan(seed), move |mut party, sim| {
            let theirs = pair::expose(&mut party, LENS[seed as usize % LENS.len()])?;
            if party.me.rank != OWNER {
                let (cx, pinned) = (&mut party.cx, sim.pinned_pages(0));
                sim.stall_cards(true);
                drop(cx.start_get(theirs, vec![0; theirs.len()])?);
                mem::forget(cx.start_get(theirs, vec![0; theirs.len()])?);
                linger(cx, sim)?;
                assert_eq!(cx.client().descriptors_in_use(), 2);
                sim.stall_cards(false);
                cx.flush()?;
                assert_eq!((cx.client().descriptors_in_use(), sim.pinned_pages(0)), (1, pinned));
            }
            party.withdraw()?;
            party.cx.finish()?;
            Ok(())
        });
    }
}

/// Rank 0 runs `work` with the card stalled, and the owner lets it go on some time later.
fn stalled_for_a_while(seed: u64, work: fn(&mut Party<'_>, &Sim, Remote<u8>) -> Result<()>) {
    simulate(plan(seed), move |mut party, sim| {
        let theirs = pair::expose(&mut party, LENS[seed as usize % LENS.len()])?;
        sim.stall_cards(true);
        assert_eq!(sim.meet(&mut party.cx, "stalled", 2), []);
        if party.me.rank == OWNER {
            // It has voted, so only rank 0's pieces keep a quiesce from ending.
            let quiesce = party.cx.world().start_quiesce()?;
            linger(&mut party.cx, sim)?;
            assert!(!quiesce.is_done());
            sim.cue("going on");
            sim.stall_cards(false);
            party.cx.wait(quiesce)?;
        } else {
            work(&mut party, sim, theirs)?;
        }
        party.finish()
    });
}

#[test]
fn a_scope_that_panics_waits_for_the_card() {
    for seed in seeds(10) {
        stalled_for_a_while(seed, |party, sim, theirs| {
            let mut into = vec![0; theirs.len()];
            let unwound = panic::catch_unwind(AssertUnwindSafe(|| {
                party.cx.scope(|scope| -> Result<(), Error> {
                    scope.get(theirs, &mut into)?;
                    panic::resume_unwind(Box::new("on purpose"))
                })
            }));
            assert_eq!((unwound.is_err(), sim.cues("going on")), (true, 1));
            assert_bytes(&into, &contents(theirs.len()));
            Ok(party.cx.world().quiesce()?)
        });
    }
}

#[test]
fn quiesce_waits_for_pieces_in_flight() {
    for seed in seeds(20) {
        stalled_for_a_while(seed, |party, sim, theirs| {
            let put = party.cx.start_put(theirs, vec![SOURCE_BYTE; theirs.len()])?;
            party.cx.world().quiesce()?;
            assert_eq!((put.is_done(), sim.cues("going on")), (true, 1));
            Ok(())
        });
    }
}

/// Ends the owner's first life under transfers of each shape, which all have to fail once.
fn lose_owner(party: &mut Party<'_>, sim: &Sim, end: fn(&Sim, usize)) -> Result<Remote<u8>> {
    let (theirs, pinned) = (pair::expose(party, LONGEST)?, sim.pinned_pages(0));
    let cx = &mut party.cx;
    assert_eq!(sim.meet(cx, "exposed", 2), []);
    if party.me.rank == OWNER {
        cx.wait_until(|_| false)?;
    }
    // Otherwise some of them may have ended.
    let is_stalled = party.rng.bool();
    sim.stall_cards(is_stalled);
    let mut handles = Vec::new();
    for len in LENS {
        handles.push(cx.start_put(theirs, vec![SOURCE_BYTE; len])?);
        handles.push(cx.start_get(theirs, vec![0; len])?);
    }
    for _ in 0..party.rng.usize(..12) {
        sim.stall(Duration::from_micros(2));
        cx.poll()?;
    }
    let were_done = Vec::from_iter(handles.iter().map(|handle| handle.is_done()));
    end(sim, OWNER);
    sim.stall_cards(is_stalled && party.rng.bool());
    let mut buffers = Vec::new();
    for (handle, was_done) in handles.into_iter().zip(were_done) {
        let outcome = cx.wait(handle);
        assert_eq!(outcome.as_ref().err().map(|it| it.error), (!was_done).then_some(LOST));
        buffers.push(outcome.or_else(|failed| failed.buffer.ok_or(failed.error))?);
    }
    buffers.iter_mut().for_each(|buffer| buffer.fill(REUSED_BYTE));
    sim.stall_cards(false);
    assert_eq!(party.news(), LOST);
    linger(&mut party.cx, sim)?;
    assert!(buffers.iter().flatten().all(|&byte| byte == REUSED_BYTE));
    assert_eq!((party.cx.client().descriptors_in_use(), sim.pinned_pages(0)), (0, pinned));
    Ok(theirs)
}

#[test]
fn a_peers_death_fails_each_transfer_once() {
    for seed in seeds(40) {
        simulate(plan(seed), |mut party, sim| {
            let theirs = lose_owner(&mut party, sim, Sim::kill)?;
            assert_eq!(party.cx.put_value(theirs, 1), Err(LOST));
            Ok(())
        });
    }
}

#[test]
fn after_a_peers_restart_the_card_reaches_only_its_new_memory() {
    for seed in seeds(40) {
        simulate(plan(seed), |mut party, sim| {
            if party.me.rank != OWNER || party.cx.client().presence(OWNER)?.epoch == 0 {
                let old = lose_owner(&mut party, sim, Sim::restart)?;
                assert_eq!(party.cx.put_value(old, 1), Err(Error::StalePointer { rank: OWNER }));
            }
            let exposed = party.cx.client().expose(vec![0_u8; LONGEST])?;
            let new = party.share(exposed.remote())?[party.next.rank];
            let all = pair::pieces(&mut party.cx, |cx| round_trip(cx, new, 0))?;
            assert!(all.zero_copy != 0 && all.rerouted == 0, "{all:?}");
            party.cx.finish()?;
            Ok(())
        });
    }
}
