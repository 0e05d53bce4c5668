//! Idle ranks give their cores up.

use std::thread;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use standpipe::{Counter, Job, Result};

use crate::support::*;

const IDLE: Duration = Duration::from_millis(400);

fn processor_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap()
}

/// Has `check` look at the sleeps and processor time of a wait for rank 0, which is late.
fn idle(job: &Job, check: impl Fn(u64, Duration)) -> Result<()> {
    let mut cx = job.context(())?;
    cx.world().barrier()?;
    let (sleeps, time) = (cx.counter(Counter::Sleeps), processor_time());
    if job.rank() == 0 {
        thread::sleep(IDLE);
    }
    cx.world().barrier()?;
    if job.rank() != 0 {
        check(cx.counter(Counter::Sleeps) - sleeps, processor_time() - time);
    }
    Ok(cx.finish()?)
}

#[test]
fn an_idle_rank_sleeps_instead_of_polling() {
    let program = Program::of_ranks(|job| {
        idle(job, |sleeps, time| {
            assert!((1..40).contains(&sleeps), "{sleeps} sleeps");
            assert!(time < IDLE / 4, "{time:?} on the processor");
        })
    });
    program.succeeds_as_any_pair();
    program.launched(crowd()).succeeded();
}

#[test]
fn a_rank_that_is_told_to_stay_awake_does() {
    let program = Program::of_ranks(|job| idle(job, |sleeps, _| assert_eq!(sleeps, 0)));
    for wait in ["spin", "yield"] {
        program.with("STANDPIPE_WAIT", wait).launched(2).succeeded();
    }
}
