//! Which PEs have called `shmem_finalize`, and so will end no wait.
//!
//! A PE tells only those that have asked, and only one that has waited for long asks.

use std::collections::BTreeMap;
use std::mem;
use std::sync::{Mutex, MutexGuard, PoisonError};

use standpipe::{Error, Job, Outbox, Work};

use crate::call::Call;
use crate::messages::{DEPARTED, SUBSCRIBE};
use crate::rosters::Collectives;
use crate::runtime::Runtime;

static STATE: Mutex<State> =
    Mutex::new(State { own: None, subscribers: Vec::new(), peers: BTreeMap::new() });

struct State {
    /// What `DEPARTED` carries to each PE, once this one has departed.
    own: Option<Collectives>,
    subscribers: Vec<usize>,
    /// The PEs that have been asked, and the answers that have come.
    peers: BTreeMap<usize, Option<u64>>,
}

fn state() -> MutexGuard<'static, State> {
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn register_handlers(job: &Job) -> Result<(), Error> {
    job.on(SUBSCRIBE, |(): &mut (), token, ()| {
        let (pe, state) = (token.source().rank, &mut *state());
        match &state.own {
            // It fails only if the asker has died.
            Some(collectives) => _ = token.reply(DEPARTED, &collectives.with(pe)),
            None => state.subscribers.push(pe),
        }
    })?;
    job.on(DEPARTED, |(): &mut (), token, &collectives| {
        state().peers.insert(token.source().rank, Some(collectives));
    })?;
    Ok(())
}

/// It follows a quiet, so a PE that hears of it sees all of this one's puts.
pub fn announce(call: &Call, runtime: &Runtime) {
    let collectives = runtime.teams.collectives_with_each_pe();
    let subscribers = {
        let mut state = state();
        state.own = Some(collectives.clone());
        mem::take(&mut state.subscribers)
    };
    for pe in subscribers {
        runtime.channels.first().with(call, |cx| cx.send(pe, DEPARTED, &collectives.with(pe)));
    }
}

/// What a PE's `DEPARTED` carried, if it has come. The first call asks for it.
pub fn of(job: &Job, pe: usize) -> Option<u64> {
    let mut state = state();
    if let Some(&answer) = state.peers.get(&pe) {
        return answer;
    }
    // Posted, because the thread that waits may have the context.
    let subscribe =
        move |(): &mut (), outbox: &mut Outbox<'_>| match outbox.send(pe, SUBSCRIBE, &()) {
            Err(Error::Exhausted { .. }) => Work::Again,
            _ => Work::Done,
        };
    if job.post(0, subscribe).is_ok() {
        state.peers.insert(pe, None);
    }
    None
}

/// It asks one PE at first, and twice as many whenever all of those have departed.
pub fn have_all_others_departed(job: &Job) -> bool {
    let (me, pes) = (job.rank(), job.ranks());
    let mut others = (1..pes).map(|distance| (me + distance) % pes);
    let Some(departed) = others.position(|pe| of(job, pe).is_none()) else { return true };
    others.take(departed).for_each(|pe| _ = of(job, pe));
    false
}
