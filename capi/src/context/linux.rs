//! The ways into a context on Linux: by its lease, by its claim, or past a progress thread.

use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use standpipe::{SharedContext, Triggers};

use super::lease::{Visit, ticket};
use super::{Cx, State, sp_context, with_claim};
use crate::arguments::given;
use crate::failure::{Failure, Outcome, call_noting, contain_panics};
use crate::messages::sp_endpoint;
use crate::runtime::Runtime;
use crate::status::{SP_OK, SP_WOULD_BLOCK, sp_status};

/// What makes background progress run: either, or both joined by `|`.
pub type sp_triggers = u32;
/// Something has arrived for the context.
pub const SP_ON_ARRIVAL: sp_triggers = 1;
/// `STANDPIPE_PERIOD` has passed.
pub const SP_ON_TIMER: sp_triggers = 2;

/// Relaxed: they change under the context's claim, which publishes them.
#[derive(Default)]
pub(crate) struct Sharing {
    /// Null, unless `sp_with_progress` is running its body.
    shared: AtomicPtr<SharedContext<'static, 'static, State>>,
    /// The ticket of the thread that is in `sp_with_progress`, or zero.
    owner: AtomicUsize,
}

impl Sharing {
    pub(crate) fn is_on(&self) -> bool {
        !self.shared.load(Relaxed).is_null()
    }

    /// A handler on the progress thread would wait for the lock that it is running under.
    pub(crate) fn excludes_caller(&self) -> bool {
        let owner = self.owner.load(Relaxed);
        owner != 0 && owner != ticket()
    }
}

/// Runs the body of a call on a context. Hot calls `move` their arguments into it, so that those
/// stay in registers.
#[inline(always)]
pub(crate) fn with_context(
    cx: Option<&sp_context>,
    body: impl FnOnce(&mut Cx) -> Outcome,
) -> sp_status {
    if let Some(cx) = cx
        && let Some(visit) = cx.leases.enter()
    {
        return call_noting(
            Some(&cx.last_failure),
            #[inline(always)]
            move || {
                let _visit = visit;
                // SAFETY: a leased context is open, and the visit keeps all others from it.
                body(unsafe { (*cx.open.get()).as_mut().unwrap_unchecked() })
            },
        );
    }
    without_lease(cx, body)
}

#[cold]
#[inline(never)]
fn without_lease(cx: Option<&sp_context>, body: impl FnOnce(&mut Cx) -> Outcome) -> sp_status {
    let mut body = Some(body);
    under_claim(cx, &mut |cx| body.take().map_or(Ok(()), |body| body(cx)))
}

fn under_claim(cx: Option<&sp_context>, body: &mut dyn FnMut(&mut Cx) -> Outcome) -> sp_status {
    with_claim(cx, |cx, mut claim| {
        // SAFETY: it is cleared under the claim, before what it points to ends.
        if let Some(shared) = unsafe { cx.sharing.shared.load(Relaxed).as_ref() } {
            return body(&mut shared.lock());
        }
        let context = claim.context()?;
        let outcome = body(context);
        if let Some(view) = context.mapped_view() {
            cx.leases.offer(&mut claim, view);
        }
        outcome
    })
}

/// Runs a step that says whether it did the call. `SP_WOULD_BLOCK` means that it did not, or that this
/// thread has no lease.
#[inline(always)]
pub(crate) fn at_once(cx: Option<&sp_context>, step: impl FnOnce(&mut Cx) -> bool) -> sp_status {
    let Some((cx, _visit)) = cx.and_then(|cx| Some((cx, cx.leases.enter()?))) else {
        return SP_WOULD_BLOCK;
    };
    // SAFETY: as in `with_context`.
    let context = unsafe { (*cx.open.get()).as_mut().unwrap_unchecked() };
    contain_panics(
        Some(&cx.last_failure),
        #[inline(always)]
        move || if step(context) { SP_OK } else { SP_WOULD_BLOCK },
    )
}

/// As `sp_send_at_once_`, for a payload of 8 bytes.
#[unsafe(no_mangle)]
pub extern "C" fn sp_send_word_(
    cx: Option<&sp_context>,
    to: sp_endpoint,
    number: u16,
    word: u64,
) -> sp_status {
    let Some((cx, visit)) = cx.and_then(|cx| Some((cx, cx.leases.enter()?))) else {
        return SP_WOULD_BLOCK;
    };
    // SAFETY: as in `with_context`.
    let context = unsafe { (*cx.open.get()).as_mut().unwrap_unchecked() };
    // It makes no call, and so cannot panic.
    match context.send_word(to.into(), number, word) {
        None => SP_WOULD_BLOCK,
        Some(None) => SP_OK,
        Some(Some(peer)) => notify(cx, peer, visit),
    }
}

/// It is `extern`, so that it cannot unwind and its caller can jump to it.
#[cold]
#[inline(never)]
extern "C" fn notify(cx: &sp_context, peer: usize, _visit: Visit<'_>) -> sp_status {
    call_noting(Some(&cx.last_failure), || {
        // SAFETY: as in `with_context`.
        unsafe { (*cx.open.get()).as_mut().unwrap_unchecked() }.notify(peer);
        Ok(())
    })
}

/// For the inline calls alone: wakes a rank after an atomic.
#[unsafe(no_mangle)]
pub extern "C" fn sp_wake_(cx: &sp_context, rank: usize) {
    call_noting(Some(&cx.last_failure), || {
        cx.runtime.get().inspect(|runtime| runtime.client().wake_watchers(rank));
        Ok(())
    });
}

/// Runs `body`, while a thread serves the context whenever `body` is not inside a call on it.
/// Handlers run on either thread. It is for jobs from `sp_init`.
#[unsafe(no_mangle)]
pub extern "C" fn sp_with_progress(
    cx: Option<&sp_context>,
    triggers: sp_triggers,
    body: Option<extern "C" fn(user: *mut c_void)>,
    user: *mut c_void,
) -> sp_status {
    with_claim(cx, |cx, mut claim| {
        let body = given(body, "body")?;
        if triggers == 0 || triggers & !(SP_ON_ARRIVAL | SP_ON_TIMER) != 0 {
            return Err(Failure::Invalid("those are not sp_triggers"));
        }
        let mut enabled = Triggers::empty();
        enabled.set(Triggers::ARRIVAL, triggers & SP_ON_ARRIVAL != 0);
        enabled.set(Triggers::TIMER, triggers & SP_ON_TIMER != 0);

        // SAFETY: the claim is given up only while `shared` is set, which keeps others from the cell.
        let context = unsafe { &mut *ptr::from_mut(claim.context()?) };
        let Runtime::Job(job) = context.state().runtime else {
            return Err(Failure::Invalid(
                "a window has no progress thread: poll from one of your own",
            ));
        };
        let Sharing { shared: slot, owner } = &cx.sharing;
        // The new claim comes back out, so that it lasts until the thread has ended.
        let _claim = job.share(context, |shared| {
            owner.store(ticket(), Relaxed);
            slot.store(ptr::from_ref(shared).cast_mut().cast(), Relaxed);
            shared.enable(enabled);
            drop(claim);
            body(user);
            let claim = loop {
                match cx.claim() {
                    Ok(claim) => break claim,
                    Err(_) => std::thread::yield_now(),
                }
            };
            slot.store(ptr::null_mut(), Relaxed);
            owner.store(0, Relaxed);
            claim
        })?;
        Ok(())
    })
}
