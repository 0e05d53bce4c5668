//! Collectives in jobs of every shape: what they give, and which way their frames go.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use anyhow::Context;
use fastrand::Rng;
use standpipe::TeamId;
use standpipe::reduce::Sum;
use standpipe_tests::sim::{Pairs, Plan, seeds, simulate};
use standpipe_tests::teamwork::{Collective, Kind, Matrix, members, thresholds};

const WORLD: TeamId = TeamId::WORLD;

#[test]
fn collectives_match_a_loop_for_every_count_of_ranks_and_hosts() {
    let shapes = Vec::from_iter((1..=20).flat_map(|ranks| (1..=ranks).map(move |it| (ranks, it))));
    for seed in seeds(shapes.len() as u64) {
        let (ranks, hosts) = shapes[seed as usize % shapes.len()];
        simulate(Plan { hosts, ..Plan::new(seed, ranks, 1) }, move |mut party, _| {
            let (colour, key) = (party.rng.u32(0..4) / 3, party.rng.i32(-9..9));
            let part = party.cx.world().split(Some(colour), key)?.context("it has a colour")?;
            let [round_data, work] = thresholds(party.cx.client().limits(), ranks);
            let mut agreed = Rng::with_seed(seed);
            for kind in Kind::ALL {
                let team = if agreed.bool() { WORLD } else { part };
                let size = party.cx.team(team)?.ranks();
                let most = match kind.has_blocks() {
                    true => [2, kind.most_in_round(round_data, size) + 2, 600][agreed.usize(..3)],
                    false => [2 * round_data, 3 * work][agreed.usize(..2)],
                };
                let (root, bytes) =
                    (agreed.u32(..) as usize % size, agreed.u32(..) as usize % most);
                let collective = Collective { team, kind, root, len: bytes, salt: seed };
                let (cx, is_blocking) = (&mut party.cx, party.rng.bool());
                match agreed.bool() {
                    true => collective.run::<u8>(cx, is_blocking),
                    false => Collective { len: bytes.div_ceil(24), ..collective }
                        .run::<Matrix>(cx, is_blocking),
                }?;
            }
            party.finish()
        });
    }
}

#[test]
fn collectives_match_a_loop_with_room_for_many_in_a_round() {
    for seed in seeds(72) {
        // Pairs have steps of their own.
        let mut plan = Plan::new(seed, if seed < 36 { 1 + seed as usize % 9 } else { 2 }, 1);
        (plan.limits.medium, plan.limits.scratch) = (2 << 10, 64 << 10);
        plan.is_window = plan.ranks == 2 && seed % 3 == 0;
        plan.hosts = plan.hosts.max(2 * usize::from(plan.is_window));
        simulate(plan, move |mut party, _| {
            let team = party.cx.world().split(Some(0), party.rng.i32(..))?.context("a colour")?;
            for (kind, len) in Kind::ALL.into_iter().flat_map(|it| [1, 9, 90].map(|len| (it, len)))
            {
                let root = seed as usize / 9 % plan.ranks;
                let collective = Collective { team, kind, root, len, salt: seed };
                collective.run::<Matrix>(&mut party.cx, party.rng.bool())?;
            }
            party.finish()
        });
    }
}

#[test]
fn every_length_to_past_a_work_area_matches_a_loop() {
    for seed in seeds(Kind::ALL.len() as u64) {
        let mut plan = Plan { rings: Pairs::All, ..Plan::new(seed, 5, 1) };
        (plan.limits.scratch, plan.limits.medium) = (0, 256);
        simulate(plan, move |mut party, _| {
            for len in 0..300 {
                let collective =
                    Collective::new(WORLD, Kind::ALL[seed as usize % Kind::ALL.len()], len);
                Collective { root: len % 5, ..collective }
                    .run::<u8>(&mut party.cx, len % 2 == 0)?;
            }
            party.finish()
        });
    }
}

