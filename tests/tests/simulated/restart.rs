//! A rank restarts: its old life is refused, and the job works again.

use std::time::Duration;

use anyhow::Result;
use standpipe::{Error, Outbox, Remote, Work};
use standpipe_tests::mail::{ASK, ECHO, Inbox, LONG, NOTE, Note};
use standpipe_tests::party::{Party, pattern};
use standpipe_tests::plots::{Plots, assert_holds};
use standpipe_tests::sim::{Pairs, Plan, Sim, seeds, simulate};

const VICTIM: usize = 1;
const LOST: Error = Error::PeerLost { rank: VICTIM };

fn has_restarted(party: &Party<'_>) -> Result<bool> {
    Ok(party.me.rank == VICTIM && party.cx.client().presence(VICTIM)?.epoch > 0)
}

/// Asserts that everything works, and that no message of the old life turns up.
fn start_afresh(mut party: Party<'_>) -> Result<()> {
    let (plots, everyone) = (Plots::new(&mut party, 1000)?, party.everyone());
    for &peer in &everyone {
        party.cx.put(plots.on(peer.rank), &pattern(party.me, 0, 1000))?;
        party.cx.send(peer, ECHO, b"new")?;
    }
    party.lead(|cx| Ok(cx.world().barrier()?))?;
    party.expect(everyone.iter().map(|&peer| Note::reply(peer, &[], b"new")))?;
    for peer in everyone {
        assert_holds(&mut party, plots.of(peer), &pattern(peer, 0, 1000))?;
    }
    party.finish()
}

/// Hands out a pointer and asks a question, then sends what nobody runs before the restart.
fn first_life(mut party: Party<'_>, sim: &Sim) -> Result<()> {
    let memory = party.cx.alloc_local::<u8>(2000)?;
    let others = Vec::from_iter((0..party.cx.ranks()).filter(|&rank| rank != VICTIM));
    for &rank in &others {
        party.cx.send(rank, NOTE, bytemuck::bytes_of(&memory))?;
        party.cx.send(rank, ASK, &())?;
    }
    sim.stall_until("introduced", others.len());
    others.iter().try_for_each(|&rank| party.cx.try_send(rank, NOTE, b"old"))?;
    sim.cue("in flight");
    sim.stall_until("never", 1);
    Ok(())
}

#[test]
fn old_operations_messages_and_pointers_are_refused() {
    for seed in seeds(100) {
        let ranks = 2 + seed as usize % 4;
        let mut plan = Plan::new(seed, ranks, 1);
        plan.limits.ring_slots = 4;
        simulate(plan, move |mut party, sim| {
            if has_restarted(&party)? {
                return start_afresh(party);
            } else if party.me.rank == VICTIM {
                return first_life(party, sim);
            }
            let cx = &mut party.cx;
            cx.wait_until(|inbox| !inbox.askers.is_empty())?;
            let (asker, pointer) = (cx.state().askers[0], cx.state_mut().notes.remove(0).bytes);
            let old: Remote<u8> = bytemuck::pod_read_unaligned(&pointer);
            sim.cue("introduced");
            cx.try_send(VICTIM, NOTE, b"old")?;
            let (put, barrier) = (cx.start_put(old, vec![1; 2000])?, cx.world().start_barrier()?);
            let was_copied = put.is_done();
            sim.cue("in flight");
            if party.me.rank == 0 {
                sim.stall_until("in flight", ranks);
                sim.restart(VICTIM);
                sim.cue("restarted");
            }
            sim.stall_until("restarted", 1);

            assert_eq!(cx.wait(put).err().map(Error::from), (!was_copied).then_some(LOST));
            assert_eq!(cx.wait(barrier).map_err(Error::from), Err(LOST));
            assert_eq!(cx.poll(), Err(LOST));
            let stale = Err(Error::StalePointer { rank: VICTIM });
            assert_eq!(cx.put_value(old, 1), stale);
            assert_eq!(cx.get_value(old).map(drop), stale);
            assert_eq!(cx.send_long(VICTIM, LONG, old, &[1]), stale);
            assert_eq!(cx.answer(asker, NOTE, b"old"), Err(LOST));
            start_afresh(party)
        });
    }
}

