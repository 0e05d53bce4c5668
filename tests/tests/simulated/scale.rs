//! Jobs with many more ranks than resources.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;
use std::{env, iter};

use anyhow::Result;
use standpipe::{Error, Limit, TeamId};
use standpipe_tests::mail::{ECHO, Note};
use standpipe_tests::party::{Cx, pattern};
use standpipe_tests::plots::{Plots, assert_holds};
use standpipe_tests::sim::{Pairs, Plan, Sim, seeds, simulate};
use standpipe_tests::teamwork::{Collective, Kind};

/// The setting for the ranks in the largest job whose steps are counted.
const MOST_RANKS: &str = "SIM_RANKS";
/// Ranks poll together, once in each step. A frame takes half of one, so it is seen in the next.
const STEP: Duration = Duration::from_secs(1);

const STEP_COUNTS: usize = 1 + Kind::ALL.len();

/// The steps that each rank took for one collective.
type Tally = RefCell<Vec<u32>>;

/// Polls in step with the other ranks until all are done.
fn keep_step(cx: &mut Cx<'_>, sim: &Sim, tally: &Tally, is_done: impl Fn() -> bool) -> Result<()> {
    let (mut step, mut has_reported) = (0, false);
    while tally.borrow().len() < cx.ranks() || tally.borrow().last() == Some(&step) {
        while cx.poll()? != 0 {}
        if !has_reported && is_done() {
            tally.borrow_mut().push(step);
            has_reported = true;
        }
        sim.stall(STEP * (sim.now().div_duration_f64(STEP) as u32 + 1) - sim.now());
        step += 1;
    }
    Ok(())
}

/// The steps of a barrier, and then of each kind of collective on one byte, or blocks of one.
fn count_steps(ranks: usize, hosts: usize) -> [u32; STEP_COUNTS] {
    let mut plan = Plan { rings: Pairs::None, latency: STEP / 2, hosts, ..Plan::new(1, ranks, 1) };
    let limits = &mut plan.limits;
    (limits.segment, limits.teams, limits.scratch) = (0, 1, 40 * ranks);
    // The data of one step fits a frame.
    (limits.medium, limits.ring_slots) = ((4 * ranks).next_power_of_two().max(256), 4);
    let tallies = Rc::new(<[Tally; STEP_COUNTS]>::default());
    let shared = tallies.clone();
    simulate(plan.unmapped(), move |mut party, sim| {
        let cx = &mut party.cx;
        let barrier = cx.world().start_barrier()?;
        keep_step(cx, sim, &shared[0], || barrier.is_done())?;
        cx.wait(barrier)?;
        for (kind, tally) in Kind::ALL.into_iter().zip(&shared[1..]) {
            let collective =
                Collective { root: ranks - 1, ..Collective::new(TeamId::WORLD, kind, 1) };
            let handle = collective.start::<u8>(cx)?;
            keep_step(cx, sim, tally, || handle.is_done())?;
            collective.retire(cx, handle)?;
        }
        Ok(())
    });
    tallies.each_ref().map(|tally| tally.take().pop().expect("every rank reports"))
}

#[test]
fn each_collective_takes_steps_that_grow_as_the_logarithm_of_the_ranks() {
    let most = env::var(MOST_RANKS).map_or(256, |text| text.parse().expect("a number of ranks"));
    let sizes = iter::successors(Some(4), |ranks| Some(4 * ranks)).take_while(|&it| it < most);
    println!("ranks hosts  steps of a barrier, then of {:?}", Kind::ALL);
    for ranks in sizes.chain([48, most]) {
        for hosts in [1, usize::div_ceil(ranks, 16)].into_iter().skip(usize::from(ranks <= 16)) {
            let (steps, log) = (count_steps(ranks, hosts), ranks.next_power_of_two().ilog2());
            println!("{ranks:5} {hosts:5}  {steps:?}");
            // A host's tree is walked up and down, and so are the ranks past a power of two.
            let round = log + if hosts == 1 { 1 } else { 5 };
            // Blocks follow the round, and are asked for before they are sent. So do uneven counts.
            let bounds = Kind::ALL.map(|kind| match kind {
                Kind::Broadcast | Kind::Reduce | Kind::AllReduce => round,
                Kind::ReduceScatter => 5 * round,
                _ if kind.is_uneven() => 6 * round,
                _ => 3 * round,
            });
            for (steps, most) in iter::zip(steps, iter::once(round).chain(bounds)) {
                assert!((log - 1..=most).contains(&steps), "{steps} steps, and {most} at most");
            }
        }
    }
}

#[test]
fn a_barrier_takes_steps_that_grow_as_the_logarithm_of_the_ranks() {
    // So slow a link that the time taken counts the frames on the longest path.
    let latency = Duration::from_millis(20);
    for seed in seeds(1) {
        for ranks in [2_usize, 4, 8, 16, 32, 48, 64] {
            let mut plan =
                Plan { rings: Pairs::None, latency, hosts: 1, ..Plan::new(seed, ranks, 1) };
            plan.limits.segment = 0;
            simulate(plan, move |mut party, sim| {
                party.cx.world().barrier()?;
                let steps = sim.now().div_duration_f64(latency) as u32;
                let folding = if ranks.is_power_of_two() { 0 } else { 2 };
                assert!(
                    (1..=ranks.ilog2() + folding).contains(&steps),
                    "{steps} for {ranks} ranks"
                );
                party.finish()
            });
        }
    }
}

#[test]
fn four_descriptors_serve_sixteen_peers_all_to_all() {
    const LEN: usize = 700;
    for seed in seeds(12) {
        let mut plan = Plan::new(seed, 17, 1).unmapped();
        plan.limits.descriptors = 4;
        simulate(plan, |mut party, _| {
            let (plots, everyone) = (Plots::new(&mut party, LEN)?, party.everyone());
            let data = pattern(party.me, 0, LEN);
            party.cx.scope(|scope| {
                everyone.iter().try_for_each(|&peer| {
                    scope.put(plots.on(peer.rank), &data)?;
                    scope.send(peer, ECHO, b"all")
                })
            })?;
            let gets =
                everyone[1..].iter().map(|peer| party.cx.start_get_value(plots.on(peer.rank)));
            let (handles, refusals): (Vec<_>, Vec<_>) = gets.partition(Result::is_ok);
            let full = Error::Exhausted { limit: Limit::Descriptors, capacity: 4 };
            assert_eq!(Vec::from_iter(refusals.into_iter().map(Result::err)), [Some(full); 12]);
            for handle in handles {
                assert_eq!(party.cx.wait(handle?)?, data[0]);
            }
            party.expect(everyone.iter().map(|&peer| Note::reply(peer, &[], b"all")))?;
            for peer in everyone {
                assert_holds(&mut party, plots.of(peer), &pattern(peer, 0, LEN))?;
            }
            party.finish()
        });
    }
}
