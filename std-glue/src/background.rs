//! The thread that makes a shared context's progress.

use std::os::fd::AsFd;
use std::thread;
use std::time::{Duration, Instant};

use standpipe_core::port::Platform;
use standpipe_core::{Context, SharedContext, Triggers};

use crate::progress_waker::ProgressWaker;
use crate::{Job, JobError, Readiness, Result, ThreadBuilder};

/// How long the thread keeps polling after a request. More are likely to follow, sooner than a
/// wake-up would come.
const SPIN_TIME: Duration = Duration::from_micros(50);
/// How long the thread waits before it arms a context that a user has just released. The user is
/// likely to take the context again, and arming costs both sides.
const BACKOFF: Duration = Duration::from_micros(200);

impl Job {
    /// Shares a context for as long as `body` runs, with a thread for its background progress.
    ///
    /// Background progress starts out disabled: see [`SharedContext::enable`]. Context 0 is the one
    /// that serves peers' gets, atomics and firehose moves. The timer's period is
    /// `STANDPIPE_PERIOD`.
    ///
    /// ```
    /// use standpipe::Triggers;
    ///
    /// let job = standpipe::init()?;
    /// let mut cx = job.context(())?;
    /// let total = job.share(&mut cx, |shared| {
    ///     shared.enable(Triggers::ARRIVAL);
    ///     let own: u64 = (1..=100).sum(); // peers are served meanwhile
    ///     shared.lock().world().all_reduce(standpipe::reduce::Sum, own)
    /// })??;
    /// assert_eq!(total, 5050);
    /// cx.finish()?;
    /// # Ok::<(), standpipe::JobError>(())
    /// ```
    pub fn share<'c, 's, S: Send + 'static, R>(
        &'c self,
        context: &'c mut Context<'s, S>,
        body: impl FnOnce(&SharedContext<'c, 's, S>) -> R,
    ) -> Result<R> {
        let (readiness, index) = (self.readiness(context)?, context.endpoint().context);
        let (waker, failed) =
            (&self.progress_wakers[index], || JobError::system("start background progress"));
        let shared = SharedContext::new(context, waker);
        thread::scope(|scope| {
            let _stops = waker.prepare().map_err(failed())?;
            ThreadBuilder::new(format!("progress {index}"))
                .spawn_scoped(scope, || self.serve(&shared, waker, &readiness))
                .map_err(failed())?;
            Ok(body(&shared))
        })
    }

    fn serve<S: 'static>(
        &self,
        shared: &SharedContext<'_, '_, S>,
        waker: &ProgressWaker,
        readiness: &Readiness,
    ) {
        let spin_time = if self.platform.setup().crowded { Duration::ZERO } else { SPIN_TIME };
        let (mut last_tick, mut last_work, mut was_alerted) = (Instant::now(), None, false);
        while waker.begin_turn() {
            let (enabled, now) = (shared.triggers(), Instant::now());
            let mut due = Triggers::ARRIVAL;
            if now - last_tick >= self.period {
                (last_tick, due) = (now, Triggers::BOTH);
            }
            let watches = enabled.contains(Triggers::ARRIVAL);
            if shared.serve(due) && watches {
                last_work = Some(now);
                continue;
            }
            let is_lingering = watches && last_work.is_some_and(|then| now - then < spin_time);
            if is_lingering && self.platform.is_giving_way_cheap() {
                self.platform.give_way();
                continue;
            }
            let tick = enabled
                .contains(Triggers::TIMER)
                .then(|| self.period.saturating_sub(last_tick.elapsed()));
            was_alerted = if !watches {
                // Taking the context's lock undoes any arming.
                drop(shared.try_lock());
                waker.sleep(None, tick)
            } else if was_alerted {
                thread::sleep(tick.unwrap_or(BACKOFF).min(BACKOFF));
                false
            } else {
                match shared.arm_with(|context| readiness.arm_for(context, false)) {
                    Some(false) => false,
                    armed => waker.sleep(armed.map(|_| readiness.as_fd()), tick),
                }
            };
        }
        shared.disable(Triggers::all());
        shared.serve(Triggers::empty());
        drop(shared.try_lock());
    }
}
