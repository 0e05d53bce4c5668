//! The thread that makes a shared context's progress.

use std::os::fd::AsFd;
use std::thread;
use std::time::{Duration, Instant};

use standpipe_core::{Context, SharedContext, Triggers};

use crate::alarm::Alarm;
use crate::{Job, JobError, Readiness, Result, ThreadBuilder};

/// More requests are likely to follow one, and come sooner than a wake-up would.
const LINGERING: Duration = Duration::from_micros(50);
/// A user that has just had the context is likely to take it again, and arming costs both sides.
const COURTESY: Duration = Duration::from_micros(200);

impl Job {
    /// Shares a context for as long as `body` runs, with a thread for its background progress.
    ///
    /// That starts out disabled: see [`SharedContext::enable`]. Context 0 is the one that serves
    /// peers' gets, atomics and firehose moves. The timer's period is `STANDPIPE_PERIOD`.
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
        let (alarm, failed) =
            (&self.alarms[index], || JobError::system("start background progress"));
        let shared = SharedContext::new(context, alarm);
        thread::scope(|scope| {
            let _stops = alarm.prepare().map_err(failed())?;
            ThreadBuilder::new(format!("progress {index}"))
                .spawn_scoped(scope, || self.serve(&shared, alarm, &readiness))
                .map_err(failed())?;
            Ok(body(&shared))
        })
    }

    fn serve<S: 'static>(
        &self,
        shared: &SharedContext<'_, '_, S>,
        alarm: &Alarm,
        readiness: &Readiness,
    ) {
        let lingering = if self.host.setup().crowded { Duration::ZERO } else { LINGERING };
        let (mut last_tick, mut last_work, mut was_alerted) = (Instant::now(), None, false);
        while alarm.begin_turn() {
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
            if watches && last_work.is_some_and(|then| now - then < lingering) {
                thread::yield_now();
                continue;
            }
            let tick = enabled
                .contains(Triggers::TIMER)
                .then(|| self.period.saturating_sub(last_tick.elapsed()));
            was_alerted = if !watches {
                // That undoes any arming.
                drop(shared.try_lock());
                alarm.sleep(None, tick)
            } else if was_alerted {
                thread::sleep(tick.unwrap_or(COURTESY).min(COURTESY));
                false
            } else {
                match shared.arm_with(|context| readiness.arm_for(context, false)) {
                    Some(false) => false,
                    armed => alarm.sleep(armed.map(|_| readiness.as_fd()), tick),
                }
            };
        }
        shared.disable(Triggers::all());
        shared.serve(Triggers::empty());
        drop(shared.try_lock());
    }
}
