//! Contexts: their life, their progress, and the claim that keeps a second call out.

#[cfg(target_os = "none")]
mod firmware;
#[cfg(target_os = "linux")]
mod lease;
#[cfg(target_os = "linux")]
mod linux;

use core::cell::UnsafeCell;
use core::ffi::c_void;
use core::mem::MaybeUninit;
use core::sync::atomic::Ordering::{Acquire, Release};
use core::time::Duration;

use portable_atomic::AtomicBool;
use standpipe_core::firehose::Holder;
use standpipe_core::{Context, Wait};

#[cfg(target_os = "none")]
pub(crate) use self::firmware::{Sharing, with_context};
#[cfg(target_os = "linux")]
pub(crate) use self::linux::{Sharing, at_once, with_context};
use crate::arguments::given;
use crate::failure::{Failure, LastFailure, Outcome, call_noting};
use crate::runtime::Runtime;
use crate::status::sp_status;

/// A timeout or a sleep without an end.
pub const SP_FOREVER: u64 = 0xFFFF_FFFF_FFFF_FFFF;

/// What a blocking call does while nothing happens.
pub type sp_waiting = u32;
pub const SP_SLEEP: sp_waiting = 0;
pub const SP_YIELD: sp_waiting = 1;
pub const SP_SPIN: sp_waiting = 2;

pub(crate) type Cx = Context<'static, State>;

/// What handlers and callbacks need.
pub(crate) struct State {
    #[cfg(target_os = "linux")]
    pub runtime: &'static Runtime,
    /// Made at the first call that needs it.
    #[cfg(target_os = "linux")]
    pub readiness: Option<std::sync::Arc<standpipe::Readiness>>,
    pub last_failure: &'static LastFailure,
    /// Taken at the first local pin.
    pub holder: Option<Holder<'static>>,
}

/// One thread's, task's or interrupt level's access to the job.
#[derive(Default)]
#[cfg_attr(target_os = "linux", repr(C))]
pub struct sp_context {
    #[cfg(target_os = "linux")]
    leases: lease::Leases,
    /// For the one call that needs no claim.
    #[cfg(target_os = "linux")]
    runtime: std::sync::OnceLock<&'static Runtime>,
    is_claimed: AtomicBool,
    open: UnsafeCell<Option<Cx>>,
    pub(crate) sharing: Sharing,
    pub(crate) last_failure: LastFailure,
}

// SAFETY: only the holder of the claim reaches the cells, or during a visit its thread.
unsafe impl Sync for sp_context {}

/// The right to use a context, for one call.
pub(crate) struct Claim<'a>(&'a sp_context);

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.0.is_claimed.store(false, Release);
    }
}

const NOT_OPEN: Failure = Failure::Invalid("the context has finished");

impl Claim<'_> {
    /// Refused while background progress has borrowed the context.
    fn slot(&mut self) -> Outcome<&mut Option<Cx>> {
        if self.0.sharing.is_on() {
            return Err(Failure::Busy);
        }
        // SAFETY: there is one claim at a time, and nothing else has borrowed the cell.
        Ok(unsafe { &mut *self.0.open.get() })
    }

    pub(crate) fn context(&mut self) -> Outcome<&mut Cx> {
        self.slot()?.as_mut().ok_or(NOT_OPEN)
    }
}

impl sp_context {
    pub(crate) fn claim(&self) -> Outcome<Claim<'_>> {
        if self.sharing.excludes_caller() || self.is_claimed.swap(true, Acquire) {
            return Err(Failure::Busy);
        }
        let claim = Claim(self);
        #[cfg(target_os = "linux")]
        self.leases.withdraw(&claim)?;
        Ok(claim)
    }

    pub(crate) fn open(&'static self, runtime: &'static Runtime, index: usize) -> Outcome {
        let state = State {
            #[cfg(target_os = "linux")]
            runtime,
            #[cfg(target_os = "linux")]
            readiness: None,
            last_failure: &self.last_failure,
            holder: None,
        };
        #[cfg(target_os = "linux")]
        self.runtime.get_or_init(|| runtime);
        let mut claim = self.claim()?;
        let slot = claim.slot()?;
        *slot = Some(runtime.client().context_at(index, state)?);
        Ok(())
    }

    pub(crate) fn check_idle(&self) -> Outcome {
        self.claim()?.slot().map(drop)
    }

    pub(crate) fn abandon(&self) -> Outcome {
        self.claim()?.slot().map(|slot| *slot = None)
    }
}

/// Runs the body of a call that claims its context.
pub(crate) fn with_claim(
    cx: Option<&sp_context>,
    body: impl FnOnce(&sp_context, Claim<'_>) -> Outcome,
) -> sp_status {
    call_noting(cx.map(|cx| &cx.last_failure), || {
        let cx = given(cx, "cx")?;
        body(cx, cx.claim()?)
    })
}

/// Serves peers until every open context of every rank has called this, and every message has run.
/// The context has then ended, also after an error.
#[unsafe(no_mangle)]
pub extern "C" fn sp_finish(cx: Option<&sp_context>) -> sp_status {
    with_claim(cx, |_, mut claim| Ok(claim.slot()?.take().ok_or(NOT_OPEN)?.finish().map(drop)?))
}

/// Runs what has arrived. `done`, which can be null, gets how many things that was. An error is news
/// that no call was waiting for, such as a lost peer, and comes once.
#[unsafe(no_mangle)]
pub extern "C" fn sp_poll(
    cx: Option<&sp_context>,
    done: Option<&mut MaybeUninit<usize>>,
) -> sp_status {
    with_context(cx, move |cx| {
        let count = cx.poll()?;
        if let Some(done) = done {
            done.write(count);
        }
        Ok(())
    })
}

/// Runs handlers until they have made `is_done` true.
#[unsafe(no_mangle)]
pub extern "C" fn sp_wait_until(
    cx: Option<&sp_context>,
    is_done: Option<extern "C" fn(user: *mut c_void) -> bool>,
    user: *mut c_void,
) -> sp_status {
    with_context(cx, move |cx| {
        let is_done = given(is_done, "is_done")?;
        Ok(cx.wait_until(|_| is_done(user))?)
    })
}

/// Sets how long each wait may take, or `SP_FOREVER`.
#[unsafe(no_mangle)]
pub extern "C" fn sp_set_timeout(cx: Option<&sp_context>, nanoseconds: u64) -> sp_status {
    with_context(cx, |cx| {
        cx.set_timeout((nanoseconds != SP_FOREVER).then(|| Duration::from_nanos(nanoseconds)));
        Ok(())
    })
}

/// Sets what blocking calls do while nothing happens.
#[unsafe(no_mangle)]
pub extern "C" fn sp_set_waiting(cx: Option<&sp_context>, waiting: sp_waiting) -> sp_status {
    with_context(cx, |cx| {
        cx.set_wait(match waiting {
            SP_SLEEP => Wait::Sleep,
            SP_YIELD => Wait::Yield,
            SP_SPIN => Wait::Spin,
            _ => return Err(Failure::Invalid("that is not an sp_waiting")),
        });
        Ok(())
    })
}
