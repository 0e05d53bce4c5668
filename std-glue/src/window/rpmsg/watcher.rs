//! A thread that watches an endpoint's device, and opens the next one after a restart.
//!
//! The device cannot be the channel's descriptor. Where `virtio_rpmsg_bus` reports room to write, a
//! poll joins a wait queue that is freed when the processor stops, and corrupts the kernel's memory
//! if it leaves that queue too late. On such a kernel the thread never polls: it naps and reads.

use std::io::{self, ErrorKind, Read};
use std::mem;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};

use super::SETTLING;
use super::endpoint::Endpoint;
use super::target::Target;
use crate::shm::ForkGeneration;
use crate::window::channel::MOST_PACKET_BYTES;
use crate::{JobError, ThreadBuilder, reports};

/// Between two looks for a device that has gone.
const RETRY: Duration = Duration::from_millis(100);
/// A nap is this part of the time since the last packet, within the next two.
const QUIET_PER_NAP: u32 = 8;
const SHORTEST_NAP: Duration = Duration::from_micros(200);
const LONGEST_NAP: Duration = Duration::from_millis(10);

pub struct Watcher {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
    generation: ForkGeneration,
}

struct Shared {
    state: Mutex<State>,
    /// The channel's descriptor. It is readable while the state `is_ready`.
    ready: Event,
    /// Has the thread look at the state again.
    changed: Event,
}

struct State {
    /// `None` from the call that reports a loss until the next device is open.
    endpoint: Option<Arc<Endpoint>>,
    /// The thread has seen the device readable, and no `receive` has found it empty since.
    is_ready: bool,
    is_closing: bool,
    /// Whether the kernel is one that never reports room to write. The first packet sent shows it.
    may_poll: Option<bool>,
    /// What the thread has read after a nap. The state `is_ready` meanwhile.
    early: Option<io::Result<Vec<u8>>>,
    last_packet: Instant,
}

impl Watcher {
    pub fn start(target: Target, endpoint: Endpoint) -> io::Result<Self> {
        let state = State {
            endpoint: Some(endpoint.into()),
            is_ready: false,
            is_closing: false,
            may_poll: None,
            early: None,
            last_packet: Instant::now(),
        };
        let (ready, changed) = (Event::new()?, Event::new()?);
        let shared = Arc::new(Shared { state: state.into(), ready, changed });
        let (theirs, builder) = (shared.clone(), ThreadBuilder::new("rpmsg").block_signals());
        let thread = Some(builder.spawn(move || theirs.watch(&target))?);
        Ok(Self { shared, thread, generation: ForkGeneration::current() })
    }

    pub fn send(&self, packet: &[u8]) -> io::Result<()> {
        let (shared, mut state) = (&self.shared, self.state()?);
        let known = state.may_poll;
        let may_poll = shared.call(&mut state, |endpoint| {
            let may_poll = known.unwrap_or_else(|| !endpoint.reports_room());
            endpoint.send(packet).map(|()| may_poll)
        })?;
        state.may_poll = Some(may_poll);
        // An answer may follow, so a long nap has to end.
        let quiet = mem::replace(&mut state.last_packet, Instant::now()).elapsed();
        if !may_poll && quiet > SHORTEST_NAP * QUIET_PER_NAP {
            shared.changed.set();
        }
        Ok(())
    }

    pub fn receive(&self, into: &mut [u8]) -> io::Result<usize> {
        let (shared, mut state) = (&self.shared, self.state()?);
        let early = state.early.take();
        let outcome = shared.call(&mut state, |endpoint| match early {
            Some(packet) => packet?.as_slice().read(into),
            None => endpoint.receive(into),
        });
        if outcome.is_ok() {
            state.last_packet = Instant::now();
        } else if mem::take(&mut state.is_ready) {
            shared.ready.clear();
            shared.changed.set();
        }
        outcome
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.shared.ready.0.as_fd()
    }

    /// A forked child has no thread and no device, and may have been given the mutex locked.
    fn state(&self) -> io::Result<MutexGuard<'_, State>> {
        match self.generation.is_inherited() {
            true => Err(io::Error::other("a forked child cannot use its parent's RPMsg endpoint")),
            false => Ok(self.shared.lock()),
        }
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        let thread = self.thread.take();
        match self.state() {
            Ok(mut state) => state.is_closing = true,
            Err(_) => return mem::forget(thread),
        }
        self.shared.changed.set();
        let _ = thread.map(JoinHandle::join);
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Any failure closes the device, so that it is reported once.
    fn call<T>(
        &self,
        state: &mut State,
        call: impl FnOnce(&Endpoint) -> io::Result<T>,
    ) -> io::Result<T> {
        let outcome = call(state.endpoint.as_ref().ok_or(ErrorKind::WouldBlock)?);
        if outcome.as_ref().is_err_and(|error| error.kind() != ErrorKind::WouldBlock) {
            (state.endpoint, state.early) = (None, None);
            self.changed.set();
        }
        outcome
    }

