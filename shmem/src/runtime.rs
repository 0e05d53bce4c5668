//! What the routines share between `shmem_init` and `shmem_finalize`.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicPtr, fence};
use std::time::Duration;
use std::{mem, ptr};

use standpipe::{Context, Error, Handle, Limit, SharedContext};

use crate::barrier::Barrier;
use crate::call::Call;
use crate::domains::Domains;
use crate::ending;
use crate::locks::HeldLocks;
use crate::memory::Memory;
use crate::objects::Objects;
use crate::rosters::Teams;
use crate::started::STARTED;
use crate::threads::LibraryThreads;
use crate::wait_loop::Awaited;

pub type Cx = Context<'static, ()>;
type Shared = SharedContext<'static, 'static, ()>;

static RUNTIME: AtomicPtr<Runtime> = AtomicPtr::new(ptr::null_mut());

pub struct Runtime {
    pub memory: Memory,
    pub me: usize,
    pub pes: usize,
    /// Some segment is not mapped here, so operations can be in flight.
    pub has_far: bool,
    /// Several threads may call at once, so none keeps the context while it waits for a peer's call.
    pub has_threads: bool,
    /// `None` unless this PE has `SHMEM_THREAD_MULTIPLE`, and so threads that can end a wait.
    pub library_threads: Option<LibraryThreads>,
    pub timeout: Option<Duration>,
    pub patience: Option<Duration>,
    /// `None` with `has_far`.
    pub barrier: Option<Barrier>,
    pub domains: Domains,
    pub heap: Objects,
    pub locks: HeldLocks,
    pub teams: Teams,
    pub link: Link,
}

/// The job's one context.
pub struct Link {
    context: &'static Shared,
}

impl Link {
    /// # Safety
    /// It is dropped before the borrow ends, and so is all that it has lent.
    pub unsafe fn new(context: &SharedContext<'_, '_, ()>) -> Self {
        // SAFETY: only the lifetimes change.
        Self { context: unsafe { mem::transmute::<&SharedContext<'_, '_, ()>, &Shared>(context) } }
    }
}

impl Runtime {
    /// Has the routines use it while `body` runs.
    ///
    /// # Safety
    /// No routine is running when `body` returns.
    pub unsafe fn serve(self, body: impl FnOnce(&Self)) {
        // Releases it to the acquire in `running`.
        RUNTIME.store(ptr::from_ref(&self).cast_mut(), Release);
        body(&self);
        Self::withdraw();
    }

    /// Has later routines refused.
    pub fn withdraw() {
        // Relaxed: a null publishes nothing.
        RUNTIME.store(ptr::null_mut(), Relaxed);
    }

    #[inline(always)]
    pub fn running() -> Option<&'static Self> {
        // SAFETY: `serve` keeps it for as long as any routine runs.
        unsafe { RUNTIME.load(Acquire).as_ref() }
    }

    #[inline(always)]
    pub fn get(call: &Call) -> &'static Self {
        Self::running().unwrap_or_else(|| refuse(call))
    }

    #[inline]
    pub fn try_with<R>(&self, body: impl FnOnce(&mut Cx) -> R) -> R {
        body(&mut self.link.context.lock())
    }

    #[inline]
    pub fn with<R>(&self, call: &Call, body: impl FnOnce(&mut Cx) -> Result<R, Error>) -> R {
        call.must(self.try_with(body))
    }

    /// Starts an operation that takes a descriptor, of which a flush frees all.
    pub fn start<R>(
        cx: &mut Cx,
        mut start: impl FnMut(&mut Cx) -> Result<R, Error>,
    ) -> Result<R, Error> {
        match start(cx) {
            Err(Error::Exhausted { limit: Limit::Descriptors, .. }) => {
                cx.flush().and_then(|()| start(cx))
            }
            started => started,
        }
    }

    /// Waits for an operation that needs a peer's call.
    pub fn complete<B>(&self, call: &Call, handle: Handle<'static, B>) {
        if self.has_threads {
            self.wait(call, Awaited::Collective, || handle.is_done().then_some(()));
        }
        self.with(call, |cx| Ok(cx.wait(handle).map(drop)?));
    }

    #[inline]
    pub fn quiet(&self, call: &Call) {
        if self.has_far {
            self.with(call, Cx::flush);
        }
        // Mapped copies leave this core's store buffer. Its partner is a peer's own quiet or load.
        fence(SeqCst);
    }

    /// Polls if the context is free, and says whether anything got done.
    pub fn try_poll(&self) -> Result<bool, Error> {
        self.link.context.try_lock().map_or(Ok(false), |mut cx| Ok(cx.poll()? != 0))
    }

    pub fn poll(&self, call: &Call) -> bool {
        call.must(self.try_poll())
    }
}

#[cold]
pub fn refuse(call: &Call) -> ! {
    let when = match (ending::status(), STARTED.get()) {
        (Some(status), _) => ending::end_job(status),
        (_, None) => "before shmem_init",
        _ if ending::is_cut_off() => "in a forked child",
        _ => "after shmem_finalize",
    };
    call.fail(format_args!("it was called {when}"))
}
