//! A card carries transfers to segments that are not mapped, if it says that it can.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use anyhow::Result;
use standpipe::port::Capabilities;
use standpipe::{Counter, Error, Remote};
use standpipe_tests::conformance::transfers::random_range;
use standpipe_tests::party::{Party, pattern};
use standpipe_tests::plots::{Plots, assert_bytes, assert_holds};
use standpipe_tests::sim::{Faults, Hook, Plan, Sim, seeds, simulate};

use super::pair::{self, NONE, OWNER, Pieces, REGION, card, pieces, round_trip};

/// The puts and gets by card, and then those by messages.
fn carried(party: &Party<'_>) -> [[u64; 2]; 2] {
    use Counter::{GetsByCard, GetsByMessage, PutsByCard, PutsByMessage};
    [[PutsByCard, GetsByCard], [PutsByMessage, GetsByMessage]]
        .map(|counters| counters.map(|counter| party.cx.counter(counter)))
}

#[test]
fn random_transfers_from_every_context_follow_a_model() {
    const LEN: usize = 6000;
    const ROUNDS: usize = 10;
    for seed in seeds(60) {
        let models = Rc::new(RefCell::new(HashMap::new()));
        simulate(Plan::new(seed, 3, 2).with_cards_for_segments(), move |mut party, _| {
            let (plots, mut model) = (Plots::new(&mut party, LEN)?, vec![0; LEN]);
            let owner = (party.me.rank + 1) % party.cx.ranks();
            for round in 0..ROUNDS {
                let [to, from] = [(); 2].map(|()| random_range(&mut party.rng, LEN));
                let (data, mut found) =
                    (pattern(party.me, round, to.len()), vec![0xEE; from.len()]);
                model[to.clone()].copy_from_slice(&data);
                party.cx.put(plots.on(owner).slice(to), &data)?;
                party.cx.get(plots.on(owner).slice(from.clone()), &mut found)?;
                assert_bytes(&found, &model[from]);
            }
            assert_eq!(carried(&party), [[ROUNDS as u64; 2], [0; 2]]);
            models.borrow_mut().insert((party.me, owner), model);

            // The owner's own view shows a put and a get that are misplaced alike.
            party.sync()?;
            for writer in party.everyone() {
                let model = models.borrow().get(&(writer, party.me.rank)).cloned();
                assert_holds(&mut party, plots.of(writer), &model.unwrap_or(vec![0; LEN]))?;
            }
            let by_messages = [Counter::CardRerouted, Counter::ChunksServed];
            assert_eq!(by_messages.map(|counter| party.cx.counter(counter)), [0; 2]);
            party.finish()
        });
    }
}

/// Runs `work` on `len` bytes of the owner's segment, which only serves.
fn run(
    capabilities: Capabilities,
    len: usize,
    work: fn(&mut Party<'_>, &Sim, Remote<u8>) -> Result<()>,
) {
    for seed in seeds(5) {
        simulate(pair::plan(seed, card(4, capabilities)), move |mut party, sim| {
            let theirs = party.lead(|cx| Ok(cx.alloc::<u8>(len)?))?.on(OWNER);
            if party.me.rank != OWNER {
                sim.take_hooks();
                work(&mut party, sim, theirs)?;
            }
            party.finish()
        });
    }
}

/// How many regions the owner has exported since the last call.
fn exports(sim: &Sim) -> usize {
    sim.take_hooks().iter().filter(|it| matches!(it, (OWNER, Hook::Export(_)))).count()
}

#[test]
fn pins_move_over_a_segment_that_is_larger_than_the_budget() {
    run(Capabilities::SEGMENTS, 24 * REGION, |party, sim, theirs| {
        round_trip(&mut party.cx, theirs, 0)?;
        assert!(exports(sim) >= 24);
        round_trip(&mut party.cx, theirs.slice(..100), 1)?;
        sim.take_hooks();
        round_trip(&mut party.cx, theirs.slice(..100), 2)?;
        assert_eq!(exports(sim), 0, "the grant is cached");
        assert_eq!(carried(party), [[3; 2], [0; 2]]);
        assert_eq!(party.cx.counter(Counter::CardRerouted), 0);
        Ok(())
    });
}

#[test]
fn a_refused_pin_sends_its_piece_by_messages() {
    run(Capabilities::SEGMENTS, 100, |party, sim, theirs| {
        sim.set_faults(OWNER, Faults { refuses_pins: true, ..Faults::default() });
        let found = pieces(&mut party.cx, |cx| round_trip(cx, theirs, 0))?;
        assert_eq!(found, Pieces { rerouted: 2, ..NONE });
        Ok(())
    });
}

#[test]
fn a_card_without_the_capability_leaves_segments_to_messages() {
    run(Capabilities::empty(), REGION, |party, sim, theirs| {
        round_trip(&mut party.cx, theirs, 0)?;
        assert_eq!((carried(party), exports(sim)), ([[0; 2], [1; 2]], 0));
        Ok(())
    });
}

#[test]
fn grants_from_before_a_restart_do_not_serve_the_new_segment() {
    for seed in seeds(20) {
        simulate(pair::plan(seed, card(4, Capabilities::SEGMENTS)), |mut party, sim| {
            if party.cx.client().presence(OWNER)?.epoch == 0 {
                let old = party.cx.alloc::<u8>(REGION)?;
                if party.me.rank == OWNER {
                    party.cx.wait_until(|_| false)?;
                }
                round_trip(&mut party.cx, old.on(OWNER), 0)?;
                sim.restart(OWNER);
                party.news();
                let outcome = party.cx.put_value(old.on(OWNER), 1);
                assert_eq!(outcome, Err(Error::StalePointer { rank: OWNER }));
                party.cx.free(old)?;
            }
            // It has the old one's place.
            let new = party.cx.alloc::<u8>(REGION)?.on(OWNER);
            if party.me.rank != OWNER {
                let all = pieces(&mut party.cx, |cx| round_trip(cx, new, 1))?;
                assert!(all.zero_copy != 0 && all.rerouted == 0, "{all:?}");
            }
            party.sync()?;
            if party.me.rank == OWNER {
                assert_holds(&mut party, new, &pattern(0.into(), 1, REGION))?;
            }
            party.cx.finish()?;
            Ok(())
        });
    }
}
