//! A block is registered once, and its key then needs nothing of its owner.

use std::time::Duration;

use anyhow::Result;
use standpipe::firehose::Amount;
use standpipe::port::Capabilities;
use standpipe::{Counter, Error, Op, Ops, Remote};
use standpipe_tests::party::{Party, pattern};
use standpipe_tests::plots::{assert_bytes, assert_holds};
use standpipe_tests::sim::{Hook, Plan, Sim, seeds, simulate};

use super::pair::{self, NONE, OWNER, PAGE, Pieces, REGION, card, linger, pieces, round_trip};

/// It is registered as it is allocated, and is twice what firehose could hold of it.
const LARGE: usize = 8 * REGION;
const SMALL: usize = 3 * PAGE;
const SEGMENT: usize = 4 * LARGE;
const STALE: Error = Error::StalePointer { rank: OWNER };

/// Two ranks, each of which may register that many bytes of blocks.
fn plans(contexts: usize, bytes: usize) -> impl Iterator<Item = Plan> {
    seeds(8).into_iter().map(move |seed| {
        let card = card(4, Capabilities::SEGMENTS | Capabilities::ATOMICS);
        let mut plan = Plan { has_generations: true, keep_going: true, ..pair::plan(seed, card) };
        let mut budget = plan.budget();
        (budget.blocks, budget.loopback) = (Amount { bytes, regions: 4 }, true);
        budget.prepinned.bytes *= contexts;
        (budget.prepinned.regions, plan.limits.contexts) = (contexts, contexts);
        (plan.budget, plan.limits.segment) = (Some(budget), SEGMENT as u64);
        plan.limits.posts = contexts;
        plan
    })
}

fn moves(party: &Party<'_>) -> u64 {
    party.cx.counter(Counter::MovesSent)
}

/// The lengths of the regions that a rank has pinned since the last call.
fn pins(sim: &Sim, rank: usize) -> Vec<usize> {
    let len = |(its, hook)| match hook {
        Hook::Pin(region) if its == rank => Some(region.len),
        _ => None,
    };
    sim.take_hooks().into_iter().filter_map(len).collect()
}

fn scatter(party: &mut Party<'_>, block: Remote<u8>) -> Result<()> {
    for salt in 0..50 {
        let at = party.rng.usize(..block.len() - 8);
        round_trip(&mut party.cx, block.slice(at..at + 8), salt)?;
    }
    Ok(())
}

/// The same bytes, by a pointer that names no block.
fn unnamed(party: &Party<'_>, block: Remote<u8>) -> Result<Remote<u8>> {
    let offset = bytemuck::cast::<_, [u64; 3]>(block)[1] as usize;
    Ok(party.cx.segment(block.rank())?.slice(offset..offset + block.len()))
}

#[test]
fn a_large_symmetric_block_needs_nothing_of_its_owner_even_at_first() {
    for plan in plans(1, SEGMENT) {
        simulate(plan, |mut party, sim| {
            let before = sim.pinned_pages(party.me.rank);
            let domain = party.cx.world().domain::<u64>(Ops::ADD)?;
            let block = party.cx.alloc::<u8>(LARGE)?;
            party.sync()?;
            if party.me.rank == OWNER {
                sim.stall_until("done", 1);
            } else {
                let theirs = block.on(OWNER);
                for pointer in [theirs, unnamed(&party, theirs)?] {
                    scatter(&mut party, pointer)?;
                    let word = pointer.cast::<u64>().at(9);
                    party.cx.put_value(word, 5)?;
                    assert_eq!(party.cx.fetch(domain, word, Op::Inc), Ok(5));
                }
                assert!(domain.is_by_card() && moves(&party) == 0);
                let registered = pins(sim, OWNER);
                assert!(
                    matches!(registered[..], [_bounce_buffers, len] if len >= LARGE),
                    "{registered:?}"
                );
                sim.cue("done");
            }
            party.cx.free(block)?;
            assert_eq!(sim.pinned_pages(party.me.rank), before);
            assert_eq!(party.cx.get_value(block.on(OWNER)), Err(STALE));
            party.finish()
        });
    }
}

#[test]
fn any_other_block_costs_each_context_one_message() {
    for plan in plans(2, SEGMENT) {
        simulate(plan, |mut party, sim| {
            let small = party.lead(|cx| Ok(cx.alloc::<u8>(SMALL)?))?.on(OWNER);
            let own = party.lead(|cx| Ok(cx.alloc_local::<u8>(LARGE)?))?;
            let local = party.share(own)?[OWNER];
            let (context, before) = (party.me.context, moves(&party));
            let halves =
                [small, local].map(|it| it.slice(context * it.len() / 2..).slice(..it.len() / 2));
            if party.me.rank != OWNER {
                for half in halves {
                    party.cx.put_value(half, 1)?;
                }
            }
            party.sync()?;
            sim.meet(&mut party.cx, "asked", 4);
            if party.me.rank == OWNER {
                sim.stall_until("done", 2);
            } else {
                halves.into_iter().try_for_each(|half| scatter(&mut party, half))?;
                assert_eq!(moves(&party) - before, 2);
                sim.cue("done");
            }
            party.finish()
        });
    }
}

#[test]
fn a_transfer_between_blocks_is_one_piece_and_pins_nothing() {
    for plan in plans(1, SEGMENT) {
        simulate(plan, |mut party, sim| {
            let (block, data) = (party.cx.alloc::<u8>(LARGE)?, pattern(0.into(), 0, LARGE));
            party.sync()?;
            if party.me.rank != OWNER {
                #[allow(unsafe_code)]
                // SAFETY: only this context uses the block until it is done with the slice.
                let own = unsafe { party.cx.view_mut(block.on(0)) }?;
                own.copy_from_slice(&data);
                sim.take_hooks();
                let found = pieces(&mut party.cx, |cx| {
                    cx.put(block.on(OWNER), own)?;
                    own.fill(0);
                    Ok(cx.get(block.on(OWNER), own)?)
                })?;
                assert_bytes(own, &data);
                assert_eq!((found, pins(sim, 0)), (Pieces { zero_copy: 2, ..NONE }, vec![]));
            }
            party.finish()
        });
    }
}

