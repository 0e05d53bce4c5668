//! A context that its users share with background progress. A shared context is the only thing that
//! locks.

use core::ops::{Deref, DerefMut};
use core::time::Duration;

use bitflags::bitflags;
use spin::mutex::{SpinMutex, SpinMutexGuard};

use super::context::Context;
use super::driver::Driver;
use super::message::Endpoint;
use crate::blocks::compact::div_rem;
use crate::blocks::sync::{AtomicU32, RELAXED, full_fence};
use crate::engine::wait::{self, BUDGET};
use crate::transport::platform::Platform;

/// A waiter for a lock gives way this often, and then sleeps between tries.
const YIELDS: u32 = 64;
const PAUSE_NANOSECONDS: u64 = 100_000;

bitflags! {
    /// What makes background progress run.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Triggers: u32 {
        /// Something has arrived for the context.
        const ARRIVAL = 1;
        /// The server's period has passed.
        const TIMER = 1 << 1;
        /// `ARRIVAL` and `TIMER`.
        const BOTH = Self::ARRIVAL.bits() | Self::TIMER.bits();
        /// The triggers of [`Triggers::user`].
        const USERS = 0xFFFF << 16;
    }
}

impl Triggers {
    /// One of sixteen triggers that only [`SharedContext::raise`] sets off.
    pub const fn user(number: u32) -> Option<Self> {
        if number < 16 { Some(Self::from_bits_retain(1 << (16 + number))) } else { None }
    }
}

/// Functions that background progress calls. No two of them run at once.
///
/// The functions run outside the context's lock, and may be inside an interrupt: use `try_lock`
/// there.
pub trait Progress<S: 'static>: Sync {
    /// Makes progress because of these triggers, and says whether anything got done.
    fn progress(&self, shared: &SharedContext<'_, '_, S>, triggers: Triggers) -> bool {
        let _ = triggers;
        shared.try_advance()
    }

    /// Background progress is stopping. Only `resume` can follow.
    fn suspend(&self, shared: &SharedContext<'_, '_, S>) {
        let _ = shared;
    }

    /// Background progress is starting again.
    fn resume(&self, shared: &SharedContext<'_, '_, S>) {
        let _ = shared;
    }
}

impl<S: 'static> Progress<S> for () {}

/// The thread or the interrupts that call [`SharedContext::serve`].
pub trait Server: Sync {
    /// Has the server look at the shared context soon: the triggers have changed, one has been
    /// raised, or a user has let go of the context since the server armed it or found it taken.
    fn alert(&self);

    /// Whether the server may ever call [`SharedContext::set_suspended`].
    fn may_suspend(&self) -> bool;
}

/// What the functions have been told.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Told {
    Nothing,
    Running,
    Suspended,
}

struct Functions<'c, S: 'static> {
    all: &'c dyn Progress<S>,
    told: Told,
}

struct Inner<'c, 's, S> {
    context: &'c mut Context<'s, S>,
    /// The server has armed the context, and may be asleep.
    is_armed: bool,
}

/// A context behind a lock, for any number of threads and for background progress, which starts
/// out disabled. Its handlers then run on whoever has the lock.
pub struct SharedContext<'c, 's, S: 'static> {
    inner: SpinMutex<Inner<'c, 's, S>>,
    functions: SpinMutex<Functions<'c, S>>,
    server: &'c dyn Server,
    platform: &'s dyn Platform,
    endpoint: usize,
    // Relaxed throughout: the server's alert publishes these words.
    enabled: AtomicU32,
    raised: AtomicU32,
    is_suspended: AtomicU32,
    /// Non-zero while the server wants an alert from whoever next lets go of the context.
    is_awaited: AtomicU32,
    /// Non-zero if progress has just found that a user has the context.
    was_taken: AtomicU32,
}

/// The lock on a [`SharedContext`].
pub struct ContextGuard<'g, 'c, 's, S: 'static> {
    inner: SpinMutexGuard<'g, Inner<'c, 's, S>>,
    // Declared last, so that the alert comes once the lock is free.
    _alerts: Alerts<'g, 'c, 's, S>,
}

