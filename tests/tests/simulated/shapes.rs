//! Non-contiguous transfers that are short of descriptors, or are cut short.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use standpipe::port::Capabilities;
use standpipe::{Algorithm, Counter, Error, Handle, Indexed, Remote, Shape, Strided};
use standpipe_tests::conformance::shapes::{Form, general_algorithms, shape};
use standpipe_tests::layouts::Side;
use standpipe_tests::mail::REPLY;
use standpipe_tests::party::{Party, pattern};
use standpipe_tests::plots::{Plots, assert_bytes};
use standpipe_tests::sim::{Plan, Sim, seeds, simulate};

use crate::cards::pair;

const PIECES: usize = 12;
const RUN: usize = 300;
const TOTAL: usize = PIECES * RUN;
const ROWS: [(usize, isize); 2] = [(PIECES, 2 * RUN as isize), (RUN, 1)];
/// Written to a buffer once it is its owner's again. It must stay there, and never travel.
const REUSED: u8 = 0xDD;

/// By messages or by cards, to a segment or to exposed memory.
fn plan(seed: u64, ranks: usize) -> Plan {
    let plan = Plan::new(seed, ranks, 1).unmapped();
    let plan = if seed % 2 == 1 { plan.with_cards_for_segments() } else { plan };
    if seed / 2 % 2 == 1 { plan.with_exposed_plots() } else { plan }
}

#[test]
fn they_need_few_descriptors_or_none() {
    for seed in seeds(16) {
        let mut plan = plan(seed, 2);
        plan.limits.descriptors = [0, 2][seed as usize / 4 % 2];
        simulate(plan, |mut party, _| {
            let plot = Plots::new(&mut party, 2 * TOTAL)?.on(party.next.rank);
            for (round, algorithm) in general_algorithms().enumerate() {
                let rows = Side::Strided(0, ROWS.into());
                let (data, mut found) = (pattern(party.me, round, TOTAL), vec![0; TOTAL]);
                let whole = shape(&rows, &Side::All(TOTAL), algorithm);
                party.cx.scope(|scope| {
                    (0..4).try_for_each(|_| scope.put_shaped(plot, &data, whole))?;
                    scope.put_shaped(plot.slice(RUN..), &data, whole)
                })?;
                for (form, skip) in [(Form::Blocking, 0), (Form::Scope, RUN)] {
                    found.fill(0);
                    form.get(&mut party.cx, plot.slice(skip..), &mut found, whole)?;
                    assert_bytes(&found, &data);
                }
            }
            party.finish()
        });
    }
}

#[test]
fn their_pieces_leave_descriptors_for_other_operations() {
    for seed in seeds(8) {
        let mut plan = plan(seed, 4);
        plan.limits.descriptors = 16;
        simulate(plan, |mut party, _| {
            let plots = Plots::<u8>::new(&mut party, 2 * PIECES)?;
            if party.me.rank == 0 {
                let shape = Shape::new(Strided::new(0, &[(PIECES, 2)]), ..).by(Algorithm::PerPiece);
                for rank in 1..4 {
                    drop(party.cx.start_put_shaped(plots.on(rank), [1; PIECES], shape)?);
                }
                for _ in 0..4 {
                    drop(party.cx.start_get_value(plots.on(1))?);
                }
                party.cx.flush()?;
            }
            party.finish()
        });
    }
}

#[test]
fn long_pieces_go_by_card_and_once_pinned_need_no_poll() {
    const LONG: usize = 64 << 10;
    let mut plan = pair::plan(0, pair::card(1, Capabilities::empty()));
    plan.limits.medium = 4096;
    let budget = plan.budget.as_mut().unwrap();
    (budget.region_bytes, budget.victim.bytes, budget.peers.bytes) = (LONG, 4 * LONG, 4 * LONG);
    simulate(plan, |mut party, sim| {
        let theirs = pair::expose(&mut party, 3 * LONG)?;
        let (contents, mut found) = (pair::contents(3 * LONG), vec![0; 4 * LONG]);
        let expected = [&contents[2 * LONG..], &contents[..LONG]].concat();
        let rows = Indexed { starts: [2 * LONG, 0], len: LONG };
        if party.me.rank != pair::OWNER {
            party.cx.get_shaped(theirs, &mut found, Shape::new(rows, 0..2 * LONG))?;
            assert_bytes(&found[..2 * LONG], &expected);
        }
        party.sync()?;
        if party.me.rank != pair::OWNER {
            sim.stall_until("stalled", 1);
            party.cx.set_timeout(Some(Duration::from_secs(1)));
            let every_other = Strided::new(0, &[(2 * LONG, 2)]);
            party.cx.get_shaped(theirs, &mut found, Shape::new(rows, every_other))?;
            assert!(found.iter().step_by(2).eq(&expected));
            let counters = [Counter::ShapesPerPiece, Counter::ShapesScattered];
            assert_eq!(counters.map(|it| party.cx.counter(it)), [1, 1]);
        }
        sim.cue("stalled");
        sim.stall_until("stalled", 2);
        party.finish()
    });
}

/// A transfer for rank 0 to cut short, whose remote layout owns a share of `starts`.
struct Victim {
    plot: Remote<u8>,
    starts: Arc<[usize]>,
    algorithm: Algorithm,
    is_get: bool,
}

impl Victim {
    fn new(party: &mut Party<'_>, plot: Remote<u8>) -> Self {
        use Algorithm::{Bounced, PerPiece, Pipelined};
        let (algorithm, is_get) =
            ([Bounced, PerPiece, Pipelined][party.rng.usize(..3)], party.rng.bool());
        Self { plot, starts: (0..PIECES).map(|at| 2 * RUN * at).collect(), algorithm, is_get }
    }

