//! Transfers pin only what they need and the budget allows, and do without a pin that is refused.

use std::ops::Range;

use standpipe::Counter;
use standpipe::firehose::{Amount, Mode};
use standpipe::port::Capabilities;
use standpipe_tests::party::pattern;
use standpipe_tests::plots::assert_bytes;
use standpipe_tests::sim::{Faults, Hook, Plan, Sim, seeds};

use super::pair::{self, NONE, OWNER, PAGE, Pieces, REGION, card, pieces, round_trip};

/// Even seeds are in region mode, and odd ones in page mode.
fn plan(seed: u64) -> Plan {
    let (plan, is_paged) = (pair::plan(seed, card(4, Capabilities::empty())), seed % 2 == 1);
    let mut budget = plan.budget();
    if is_paged {
        budget.mode = Mode::Pages;
        [budget.victim, budget.peers] = [budget.victim, budget.peers]
            .map(|Amount { bytes, .. }| Amount { bytes, regions: bytes / PAGE });
    }
    Plan { budget: Some(budget), ..plan }
}

fn pages_of(bytes: &[u8]) -> Range<usize> {
    let Range { start, end } = bytes.as_ptr_range();
    start.addr() / PAGE * PAGE..end.addr()
}

fn pinned_among(sim: &Sim, pages: &Range<usize>) -> usize {
    sim.pinned_pages(0).into_iter().filter(|page| pages.contains(page)).count()
}

/// The pins and unpins of rank 0 since the last call.
fn own_hooks(sim: &Sim) -> [usize; 2] {
    let hooks = sim.take_hooks();
    let count = |is: fn(&Hook) -> bool| hooks.iter().filter(|it| it.0 == 0 && is(&it.1)).count();
    [count(|it| matches!(it, Hook::Pin(_))), count(|it| matches!(it, Hook::Unpin(_)))]
}

#[test]
fn a_buffers_pins_are_cached_and_end_with_it() {
    for seed in seeds(4) {
        pair::run(plan(seed), 2 * PAGE, |party, sim, theirs| {
            let (cx, before) = (&mut party.cx, sim.pinned_pages(0));
            let mut buffer = cx.client().buffer(vec![1; 2 * PAGE]);
            sim.take_hooks();
            cx.put(theirs, &buffer)?;
            assert_eq!(own_hooks(sim), [1, 0]);
            let moves = cx.counter(Counter::MovesSent);
            let later = pieces(cx, |cx| {
                cx.get(theirs, &mut buffer)?;
                Ok(cx.put(theirs, &buffer[PAGE..])?)
            })?;
            assert_eq!(later, Pieces { zero_copy: 2, ..NONE });
            assert_eq!((own_hooks(sim), cx.counter(Counter::MovesSent)), ([0, 0], moves));
            assert_eq!(buffer.into_inner(), [1; 2 * PAGE]);
            assert_eq!(sim.pinned_pages(0), before);
            Ok(())
        });
    }
}

#[test]
fn bounce_buffers_outlast_an_invalidation_of_their_pages() {
    pair::run(plan(0), 100, |party, sim, theirs| {
        let (firehose, buffers) = (party.cx.client().firehose()?, sim.pinned_pages(0));
        firehose.invalidate(std::ptr::without_provenance(buffers[0]), 1);
        firehose.reap();
        assert_eq!(sim.pinned_pages(0), buffers);
        let made = pieces(&mut party.cx, |cx| pair::round_trip(cx, theirs, 0))?;
        assert_eq!(made, Pieces { bounced: 2, ..NONE });
        Ok(())
    });
}

#[test]
fn a_plain_slices_pin_ends_before_the_call_returns() {
    for seed in seeds(8) {
        pair::run(plan(seed), 3 * PAGE, |party, sim, theirs| {
            let (cx, mut slice) = (&mut party.cx, vec![1; 2 * PAGE + 1]);
            let (pages, before) = (pages_of(&slice), pinned_among(sim, &pages_of(&slice)));
            sim.take_hooks();
            for form in 0..5 {
                match form {
                    0 => cx.put(theirs, &slice)?,
                    1 => cx.get(theirs, &mut slice)?,
                    2 => cx.scope(|scope| scope.get(theirs, &mut slice))?,
                    3 => cx.put_unflushed(theirs, &slice)?,
                    _ => {
                        let handle = cx.start_put(theirs, slice)?;
                        slice = cx.wait_local(handle)?.0;
                    }
                }
                assert_eq!((own_hooks(sim)[0], pinned_among(sim, &pages)), (1, before), "{form}");
            }
            Ok(())
        });
    }
}

