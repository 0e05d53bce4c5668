//! Meets the other side of a window, and keeps what its client borrows.
#![allow(unsafe_code)]

use std::ops::Deref;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{mem, process, slice, thread};

use standpipe_core::internal::window_view::HEADERS;
use standpipe_core::port::{self, AGENT, HOST, Platform, WindowMemory, WindowSetup};
use standpipe_core::{Client, Context, Error, Limit};

use super::hooks::Hooks;
use super::lock::Lock;
use super::loss::Losses;
use super::memory::FileRange;
use super::{Loss, Observer, Window, WindowWakeups};
use crate::backlog::Backlog;
use crate::config::Pinning;
use crate::shm::Mapping;
use crate::{Config, JobError, Readiness, Result, advice, reports};

const RETRY: Duration = Duration::from_millis(1);
/// The most that an agent's limits can make its host reserve.
const MOST_STORAGE: usize = 1 << 30;
/// The segment's bytes, unless they are set.
const SEGMENT: u64 = 1 << 20;
/// The most that a window allows. A host's setting may be meant for its jobs on Linux, and is cut.
const LARGEST_SEGMENT: u64 = 1 << 30;

/// This program's side of a window. It is a [`Client`] of two ranks, [`HOST`] and [`AGENT`].
///
/// If the other side resets, each context gets one `PeerLost`, and the link comes back by itself.
pub struct WindowJob {
    // Declared first, so that it is dropped before all that it borrows.
    client: Client<'static>,
    window: &'static port::Window<'static>,
    _backlog: Arc<Backlog>,
    _pinning: Option<Pinning>,
    _storage: Mapping,
    side: Arc<Side>,
}

/// What every attempt to meet the other side shares.
struct Side {
    hooks: Arc<Hooks>,
    losses: Arc<Losses>,
    memory: Arc<FileRange>,
    // Declared last, so that the next holder finds the doorbell closed.
    _lock: Lock,
}

impl Config {
    /// Joins the other side of a window, which may start before or after, within
    /// [`Config::join_timeout`]. If a program has this side of the window already, it fails at once with
    /// [`JobError::WindowInUse`].
    ///
    /// A host takes from its agent the limits that both have to have: contexts, teams, and the sizes
    /// of rings, mediums and scratch areas. Its segment is its own, unless the agent maps both.
    pub fn window(&self, window: Window) -> Result<WindowJob> {
        let Window { memory, doorbell, channel, heartbeat, as_agent } = window;
        self.note_start();
        let (rank, memory) = (if as_agent.is_some() { AGENT } else { HOST }, Arc::new(memory));
        // Before anything touches the memory or the doorbell.
        let lock = Lock::take(&memory, rank)?;
        doorbell.start().map_err(JobError::system("start the doorbell"))?;
        // Over a channel, each poll is a system call, so a wait hardly spins.
        let crowded = channel.is_some();
        let title = channel.is_none().then(|| memory.title());
        let observer = Observer::of_job(memory.clone());
        let losses = Arc::new(Losses::new(observer, rank, title.as_deref()));
        let hooks = Hooks::new(doorbell, self.exit).on_file(memory.file());
        let hooks =
            Arc::new(hooks.over(channel, &memory, rank == HOST).reporting_to(losses.clone()));
        let (side, deadline) =
            (Arc::new(Side { hooks, losses, memory, _lock: lock }), self.join_deadline());
        let mut setup = WindowSetup::new(rank, self.limits);
        let own = &mut setup.setup;
        (own.wait, own.timeout, own.patience) = (self.wait, self.timeout, self.patience);
        (own.force_messages, own.crowded) = (self.force_messages, crowded);
        own.without_logger = Some(reports::say);
        own.limits.segment = self.segment.unwrap_or(SEGMENT);
        if as_agent.is_none() {
            own.limits.segment = own.limits.segment.min(LARGEST_SEGMENT);
        }
        setup.heartbeat = heartbeat.map_or(0, |it| it.as_millis().clamp(1, u32::MAX.into()) as u32);
        setup.maps_segments = as_agent.unwrap_or(false);
        // Only blocking calls and an armed `Readiness` wait for the doorbell here.
        setup.announces_sleep = true;
        loop {
            match self.meet(setup, &side, deadline) {
                // The limits were those that an earlier agent had left behind.
                Err(JobError::Operation(Error::WindowMismatch)) if Instant::now() < deadline => {}
                outcome => return outcome,
            }
        }
    }

