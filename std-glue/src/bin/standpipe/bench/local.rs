//! Times the cases that need no job, on threads of this process.

use std::panic::resume_unwind;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

const WARM_UP: Duration = Duration::from_millis(10);
const MEASURE: Duration = Duration::from_millis(50);
/// Enough of the shortest operations to hide a look at the clock.
pub const BATCH: usize = 1 << 14;

/// Runs `work` on a core each, as far as there are cores, and gives the mean of the threads' times.
pub fn on_threads(threads: usize, work: impl Fn(usize) -> Result<f64> + Sync) -> Result<f64> {
    let run = |thread| keep_to_core(thread).and_then(|()| work(thread));
    thread::scope(|scope| {
        let running = Vec::from_iter((0..threads).map(|thread| scope.spawn(move || run(thread))));
        let times = running.into_iter().map(|it| it.join().unwrap_or_else(|it| resume_unwind(it)));
        Ok(times.sum::<Result<f64>>()? / threads as f64)
    })
}

/// Binds this thread to one of the cores that it may use.
pub fn keep_to_core(index: usize) -> Result<()> {
    let (allowed, mut chosen) = (sched_getaffinity(None)?, CpuSet::new());
    let cores = Vec::from_iter((0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)));
    chosen.set(cores[index % cores.len()]);
    Ok(sched_setaffinity(None, &chosen)?)
}

/// Nanoseconds for each of the [`BATCH`] operations that `batch` does.
///
/// The measurement runs for a set time, so threads that start together contend throughout, however
/// unevenly they fare. The warm-up covers the gap between their starts.
pub fn time(mut batch: impl FnMut() -> Result<()>) -> Result<f64> {
    time_for(WARM_UP, BATCH, &mut batch)?;
    time_for(MEASURE, BATCH, &mut batch)
}

/// Repeats a batch of `operations` for at least `duration`, and gives the nanoseconds for each.
#[inline(never)]
pub fn time_for(
    duration: Duration,
    operations: usize,
    mut batch: impl FnMut() -> Result<()>,
) -> Result<f64> {
    let (start, mut done) = (Instant::now(), 0);
    loop {
        batch()?;
        done += operations;
        let elapsed = start.elapsed();
        if elapsed >= duration {
            return Ok(elapsed.as_nanos() as f64 / done as f64);
        }
    }
}
