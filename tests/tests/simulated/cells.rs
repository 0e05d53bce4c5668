//! Rounds that travel in shared words, and so need no poll to arrive.

use std::time::Duration;

use anyhow::Context;
use standpipe::Error;
use standpipe::reduce::Sum;
use standpipe_tests::mail::NOTE;
use standpipe_tests::sim::{Pairs, Plan, seeds, simulate};

/// Long enough for every other rank to have come to its next wait, and to sleep there.
const LATE: Duration = Duration::from_millis(1);

/// A job on one host, whose ranks have cells.
fn plan(seed: u64, ranks: usize) -> Plan {
    Plan { rings: Pairs::All, hosts: 1, has_cells: true, ..Plan::new(seed, ranks, 1) }
}

#[test]
fn a_late_member_finds_its_neighbours_message_without_a_poll() {
    for seed in seeds(8) {
        simulate(plan(seed, 2), |mut party, sim| {
            let (cx, is_late) = (&mut party.cx, party.me.rank == 0);
            cx.world().barrier()?;
            assert_eq!(sim.meet(cx, "watching", 2), []);
            sim.stall(LATE * if is_late { 2 } else { 1 });
            let sum = cx.world().start_all_reduce(Sum, [party.me.rank + 1])?;
            assert!(sum.is_done() || !is_late);
            assert_eq!(cx.wait(sum).map_err(Error::from)?, [3]);
            party.finish()
        });
    }
}

#[test]
fn a_slot_is_reused_while_a_neighbour_has_yet_to_read_the_last_round() {
    for seed in seeds(40) {
        simulate(plan(seed, 3), move |mut party, sim| {
            let (cx, rank) = (&mut party.cx, party.me.rank);
            let parent = cx.world().split((rank != 1).then_some(0), 0)?;
            let old = cx.world().split((rank != 2).then_some(0), 0)?;
            if let Some(old) = old {
                (0..seed % 5).try_for_each(|_| cx.team(old)?.barrier())?;
                sim.stall_until("posted", 1 - rank);
                let sum = cx.team(old)?.start_all_reduce(Sum, [rank + 1])?;
                sim.cue("posted");
                sim.stall_until("reused", rank);
                assert_eq!(cx.wait(sum).map_err(Error::from)?, [3]);
                cx.team(old)?.free()?;
            }
            if let Some(parent) = parent {
                let new = cx.team(parent)?.split(Some(0), 0)?.context("it has a colour")?;
                for round in 0..24 {
                    assert_eq!(cx.team(new)?.all_reduce(Sum, round + rank)?, 2 * round + 2);
                    if round == 12 {
                        sim.cue("reused");
                        sim.stall(LATE);
                    }
                }
            }
            party.finish()
        });
    }
}

#[test]
fn a_member_that_never_waits_still_serves_other_ranks() {
    for seed in seeds(20) {
        simulate(plan(seed, 3), move |mut party, sim| {
            let (cx, rank) = (&mut party.cx, party.me.rank);
            let pair = cx.world().split((rank != 2).then_some(0), 0)?;
            for round in 1..=6 {
                let Some(pair) = pair else {
                    sim.stall_until("passed", round - 1);
                    cx.send(0, NOTE, b"from outside")?;
                    sim.cue("sent");
                    continue;
                };
                if rank == 0 {
                    sim.stall_until("sent", round);
                    sim.stall(LATE);
                }
                if seed % 2 == 0 {
                    cx.team(pair)?.barrier()?;
                } else {
                    let barrier = cx.team(pair)?.start_barrier()?;
                    cx.wait(barrier).map_err(Error::from)?;
                }
                if rank == 0 {
                    assert_eq!(cx.state_mut().notes.drain(..).count(), 1);
                    sim.cue("passed");
                }
            }
            party.finish()
        });
    }
}

#[test]
fn a_round_does_not_overtake_a_neighbours_messages() {
    for seed in seeds(40) {
        simulate(plan(seed, 2), |mut party, sim| {
            let (cx, other) = (&mut party.cx, 1 - party.me.rank);
            for round in 1..=20 {
                sim.stall(Duration::from_nanos(party.rng.u64(..3000)));
                (0..3).try_for_each(|_| cx.send(other, NOTE, b"before"))?;
                cx.world().barrier()?;
                assert!(cx.state().notes.len() >= 3 * round);
            }
            cx.state_mut().notes.clear();
            party.finish()
        });
    }
}

#[test]
fn a_sleeper_is_woken_for_each_of_its_teams() {
    for seed in seeds(20) {
        simulate(plan(seed, 3), move |mut party, sim| {
            let (cx, rank) = (&mut party.cx, party.me.rank);
            let mut barriers = Vec::new();
            let teams = [1, 2].map(|other| cx.world().split((rank != other).then_some(0), 0));
            sim.stall(LATE * [0, 2, 1 + seed as u32 % 2 * 2][rank]);
            for team in teams.into_iter().filter_map(Result::transpose) {
                barriers.push(cx.team(team?)?.start_barrier()?);
            }
            // Nothing else may ring rank 0's bell before it has passed each.
            for barrier in barriers {
                cx.wait(barrier).map_err(Error::from)?;
            }
            sim.cue("passed");
            sim.stall_until("passed", 3);
            party.finish()
        });
    }
}
