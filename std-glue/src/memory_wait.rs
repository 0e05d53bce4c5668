//! A thread's wait for its rank's memory to change, which needs no context.

use std::hint::spin_loop;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use standpipe_core::Error;
use standpipe_core::internal::registration_table::Watch;
use standpipe_core::internal::{FIRST_NAP_NANOSECONDS, IdleStep, SPINS_WHEN_CROWDED};
use standpipe_core::port::Platform;

use crate::{Job, Sleepers};

/// About as long as a context's wait spins.
const SPIN_TIME: Duration = Duration::from_micros(50);
const SPINS_PER_CLOCK_READ: u32 = 64;
/// A write that is on its way as a sleep is announced has arrived by then, as a rule.
const GRACE: Duration = Duration::from_nanos(700);
const SHORT_NAP: Duration = Duration::from_nanos(FIRST_NAP_NANOSECONDS);
const NAP: Duration = Duration::from_millis(1);
const LONG_NAP: Duration = Duration::from_millis(100);
/// A nap lasts one part in this many of the time that the wait has been idle.
const NAP_SHARE: u32 = 4;

/// The pauses of a thread that waits for its rank's memory to change, and holds no context.
///
/// It spins, yields and sleeps as a context's wait does. Atomics, signals and puts that arrive as
/// messages wake it, and so does [`Sleepers::wake`]. It finds any other write after a nap, which
/// lasts a quarter of the time that it has been idle: from 1 to 100 ms.
///
/// ```
/// use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
///
/// let (job, flag) = (standpipe::init()?, AtomicBool::new(false));
/// std::thread::scope(|threads| {
///     threads.spawn(|| {
///         flag.store(true, SeqCst);
///         job.sleepers(job.rank()).expect("it is on this host").wake(0..1);
///     });
///     let mut wait = job.memory_wait(0..1);
///     while !flag.load(SeqCst) {
///         wait.pause()?;
///     }
///     Ok::<(), standpipe::Error>(())
/// })?;
/// # Ok::<(), standpipe::JobError>(())
/// ```
#[must_use]
pub struct MemoryWait<'j> {
    job: &'j Job,
    places: Range<u64>,
    /// The shortest nap and the longest.
    naps: (Duration, Duration),
    phase: Phase<'j>,
    /// When the wait first read the clock, and when it first did after it last got anything done.
    times: Option<(Instant, Option<Instant>)>,
    idle_time: Duration,
}

enum Phase<'j> {
    Spinning { spins: u32, since: Option<Instant>, was_woken: bool },
    Idle { steps: u32 },
    Announced { wakes: u32, at: Instant, has_napped: bool, _watch: Option<Watch<'j>> },
}

impl Job {
    /// Begins a wait for writes to these [places](Sleepers) of this rank's memory.
    #[inline]
    pub fn memory_wait(&self, places: Range<u64>) -> MemoryWait<'_> {
        MemoryWait {
            job: self,
            places,
            naps: (NAP, LONG_NAP),
            phase: Phase::Spinning { spins: 0, since: None, was_woken: false },
            times: None,
            idle_time: Duration::ZERO,
        }
    }

    /// The threads that are asleep in a [`MemoryWait`] on a rank, if that shares memory with this one.
    #[inline]
    pub fn sleepers(&self, rank: usize) -> Option<&Sleepers> {
        self.platform.sleepers(rank)
    }
}

