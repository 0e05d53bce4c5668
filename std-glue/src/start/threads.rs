//! Ranks that are threads of this process, on the same rings as processes use.

use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::thread;

use crate::shm::{Control, LinuxPlatform, PANIC_STATUS, RankKind};
use crate::{Config, Job, JobError, Result, ThreadBuilder};

impl Config {
    /// Runs `rank` on `ranks` threads, as one job, and gives their results in order of rank.
    ///
    /// If some fail, the error is that of the rank that failed first. A panic or an `abort` ends the
    /// job, not the process: the other ranks' calls fail, and this returns an error.
    pub fn threads<R: Send>(
        &self,
        ranks: usize,
        rank: impl Fn(&Job) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        self.note_start();
        let control = Arc::new(Control::create(ranks)?);
        let run = |number: usize| {
            let body = || {
                rank(&self.enter(LinuxPlatform::join(
                    control.clone(),
                    number,
                    self,
                    RankKind::Thread,
                )?)?)
            };
            let result = panic::catch_unwind(AssertUnwindSafe(body));
            control.rank_ended(number);
            result.unwrap_or_else(|payload| Err(explain(number, &*payload, &control)))
        };
        let mut results: Vec<Result<R>> = thread::scope(|scope| {
            let start = |number| {
                let builder = ThreadBuilder::new(format!("rank {number}"));
                let started = builder.spawn_scoped(scope, move || run(number));
                started.inspect_err(|_| control.rank_ended(number))
            };
            let threads: Vec<_> = (0..ranks).map(start).collect();
            let join = |thread: std::io::Result<thread::ScopedJoinHandle<'_, _>>| {
                let ended = thread.map_err(JobError::system("start a thread"))?.join();
                ended.unwrap_or_else(|payload| panic::resume_unwind(payload))
            };
            threads.into_iter().map(join).collect()
        });
        match (control.aborted(), control.first_lost()) {
            (Some((rank, status)), _) => Err(match results.swap_remove(rank) {
                Err(panicked @ JobError::Panicked { .. }) if status == PANIC_STATUS => panicked,
                _ => JobError::Aborted { rank, status },
            }),
            (None, Some(first)) if results[first].is_err() => {
                results.swap_remove(first).map(|_| vec![])
            }
            _ => results.into_iter().collect(),
        }
    }
}

fn explain(rank: usize, payload: &(dyn std::any::Any + Send), control: &Control) -> JobError {
    let text = payload.downcast_ref::<String>().map(String::as_str);
    match (text.or_else(|| payload.downcast_ref().copied()), control.aborted()) {
        // `abort` unwinds without a message.
        (None, Some((rank, status))) => JobError::Aborted { rank, status },
        (message, _) => JobError::Panicked { rank, message: message.unwrap_or_default().into() },
    }
}
