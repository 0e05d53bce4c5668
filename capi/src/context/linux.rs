//! Background progress by a thread, while the context's owner goes on calling it.

use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use standpipe::{SharedContext, Triggers};

use super::{Claim, Cx, State, sp_context, with_claim};
use crate::arguments::given;
use crate::failure::{Failure, Outcome};
use crate::runtime::Runtime;
use crate::status::sp_status;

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
    /// The thread that is in `sp_with_progress`, or zero.
    owner: AtomicUsize,
}

fn this_thread() -> usize {
    thread_local!(static MARK: u8 = const { 0 });
    MARK.with(|mark| ptr::from_ref(mark).addr())
}

impl Sharing {
    pub(crate) fn is_on(&self) -> bool {
        !self.shared.load(Relaxed).is_null()
    }

    /// A handler on the progress thread would wait for the lock that it is running under.
    pub(crate) fn excludes_caller(&self) -> bool {
        let owner = self.owner.load(Relaxed);
        owner != 0 && owner != this_thread()
    }

    pub(crate) fn reach(
        &self,
        claim: &mut Claim<'_>,
        body: impl FnOnce(&mut Cx) -> Outcome,
    ) -> Outcome {
        // SAFETY: it is cleared under the claim, before what it points to ends.
        let mut lock = unsafe { self.shared.load(Relaxed).as_ref() }.map(SharedContext::lock);
        body(match &mut lock {
            Some(lock) => lock,
            None => claim.context()?,
        })
    }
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
            owner.store(this_thread(), Relaxed);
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
