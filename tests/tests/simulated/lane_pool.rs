//! Pooled lanes: how they grow, what goes back, and what still works when the host has no memory.

use std::time::Duration;

use standpipe::Error;
use standpipe_tests::mail::{ECHO, NOTE, Note};
use standpipe_tests::party::{Party, pattern};
use standpipe_tests::sim::{Pairs, Plan, PoolSizes, seeds, simulate};

const PLENTY: usize = 256 << 10;
/// Many times as long as any plan's memory takes to go back.
const REST: Duration = Duration::from_millis(10);

/// A job on rings, whose host has this many bytes beside the reserves.
fn plan(seed: u64, ranks: usize, host: usize) -> Plan {
    let plan = Plan { rings: Pairs::All, ..Plan::new(seed, ranks, 1) }.with_lane_pool();
    let lane_pool = plan.lane_pool.map(|it| PoolSizes { host, budget: PLENTY, ..it });
    Plan { lane_pool, keep_going: true, ..plan }
}

/// Sends the longest requests for an echo until there is no room, and says how many.
fn fill(party: &mut Party<'_>, to: usize) -> u32 {
    let data = pattern(party.me, 0, party.medium);
    (0..).take_while(|&at| party.cx.try_send(to, ECHO.with([at]), &data).is_ok()).count() as u32
}

/// Has the longest requests echoed, and waits for the answers.
fn exchange(party: &mut Party<'_>, with: usize) -> anyhow::Result<()> {
    const COUNT: u32 = 30;
    let data = pattern(party.me, 1, party.medium);
    party.cx.state_mut().notes.retain(|note| note.from.rank != with);
    (0..COUNT).try_for_each(|at| party.cx.send(with, ECHO.with([at]), &data))?;
    let from_it =
        |notes: &[Note]| Vec::from_iter(notes.iter().filter(|it| it.from.rank == with).cloned());
    party.cx.wait_until(|inbox| from_it(&inbox.notes).len() == COUNT as usize)?;
    let expected = Vec::from_iter((0..COUNT).map(|at| Note::reply(with.into(), &[at], &data)));
    assert_eq!(from_it(&party.cx.state().notes), expected);
    Ok(())
}

/// Sleeps in the runtime, where it serves its peers and hears of losses.
fn rest(party: &mut Party<'_>) {
    party.cx.set_timeout(Some(REST));
    while party.cx.wait_until(|_| false) != Err(Error::TimedOut) {}
    party.cx.set_timeout(None);
}

#[test]
fn a_lane_grows_to_its_slots_for_a_stalled_receiver_and_no_further() {
    for seed in seeds(24) {
        simulate(plan(seed, 2, PLENTY), |mut party, sim| {
            let slots = party.cx.client().limits().ring_slots;
            if party.me.rank == 0 {
                let sent =
                    (0..).take_while(|&at| party.cx.try_send(1, NOTE.with([at]), &[]).is_ok());
                let sent = sent.count();
                assert!((slots..2 * slots).contains(&sent), "{sent} frames for {slots} slots");
                (0..sent).for_each(|_| sim.cue("sent"));
                sim.cue("full");
                party.expect([])?;
            } else {
                sim.stall_until("full", 1);
                let sent = 0..sim.cues("sent") as u32;
                party.expect(sent.map(|at| Note::request(0.into(), &[at], &[])))?;
            }
            party.finish()
        });
    }
}

#[test]
fn a_lane_that_has_spent_the_budget_still_grows_to_its_slots() {
    const SLOTS: usize = 64;
    for seed in seeds(8) {
        let mut plan = plan(seed, 2, PLENTY);
        (plan.limits.ring_slots, plan.limits.ring_bytes) = (SLOTS, 4 << 10);
        // Enough for that area with eight slots, and no more.
        plan.lane_pool = plan.lane_pool.map(|it| PoolSizes { budget: 5 << 10, ..it });
        simulate(plan, |mut party, sim| {
            if party.me.rank == 0 {
                let long = fill(&mut party, 1) as usize;
                let fits = |&at: &u32| party.cx.try_send(1, NOTE.with([at]), &[]).is_ok();
                let short = (0..).take_while(fits).count();
                assert!(long + short >= SLOTS, "{long} long frames and {short} short ones");
                sim.cue("full");
            } else {
                sim.stall_until("full", 1);
            }
            party.collect()?;
            party.finish()
        });
    }
}