#[test]
fn the_job_recovers_from_a_restart_at_any_moment() {
    for seed in seeds(200) {
        let (ranks, contexts) = (2 + seed as usize % 4, 1 + seed as usize / 4 % 2);
        simulate(Plan::new(seed, ranks, contexts), move |mut party, sim| {
            if has_restarted(&party)? {
                return start_afresh(party);
            }
            // A context that opened after the restart would have no loss to hear of.
            sim.cue("open");
            sim.stall_until("open", ranks * contexts);
            let (everyone, fatal_round) = (party.everyone(), party.rng.usize(..20));
            for round in 0.. {
                if party.me == 0.into() && round == fatal_round {
                    sim.restart(VICTIM);
                }
                let peer = everyone[party.rng.usize(..everyone.len())];
                let sent = party.cx.send(peer, ASK, &());
                assert!(sent.is_ok() || (sent, peer.rank) == (Err(LOST), VICTIM), "{sent:?}");
                if let Err(news) = party.cx.poll() {
                    assert_eq!(news, LOST);
                    break;
                }
                sim.stall(Duration::from_nanos(500));
            }
            start_afresh(party)
        });
    }
}

#[test]
fn a_restart_after_a_death_mends_the_collectives() {
    for seed in seeds(60) {
        let ranks = 2 + seed as usize % 4;
        simulate(Plan::new(seed, ranks, 1), move |mut party, sim| {
            if has_restarted(&party)? {
                return start_afresh(party);
            }
            party.sync()?;
            sim.cue("ready");
            if party.me.rank == VICTIM {
                sim.stall_until("never", 1);
            }
            if party.me.rank == 0 {
                sim.stall_until("ready", ranks);
                sim.kill(VICTIM);
            }
            assert_eq!((party.cx.world().barrier(), party.news()), (Err(LOST), LOST));
            assert_eq!(sim.meet(&mut party.cx, "mourned", ranks - 1), []);
            if party.me.rank == 0 {
                sim.restart(VICTIM);
                sim.cue("restarted");
            }
            sim.stall_until("restarted", 1);
            start_afresh(party)
        });
    }
}

#[test]
fn a_collective_that_fails_as_a_restart_comes_is_not_run_again() {
    for seed in seeds(10) {
        let plan = Plan { rings: Pairs::All, hosts: 1, ..Plan::new(seed, 3, 1) };
        simulate(plan, |mut party, sim| {
            if has_restarted(&party)? {
                return start_afresh(party);
            }
            let cx = &mut party.cx;
            if party.me.rank == VICTIM {
                sim.stall_until("never", 1);
            } else if party.me.rank == 0 {
                sim.stall_until("begun", 1);
                sim.kill(VICTIM);
                assert_eq!((cx.world().barrier(), party.news()), (Err(LOST), LOST));
                sim.cue("broken");
                sim.stall_until("restarted", 1);
            } else {
                let (barrier, striker) = (cx.world().start_barrier()?, sim.clone());
                sim.cue("begun");
                sim.stall_until("broken", 1);
                // Inside the poll that brings rank 0's word of the failure.
                cx.client().post(0, move |_: &mut Inbox, _: &mut Outbox| {
                    striker.restart(VICTIM);
                    striker.cue("restarted");
                    Work::Done
                })?;
                assert_eq!(cx.wait(barrier).map_err(Error::from), Err(LOST));
                assert_eq!(party.news(), LOST);
            }
            start_afresh(party)
        });
    }
}

#[test]
fn symmetric_memory_from_before_a_restart_stays_apart_and_can_be_freed() {
    for seed in seeds(40) {
        let ranks = 2 + seed as usize % 4;
        simulate(Plan::new(seed, ranks, 1), move |mut party, sim| {
            let (is_new, rank) = (has_restarted(&party)?, party.me.rank);
            let mut old = None;
            if !is_new {
                let memory = *old.insert(party.cx.alloc::<u64>(8)?);
                party.cx.put_value(memory.on(rank), 7)?;
                assert_eq!(sim.meet(&mut party.cx, "allocated", ranks), []);
                sim.cue("idle");
                if rank == 0 {
                    sim.stall_until("idle", ranks);
                    sim.restart(VICTIM);
                    sim.cue("restarted");
                }
                sim.stall_until(if rank == VICTIM { "never" } else { "restarted" }, 1);
                assert_eq!(party.news(), LOST);
            }
            let new = party.cx.alloc::<u64>(8)?;
            party.cx.put_value(new.on(rank), 9)?;
            if let Some(old) = old {
                assert_eq!(party.cx.get_value(old.on(rank)), Ok(7));
                party.cx.free(old)?;
            }
            party.cx.free(new)?;
            start_afresh(party)
        });
    }
}
