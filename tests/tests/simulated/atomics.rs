//! Atomics by card, and by several paths to one word.

use std::cell::Cell;
use std::env;
use std::rc::Rc;
use std::time::Duration;

use standpipe::port::Capabilities;
use standpipe::{Counter, Error, Op, Ops};
use standpipe_tests::conformance::atomics::{self, domain};
use standpipe_tests::conformance::{Case, NEEDS};
use standpipe_tests::plots::{Plots, assert_holds};
use standpipe_tests::sim::{Faults, Pairs, Plan, SEED, seeds, simulate};

const PATHS: [Counter; 3] =
    [Counter::AtomicsMapped, Counter::AtomicsByMessage, Counter::AtomicsByCard];

fn with_cards(seed: u64, ranks: usize, contexts: usize) -> Plan {
    let plan = Plan::new(seed, ranks, contexts).with_cards_for_atomics();
    if seed % 3 == 2 { plan.with_exposed_plots() } else { plan }
}

#[test]
fn every_rank_goes_through_its_card_and_the_owner_too() {
    const ROUNDS: u64 = 10;
    for seed in seeds(30) {
        simulate(with_cards(seed, 3, 1 + seed as usize % 2), |mut party, _| {
            let word = Plots::<u64>::new(&mut party, 1)?.plot(0.into(), 0);
            let (domain, mut last) = (domain(&mut party, Ops::ADD)?, None);
            assert!(domain.is_by_card());
            for _ in 0..ROUNDS {
                party.cx.update(domain, word, Op::Add(1 << 32))?;
                let old = Some(party.cx.fetch(domain, word, Op::Inc)? as u32);
                assert!(std::mem::replace(&mut last, old) < old);
            }
            party.cx.flush()?;
            party.sync()?;
            assert_eq!(PATHS.map(|it| party.cx.counter(it)), [0, 0, 2 * ROUNDS]);
            if party.me.rank == 0 {
                let total = ROUNDS * party.everyone().len() as u64;
                assert_holds(&mut party, word.cast(), &(total << 32 | total).to_le_bytes())?;
            }
            party.finish()
        });
    }
}

#[test]
fn cards_pass_the_conformance_cases() {
    let cases: [(Case, bool); 5] = [
        (atomics::every_operation_follows_a_model, true),
        (atomics::contended_counters_reach_the_exact_total, true),
        (atomics::release_and_acquire_hand_data_round_a_ring, true),
        (atomics::read_only_and_stale_words_are_refused, true),
        (atomics::bad_ones_change_nothing, false),
    ];
    for (seed, (case, uses_cards)) in seeds(6).into_iter().flat_map(|at| cases.map(|it| (at, it))) {
        let mut plan = with_cards(seed, 2 + seed as usize % 2, 1);
        plan.limits.allocations = NEEDS.allocations;
        simulate(plan, move |party, _| {
            let client = party.cx.client();
            case(party)?;
            assert_eq!(client.counter(0, Counter::AtomicsByCard)? != 0, uses_cards);
            Ok(())
        });
    }
}

#[test]
fn a_domain_with_an_operation_that_cards_lack_is_served_by_processors() {
    for seed in seeds(6) {
        simulate(with_cards(seed, 2, 1), |mut party, _| {
            let word = Plots::<u32>::new(&mut party, 1)?.plot(0.into(), 0);
            assert!(domain::<f64>(&mut party, Ops::SET | Ops::COMPARE_SWAP)?.is_by_card());
            assert!(!domain::<f64>(&mut party, Ops::ADD)?.is_by_card());
            for lacking in [Ops::MUL, Ops::MIN, Ops::MAX] {
                let domain = domain(&mut party, Ops::ADD | lacking)?;
                assert!(!domain.is_by_card());
                party.cx.fetch(domain, word, Op::Inc)?;
            }
            let expected = if party.me.rank == 0 { [3, 0, 0] } else { [0, 3, 0] };
            assert_eq!(PATHS.map(|it| party.cx.counter(it)), expected);
            party.finish()
        });
    }
}