struct Alerts<'g, 'c, 's, S: 'static>(&'g SharedContext<'c, 's, S>);

impl<S> Drop for Alerts<'_, '_, '_, S> {
    fn drop(&mut self) {
        // Its partner is the fence in `await_release`.
        full_fence();
        if self.0.is_awaited.load(RELAXED) != 0 && self.0.is_awaited.swap(0, RELAXED) != 0 {
            self.0.server.alert();
        }
    }
}

impl<'c, 's, S: 'static> SharedContext<'c, 's, S> {
    /// For a server of your own. On Linux, `Job::share` does this.
    pub fn new(context: &'c mut Context<'s, S>, server: &'c dyn Server) -> Self {
        let (platform, [enabled, raised, is_suspended, is_awaited, was_taken]) =
            (context.client().state.shared.platform, Default::default());
        let Endpoint { rank, context: index } = context.endpoint();
        let endpoint = context.client().state.shared.setup.endpoint(rank, index);
        platform.expect_pauses(endpoint);
        let inner = SpinMutex::new(Inner { context, is_armed: false });
        let functions = SpinMutex::new(Functions { all: &(), told: Told::Nothing });
        Self {
            inner,
            functions,
            server,
            platform,
            endpoint,
            enabled,
            raised,
            is_suspended,
            is_awaited,
            was_taken,
        }
    }

    /// Takes the context. Until it is free, the caller gives way and then sleeps, so that a holder
    /// of lower priority gets to run. Background progress waits meanwhile.
    pub fn lock(&self) -> ContextGuard<'_, 'c, 's, S> {
        self.patiently(|| self.try_lock())
    }

    /// Takes the context if it is free.
    pub fn try_lock(&self) -> Option<ContextGuard<'_, 'c, 's, S>> {
        let mut inner = self.inner.try_lock()?;
        if core::mem::take(&mut inner.is_armed) {
            inner.context.worker.disarm();
        }
        Some(ContextGuard { inner, _alerts: Alerts(self) })
    }

    /// Polls if the context is free, and says whether anything got done. An asynchronous error
    /// waits for the user's next call. This is what progress does unless [`Progress::progress`]
    /// replaces it.
    pub fn try_advance(&self) -> bool {
        let context = self.try_lock().or_else(|| {
            self.await_release();
            self.try_lock()
        });
        if context.is_none() {
            self.was_taken.store(1, RELAXED);
        }
        context.is_some_and(|mut context| context.driver().poll_quietly(BUDGET) != 0)
    }

    /// Replaces the functions, once none of them is running. So the functions cannot call this
    /// method.
    pub fn register(&self, functions: &'c dyn Progress<S>) {
        *self.patiently(|| self.functions.try_lock()) =
            Functions { all: functions, told: Told::Nothing };
        self.server.alert();
    }

    /// Adds triggers. If there were none, the server calls `resume` first, except at the start.
    pub fn enable(&self, triggers: Triggers) {
        self.enabled.fetch_or(triggers.bits(), RELAXED);
        self.server.alert();
    }

    /// Removes triggers. With the last of them, the server calls `suspend`. Until then, or until a
    /// call that was under way has ended, progress may still run.
    pub fn disable(&self, triggers: Triggers) {
        self.enabled.fetch_and(!triggers.bits(), RELAXED);
        self.server.alert();
    }

    /// The triggers that are enabled.
    pub fn triggers(&self) -> Triggers {
        Triggers::from_bits_retain(self.enabled.load(RELAXED))
    }

    /// Has the server make progress for those of these triggers that are enabled. This call never
    /// waits.
    pub fn raise(&self, triggers: Triggers) {
        self.raised.fetch_or(triggers.bits(), RELAXED);
        self.server.alert();
    }

    /// Whether progress may ever be suspended while a trigger is enabled.
    pub fn may_suspend(&self) -> bool {
        self.server.may_suspend()
    }

    /// For the server: says that the server cannot serve for a while, or can again.
    /// [`SharedContext::serve`] tells the functions.
    pub fn set_suspended(&self, is_suspended: bool) {
        self.is_suspended.store(is_suspended.into(), RELAXED);
    }

    /// For the server: calls what is due because of these triggers and those that were raised, and
    /// says whether anything got done. This call never waits, so an interrupt can make it. Progress
    /// undoes [`SharedContext::arm_with`], and its alert.
    pub fn serve(&self, triggers: Triggers) -> bool {
        let Some(mut functions) = self.functions.try_lock() else {
            self.raised.fetch_or(triggers.bits(), RELAXED);
            return false;
        };
        let (all, enabled) = (functions.all, self.triggers());
        let is_suspended = self.is_suspended.load(RELAXED) != 0;
        let next = match (enabled.is_empty(), functions.told) {
            (true, Told::Nothing) => Told::Nothing,
            (false, _) if !is_suspended => Told::Running,
            _ => Told::Suspended,
        };
        match (core::mem::replace(&mut functions.told, next), next) {
            (Told::Nothing | Told::Running, Told::Suspended) => all.suspend(self),
            (Told::Suspended, Told::Running) => all.resume(self),
            _ => {}
        }
        let due = (triggers | Triggers::from_bits_retain(self.raised.swap(0, RELAXED))) & enabled;
        if next != Told::Running || due.is_empty() {
            return false;
        }
        // Otherwise the server's own use of the context would alert it, and it would never sleep.
        self.is_awaited.store(0, RELAXED);
        let has_advanced = all.progress(self, due);
        if self.was_taken.swap(0, RELAXED) != 0 {
            // The triggers are due again at the holder's alert. The timer comes back by itself.
            self.raised.fetch_or(due.difference(Triggers::TIMER).bits(), RELAXED);
        }
        has_advanced
    }

    /// For the server, before it sleeps: runs `arm`, which calls [`Context::arm`], if the context is
    /// free. Either way, whoever lets go of it next alerts the server.
    pub fn arm_with<R>(&self, arm: impl FnOnce(&mut Context<'s, S>) -> R) -> Option<R> {
        self.await_release();
        let mut inner = self.inner.try_lock()?;
        inner.is_armed = true;
        Some(arm(inner.context))
    }

    /// Asks for an alert when the context is released. A try for the lock follows: either that
    /// succeeds, or the lock's holder sees the request.
    fn await_release(&self) {
        self.is_awaited.store(1, RELAXED);
        // Its partner is the fence in `Alerts::drop`.
        full_fence();
    }

    fn patiently<G>(&self, mut attempt: impl FnMut() -> Option<G>) -> G {
        let mut yields = 0..YIELDS;
        loop {
            match (attempt(), yields.next()) {
                (Some(guard), _) => return guard,
                (None, Some(_)) if self.platform.is_giving_way_cheap() => self.platform.give_way(),
                (None, _) => self.platform.pause(self.endpoint, PAUSE_NANOSECONDS),
            }
        }
    }
}