#[test]
fn eight_regions_serve_ten_thousand_buffers() {
    const BUFFERS: usize = 10_000;
    const LEN: usize = 100;
    let mut card = card(4, Capabilities::empty());
    card.bounce = 16;
    let mut plan = pair::plan(0, card);
    let mut budget = plan.budget();
    // The simulator's pinner fails the test at a ninth region.
    (budget.page, budget.region_bytes, budget.buffers) = (64, 256, BUFFERS);
    (budget.victim, budget.peers) =
        (Amount { bytes: 1024, regions: 4 }, Amount { bytes: 768, regions: 3 });
    assert_eq!(budget.total().regions, 8);
    plan.budget = Some(budget);
    pair::run(plan, BUFFERS * 256, |party, _, theirs| {
        let (cx, me) = (&mut party.cx, party.me);
        let (client, place) = (cx.client(), |at| theirs.slice(at * 256..));
        let mut buffers =
            Vec::from_iter((0..BUFFERS).map(|at| client.buffer(pattern(me, at, LEN))));
        let all = pieces(cx, |cx| {
            (0..BUFFERS).try_for_each(|at| cx.put(place(at), &buffers[at]))?;
            let mut reversed = buffers.iter_mut().rev().enumerate();
            Ok(reversed.try_for_each(|(at, buffer)| cx.get(place(at), buffer))?)
        })?;
        for (at, buffer) in buffers.iter().rev().enumerate() {
            assert_bytes(buffer, &pattern(me, at, LEN));
        }
        assert_eq!(all, Pieces { zero_copy: 2 * BUFFERS as u64, ..NONE });
        let evictions =
            [client.firehose()?.usage().evictions, cx.counter(Counter::RemoteEvictions) as usize];
        assert!(evictions.iter().all(|&count| count >= 2 * BUFFERS - 8), "{evictions:?}");
        Ok(())
    });
}

/// Asserts right data while `rank` has a fault, and a card that is used again once it is gone.
fn with_fault(rank: usize, fault: fn(&Sim) -> Faults, is_expected: fn(Pieces) -> bool) {
    for seed in seeds(8) {
        pair::run(plan(seed), 3 * REGION, move |party, sim, theirs| {
            sim.set_faults(rank, fault(sim));
            let faulty = pieces(&mut party.cx, |cx| round_trip(cx, theirs.slice(1..), 0))?;
            assert!(is_expected(faulty), "{faulty:?}");
            sim.set_faults(rank, Faults::default());
            let mended = pieces(&mut party.cx, |cx| round_trip(cx, theirs, 1))?;
            assert!(mended.zero_copy != 0 && mended.rerouted == 0, "{mended:?}");
            Ok(())
        });
    }
}

fn are_rerouted(all: Pieces) -> bool {
    all.rerouted != 0 && all == Pieces { rerouted: all.rerouted, ..NONE }
}

fn are_bounced(all: Pieces) -> bool {
    all.bounced != 0 && all == Pieces { bounced: all.bounced, ..NONE }
}

/// A memlock limit with room for that many more pages.
fn room_for(sim: &Sim, rank: usize, pages: usize) -> Faults {
    let locked_memory = Some((sim.pinned_pages(rank).len() + pages) * PAGE);
    Faults { locked_memory, ..Faults::default() }
}

#[test]
fn what_the_owner_cannot_pin_goes_by_messages() {
    with_fault(OWNER, |_| Faults { refuses_pins: true, ..Faults::default() }, are_rerouted);
    with_fault(OWNER, |_| Faults { refuses_exports: true, ..Faults::default() }, are_rerouted);
    with_fault(OWNER, |sim| room_for(sim, OWNER, 0), are_rerouted);
    with_fault(OWNER, |sim| room_for(sim, OWNER, 1), |all| all.rerouted != 0);
}

#[test]
fn what_the_initiator_cannot_bind_goes_by_messages() {
    with_fault(0, |_| Faults { refuses_binds: true, ..Faults::default() }, are_rerouted);
}

#[test]
fn what_the_initiator_cannot_pin_is_bounced() {
    with_fault(0, |_| Faults { refuses_pins: true, ..Faults::default() }, are_bounced);
    with_fault(0, |sim| room_for(sim, 0, 0), are_bounced);
    with_fault(0, |sim| room_for(sim, 0, 1), |all| all.bounced != 0 && all.rerouted == 0);
}

#[test]
fn without_an_allowance_of_its_own_a_rank_bounces() {
    for mut plan in seeds(4).into_iter().map(plan) {
        plan.budget.iter_mut().for_each(|budget| budget.victim = Amount::default());
        pair::run(plan, 2 * REGION, |party, _, theirs| {
            let all = pieces(&mut party.cx, |cx| round_trip(cx, theirs, 0))?;
            assert!(are_bounced(all), "{all:?}");
            Ok(())
        });
    }
}

#[test]
fn without_a_share_nothing_is_asked_of_the_card() {
    for mut plan in seeds(4).into_iter().map(plan) {
        plan.budget.iter_mut().for_each(|budget| budget.peers = Amount::default());
        pair::run(plan, REGION, |party, _, theirs| {
            assert_eq!(pieces(&mut party.cx, |cx| round_trip(cx, theirs, 0))?, NONE);
            let counters = [Counter::MovesSent, Counter::PutsByCard, Counter::GetsByMessage];
            assert_eq!(counters.map(|counter| party.cx.counter(counter)), [0, 0, 1]);
            Ok(())
        });
    }
}
