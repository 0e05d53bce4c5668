//! A rank dies: what involves it fails once, and the others carry on.

use std::time::Duration;

use anyhow::Result;
use standpipe::{Endpoint, Error, Life};
use standpipe_tests::mail::{ECHO, LONG, NOTE, Note, STREAM, assert_notes};
use standpipe_tests::party::{Party, pattern};
use standpipe_tests::plots::{Plots, assert_bytes};
use standpipe_tests::sim::{Plan, Sim, seeds, simulate};

const VICTIM: usize = 1;
const LOST: Error = Error::PeerLost { rank: VICTIM };

/// Asserts that messages and transfers between the survivors still work.
fn carry_on(party: &mut Party<'_>, sim: &Sim, plots: Plots<u8>) -> Result<()> {
    let peers = Vec::from_iter(party.everyone().into_iter().filter(|peer| peer.rank != VICTIM));
    let data = pattern(party.me, 0, plots.on(0).len());
    for &peer in &peers {
        let mut found = vec![0; data.len()];
        party.cx.put(plots.on(peer.rank), &data)?;
        party.cx.get(plots.on(peer.rank), &mut found)?;
        assert_bytes(&found, &data);
        party.cx.send(peer, ECHO, b"alive")?;
    }
    party.cx.wait_until(|inbox| inbox.notes.len() == peers.len())?;
    let replies = peers.iter().map(|&peer| Note::reply(peer, &[], b"alive"));
    assert_notes(party.cx.state().notes.clone(), replies);
    assert_eq!(sim.meet(&mut party.cx, "carried on", peers.len()), []);
    assert_eq!(party.cx.client().descriptors_in_use(), 0);
    // A survivor that leaves without finishing is lost too, so none leaves before all have looked.
    sim.cue("looked");
    sim.stall_until("looked", peers.len());
    Ok(())
}

#[test]
fn each_operation_fails_once_and_the_loss_is_reported_once() {
    for seed in seeds(60) {
        let mut plan = Plan::new(seed, 3, 1 + seed as usize % 3).unmapped();
        plan.limits.descriptors = 16;
        simulate(plan, |mut party, sim| {
            let (plots, contexts) = (Plots::<u8>::new(&mut party, 5000)?, party.contexts());
            if party.me.rank == VICTIM {
                sim.cue("ready");
                sim.stall_until("never", 1);
            }
            assert_eq!(sim.meet(&mut party.cx, "ready", 3 * contexts), []);
            let (cx, plot) = (&mut party.cx, plots.on(VICTIM));
            let handles = [cx.start_put(plot, vec![1; 8])?, cx.start_get(plot, vec![2; 5000])?];
            sim.cue("started");
            if party.me == 0.into() {
                sim.stall_until("started", 2 * contexts);
                sim.stall(Duration::from_micros(300));
                sim.kill(VICTIM);
            }
            assert_eq!(cx.scope(|scope| scope.put(plot, &[3; 5000])), Err(LOST));
            for (handle, buffer) in handles.into_iter().zip([vec![1; 8], vec![2; 5000]]) {
                let failed = cx.wait(handle).expect_err("its target never served it");
                assert_eq!((failed.error, failed.buffer), (LOST, Some(buffer)));
            }
            assert_eq!(sim.meet(cx, "mourned", 2 * contexts), [LOST]);

            assert_eq!(cx.client().presence(VICTIM)?.life, Life::Lost);
            let refusals = [
                cx.send(VICTIM, NOTE, &[]),
                cx.try_send(VICTIM, NOTE, &[]),
                cx.send_long(VICTIM, LONG, plot, &[1]),
                cx.send_stream(VICTIM, STREAM, &[1]),
                cx.put_value(plot, 1),
                cx.get_value(plot).map(drop),
            ];
            assert_eq!(refusals, [Err(LOST); 6]);
            carry_on(&mut party, sim, plots)
        });
    }
}

#[test]
fn a_death_at_any_moment_fails_collectives_without_a_hang() {
    for seed in seeds(200) {
        let ranks = [2, 3, 4, 5, 8][seed as usize % 5];
        simulate(Plan::new(seed, ranks, 1), move |mut party, sim| {
            let plots = Plots::<u8>::new(&mut party, 1000)?;
            sim.cue("ready");
            sim.stall_until("ready", ranks);
            let fatal_round = party.rng.usize(..4);
            for round in 0.. {
                let moved = party.cx.put(plots.on(party.next.rank), &[1; 1000]);
                assert!(
                    moved.is_ok() || (moved, party.next.rank) == (Err(LOST), VICTIM),
                    "{moved:?}"
                );
                if party.me.rank == 0 && round == fatal_round {
                    sim.stall(Duration::from_nanos(party.rng.u64(..20_000)));
                    sim.kill(VICTIM);
                }
                if let Err(error) = party.cx.world().barrier() {
                    assert_eq!(error, LOST);
                    break;
                }
            }
            assert_eq!(party.cx.world().quiesce(), Err(LOST));
            assert_eq!(party.cx.alloc::<u8>(1), Err(LOST));
            assert_eq!(party.news(), LOST);
            assert_eq!(sim.meet(&mut party.cx, "mourned", ranks - 1), []);
            carry_on(&mut party, sim, plots)
        });
    }
}

#[test]
fn last_words_run_before_the_loss_is_reported() {
    for seed in seeds(40) {
        simulate(Plan::new(seed, 2, 1), |mut party, sim| {
            if party.me.rank == VICTIM {
                party.cx.send(0, NOTE, b"last")?;
                party.cx.send(0, ECHO, b"words")?;
                // Dropping a context takes its rank out of the job.
                return Ok(());
            }
            sim.stall(Duration::from_micros(party.rng.u64(..5)));
            assert_eq!(party.news(), LOST);
            assert_eq!(party.cx.state().notes, [Note::request(VICTIM.into(), &[], b"last")]);
            assert_eq!(party.cx.finish().err().map(Error::from), Some(LOST));
            Ok(())
        });
    }
}

#[test]
fn the_last_words_of_every_context_run_before_the_loss_is_reported() {
    for seed in seeds(40) {
        let contexts = 2 + seed as usize % 2;
        simulate(Plan::new(seed, 2, contexts), move |mut party, sim| {
            let speaker = Endpoint { rank: VICTIM, context: contexts - 1 };
            if party.me == speaker {
                party.cx.send(0, NOTE, b"last")?;
                party.cx.send(0, NOTE, b"words")?;
                sim.cue("said");
            }
            if party.me != 0.into() {
                sim.stall_until("heard", 1);
                return Ok(());
            }
            sim.stall_until("said", 1);
            sim.kill(VICTIM);
            // As if a flood from others took the rest of each poll's budget.
            (0..10).for_each(|_| assert_eq!(party.cx.poll_at_most(0).err(), None));
            assert_eq!(party.news(), LOST);
            let words = [&b"last"[..], b"words"].map(|word| Note::request(speaker, &[], word));
            assert_eq!(party.cx.state().notes, words);
            sim.cue("heard");
            Ok(())
        });
    }
}
