//! No wake-up is lost. A waker aims, round after round, at the moment when a sleeper falls asleep.
//!
//! The two keep in step through plain puts, which ring no bell, and the sleeper has no timeout. So
//! nothing but the event under test can wake it.

use std::thread;
use std::time::{Duration, Instant};

use standpipe::{Context, Counter, Error, Job, Message, Remote, Result, Signal, Work};

use crate::support::*;

const ROUNDS: u64 = 5000;
/// On a busy host each round waits for the scheduler, so fewer have to do.
const TIME_FOR_ROUNDS: Duration = Duration::from_secs(2);
const LEAST_ROUNDS_ASLEEP: u64 = 5;
const LOST_AFTER: Duration = Duration::from_secs(20);

const TICK: Message<()> = Message::new(0);

/// The state counts ticks.
type Cx<'s> = Context<'s, u64>;

/// Words in the segment of rank 0, which is the sleeper.
#[derive(Clone, Copy)]
struct Board {
    /// The round that the sleeper is about to wait in.
    round: Remote<u64>,
    sleeps: Remote<u64>,
    /// Zero, until the waker has chosen the last round.
    last_round: Remote<u64>,
    signal: Remote<u64>,
}

fn open(job: &Job) -> Result<(Cx<'_>, Board)> {
    job.on(TICK, |ticks: &mut u64, _, ()| *ticks += 1)?;
    let mut cx = job.context(0)?;
    let words = cx.alloc(4)?.on(0);
    let [round, sleeps, last_round, signal] = [0, 1, 2, 3].map(|index| words.at(index));
    Ok((cx, Board { round, sleeps, last_round, signal }))
}

type Step = fn(&mut Cx<'_>, Board, u64) -> Result<(), Error>;

fn sleep_repeatedly(cx: &mut Cx<'_>, board: Board, wait: Step) -> Result<()> {
    for round in 1.. {
        if cx.rank() == 0 {
            cx.put_value(board.sleeps, cx.counter(Counter::Sleeps))?;
            cx.fence();
            cx.put_value(board.round, round)?;
        }
        if (1..round).contains(&cx.get_value(board.last_round)?) {
            break;
        }
        wait(cx, board, round)?;
    }
    Ok(())
}

fn wake_repeatedly(cx: &mut Cx<'_>, board: Board, wake: Step) -> Result<()> {
    let (start, mut delay, mut seed) = (Instant::now(), Duration::from_micros(100), 1_u64);
    let (mut sleeps, mut rounds_asleep) = (0, 0);
    for round in 1.. {
        let asked = Instant::now();
        while cx.get_value(board.round)? < round {
            assert!(asked.elapsed() < LOST_AFTER, "the wake-up before round {round} was lost");
            thread::yield_now();
        }
        if cx.get_value(board.last_round)? != 0 {
            break;
        }
        // Earlier after a round in which it slept, and later after one in which it did not.
        let before = std::mem::replace(&mut sleeps, cx.get_value(board.sleeps)?);
        rounds_asleep += u64::from(sleeps > before);
        delay =
            delay.mul_f64(if sleeps > before { 0.9 } else { 1.1 }).max(Duration::from_nanos(99));
        let is_enough = round >= ROUNDS || start.elapsed() > TIME_FOR_ROUNDS;
        if is_enough && rounds_asleep >= LEAST_ROUNDS_ASLEEP {
            cx.put_value(board.last_round, round)?;
        }
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        let due = Instant::now() + delay.mul_f64(0.75 + (seed >> 54) as f64 / 2048.0);
        while Instant::now() < due {
            thread::yield_now();
        }
        wake(cx, board, round)?;
    }
    Ok(())
}

/// Rank 1 wakes rank 0. Any further ranks run `rest`.
fn assert_wakes(wait: Step, wake: Step, rest: Option<Step>) {
    let program = Program::of_ranks(|job| {
        let (mut cx, board) = open(job)?;
        match (job.rank(), rest) {
            (0, _) => sleep_repeatedly(&mut cx, board, wait)?,
            (1, _) => wake_repeatedly(&mut cx, board, wake)?,
            (_, Some(rest)) => sleep_repeatedly(&mut cx, board, rest)?,
            (_, None) => {}
        }
        Ok(cx.finish().map(drop)?)
    });
    // Senders rely on `membarrier` in the first job, and fence in the second.
    for ranks in [2, crowd()] {
        program.with("STANDPIPE_RING_SLOTS", 8).launched(ranks).succeeded();
    }
}

fn await_tick(cx: &mut Cx<'_>, _: Board, round: u64) -> Result<(), Error> {
    cx.wait_until(|ticks| *ticks >= round)
}

#[test]
fn by_a_message() {
    assert_wakes(await_tick, |cx, _, _| cx.send(0, TICK, &()), None);
}

#[test]
fn by_credit() {
    let refill: Step = |cx, _, _| {
        cx.send(1, TICK, &())?;
        while cx.try_send(1, TICK, &()).is_ok() {}
        Ok(())
    };
    assert_wakes(refill, |cx, _, _| cx.poll().map(drop), None);
}

#[test]
fn by_a_signal() {
    assert_wakes(
        |cx, board, round| cx.wait_signal(board.signal, |word| word >= round).map(drop),
        |cx, board, _| cx.put_signal(board.signal, &[], Signal::add(board.signal, 1)),
        None,
    );
}

#[test]
fn by_a_barrier() {
    let barrier: Step = |cx, _, _| cx.world().barrier();
    assert_wakes(barrier, barrier, Some(barrier));
}

#[test]
fn by_posted_work() {
    let post: Step = |cx, _, _| {
        cx.client().post(0, |ticks: &mut u64, _| {
            *ticks += 1;
            Work::Done
        })
    };
    let program = Program::of_ranks(|job| {
        let (mut cx, board) = open(job)?;
        if job.rank() != 0 {
            return Ok(cx.finish().map(drop)?);
        }
        thread::scope(|threads| {
            threads.spawn(|| {
                let mut cx = job.context(0).unwrap();
                wake_repeatedly(&mut cx, board, post).unwrap();
                cx.finish().unwrap();
            });
            sleep_repeatedly(&mut cx, board, await_tick)?;
            Ok(cx.finish().map(drop)?)
        })
    });
    for ranks in [1, crowd()] {
        program.with("STANDPIPE_CONTEXTS", 2).threaded(ranks).succeeded();
    }
}
