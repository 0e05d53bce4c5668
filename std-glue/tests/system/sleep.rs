//! Idle ranks give their cores up.

use std::thread;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use standpipe::{Counter, Work};

use crate::support::*;

const IDLE: Duration = Duration::from_millis(400);

fn processor_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap()
}

#[test]
fn an_idle_rank_sleeps_instead_of_polling() {
    let program = Program::of_ranks(|job| {
        let mut cx = job.context(false)?;
        let sleeps = || job.counter(0, Counter::Sleeps).unwrap();
        let before = processor_time();
        thread::scope(|threads| {
            threads.spawn(|| {
                eventually("the rank falls asleep", || sleeps() > 0);
                thread::sleep(IDLE);
                let end_the_wait = job.post(0, |is_over: &mut bool, _| {
                    *is_over = true;
                    Work::Done
                });
                end_the_wait.unwrap();
            });
            cx.wait_until(|is_over| *is_over)
        })?;
        let time = processor_time() - before;
        assert!(sleeps() < 40 && time < IDLE / 4, "{} sleeps, {time:?} awake", sleeps());
        Ok(cx.finish().map(drop)?)
    });
    program.succeeds_as_any_pair();
    program.launched(crowd()).succeeded();
}

#[test]
fn a_rank_that_is_told_to_stay_awake_does() {
    let program = Program::of_ranks(|job| {
        let mut cx = job.context(())?;
        if job.rank() == 0 {
            thread::sleep(IDLE);
        }
        cx.world().barrier()?;
        assert_eq!(cx.counter(Counter::Sleeps), 0);
        Ok(cx.finish()?)
    });
    for wait in ["spin", "yield"] {
        program.with("STANDPIPE_WAIT", wait).launched(2).succeeded();
    }
}
