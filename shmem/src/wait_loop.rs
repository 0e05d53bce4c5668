//! The loop of every wait that the library runs itself, with its timeout and its report.

use std::collections::BTreeSet;
use std::ffi::CStr;
use std::io::{self, Write};
use std::sync::Mutex;
use std::time::{Duration, Instant};
use std::{hint, thread};

use crate::call::Call;
use crate::runtime::Runtime;
use crate::{departures, started, watchdog};

/// The steps of a wait that spin, and then those that yield. Later ones nap.
const SPINS: u64 = 200;
const YIELDS: u64 = 4000;
const LONGEST_NAP_MICROSECONDS: u64 = 500;

/// What can end a wait.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Awaited {
    /// One of the runtime's collectives, which needs polls. The watchdog looks for departures.
    Collective,
    /// The mapped barrier, which notices for itself that a PE is elsewhere.
    Barrier,
    Pe(usize),
    /// Any other PE, or another thread of this one.
    Anyone,
}

/// The clock starts when a wait stops spinning.
struct Clock {
    start: Instant,
    /// `None` once the wait has been reported.
    idle_since: Option<Instant>,
    next_departure_check: Instant,
}

impl Runtime {
    /// Waits without the context. Plain stores wake nobody, so it looks again and again.
    #[inline]
    pub fn wait<R>(
        &self,
        call: &Call,
        awaited: Awaited,
        mut outcome: impl FnMut() -> Option<R>,
    ) -> R {
        let (mut looks, mut idle_steps, mut clock) = (0, 0, None);
        loop {
            if let Some(outcome) = outcome() {
                return outcome;
            }
            // A poll also tells of a peer's death.
            let polls = awaited == Awaited::Collective || self.has_far || idle_steps >= YIELDS;
            let is_busy = polls && self.poll(call);
            (looks, idle_steps) = (looks + 1, if is_busy { 0 } else { idle_steps + 1 });
            if looks >= SPINS
                && let Err(cause) = self.check_clock(call, awaited, is_busy, &mut clock)
            {
                // A PE may have ended the wait just before it departed.
                return outcome().unwrap_or_else(|| call.fail(cause));
            }
            match idle_steps {
                ..SPINS => hint::spin_loop(),
                SPINS..YIELDS => thread::yield_now(),
                _ => thread::sleep(Duration::from_micros(
                    LONGEST_NAP_MICROSECONDS.min(idle_steps - YIELDS),
                )),
            }
        }
    }

    /// An error says why the wait has to fail.
    #[cold]
    fn check_clock(
        &self,
        call: &Call,
        awaited: Awaited,
        is_busy: bool,
        clock: &mut Option<Clock>,
    ) -> Result<(), String> {
        let now = Instant::now();
        let next_departure_check = now + watchdog::PERIOD;
        let clock =
            clock.get_or_insert(Clock { start: now, idle_since: Some(now), next_departure_check });
        if let Some(timeout) = self.timeout.filter(|&it| now - clock.start >= it) {
            let waited = timeout.as_millis();
            return Err(format!("the wait passed the timeout of {waited} ms (STANDPIPE_TIMEOUT)"));
        }
        match (&mut clock.idle_since, self.patience) {
            (Some(since), _) if is_busy => *since = now,
            (Some(since), Some(patience)) if now - *since >= patience => {
                clock.idle_since = None;
                self.report(call, patience);
            }
            _ => {}
        }
        if now < clock.next_departure_check {
            return Ok(());
        }
        clock.next_departure_check = next_departure_check;
        self.check_departures(awaited)
    }

    fn check_departures(&self, awaited: Awaited) -> Result<(), String> {
        let Some(job) = started::job() else { return Ok(()) };
        let is_alone = || self.library_threads.as_ref().is_none_or(|it| it.are_the_only_others());
        match awaited {
            Awaited::Pe(pe) if departures::of(&job, pe).is_some() => {
                Err(format!("PE {pe} has called shmem_finalize instead"))
            }
            Awaited::Anyone if departures::have_all_others_departed(&job) && is_alone() => {
                Err("no PE is left to end the wait: all others have called shmem_finalize".into())
            }
            _ => Ok(()),
        }
    }

    /// Reports the first long wait in each routine.
    fn report(&self, call: &Call, waited: Duration) {
        static REPORTED: Mutex<BTreeSet<&CStr>> = Mutex::new(BTreeSet::new());
        if REPORTED.lock().is_ok_and(|mut names| names.insert(call.name())) {
            let (me, waited, name) = (self.me, waited.as_millis(), call.name().to_string_lossy());
            let line = format!("standpipe: rank {me} has waited {waited} ms for {name}\n");
            // One write, so that the lines of several ranks stay apart.
            let _ = io::stderr().write_all(line.as_bytes());
        }
    }
}