    fn shape(&self) -> Shape<'static, Indexed<Arc<[usize]>>, std::ops::RangeFull> {
        Shape::new(Indexed { starts: self.starts.clone(), len: RUN }, ..).by(self.algorithm)
    }

    /// Starts it, and polls for a random while.
    fn start<'s>(&self, party: &mut Party<'s>, sim: &Sim) -> Result<Handle<'s, Vec<u8>>> {
        let handle = match self.is_get {
            true => party.cx.start_get_shaped(self.plot, vec![1; TOTAL], self.shape()),
            false => party.cx.start_put_shaped(self.plot, vec![1; TOTAL], self.shape()),
        }?;
        poll_a_while(party, sim)?;
        assert_eq!(Arc::strong_count(&self.starts), if handle.is_done() { 1 } else { 2 });
        Ok(handle)
    }
}

fn poll_a_while(party: &mut Party<'_>, sim: &Sim) -> Result<()> {
    for _ in 0..party.rng.usize(..12) {
        sim.stall(Duration::from_micros(5));
        party.cx.poll()?;
    }
    Ok(())
}

/// Rank 1 serves for a random while and then stalls, so over the seeds a transfer is caught at each
/// stage. `abandon` gives back the buffer that it has reused, if any.
fn at_each_stage(abandon: fn(&mut Party<'_>, &Sim, &Victim) -> Result<Vec<u8>>) {
    for seed in seeds(80) {
        simulate(plan(seed, 2), move |mut party, sim| {
            let (plots, mut reused) = (Plots::new(&mut party, 2 * TOTAL)?, Vec::new());
            let victim = Victim::new(&mut party, plots.on(1));
            if party.me.rank == 0 {
                reused = abandon(&mut party, sim, &victim)?;
                party.cx.set_timeout(None);
                party.cx.flush()?;
            } else {
                poll_a_while(&mut party, sim)?;
                sim.stall(Duration::from_millis(2));
            }
            party.sync()?;
            assert_eq!(Arc::strong_count(&victim.starts), 1);
            assert_bytes(&reused, &vec![REUSED; reused.len()]);
            assert!(!party.read_own(plots.of(party.next))?.contains(&REUSED));
            let leaked = sim.cues("leaked") * (1 - party.me.rank);
            assert_eq!(party.cx.client().descriptors_in_use(), leaked);
            party.withdraw()?;
            party.cx.finish()?;
            Ok(())
        });
    }
}

#[test]
fn a_dropped_or_forgotten_one_goes_on_and_drops_its_layouts() {
    at_each_stage(|party, sim, victim| {
        let handle = victim.start(party, sim)?;
        if party.rng.bool() {
            mem::forget(handle);
            sim.cue("leaked");
        } else {
            drop(handle);
        }
        party.cx.flush()?;
        let mut found = vec![0; TOTAL];
        party.cx.get_shaped(victim.plot, &mut found, victim.shape())?;
        assert_bytes(&found, &[u8::from(!victim.is_get); TOTAL]);
        Ok(Vec::new())
    });
}

#[test]
fn one_that_times_out_lets_go_of_its_buffer_and_its_layouts() {
    at_each_stage(|party, sim, victim| {
        let (mut buffer, plot) = (vec![1; TOTAL], victim.plot);
        party.cx.set_timeout(Some(Duration::from_micros(party.rng.u64(..100))));
        let outcome = match (party.rng.u32(..3), victim.is_get) {
            (0, true) => party.cx.get_shaped(plot, &mut buffer, victim.shape()),
            (0, false) => party.cx.put_shaped(plot, &buffer, victim.shape()),
            (1, true) => party.cx.scope(|it| it.get_shaped(plot, &mut buffer, victim.shape())),
            (1, false) => party.cx.scope(|it| it.put_shaped(plot, &buffer, victim.shape())),
            _ => {
                let handle = victim.start(party, sim)?;
                party.cx.wait(handle).map(|back| buffer = back).map_err(|failed| {
                    buffer = failed.buffer.expect("it comes back");
                    failed.error
                })
            }
        };
        assert!(matches!(outcome, Ok(()) | Err(Error::TimedOut)), "{outcome:?}");
        assert_eq!(Arc::strong_count(&victim.starts), 1);
        buffer.fill(REUSED);
        Ok(buffer)
    });
}

#[test]
fn a_death_fails_one_once() {
    const LOST: Error = Error::PeerLost { rank: 1 };
    for seed in seeds(80) {
        simulate(plan(seed, 2), |mut party, sim| {
            let plot = Plots::new(&mut party, 2 * TOTAL)?.on(1);
            if party.me.rank == 1 {
                sim.cue("ready");
                party.cx.wait_until(|_| false)?;
            }
            assert_eq!(sim.meet(&mut party.cx, "ready", 2), []);
            let victim = Victim::new(&mut party, plot);
            let handle = victim.start(&mut party, sim)?;
            sim.kill(1);
            let queued = party.cx.put_shaped(plot, &[1; TOTAL], victim.shape().then(REPLY, &[]));
            assert_eq!(queued, Err(LOST));
            if let Err(failed) = party.cx.wait(handle) {
                assert_eq!((failed.error, failed.buffer.map(|it| it.len())), (LOST, Some(TOTAL)));
            }
            assert_eq!(party.news(), LOST);
            assert_eq!(sim.meet(&mut party.cx, "settled", 1), []);
            let nothing = Shape::new(0..0, ..).then(REPLY, &[]);
            assert_eq!(party.cx.put_shaped(plot, &[], nothing), Err(LOST));
            assert_eq!(Arc::strong_count(&victim.starts), 1);
            assert_eq!(party.cx.client().descriptors_in_use(), 0);
            Ok(())
        });
    }
}
