//! The thread that makes a shared context's progress.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};
use standpipe_core::port::Server;
use standpipe_core::{Context, SharedContext, Triggers};

use crate::{Job, JobError, Readiness, Result};

/// More requests are likely to follow one, and come sooner than a wake-up would.
const LINGERING: Duration = Duration::from_micros(50);
/// A user that has just had the context is likely to take it again, and arming costs both sides.
const COURTESY: Duration = Duration::from_micros(200);

/// How others get the attention of a context's thread.
///
/// Each side writes its own flag and then reads the other's, so all of it is sequentially consistent.
#[derive(Default)]
pub(crate) struct Alarm {
    event: OnceLock<OwnedFd>,
    is_alerted: AtomicBool,
    is_asleep: AtomicBool,
    is_stopping: AtomicBool,
}

impl Server for Alarm {
    fn alert(&self) {
        self.is_alerted.store(true, SeqCst);
        if let Some(event) = self.event.get().filter(|_| self.is_asleep.swap(false, SeqCst)) {
            // It fails only if its count is full, which wakes the thread too.
            let _ = rustix::io::write(event, &1_u64.to_ne_bytes());
        }
    }

    fn may_suspend(&self) -> bool {
        false
    }
}

impl Alarm {
    /// Says whether an alert ended the sleep.
    fn sleep(&self, readiness: Option<&Readiness>, most: Option<Duration>) -> bool {
        self.is_asleep.store(true, SeqCst);
        if let Some(event) = self.event.get().filter(|_| !self.is_alerted.load(SeqCst)) {
            let traffic = readiness.map(|readiness| PollFd::new(readiness, PollFlags::IN));
            let mut watched =
                Vec::from_iter([PollFd::new(event, PollFlags::IN)].into_iter().chain(traffic));
            // Every way of returning is a wake-up, after which the thread looks again.
            let _ = poll(&mut watched, most.and_then(|time| time.try_into().ok()).as_ref());
            if !watched[0].revents().is_empty() {
                let _ = rustix::io::read(event, &mut [0; 8]);
            }
        }
        !self.is_asleep.swap(false, SeqCst)
    }
}

struct Stops<'a>(&'a Alarm);

impl Drop for Stops<'_> {
    fn drop(&mut self) {
        self.0.is_stopping.store(true, SeqCst);
        self.0.alert();
    }
}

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
        if alarm.event.get().is_none() {
            let event =
                eventfd(0, EventfdFlags::CLOEXEC).map_err(io::Error::from).map_err(failed())?;
            alarm.event.get_or_init(|| event);
        }
        alarm.is_stopping.store(false, SeqCst);
        let shared = SharedContext::new(context, alarm);
        thread::scope(|scope| {
            let (_stops, builder) =
                (Stops(alarm), thread::Builder::new().name(format!("progress {index}")));
            builder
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
        loop {
            alarm.is_alerted.store(false, SeqCst);
            if alarm.is_stopping.load(SeqCst) {
                break;
            }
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
                    armed => alarm.sleep(armed.map(|_| readiness), tick),
                }
            };
        }
        shared.disable(Triggers::all());
        shared.serve(Triggers::empty());
        drop(shared.try_lock());
    }
}