#[test]
fn a_sum_has_the_same_bits_whatever_the_timing_the_limits_and_the_root() {
    let first_sums = Rc::new(RefCell::new(HashMap::new()));
    // By how many ranks they sum.
    let first_prefixes = Rc::new(RefCell::new(HashMap::new()));
    for seed in seeds(48) {
        let (ranks, hosts) = [(7, 1), (11, 3), (6, 5)][seed as usize % 3];
        let (mut plan, first_sums) =
            (Plan { hosts, ..Plan::new(seed, ranks, 1) }, first_sums.clone());
        // For some, a scan travels in its round.
        if seed % 4 == 0 {
            (plan.limits.medium, plan.limits.scratch) = (2 << 10, 128 << 10);
        }
        let first_prefixes = first_prefixes.clone();
        simulate(plan, move |mut party, _| {
            let mut rng = Rng::with_seed(party.me.rank as u64);
            let own = [(); 24].map(|()| (rng.f64() - 0.5) * 10_f64.powi(rng.i32(-3..3)));
            let (mut everywhere, mut at_root, root) = (own, own, seed as usize % ranks);
            party.cx.world().all_reduce_slice(Sum, &mut everywhere)?;
            party.cx.world().reduce(root, Sum, &mut at_root)?;
            assert_eq!(at_root, if party.me.rank == root { everywhere } else { own });
            let (mut scattered, mut before, mut through) = ([0.0; 2], own, own);
            party.cx.world().reduce_scatter(Sum, &own[..2 * ranks], &mut scattered)?;
            assert_eq!(scattered, everywhere[2 * party.me.rank..][..2]);
            party.cx.world().exclusive_scan(Sum, &own, &mut before)?;
            party.cx.world().scan(Sum, &own, &mut through)?;
            let (mut prefixes, rank) = (first_prefixes.borrow_mut(), party.me.rank);
            assert_eq!(*prefixes.entry(rank + 1).or_insert(through), through);
            assert_eq!(*prefixes.entry(rank).or_insert(before), before);
            drop(prefixes);
            let placement = Vec::from_iter((0..ranks).map(|rank| plan.first_on_host(rank)));
            assert_eq!(*first_sums.borrow_mut().entry(placement).or_insert(everywhere), everywhere);
            party.finish()
        });
    }
}

#[test]
fn one_member_speaks_for_each_host() {
    for seed in seeds(24) {
        let (ranks, hosts) = (7 + seed as usize % 11, 2 + seed as usize / 2 % 4);
        let plan = Plan { rings: Pairs::None, hosts, ..Plan::new(seed, ranks, 1) };
        simulate(plan, move |mut party, sim| {
            let (cx, key) = (&mut party.cx, party.rng.i32(..));
            let shuffled = cx.world().split(Some(0), key)?.context("it has a colour")?;
            let team = if seed % 3 == 0 { WORLD } else { shuffled };
            assert_eq!(sim.meet(cx, "formed", ranks), []);
            sim.take_link_receivers();
            // The data of the other kinds goes straight between members.
            use Kind::*;
            for kind in [Broadcast, Reduce, AllReduce, ReduceScatter, AllGather, AllGatherInto] {
                for len in [1, 300] {
                    let root = seed as usize % ranks;
                    Collective { root, ..Collective::new(team, kind, len) }.run::<u8>(cx, true)?;
                }
            }
            let (all, host) = (members(cx, team)?, |rank| plan.first_on_host(rank));
            let speaks = |rank| all.iter().find(|&&it| host(it) == host(rank)) == Some(&rank);
            let receivers = sim.take_link_receivers();
            let far =
                BTreeSet::from_iter(receivers.iter().filter(|&&it| host(it) != host(cx.rank())));
            assert_eq!(!far.is_empty(), speaks(cx.rank()), "{far:?}");
            assert!(far.iter().all(|&&rank| speaks(rank)), "{far:?}");
            party.finish()
        });
    }
}

#[test]
fn each_rank_knows_where_every_rank_runs() {
    for seed in seeds(40) {
        let plan = Plan::new(seed, 1 + seed as usize / 2, 1);
        simulate(plan, move |party, _| {
            let (client, host) = (party.cx.client(), |rank| plan.first_on_host(rank));
            let firsts = Vec::from_iter((0..plan.ranks).filter(|&rank| host(rank) == rank));
            assert_eq!(client.hosts(), firsts.len());
            for rank in 0..plan.ranks {
                let mates = Vec::from_iter((0..plan.ranks).filter(|&it| host(it) == host(rank)));
                let at = client.locate(rank)?;
                assert_eq!((firsts[at.host], mates[at.place]), (host(rank), rank));
                assert_eq!(at.ranks, mates.len());
                assert_eq!(client.is_on_host(rank)?, mates.contains(&client.rank()));
            }
            party.finish()
        });
    }
}

#[test]
fn a_team_is_made_anew_4200_times_while_its_members_free_it_alone() {
    for seed in seeds(1) {
        simulate(Plan { rings: Pairs::All, ..Plan::new(seed, 3, 1) }, |mut party, _| {
            for round in 0..4200 {
                let colour = (round % 4 != party.me.rank).then_some(0);
                let Some(team) = party.cx.world().split(colour, party.rng.i32(..))? else {
                    continue;
                };
                let collective = Collective::new(team, Kind::AllReduce, 8);
                Collective { salt: round as u64, ..collective }.run::<u8>(&mut party.cx, true)?;
                party.cx.team(team)?.free()?;
            }
            party.finish()
        });
    }
}
