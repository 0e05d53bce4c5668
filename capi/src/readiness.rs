//! A context's descriptor, for an event loop.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::os::fd::AsRawFd;
use std::sync::Arc;

use standpipe::Readiness;

use crate::arguments::given;
use crate::context::{Cx, sp_context, with_claim};
use crate::failure::{Failure, Outcome};
use crate::runtime::Runtime;
use crate::status::sp_status;

/// The context's one descriptor, which is made at the first call.
fn readiness_of(cx: &mut Cx) -> Outcome<Arc<Readiness>> {
    let readiness = match (&cx.state().readiness, cx.state().runtime) {
        (Some(made), _) => return Ok(made.clone()),
        (None, Runtime::Job(job)) => job.readiness(cx)?,
        (None, Runtime::WindowJob(job)) => job.readiness(cx)?,
        (None, Runtime::Placed(_)) => {
            return Err(Failure::Invalid("an sp_window sleeps through its hooks"));
        }
    };
    Ok(cx.state_mut().readiness.insert(readiness.into()).clone())
}

/// Gives a descriptor for `poll` or `epoll`. After `sp_arm`, it becomes readable when the context has
/// to be polled. It is the library's, and is closed by `sp_finish` or `sp_close`.
#[unsafe(no_mangle)]
pub extern "C" fn sp_readiness(
    cx: Option<&sp_context>,
    descriptor: Option<&mut MaybeUninit<c_int>>,
) -> sp_status {
    with_claim(cx, |_, mut claim| {
        given(descriptor, "descriptor")?.write(readiness_of(claim.context()?)?.as_raw_fd());
        Ok(())
    })
}

/// Polls once more, and says whether to wait for the descriptor. If not, something has happened: look
/// at what you are waiting for, and call `sp_poll`. Any other call on the context undoes the arming.
#[unsafe(no_mangle)]
pub extern "C" fn sp_arm(
    cx: Option<&sp_context>,
    should_wait: Option<&mut MaybeUninit<bool>>,
) -> sp_status {
    with_claim(cx, |_, mut claim| {
        let (should_wait, cx) = (given(should_wait, "should_wait")?, claim.context()?);
        should_wait.write(readiness_of(cx)?.arm(cx));
        Ok(())
    })
}