#[test]
fn floods_from_all_to_all_end_on_the_reserves_alone() {
    const ROUNDS: u32 = 12;
    for seed in seeds(30) {
        simulate(plan(seed, 5, 0).never_tidied(), |mut party, _| {
            let (me, medium, everyone) = (party.me, party.medium, party.everyone());
            let data = |round: u32| pattern(me, 0, [medium, 8, 100, medium][round as usize % 4]);
            for round in 0..ROUNDS {
                for &peer in &everyone {
                    party.cx.send(peer, ECHO.with([round]), &data(round))?;
                }
            }
            let replies = |peer| (0..ROUNDS).map(move |at| Note::reply(peer, &[at], &data(at)));
            party.expect(everyone.iter().copied().flat_map(replies))?;
            party.finish()
        });
    }
}

#[test]
fn a_frozen_receiver_holds_no_other_back_whatever_memory_there_is() {
    for seed in seeds(36) {
        let host = [0, 4 << 10, PLENTY][seed as usize % 3];
        simulate(plan(seed, 3, host).never_tidied(), |mut party, sim| {
            match party.me.rank {
                0 => {
                    sim.stall_until("asked", 1);
                    // Both its requests and its replies stay with the frozen rank.
                    (0..10).try_for_each(|_| party.cx.poll().map(drop))?;
                    assert_ne!(fill(&mut party, 2), 0);
                    sim.cue("full");
                    exchange(&mut party, 1)?;
                    sim.cue("done");
                }
                1 => {
                    sim.stall_until("full", 1);
                    exchange(&mut party, 0)?;
                    sim.cue("done");
                }
                _ => {
                    assert_ne!(fill(&mut party, 0), 0);
                    sim.cue("asked");
                    sim.stall_until("done", 2);
                }
            }
            party.collect()?;
            party.finish()
        });
    }
}

#[test]
fn the_reserves_that_dead_receivers_had_come_back() {
    for seed in seeds(20) {
        simulate(plan(seed, 4, 0), |mut party, sim| {
            match party.me.rank {
                0 => {
                    assert_eq!([2, 3, 1].map(|to| fill(&mut party, to)), [1, 1, 0]);
                    (2..4).for_each(|rank| sim.kill(rank));
                    rest(&mut party);
                    sim.cue("rested");
                }
                1 => rest(&mut party),
                _ => sim.stall_until("never", 1),
            }
            sim.stall_until("rested", 1);
            let other = 1 - party.me.rank;
            exchange(&mut party, other)?;
            party.cx.finish().map_err(Error::from)?;
            Ok(())
        });
    }
}

#[test]
fn all_memory_goes_back_once_ranks_are_idle_or_dead() {
    for seed in seeds(30) {
        let has_death = seed % 2 == 0;
        simulate(plan(seed, 3, PLENTY), move |mut party, sim| {
            for peer in 0..3 {
                fill(&mut party, peer);
            }
            sim.cue("full");
            sim.stall_until("full", 3);
            assert_ne!(sim.pooled_bytes(), 0);
            sim.cue("seen");
            sim.stall_until("seen", 3);
            match party.me.rank {
                0 if has_death => sim.kill(2),
                2 if has_death => sim.stall_until("never", 1),
                _ => {}
            }
            rest(&mut party);
            assert_eq!(sim.pooled_bytes(), 0);
            sim.cue("empty");
            sim.stall_until("empty", 3 - usize::from(has_death));
            let peer = usize::from(party.me.rank == 0);
            exchange(&mut party, peer)?;
            party.cx.finish().map_err(Error::from)?;
            Ok(())
        });
    }
}

#[test]
fn a_prepared_message_that_is_dropped_keeps_no_block() {
    for seed in seeds(4) {
        simulate(plan(seed, 1, 0), |mut party, _| {
            for _ in 0..5 {
                party.cx.try_prepare(0, NOTE, party.medium)?.buffer().fill(0xFF);
            }
            exchange(&mut party, 0)?;
            party.collect()?;
            party.finish()
        });
    }
}
