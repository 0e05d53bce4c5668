//! What the thread that keeps the job does until `shmem_finalize`: it looks for failures that no
//! call of the program would notice, and it aborts the job for any thread that has to.

use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use standpipe::{Error, Job};

use crate::call::Call;
use crate::runtime::Runtime;
use crate::{departures, ending, output};

pub const PERIOD: Duration = Duration::from_millis(100);
/// The period once another PE is about to abort the job, which only a poll notices.
const LAST_PERIOD: Duration = Duration::from_millis(2);
/// Beside a progress thread a poll only collects errors, and it wakes that thread twice.
const TURNS_PER_POLL: usize = 10;
/// How long an error waits for the other PEs to flush. It may be that one of them is stopped.
const FLUSH_TIME: Duration = Duration::from_secs(2);

/// Carries the status of an abort. Dropping it stops the watchdog.
static REQUESTS: Mutex<Option<Sender<u8>>> = Mutex::new(None);

fn requests() -> MutexGuard<'static, Option<Sender<u8>>> {
    REQUESTS.lock().unwrap_or_else(PoisonError::into_inner)
}

pub struct Watchdog(Receiver<u8>);

impl Watchdog {
    /// It takes requests from now on.
    pub fn new() -> Self {
        let (sender, receiver) = channel();
        *requests() = Some(sender);
        Self(receiver)
    }

    /// Returns after [`stop`].
    pub fn run(self, runtime: &Runtime, job: &Job) {
        let mut turns = (0..TURNS_PER_POLL).cycle();
        let status = loop {
            let polls = turns.next() == Some(0) || !runtime.is_served;
            let period = if output::announced_status().is_some() { LAST_PERIOD } else { PERIOD };
            match (self.0.recv_timeout(period), ending::status()) {
                (Ok(status), _) => break status,
                (Err(RecvTimeoutError::Disconnected), _) => return,
                // A lone PE keeps nobody waiting.
                (_, Some(status)) if runtime.pes > 1 && ending::are_handlers_overdue() => {
                    let late = ending::HANDLER_TIME;
                    Call::own(c"exit").say(format_args!("its handlers have not ended in {late:?}"));
                    break status;
                }
                (_, None) if report_failure(runtime, job, polls) => {
                    break output::announced_status().unwrap_or(1);
                }
                _ => {}
            }
        };
        // After `shmem_global_exit`, other PEs may be running exit handlers too.
        let longest = if ending::status().is_some() { ending::HANDLER_TIME } else { FLUSH_TIME };
        output::flush_everywhere(runtime, job, status, longest);
        job.abort(status)
    }
}

pub fn stop() {
    *requests() = None;
}

/// Returns `false` if there is no watchdog to do it.
pub fn ask_to_abort(status: u8) -> bool {
    requests().as_ref().is_some_and(|requests| requests.send(status).is_ok())
}

/// Returns `true` if it has reported a lost PE, or a team's collective that cannot end.
fn report_failure(runtime: &Runtime, job: &Job, polls: bool) -> bool {
    // A put to a mapped PE looks at nothing, and a call that has the context may not need that PE.
    let loss = || job.lost_ranks().next().map(|rank| Error::PeerLost { rank });
    let error = polls.then(|| runtime.channels.first().try_poll().err()).flatten();
    if let Some(error) = error.or_else(loss) {
        Call::own(c"background progress").say(error);
        return true;
    }
    // Each member that waits asks the next. If any has departed, so has the next of one that has not.
    for (call, pe) in runtime.teams.stalled_collectives() {
        let theirs = departures::of(job, pe);
        if theirs.is_some_and(|theirs| theirs < runtime.teams.collectives_with_each_pe().with(pe)) {
            call.say(format_args!("PE {pe} has called shmem_finalize instead"));
            return true;
        }
    }
    false
}