    fn meet(
        &self,
        mut setup: WindowSetup,
        side: &Arc<Side>,
        deadline: Instant,
    ) -> Result<WindowJob> {
        let Side { memory, hooks, .. } = &**side;
        let (is_host, own_segment) = (setup.setup.rank == HOST, setup.setup.limits.segment);
        if is_host {
            side.check_length()?;
            self.until_met(side, deadline, || {
                // SAFETY: the range is mapped, and only the window has it.
                unsafe { port::Window::adopt(&mut setup, memory.bytes(), &**hooks) }
            })?;
            side.check_length()?;
        }
        memory.admit_segments(setup.maps_segments)?;
        advice::note_window(&setup);
        let (own, pinning) = (port::Window::storage_bytes(&setup), self.pinning.clone());
        let bytes =
            own + pinning.as_ref().map_or(0, |it| Client::pinning_bytes(&setup.setup, &it.budget));
        if is_host && own.saturating_sub(own_segment as usize) > MOST_STORAGE {
            return Err(JobError::Join(format!(
                "the agent's limits need {own} bytes of tables, and a host has at most 1 GiB"
            )));
        }
        let storage = Mapping::private(bytes.max(1))
            .map_err(JobError::system(format_args!("map {bytes} bytes for a window's tables")))?;
        // SAFETY: none of them moves with the job, all outlive the client, and nothing else uses the
        // storage. No method lends anything for longer than the job is borrowed.
        let (window, rest) = unsafe {
            let all = slice::from_raw_parts_mut(storage.at(0).as_ptr().cast(), bytes);
            let (tables, rest) = all.split_at_mut(own);
            (port::Window::open(&setup, memory.bytes(), &*Arc::as_ptr(hooks), tables)?, rest)
        };
        let mut client = self.until_met(side, deadline, || window.client())?;
        // A `Window` agent attaches its log after it has written its first header.
        side.check_length()?;
        hooks.make_alarms(setup.setup.limits.contexts)?;
        if let Some(Pinning { budget, pinner }) = &pinning {
            // SAFETY: as for the hooks.
            client.pin_with(*budget, unsafe { &*Arc::as_ptr(pinner) }, rest)?;
        }
        let backlog = Arc::new(Backlog::new(client.limits().contexts, self.backlog));
        // SAFETY: as for the hooks.
        client.overflow_to(unsafe { &*Arc::as_ptr(&backlog) })?;
        Ok(WindowJob {
            _backlog: backlog,
            client,
            window,
            _pinning: pinning,
            _storage: storage,
            side: side.clone(),
        })
    }

    fn until_met<T>(
        &self,
        side: &Side,
        deadline: Instant,
        mut attempt: impl FnMut() -> Result<T, Error>,
    ) -> Result<T> {
        loop {
            match attempt() {
                Err(Error::WouldBlock) if Instant::now() < deadline => thread::sleep(RETRY),
                Err(Error::WouldBlock) => {
                    let waited = self.join_timeout;
                    let problem = format!("nobody answered in the window in {waited:?}");
                    return Err(match side.losses.explain_silence() {
                        Some(crash) => JobError::Join(format!("{problem}: {crash}")),
                        None => JobError::join_timed_out(problem),
                    });
                }
                outcome => return Ok(outcome?),
            }
        }
    }
}

impl Side {
    /// Refuses memory that ends before the headers do, or before all that the agent's header lays out.
    fn check_length(&self) -> Result<()> {
        let (most, plan) = (self.memory.bytes().len(), self.losses.observer.plan());
        if most < HEADERS {
            return Err(JobError::Join(format!(
                "the window has {most} bytes, and the agent needs more: its headers alone take {HEADERS}"
            )));
        }
        match plan.map_or(0, |plan| plan.bytes().try_into().unwrap_or(usize::MAX)) {
            asked if asked > most => {
                Err(Error::OverLimit { limit: Limit::Window, asked, most }.into())
            }
            _ => Ok(()),
        }
    }
}

impl Window {
    /// The memory and the hooks for firmware's own [`Agent`](port::Agent), so that it can run on a
    /// PC against a file. Both last for the rest of the program.
    pub fn into_agent_parts(self) -> Result<(WindowMemory<'static>, &'static Hooks)> {
        let bytes = self.memory.bytes();
        if !bytes.addr().get().is_multiple_of(align_of::<u32>()) {
            return Err(Error::Misaligned.into());
        }
        let lock = Lock::take(&self.memory, AGENT)?;
        self.doorbell.start().map_err(JobError::system("start the doorbell"))?;
        let memory = Arc::new(self.memory);
        let hooks = Hooks::new(self.doorbell, |status| process::exit(status.into()));
        let hooks = hooks.over(self.channel, &memory, false);
        hooks.make_alarms(1)?;
        mem::forget((memory, lock));
        // SAFETY: the range is aligned, is never unmapped, and only the window has it.
        Ok((unsafe { WindowMemory::new(bytes) }, Box::leak(Box::new(hooks))))
    }
}

impl WindowJob {
    /// Why the other side counts as gone, if it does: it has left, hangs, has other limits or
    /// another format, or the window is corrupt.
    pub fn status(&self) -> Result<(), Error> {
        self.window.status().inspect_err(|_| self.window.note_loss(1 - self.rank()))
    }

    /// Why this side last gave the other up, even if that has come back since: a damaged frame, a
    /// corrupt window, or a missed heartbeat.
    pub fn last_fault(&self) -> Option<Error> {
        self.window.last_fault()
    }

    /// Why the other side was lost last, if that is known: it is not after a plain reset. The text of
    /// `PeerLost` says the same, of the last loss that the calling thread has met.
    pub fn last_loss(&self) -> Option<Loss> {
        self.side.losses.last()
    }

    /// Reads this window's state, and its agent's log and last crash.
    pub fn observer(&self) -> &Observer {
        &self.side.losses.observer
    }

    /// A descriptor for one of this job's contexts. It also becomes readable when a heartbeat is due,
    /// and without a doorbell after each short nap.
    pub fn readiness<S: 'static>(&self, context: &Context<'_, S>) -> Result<Readiness> {
        let wakeups = WindowWakeups::new(self.side.hooks.clone(), context.endpoint().context);
        Readiness::of_window(self, context, wakeups)
    }

    /// Shows the other side that this one is running, as each poll does. Any thread can call it.
    pub fn beat(&self) {
        self.window.beat();
    }
}

impl Deref for WindowJob {
    type Target = Client<'static>;

    fn deref(&self) -> &Self::Target {
        &self.client
    }
}