impl MemoryWait<'_> {
    /// Has the first naps last some tens of microseconds, for a caller that polls a context between
    /// its pauses.
    pub fn start_with_short_naps(&mut self) {
        self.naps.0 = SHORT_NAP;
    }

    /// Keeps every nap under about a millisecond, for a caller that expects writes which wake nobody,
    /// as [a card's](crate::Context::has_card) are.
    pub fn keep_naps_short(&mut self) {
        self.naps = (SHORT_NAP, NAP);
    }

    /// Says that something has got done, so the wait spins again, and its idle time starts anew.
    pub fn note_progress(&mut self) {
        self.phase = Phase::Spinning { spins: 0, since: None, was_woken: false };
        self.idle_time = Duration::ZERO;
        // The timeout has to pass even if the wait never reads the clock again by itself.
        if self.times.is_some() || self.job.timeout().is_some() {
            self.times = Some((self.times.map_or_else(Instant::now, |it| it.0), None));
        }
    }

    /// How long the wait had been idle at its last pause. It is zero for the first few spins.
    #[inline]
    pub fn idle_time(&self) -> Duration {
        self.idle_time
    }

    /// Pauses between two looks at the memory. The call fails once the job's timeout has passed.
    #[inline]
    pub fn pause(&mut self) -> Result<(), Error> {
        let is_crowded = self.job.platform.setup().crowded;
        if let Phase::Spinning { spins, .. } = &mut self.phase {
            *spins += 1;
            let is_plain = !matches!(self.times, Some((_, None)));
            let turn = if is_crowded { SPINS_WHEN_CROWDED } else { SPINS_PER_CLOCK_READ };
            if *spins < turn && is_plain {
                spin_loop();
                return Ok(());
            }
        }
        self.step(is_crowded)
    }

    fn step(&mut self, is_crowded: bool) -> Result<(), Error> {
        let (job, now) = (self.job, Instant::now());
        let (began, idle_since) = self.times.get_or_insert((now, None));
        self.idle_time = now - *idle_since.get_or_insert(now);
        let time_left = job.timeout().map(|timeout| timeout.saturating_sub(now - *began));
        if time_left == Some(Duration::ZERO) {
            return Err(Error::TimedOut);
        }
        let (platform, nap) = (&*job.platform, self.nap().min(time_left.unwrap_or(LONG_NAP)));
        let sleepers = platform.sleepers(job.rank()).expect("a rank shares its own memory");
        match &mut self.phase {
            Phase::Spinning { spins, since, .. } => {
                *spins = 0;
                if is_crowded || now - *since.get_or_insert(now) >= SPIN_TIME {
                    self.phase = Phase::Idle { steps: 0 };
                }
            }
            Phase::Idle { steps } => {
                match IdleStep::after(*steps, platform.setup().wait, is_crowded, platform) {
                    IdleStep::Spin => spin_loop(),
                    IdleStep::GiveWay => {
                        *steps = steps.saturating_add(1);
                        platform.give_way();
                    }
                    IdleStep::Sleep => {
                        let _watch = platform.watchers(job.rank());
                        let _watch = _watch.map(|it| it.watch_without_context());
                        let wakes = sleepers.announce(&self.places);
                        self.phase = Phase::Announced { wakes, at: now, has_napped: false, _watch };
                    }
                }
            }
            Phase::Announced { at, .. } if now - *at < GRACE => spin_loop(),
            Phase::Announced { wakes, has_napped, .. } => {
                sleepers.sleep(*wakes, nap);
                *has_napped = true;
                if sleepers.wakes() != *wakes {
                    self.phase = Phase::Spinning { spins: 0, since: None, was_woken: true };
                }
            }
        }
        Ok(())
    }

    fn nap(&self) -> Duration {
        // Relaxed: the flag only sets the length of a nap.
        let has_silent_writers = self.job.has_silent_writers.load(Relaxed);
        let shortest = if has_silent_writers { SHORT_NAP } else { self.naps.0 };
        (self.idle_time / NAP_SHARE).clamp(shortest, self.naps.1)
    }
}

impl Drop for MemoryWait<'_> {
    /// Two ranks that answer each other by plain stores would otherwise each nap for a millisecond.
    #[inline]
    fn drop(&mut self) {
        let is_silent = match self.phase {
            Phase::Announced { has_napped: true, .. } => true,
            Phase::Spinning { was_woken: true, .. } => false,
            _ => return,
        };
        self.job.has_silent_writers.store(is_silent, Relaxed);
    }
}