#[test]
fn cards_serve_no_domain_unless_they_can_and_are_needed() {
    let hindrances: [fn(&mut Plan); 4] = [
        |plan| plan.card.iter_mut().for_each(|it| it.capabilities -= Capabilities::ATOMICS),
        |plan| plan.card.iter_mut().for_each(|it| it.capabilities -= Capabilities::SEGMENTS),
        |plan| plan.budget.iter_mut().for_each(|it| it.loopback = false),
        |plan| plan.mapped = Pairs::All,
    ];
    for hinder in hindrances {
        let mut plan = with_cards(0, 2, 1);
        hinder(&mut plan);
        simulate(plan, |mut party, _| {
            assert!(!domain::<u64>(&mut party, Ops::ADD)?.is_by_card());
            party.finish()
        });
    }
}

#[test]
fn a_refused_pin_is_an_error_that_takes_no_other_path() {
    for seed in seeds(12) {
        simulate(with_cards(seed, 2, 1), |mut party, sim| {
            let word = Plots::<u64>::new(&mut party, 1)?.plot(0.into(), 0);
            let (domain, refused) = (domain(&mut party, Ops::ADD)?, Error::PeerRefused { rank: 0 });
            sim.set_faults(0, Faults { refuses_exports: true, ..Faults::default() });
            let cx = &mut party.cx;
            assert_eq!(cx.fetch(domain, word, Op::Inc), Err(refused));
            assert_eq!(cx.update(domain, word, Op::Inc).and_then(|()| cx.flush()), Err(refused));
            party.sync()?;
            sim.set_faults(0, Faults::default());
            assert!(party.cx.fetch(domain, word, Op::Inc)? < 2);
            assert_eq!(PATHS.map(|it| party.cx.counter(it))[..2], [0, 0]);
            party.finish()
        });
    }
}

/// Without descriptors, each update waits for the one before it.
#[test]
fn a_flood_of_updates_outlasts_the_descriptors_and_a_death_fails_the_rest() {
    const LOST: Error = Error::PeerLost { rank: 1 };
    for seed in seeds(24) {
        let mut plan = with_cards(seed, 2, 1);
        plan.limits.descriptors = [0, 2][seed as usize / 2 % 2];
        simulate(plan, move |mut party, sim| {
            let word = Plots::<u32>::new(&mut party, 1)?.on(1);
            let domain = domain(&mut party, [Ops::ADD, Ops::all()][seed as usize % 2])?;
            if party.me.rank == 1 {
                sim.cue("ready");
                party.cx.wait_until(|_| false)?;
            }
            assert_eq!(sim.meet(&mut party.cx, "ready", 2), []);
            let cx = &mut party.cx;
            (0..20).try_for_each(|_| cx.update(domain, word, Op::Inc))?;
            cx.scope(|scope| (0..20).try_for_each(|_| scope.update(domain, word, Op::Inc)))?;
            cx.flush()?;
            assert_eq!(cx.fetch(domain, word, Op::Inc), Ok(40));
            sim.stall(Duration::from_micros(100));
            sim.kill(1);
            assert_eq!(cx.fetch(domain, word, Op::Inc), Err(LOST));
            assert_eq!(sim.meet(cx, "settled", 1), [LOST]);
            assert_eq!(cx.client().descriptors_in_use(), 0);
            Ok(())
        });
    }
}

#[test]
fn local_mapped_and_message_borne_callers_share_one_word() {
    let mut has_mixed = false;
    for seed in seeds(8) {
        let (plan, seen) = (Plan::new(seed, 5, 1), Rc::new(Cell::new([false; 2])));
        let (plan, paths) =
            (Plan { mapped: Pairs::Some, force_messages: false, ..plan }, seen.clone());
        simulate(plan, move |party, _| {
            let client = party.cx.client();
            atomics::contended_counters_reach_the_exact_total(party)?;
            let mut all = paths.get();
            all[usize::from(client.counter(0, PATHS[0])? == 0)] |= client.rank() != 0;
            paths.set(all);
            Ok(())
        });
        has_mixed |= seen.get() == [true; 2];
    }
    assert!(has_mixed || env::var_os(SEED).is_some(), "no job had peers of both kinds");
}
