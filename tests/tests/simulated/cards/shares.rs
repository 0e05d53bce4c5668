//! A share of an owner's budget goes to a peer when it first asks, in a job of any size.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::env;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use standpipe::firehose::{Amount, Budget, Key};
use standpipe::port::Capabilities;
use standpipe::{Counter, Op, Ops, Remote};
use standpipe_tests::party::Party;
use standpipe_tests::placed::Placed;
use standpipe_tests::sim::{Pairs, Plan, Sim, seeds, simulate};

use super::pair::{card, round_trip};

/// The setting for the ranks whose hit rate is counted: a power of two, from 64.
const RANKS: &str = "SIM_RANKS";
const PAGE: usize = 256;
const REGION: usize = PAGE;

/// A job whose ranks have that many shares, each of that many regions.
fn plan(seed: u64, ranks: usize, sharers: usize, share: usize) -> Plan {
    let mut card = card(1, Capabilities::SEGMENTS | Capabilities::ATOMICS);
    (card.bounce, card.depth) = (64, 32);
    let mut budget = Budget::local(0, 0);
    (budget.page, budget.region_bytes, budget.key_bytes) = (PAGE, REGION, size_of::<Key>());
    budget.peers = Amount { bytes: sharers * share * REGION, regions: sharers * share };
    budget.prepinned = Amount { bytes: card.prepinned_bytes(PAGE), regions: 1 };
    (budget.sharers, budget.loopback) = (sharers, true);
    let mut plan = Plan::new(seed, ranks, 1).with_cards().unmapped();
    (plan.budget, plan.card) = (Some(budget), Some(card));
    (plan.limits.segment, plan.limits.teams, plan.limits.scratch) = (0, 1, 0);
    plan.limits.descriptors = 32;
    plan
}

/// Each rank's exposed memory. It stands in for an exchange that is not what is measured.
#[derive(Clone, Default)]
struct Directory(Rc<RefCell<HashMap<usize, Remote<u8>>>>);