impl<'s, S> Deref for ContextGuard<'_, '_, 's, S> {
    type Target = Context<'s, S>;

    fn deref(&self) -> &Self::Target {
        self.inner.context
    }
}

impl<S> DerefMut for ContextGuard<'_, '_, '_, S> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        self.inner.context
    }
}

impl<'s, S: 'static> Context<'s, S> {
    /// For a sleep outside the runtime: has whatever comes next wake this context through its
    /// platform or its link, and polls once more. Returns how long the sleep may be, if not for
    /// ever: zero means that there was something to do. Any other call on the context undoes the
    /// arming.
    ///
    /// With `watches_memory`, signals and atomics on this rank's memory wake the context too. From
    /// then on, they cost their callers a look at this rank's bells. Read such a word once more
    /// after arming, which a read of this rank's own memory does not undo. On Linux, use
    /// `Readiness`.
    pub fn arm(&mut self, watches_memory: bool) -> Option<Duration> {
        let Driver { worker, mut state } = self.driver();
        if let Some(watchers) = worker.memory.watchers(worker.rank()).filter(|_| watches_memory) {
            watchers.watch_for_good();
        }
        let nanoseconds = wait::arm(worker, |worker| worker.poll(&mut state, BUDGET))?;
        let (seconds, rest) = div_rem(nanoseconds, 1_000_000_000);
        Some(Duration::new(seconds, rest as u32))
    }
}
