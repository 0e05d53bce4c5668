//! A long wait says what it is waiting for.

use std::sync::Mutex;
use std::time::Duration;
use std::{mem, thread};

use standpipe::reduce::Sum;
use standpipe::{Job, Message, Result};

use crate::support::*;

const PATIENCE: Duration = Duration::from_millis(30);
const TICK: Message<()> = Message::new(0);
const WAITER: usize = 1;
const SILENT: usize = 2;
const WAITS: [&str; 4] = ["a collective", "a collective", "a one-sided operation", "room to send"];

struct Log(Mutex<Vec<String>>);

static LOG: Log = Log(Mutex::new(Vec::new()));

impl Log {
    fn is_empty(&self) -> bool {
        self.0.lock().unwrap().is_empty()
    }

    fn take(&self) -> Vec<String> {
        mem::take(&mut self.0.lock().unwrap())
    }
}

impl log::Log for Log {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        self.0.lock().unwrap().push(record.args().to_string());
    }

    fn flush(&self) {}
}

fn wait_on_a_silent_rank(job: &Job) -> Result<()> {
    log::set_logger(&LOG).unwrap();
    log::set_max_level(log::LevelFilter::Warn);
    job.on(TICK, |(): &mut (), _, ()| {})?;
    let (mut cx, is_waiter) = (job.context(())?, job.rank() == WAITER);
    let word = cx.alloc::<u64>(1)?.on(SILENT);
    // Its ranks are not the job's, which are the ones to log.
    let Some(pair) = cx.world().split((job.rank() != 0).then_some(0), 0)? else {
        return Ok(cx.finish()?);
    };
    for (step, what) in WAITS.into_iter().enumerate() {
        let [silent, logged] = ["silent", "logged"].map(|name| format!("{name} {step}"));
        let mut act = || match step {
            0 => cx.team(pair)?.barrier(),
            1 => cx.team(pair)?.all_reduce_slice(Sum, &mut vec![1_u64; 10_000]),
            _ if !is_waiter => Ok(()),
            2 => cx.get_value(word).map(drop),
            _ => (0..).take_while(|_| LOG.is_empty()).try_for_each(|_| cx.send(SILENT, TICK, &())),
        };
        if is_waiter {
            marks().wait_for(&silent);
            LOG.take();
            thread::scope(|threads| {
                threads.spawn(|| {
                    eventually("it logs", || !LOG.is_empty());
                    thread::sleep(3 * PATIENCE);
                    marks().set(&logged);
                });
                act()
            })?;
            let line = format!("rank 1, context 0, has waited 30 ms for {what}, on rank 2");
            assert_eq!(LOG.take(), [line]);
        } else {
            marks().set(&silent);
            marks().wait_for(&logged);
            act()?;
        }
        cx.team(pair)?.barrier()?;
    }
    Ok(cx.finish()?)
}

#[test]
fn a_long_wait_logs_once_what_it_waits_for_and_on_which_rank() {
    let program = Program::of_ranks(wait_on_a_silent_rank)
        .with("STANDPIPE_PATIENCE", PATIENCE.as_secs_f64())
        .with("STANDPIPE_TRANSFERS", "messages");
    for wait in ["sleep", "spin"] {
        program.with("STANDPIPE_WAIT", wait).with_marks(|it| it.launched(3)).succeeded();
    }
}

/// Each gap is long enough for a sleep, and far shorter than the patience, as all of them are not.
fn wait_for_a_slow_sender(job: &Job) -> Result<()> {
    log::set_logger(&LOG).unwrap();
    log::set_max_level(log::LevelFilter::Warn);
    job.on(TICK, |ticks: &mut u32, _, ()| *ticks += 1)?;
    let mut cx = job.context(0_u32)?;
    cx.world().barrier()?;
    if job.rank() == WAITER {
        cx.wait_until(|ticks| *ticks == 300)?;
        assert_eq!(LOG.take(), [""; 0]);
    } else {
        for _ in 0..300 {
            thread::sleep(Duration::from_millis(10));
            cx.send(WAITER, TICK, &())?;
        }
    }
    Ok(cx.finish().map(drop)?)
}

#[test]
fn a_wait_that_keeps_getting_things_done_logs_nothing() {
    Program::of_ranks(wait_for_a_slow_sender).with("STANDPIPE_PATIENCE", 2).launched(2).succeeded();
}
