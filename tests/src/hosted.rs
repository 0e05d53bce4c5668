//! Runs conformance cases on Linux jobs, whose contexts are threads.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;

use anyhow::{Result, bail};
use standpipe::{Client, Config, Transport};

use crate::conformance::{self, Case};
use crate::mail::{self, Inbox};
use crate::party::{PATIENCE, Party, Path};
use crate::paths::{Carrier, Paths};

/// Small enough for a case to fill.
pub const BACKLOG: usize = 16 << 10;

/// Settings that meet the suite's needs. One context gets the rings that users get.
pub fn config(contexts: usize, paths: impl Into<Paths>) -> Config {
    let (needs, paths) = (conformance::NEEDS, paths.into());
    let config = Config::default()
        .contexts(contexts)
        .descriptors(needs.descriptors)
        .backlog(BACKLOG)
        .posts(needs.posts)
        .allocations(needs.allocations)
        .segment(16 << 20)
        .attach((paths.exposed == Carrier::Attach).then_some(1))
        .transport((paths.segments == Path::Card).then_some(Transport::Link))
        .force_card(paths.segments == Path::Card)
        .force_messages(paths.segments == Path::Messages);
    if contexts == 1 { config } else { config.ring_slots(16).medium(1024) }
}

/// Runs one rank's part of a case, with a thread for each context.
pub fn run_rank(client: &Client<'_>, case: Case, paths: impl Into<Paths>, seed: u64) -> Result<()> {
    mail::register(client)?;
    let (contexts, paths) = (client.limits().contexts, paths.into());
    let run =
        |context| case(Party::new(client.context_at(context, Inbox::new(contexts))?, paths, seed));
    thread::scope(|scope| {
        let threads = Vec::from_iter((0..contexts).map(|at| scope.spawn(move || run(at))));
        threads.into_iter().try_for_each(|thread| thread.join().expect("a context panicked"))
    })
}

/// Fails if `job` hangs. Contexts have no timeout, which would cover up a lost wake-up.
pub fn within_patience(job: impl FnOnce() -> Result<()> + Send + 'static) -> Result<()> {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || sender.send(job()));
    match receiver.recv_timeout(PATIENCE) {
        Ok(result) => result,
        Err(RecvTimeoutError::Timeout) => bail!("the job still runs after {PATIENCE:?}"),
        Err(RecvTimeoutError::Disconnected) => bail!("the job panicked"),
    }
}
