//! What OpenSHMEM adds to the runtime's waits: its reports, and the end of waits that are hopeless.

use std::collections::BTreeSet;
use std::ffi::CStr;
use std::io::{self, Write};
use std::pin::Pin;
use std::sync::{Arc, LazyLock, Mutex};
use std::task::{self, Poll, Wake, Waker};
use std::time::Duration;

use standpipe::{Error, Handle};

use crate::bytes::Bytes;
use crate::call::Call;
use crate::runtime::Runtime;
use crate::{departures, started, watchdog};

/// A wait that has been idle for this long leaves polling to the progress thread.
const POLLING_TIME: Duration = Duration::from_millis(1);

/// What can end a wait.
#[derive(Clone, Copy)]
pub enum Awaited {
    /// One of the runtime's collectives, which needs polls. The watchdog looks for departures.
    Collective,
    /// This PE's write to these bytes.
    Pe(usize, Bytes),
    /// Such a write by any other PE, or by another thread of this one.
    Anyone(Bytes),
}

impl Runtime {
    /// Waits without a context.
    #[inline]
    pub fn wait<R>(
        &self,
        call: &Call,
        awaited: Awaited,
        mut outcome: impl FnMut() -> Option<R>,
    ) -> R {
        if let Some(outcome) = outcome() {
            return outcome;
        }
        let (places, polls) = match awaited {
            Awaited::Collective => (0..0, true),
            Awaited::Pe(_, words) | Awaited::Anyone(words) => {
                (self.memory.places(words.start(), words.len()), self.has_far)
            }
        };
        let (mut wait, mut next_check) = (self.job.memory_wait(places), watchdog::PERIOD);
        if self.has_card {
            wait.keep_naps_short();
        } else if polls {
            wait.start_with_short_naps();
        }
        loop {
            let idle_time = wait.idle_time();
            if polls && idle_time < POLLING_TIME && self.poll(call) {
                wait.note_progress();
            }
            if let Some(outcome) = outcome() {
                return outcome;
            }
            let mut checked = wait.pause().map_err(|_| self.explain_timeout());
            if !idle_time.is_zero() && checked.is_ok() {
                checked = self.check_idle(call, awaited, idle_time, &mut next_check);
            }
            if let Err(cause) = checked {
                // A PE may have ended the wait just before it departed.
                return outcome().unwrap_or_else(|| call.fail(cause));
            }
        }
    }

    /// Starts a collective and waits for it, and leaves the context to other threads meanwhile.
    /// `start` gives `None` while it finds no descriptor.
    #[inline(never)]
    pub fn complete<B>(&self, call: &Call, start: impl FnMut() -> Option<Handle<'static, B>>) {
        static WAKER: LazyLock<Waker> = LazyLock::new(|| Arc::new(OwnSleepers).into());
        let mut handle = self.wait(call, Awaited::Collective, start);
        let outcome = || match Pin::new(&mut handle).poll(&mut task::Context::from_waker(&WAKER)) {
            Poll::Ready(result) => Some(result.map(drop).map_err(Error::from)),
            Poll::Pending => None,
        };
        call.must(self.wait(call, Awaited::Collective, outcome));
    }

    #[cold]
    fn explain_timeout(&self) -> String {
        let waited = self.job.timeout().unwrap_or_default().as_millis();
        format!("the wait passed the timeout of {waited} ms (STANDPIPE_TIMEOUT)")
    }

    /// An error says why the wait has to fail.
    fn check_idle(
        &self,
        call: &Call,
        awaited: Awaited,
        idle_time: Duration,
        next_check: &mut Duration,
    ) -> Result<(), String> {
        if let Some(patience) = self.job.patience().filter(|&it| idle_time >= it) {
            self.report(call, patience);
        }
        if idle_time < *next_check {
            *next_check = watchdog::PERIOD.min(*next_check - idle_time) + idle_time;
            return Ok(());
        }
        *next_check = idle_time + watchdog::PERIOD;
        let is_alone = || self.library_threads.as_ref().is_none_or(|it| it.are_the_only_others());
        match awaited {
            Awaited::Pe(pe, _) if departures::of(self.job, pe).is_some() => {
                Err(format!("PE {pe} has called shmem_finalize instead"))
            }
            Awaited::Anyone(_) if departures::have_all_others_departed(self.job) && is_alone() => {
                Err("no PE is left to end the wait: all others have called shmem_finalize".into())
            }
            _ => Ok(()),
        }
    }

    /// Reports the first long wait in each routine.
    #[cold]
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

struct OwnSleepers;

impl Wake for OwnSleepers {
    fn wake(self: Arc<Self>) {
        let Some(job) = started::STARTED.get().and_then(|it| it.job.upgrade()) else { return };
        job.sleepers(job.rank()).inspect(|it| it.wake_all());
    }
}