#[test]
fn firehose_serves_a_block_that_the_budget_has_no_room_for_until_it_is_freed() {
    for plan in plans(1, LARGE / 2) {
        simulate(plan, |mut party, sim| {
            let before = sim.pinned_pages(party.me.rank);
            for round in 0..2 {
                let (symmetric, own) = (party.cx.alloc::<u8>(LARGE)?, party.cx.alloc_local(LARGE)?);
                let local = party.share(own)?[OWNER];
                if party.me.rank != OWNER {
                    sim.take_hooks();
                    for theirs in [symmetric.on(OWNER), unnamed(&party, local)?] {
                        let found = pieces(&mut party.cx, |cx| round_trip(cx, theirs, round))?;
                        let lengths = pins(sim, OWNER);
                        assert!(found.rerouted == 0 && lengths.iter().max() == Some(&REGION));
                    }
                    round_trip(&mut party.cx, symmetric.on(OWNER).slice(..8), round)?;
                }
                party.cx.free(symmetric)?;
                party.cx.free_local(own)?;
                linger(&mut party.cx, sim)?;
                assert_eq!(sim.pinned_pages(party.me.rank), before);
                party.sync()?;
                assert_eq!(party.cx.put_value(local, 1), Err(STALE));
            }
            party.finish()
        });
    }
}

/// The owner allocates most of its segment, and the other rank takes the key.
fn share_most(party: &mut Party<'_>) -> Result<Remote<u8>> {
    let own = party.cx.alloc_local::<u8>(3 * LARGE)?;
    let theirs = party.share(own)?[OWNER];
    if party.me.rank != OWNER {
        party.cx.put_value(theirs, 1)?;
    }
    party.sync().map(|()| theirs)
}

#[test]
fn a_freed_local_block_keeps_its_place_until_its_keys_are_given_up() {
    for plan in plans(1, SEGMENT).chain(plans(1, 0)) {
        simulate(plan, |mut party, sim| {
            let theirs = share_most(&mut party)?;
            sim.meet(&mut party.cx, "shared", 2);
            if party.me.rank == OWNER {
                sim.stall_until("deaf", 1);
                party.cx.free_local(theirs)?;
                party.cx.set_timeout(Some(Duration::from_millis(1)));
                assert_eq!(party.cx.alloc_local::<u8>(theirs.len()), Err(Error::TimedOut));
                party.cx.set_timeout(None);
                sim.cue("freed");
                let next = party.cx.alloc_local::<u8>(theirs.len())?;
                sim.meet(&mut party.cx, "tried", 2);
                assert_holds(&mut party, next, &vec![0; next.len()])?;
            } else {
                sim.cue("deaf");
                sim.stall_until("freed", 1);
                let mut puts = std::iter::repeat_with(|| party.cx.put_value(theirs, 7));
                assert_eq!(puts.find_map(Result::err), Some(STALE));
                linger(&mut party.cx, sim)?;
                assert_eq!(party.cx.put_value(theirs, 7), Err(STALE));
                sim.meet(&mut party.cx, "tried", 2);
            }
            party.finish()
        });
    }
}

#[test]
fn the_loss_of_a_peer_gives_its_keys_up() {
    for (plan, is_freed_first) in plans(1, SEGMENT).chain(plans(1, 0)).zip([false, true].repeat(8))
    {
        simulate(plan, move |mut party, sim| {
            let theirs = share_most(&mut party)?;
            sim.meet(&mut party.cx, "shared", 2);
            if party.me.rank != OWNER {
                sim.cue("deaf");
                sim.stall_until("never", 1);
            }
            sim.stall_until("deaf", 1);
            if is_freed_first {
                party.cx.free_local(theirs)?;
            }
            sim.kill(0);
            assert_eq!(party.news(), Error::PeerLost { rank: 0 });
            if !is_freed_first {
                party.cx.free_local(theirs)?;
            }
            party.cx.alloc_local::<u8>(theirs.len())?;
            party.cx.finish()?;
            Ok(())
        });
    }
}

/// The strict card fails the run if a key outlives its registration.
#[test]
fn a_pointer_to_a_whole_segment_reaches_each_block_that_has_its_place() {
    for plan in plans(2, SEGMENT).chain(plans(2, 0)) {
        simulate(plan, |mut party, _| {
            for (round, len) in [SMALL, LARGE, SMALL, SMALL, LARGE].into_iter().enumerate() {
                let block = party.lead(|cx| Ok(cx.alloc::<u8>(len)?))?;
                if party.me.rank != OWNER {
                    let theirs = unnamed(&party, block.on(OWNER))?;
                    let plot = theirs.slice(party.me.context * PAGE..).slice(..PAGE);
                    round_trip(&mut party.cx, plot, round)?;
                    assert_eq!(party.cx.counter(Counter::CardRerouted), 0);
                }
                party.sync()?;
                party.lead(|cx| Ok(cx.free(block)?))?;
            }
            if party.me == 0.into() {
                let outside = party.cx.segment(OWNER)?.slice(..PAGE);
                let found = pieces(&mut party.cx, |cx| round_trip(cx, outside, 0))?;
                assert_eq!(found, Pieces { rerouted: 2, ..NONE });
            }
            party.finish()
        });
    }
}
