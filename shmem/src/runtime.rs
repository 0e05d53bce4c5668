//! What the routines share between `shmem_init` and `shmem_finalize`.

use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicPtr, compiler_fence, fence};

use standpipe::Job;

use crate::call::Call;
use crate::channels::{Channel, Channels};
use crate::domains::Domains;
use crate::locks::HeldLocks;
use crate::memory::Memory;
use crate::objects::Objects;
use crate::rosters::Teams;
use crate::started::STARTED;
use crate::threads::LibraryThreads;
use crate::{ending, view};

static RUNTIME: AtomicPtr<Runtime> = AtomicPtr::new(ptr::null_mut());

pub struct Runtime {
    pub job: &'static Job,
    pub memory: Memory,
    pub me: usize,
    pub pes: usize,
    /// Some segment is not mapped here, so operations can be in flight.
    pub has_far: bool,
    /// The progress threads poll whenever something arrives.
    pub is_served: bool,
    /// A card can write this PE's memory.
    pub has_card: bool,
    /// Several threads may call at once, so none keeps a context while it waits for a peer's call.
    pub has_threads: bool,
    /// `None` unless this PE has `SHMEM_THREAD_MULTIPLE`, and so threads that can end a wait.
    pub library_threads: Option<LibraryThreads>,
    pub domains: Domains,
    pub heap: Objects,
    pub locks: HeldLocks,
    pub teams: Teams,
    pub channels: Channels,
}

impl Runtime {
    /// Has the routines use it while `body` runs.
    ///
    /// # Safety
    /// No routine is running when `body` returns.
    pub unsafe fn serve(self, body: impl FnOnce(&Self)) {
        // Releases it to the acquire in `running`.
        RUNTIME.store(ptr::from_ref(&self).cast_mut(), Release);
        // SAFETY: `withdraw` closes the view, and a process serves once.
        unsafe { view::open(self.memory.addresses(), self.pes, !self.domains.are_by_card()) };
        body(&self);
        Self::withdraw();
    }

    /// Has later routines refused.
    pub fn withdraw() {
        view::close();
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

    /// Follows a write to a PE of the world, and wakes its threads that wait for that range.
    #[inline(always)]
    pub fn wake(&self, address: *const c_void, len: usize, pe: usize) {
        compiler_fence(SeqCst);
        if self.memory.is_watched(pe) {
            self.wake_watchers(address, len, pe);
        }
    }

    #[inline(never)]
    fn wake_watchers(&self, address: *const c_void, len: usize, pe: usize) {
        self.job.sleepers(pe).inspect(|it| it.wake(self.memory.places(address, len)));
    }

    /// Completes what is no plain copy.
    #[inline]
    pub fn flush(&self, call: &Call, channel: &Channel) {
        if self.has_far || channel.has_strays() {
            channel.flush(call);
        }
    }

    #[inline]
    pub fn quiet_on(&self, call: &Call, channel: &Channel) {
        self.flush(call, channel);
        // Mapped copies leave this core's store buffer. Its partner is a peer's own quiet or load.
        fence(SeqCst);
    }

    /// Of the default context, which the library's own transfers use too.
    #[inline]
    pub fn quiet(&self, call: &Call) {
        self.quiet_on(call, self.channels.of_default());
    }

    /// Serves peers if nobody else is doing so, and says whether anything got done.
    pub fn poll(&self, call: &Call) -> bool {
        call.must(self.channels.first().try_poll())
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
