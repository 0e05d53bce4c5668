//! A context's progress thread, which moves its packets while it does not poll. It runs no handler.
//!
//! While there is traffic, the thread wakes at each tick, and steps in if the context has not polled
//! since the last one. It does not watch the worker then, as each packet would wake it. Without
//! traffic it parks on the worker's descriptor.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::activity::Activity;
use super::connections::{Connections, Parking};
use super::fork_guard;
use super::worker::{lock, try_lock};
use crate::ThreadBuilder;
use crate::shm::ForkGeneration;

/// The thread's period while there is traffic. A frame waits for two ticks at most.
pub const TICK: Duration = Duration::from_millis(2);
/// A context that polls does not look after its keepalive, so the thread steps in this often anyway.
const LONGEST_ABSENCE: Duration = Duration::from_secs(1);
/// A worker that is still busy after this many rounds waits for the next tick.
const ROUNDS: usize = 64;

/// Dropping this handle ends the thread.
pub struct ProgressThread {
    thread: Option<JoinHandle<()>>,
    connections: Arc<Mutex<Connections>>,
    activity: Arc<Activity>,
    fork_generation: ForkGeneration,
}

impl ProgressThread {
    pub fn start(context: usize, connections: Arc<Mutex<Connections>>) -> io::Result<Self> {
        fork_guard::install();
        let activity = lock(&connections).activity.clone();
        let shared = (connections.clone(), activity.clone());
        let builder = ThreadBuilder::new(format!("ucx progress {context}")).block_signals();
        let thread = Some(builder.spawn(move || run(&shared.0, &shared.1))?);
        Ok(Self { thread, connections, activity, fork_generation: ForkGeneration::current() })
    }
}

impl Drop for ProgressThread {
    fn drop(&mut self) {
        let Some(thread) = self.thread.take() else { return };
        if self.fork_generation.is_inherited() {
            // A forked child has only the handle, which must be neither joined nor detached.
            return std::mem::forget(thread);
        }
        lock(&self.connections).is_closing = true;
        self.activity.wake_thread();
        // The panic hook has reported any panic.
        let _ = thread.join();
    }
}

enum Next {
    Tick,
    Park(Parking),
    Exit,
}

fn run(connections: &Mutex<Connections>, activity: &Activity) {
    let (mut polls, mut last_visit, mut is_urgent) = (activity.polls(), Instant::now(), true);
    loop {
        if !is_urgent {
            thread::sleep(TICK);
        }
        let has_polled = std::mem::replace(&mut polls, activity.polls()) != polls;
        let is_attended = activity.take_traffic() && has_polled;
        if is_attended && last_visit.elapsed() < LONGEST_ABSENCE {
            is_urgent = false;
            continue;
        }
        is_urgent = match step_in(connections, &mut last_visit) {
            Next::Tick => false,
            Next::Park(parking) => {
                let is_woken_by_context = park(activity, &parking);
                // Unless the context is sure to be away, it has a tick to do the work itself.
                let is_away = !is_woken_by_context && !parking.is_context_asleep;
                // A descriptor can stay readable with nothing to do, as `Pace` knows too.
                let was_futile = is_urgent && !parking.has_had_traffic;
                activity.take_traffic();
                std::mem::replace(&mut polls, activity.polls()) == polls && is_away && !was_futile
            }
            Next::Exit => return,
        };
    }
}

fn step_in(connections: &Mutex<Connections>, last_visit: &mut Instant) -> Next {
    for _ in 0..ROUNDS {
        let Some(_inside) = fork_guard::enter() else { return Next::Exit };
        // A context that holds the lock is at work itself, and waiting would slow it.
        let Some(mut connections) = try_lock(connections) else { break };
        if connections.is_closing {
            return Next::Exit;
        }
        *last_visit = Instant::now();
        if let Some(parking) = connections.progress_in_background() {
            return Next::Park(parking);
        }
    }
    Next::Tick
}

/// Sleeps on the parking's descriptors. Returns `true` if the context ended the sleep.
#[allow(unsafe_code)]
fn park(activity: &Activity, parking: &Parking) -> bool {
    // SAFETY: each descriptor is open for as long as its worker lives, which the thread's
    // connections keep.
    let workers =
        parking.descriptors.iter().flatten().map(|&it| unsafe { BorrowedFd::borrow_raw(it) });
    let sources = [activity.as_fd()].into_iter().chain(workers);
    let mut watched = Vec::from_iter(sources.map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN)));
    let timeout = parking.timeout.and_then(|time| Timespec::try_from(time).ok());
    // Every way of returning is a wake-up, after which the thread looks again.
    let _ = poll(&mut watched, timeout.as_ref());
    let is_woken_by_context = !watched[0].revents().is_empty();
    if is_woken_by_context {
        activity.clear_wakeup();
    }
    if watched[1..].iter().any(|it| !it.revents().is_empty()) {
        activity.note_news();
    }
    is_woken_by_context
}