impl Directory {
    /// Exposes `len` bytes for as long as `work` runs on any rank.
    fn serve(
        &self,
        mut party: Party<'_>,
        len: usize,
        work: impl FnOnce(&mut Party<'_>) -> Result<()>,
    ) -> Result<()> {
        let memory = party.cx.client().expose(Placed::new(&vec![0; len], REGION, 0));
        let exposed = memory.map_err(|failed| failed.error)?;
        self.0.borrow_mut().insert(party.me.rank, exposed.remote());
        party.cx.world().barrier()?;
        work(&mut party)?;
        party.cx.world().barrier()?;
        party.cx.withdraw(exposed).map_err(|failed| failed.error)?;
        party.cx.finish()?;
        Ok(())
    }

    fn of(&self, rank: usize) -> Remote<u8> {
        self.0.borrow()[&rank]
    }
}

/// The 26 ranks around one, on a torus of three dimensions.
fn neighbours(rank: usize, ranks: usize) -> Vec<usize> {
    let side = 1 << (ranks.ilog2() / 3);
    let sides = [side, side, ranks / side / side];
    let at = [rank % side, rank / side % side, rank / side / side];
    let moved = |step: usize| {
        let steps = [step % 3, step / 3 % 3, step / 9];
        let [x, y, z] = [0, 1, 2].map(|it| (at[it] + sides[it] + steps[it] - 1) % sides[it]);
        (z * side + y) * side + x
    };
    (0..27).map(moved).filter(|&other| other != rank).collect()
}

/// The hits and the moves of all ranks' puts to their neighbours: in the first pass over each
/// neighbour's `regions`, and in as many puts again to regions at random.
fn count_hits(ranks: usize, regions: usize) -> [[u64; 2]; 2] {
    // As under UCX by default.
    let plan = Plan { rings: Pairs::None, ..plan(1, ranks, 32, 6) };
    let (directory, totals) = (Directory::default(), Rc::new(Cell::new([[0; 2]; 2])));
    let shared = totals.clone();
    simulate(plan, move |party, _| {
        directory.serve(party, 26 * regions * REGION, |party| {
            let (around, mut before) = (neighbours(party.me.rank, ranks), [0; 2]);
            for pass in 0..2 {
                for step in 0..regions {
                    let Party { cx, rng, .. } = party;
                    cx.scope(|scope| {
                        around.iter().enumerate().try_for_each(|(side, &rank)| {
                            let region = if pass == 0 { step } else { rng.usize(..regions) };
                            let word = directory.of(rank).at((side * regions + region) * REGION);
                            scope.put_value(word, 1)
                        })
                    })?;
                }
                let now = [Counter::RemoteHits, Counter::MovesSent].map(|it| party.cx.counter(it));
                let mut sums = shared.get();
                (0..2).for_each(|at| sums[pass][at] += now[at] - before[at]);
                shared.set(sums);
                before = now;
            }
            assert_eq!(party.cx.counter(Counter::CardRerouted), 0);
            Ok(())
        })
    });
    totals.get()
}

#[test]
fn each_of_26_neighbours_gets_a_whole_share_at_any_job_size() {
    let ranks = env::var(RANKS).map_or(64, |text| text.parse().expect("a number of ranks"));
    println!("ranks  regions in use at each neighbour  first moves  later puts  their hit rate");
    for (regions, least) in [(6, 1.0), (8, 0.7)] {
        let [[_, first], [hits, moves]] = count_hits(ranks, regions);
        let (puts, rate) = ((ranks * 26 * regions) as u64, hits as f64 / (hits + moves) as f64);
        println!("{ranks:5}  {regions:32}  {first:11}  {puts:10}  {:13.1}%", 100.0 * rate);
        assert!(first == puts && hits + moves == puts && rate >= least);
    }
}

/// The strict pinner fails the run if the budget is passed.
#[test]
fn a_rank_that_all_peers_ask_serves_each_within_its_budget() {
    const RANKS: usize = 12;
    const ROUNDS: usize = 6;
    for seed in seeds(12) {
        let directory = Directory::default();
        simulate(plan(seed, RANKS, 2, 2), move |party, _| {
            directory.serve(party, (1 + RANKS) * REGION, |party| {
                let domain = party.cx.world().domain::<u64>(Ops::ADD)?;
                let (word, own) = (directory.of(0).cast::<u64>(), (1 + party.me.rank) * REGION);
                for round in 0..ROUNDS {
                    round_trip(&mut party.cx, directory.of(0).slice(own..own + 50), round)?;
                    party.cx.fetch(domain, word.at(0), Op::Inc)?;
                }
                party.cx.world().barrier()?;
                assert!(domain.is_by_card());
                assert_eq!(party.cx.get_value(word.at(0)), Ok((RANKS * ROUNDS) as u64));
                Ok(())
            })
        });
    }
}

/// Puts to each of these ranks in turn, and says whether that comes to a long run of hits.
fn comes_to_hit(party: &mut Party<'_>, sim: &Sim, targets: &[Remote<u8>]) -> Result<bool> {
    for _ in 0..20 {
        let before = party.cx.counter(Counter::RemoteHits);
        for target in targets.repeat(20) {
            party.cx.put_value(target, 1)?;
            sim.stall(Duration::from_micros(20));
        }
        if party.cx.counter(Counter::RemoteHits) - before == 20 * targets.len() as u64 {
            return Ok(true);
        }
    }
    Ok(false)
}

#[test]
fn shares_and_shelves_pass_to_the_pairs_that_talk_now() {
    const RANKS: usize = 9;
    for seed in seeds(6) {
        let directory = Directory::default();
        simulate(plan(seed, RANKS, 2, 2), move |party, sim| {
            directory.serve(party, REGION, |party| {
                for pair in [[1, 2], [3, 4], [5, 6], [7, 8], [1, 2]] {
                    if pair.contains(&party.me.rank) {
                        assert!(comes_to_hit(party, sim, &[directory.of(0)])?);
                    } else if party.me.rank == 0 {
                        assert!(comes_to_hit(party, sim, &pair.map(|it| directory.of(it)))?);
                    }
                    party.cx.world().barrier()?;
                }
                Ok(())
            })
        });
    }
}