    fn watch(&self, target: &Target) {
        let (mut outage, mut packet) = (None, vec![0; MOST_PACKET_BYTES]);
        loop {
            let state = self.lock();
            if state.is_closing {
                return;
            }
            let State { is_ready, may_poll, last_packet, .. } = *state;
            let endpoint = state.endpoint.clone();
            drop(state);
            match endpoint {
                Some(_) if is_ready => _ = self.wait(None, None),
                Some(endpoint) if may_poll == Some(true) => self.sleep_on(&endpoint),
                Some(_) => {
                    let nap = last_packet.elapsed() / QUIET_PER_NAP;
                    self.wait(None, Some(nap.clamp(SHORTEST_NAP, LONGEST_NAP)));
                    self.read_ahead(&mut packet);
                }
                None => {
                    if let Some(opened) = self.retry(outage.get_or_insert_with(Outage::new), target)
                    {
                        outage = None;
                        let mut state = self.lock();
                        state.endpoint = Some(opened.into());
                        // A sleeper can then greet the other side at once.
                        self.signal(&mut state);
                    }
                }
            }
        }
    }

    fn sleep_on(&self, endpoint: &Endpoint) {
        let (events, mut state) = (self.wait(Some(endpoint), None), self.lock());
        // The buffers were full when `send` asked, and had room a moment later.
        if events.contains(PollFlags::OUT) {
            state.may_poll = Some(false);
        }
        if !events.is_empty() {
            self.signal(&mut state);
        }
    }

    /// Even a poll that does not wait makes the kernel warn, if it races with a stop.
    fn read_ahead(&self, packet: &mut [u8]) {
        let mut state = self.lock();
        match state.endpoint.as_ref().map(|endpoint| endpoint.receive(packet)) {
            Some(Err(error)) if error.kind() == ErrorKind::WouldBlock => {}
            Some(outcome) => {
                state.early = Some(outcome.map(|len| packet[..len].to_vec()));
                self.signal(&mut state);
            }
            None => {}
        }
    }

    /// Even the first try waits, as a stopping processor's control device outlasts its endpoints.
    fn retry(&self, outage: &mut Outage, target: &Target) -> Option<Endpoint> {
        if let Some(left) = RETRY.checked_sub(outage.last_try.elapsed()) {
            self.wait(None, Some(left));
            return None;
        }
        target.connect().inspect_err(|error| outage.note(error)).ok()
    }

    /// Returns at a change of state, or with the endpoint's events.
    fn wait(&self, endpoint: Option<&Endpoint>, most: Option<Duration>) -> PollFlags {
        let mut watched = vec![PollFd::new(&self.changed.0, PollFlags::IN)];
        watched.extend(endpoint.map(|it| PollFd::new(it, PollFlags::IN | PollFlags::OUT)));
        // After a failure the caller looks again, as after a change.
        let _ = poll(&mut watched, most.and_then(|it| it.try_into().ok()).as_ref());
        if !watched[0].revents().is_empty() {
            self.changed.clear();
        }
        watched.get(1).map_or(PollFlags::empty(), PollFd::revents)
    }

    fn signal(&self, state: &mut State) {
        if state.endpoint.is_some() && !mem::replace(&mut state.is_ready, true) {
            self.ready.set();
        }
    }
}

/// The time without a device.
struct Outage {
    last_try: Instant,
    refused_since: Option<Instant>,
    is_reported: bool,
}

impl Outage {
    fn new() -> Self {
        Self { last_try: Instant::now(), refused_since: None, is_reported: false }
    }

    /// Tells the user, once, of a device that is there again and stays out of reach.
    fn note(&mut self, error: &JobError) {
        self.last_try = Instant::now();
        if matches!(error, JobError::System { source, .. } if source.kind() == ErrorKind::NotFound)
        {
            self.refused_since = None;
        } else if self.refused_since.get_or_insert_with(Instant::now).elapsed() > SETTLING
            && !mem::replace(&mut self.is_reported, true)
        {
            reports::say(None, format_args!("the RPMsg channel has not come back: {error}"));
        }
    }
}

/// An eventfd. To set it fails only if it is set already, and to clear it only if it is clear.
struct Event(OwnedFd);

impl Event {
    fn new() -> io::Result<Self> {
        Ok(Self(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?))
    }

    fn set(&self) {
        let _ = rustix::io::write(&self.0, &1_u64.to_ne_bytes());
    }

    fn clear(&self) {
        let _ = rustix::io::read(&self.0, &mut [0; 8]);
    }
}
