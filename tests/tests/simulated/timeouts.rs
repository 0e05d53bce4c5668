//! What a timeout leaves behind, and which waits it ends.

use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use anyhow::Result;
use standpipe::{Error, Handle, Remote, Shape, Strided};
use standpipe_tests::mail::{LONG, NOTE};
use standpipe_tests::party::{Cx, Party};
use standpipe_tests::plots::{Plots, assert_holds};
use standpipe_tests::sim::{Pairs, Plan, Sim, seeds, simulate};

const LEN: usize = 200;
const TIMEOUT: Duration = Duration::from_micros(300);
const STALL: Duration = Duration::from_millis(5);

/// Plans in which a short put needs its target or a card, and a long one may take another path.
fn plans() -> impl Iterator<Item = Plan> {
    seeds(90).into_iter().map(|seed| {
        let plan = Plan { force_messages: false, ..Plan::new(seed, 3, 1) }.with_exposed_plots();
        match seed % 3 {
            // These seeds copy as if attached.
            0 => Plan { seed: seed | 2, neighbours: Pairs::All, ..plan },
            1 => plan.unmapped(),
            _ => plan.with_cards(),
        }
    })
}

/// Rank 0's put of ones to rank 1 times out, and then `later` has twos put over it.
fn put_over_a_late_put(later: fn(&mut Party<'_>, &Sim, Remote<u8>) -> Result<()>) {
    for plan in plans() {
        simulate(plan, move |mut party, sim| {
            let plots = Plots::<u8>::new(&mut party, LEN)?;
            let plot = party.share(plots.on(1))?[0];
            if party.me.rank == 0 {
                // A card then has its pins, and takes the next put at once.
                party.cx.put(plot, &[0; LEN])?;
            }
            party.sync()?;
            match party.me.rank {
                0 => {
                    sim.stall_until("stalled", 1);
                    party.cx.set_timeout(Some(TIMEOUT));
                    assert_eq!(party.cx.put(plot, &[1; 8]), Err(Error::TimedOut));
                    party.cx.set_timeout(None);
                    later(&mut party, sim, plot)?;
                }
                1 => {
                    sim.stall_cards(true);
                    sim.cue("stalled");
                    sim.stall(STALL);
                    sim.stall_cards(false);
                }
                _ => {
                    sim.stall_until("stalled", 1);
                    later(&mut party, sim, plot)?;
                }
            }
            party.collect()?;
            if party.me.rank == 1 {
                assert_holds(&mut party, plot, &[2; LEN])?;
            }
            Ok(party.cx.finish().map(drop)?)
        });
    }
}

#[test]
fn a_put_that_timed_out_never_lands_on_a_later_one_of_its_context() {
    put_over_a_late_put(|party, _, plot| {
        let (cx, data) = (&mut party.cx, [2; LEN]);
        let halves = Strided::new(0, &[(2, 1), (LEN / 2, 2)]);
        Ok(match (cx.rank(), party.rng.u32(..4)) {
            (0, 0) => cx.put(plot, &data),
            (0, 1) => cx.scope(|scope| scope.put(plot, &data)),
            (0, 2) => cx.put_shaped(plot, &data, Shape::new(halves, ..)),
            (0, _) => cx.send_long(1, LONG, plot, &data),
            _ => Ok(()),
        }?)
    });
}

#[test]
fn nor_on_another_ranks_that_follows_a_flush() {
    put_over_a_late_put(|party, _, plot| {
        let cx = &mut party.cx;
        if cx.rank() != 0 {
            cx.wait_until(|inbox| !inbox.notes.is_empty())?;
            return Ok(cx.put(plot, &[2; LEN])?);
        }
        if party.rng.bool() {
            cx.flush()?;
        } else {
            let flush = cx.start_flush(1)?;
            cx.wait(flush).map_err(Error::from)?;
        }
        Ok(cx.send(2, NOTE, &[])?)
    });
}

/// Awaits a handle as an executor would, and says how long that took.
fn block_on<B>(
    cx: &mut Cx<'_>,
    sim: &Sim,
    mut handle: Handle<'_, B>,
) -> (Result<B, Error>, Duration) {
    let (start, mut task) = (sim.now(), Context::from_waker(Waker::noop()));
    loop {
        if let Poll::Ready(outcome) = Pin::new(&mut handle).poll(&mut task) {
            return (outcome.map_err(Error::from), sim.now() - start);
        }
        cx.poll().unwrap();
        sim.stall(Duration::from_micros(5));
    }
}

#[test]
fn the_timeout_of_a_handle_runs_from_when_it_is_first_awaited() {
    for seed in seeds(20) {
        simulate(Plan::new(seed, 2, 1).unmapped(), |mut party, sim| {
            let plot = Plots::<u8>::new(&mut party, LEN)?.on(1);
            party.sync()?;
            let cx = &mut party.cx;
            if cx.rank() == 0 {
                sim.stall_until("stalled", 1);
                cx.set_timeout(Some(TIMEOUT));
                let (get, barrier) =
                    (cx.start_get(plot, vec![0; LEN])?, cx.world().start_barrier()?);
                let (outcome, waited) = block_on(cx, sim, get);
                assert!(
                    outcome == Err(Error::TimedOut) && (TIMEOUT..2 * TIMEOUT).contains(&waited)
                );
                assert!(!barrier.is_done(), "nobody has waited for it");
                let (outcome, waited) = block_on(cx, sim, barrier);
                assert!(
                    outcome == Err(Error::TimedOut) && (TIMEOUT..2 * TIMEOUT).contains(&waited)
                );
                cx.set_timeout(None);
            } else {
                sim.cue("stalled");
                sim.stall(STALL);
                cx.world().barrier()?;
            }
            Ok(party.cx.finish().map(drop)?)
        });
    }
}
