//! Contiguous put and get. Each uses the front of its remote run.

use core::ffi::c_void;
use core::mem::MaybeUninit;

use standpipe_core::Signal;

use crate::arguments::{Loan, given, slice, slice_mut};
use crate::context::{sp_context, with_context};
use crate::handles::sp_handle;
use crate::memory::sp_remote;
use crate::status::sp_status;

/// Copies to remote memory, and returns once the data is there.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_put(
    cx: Option<&sp_context>,
    to: sp_remote,
    data: *const c_void,
    len: usize,
) -> sp_status {
    // SAFETY: by the C contract.
    let data = unsafe { slice(data.cast::<u8>(), len, "data") };
    with_context(
        cx,
        #[cfg_attr(target_os = "linux", inline(always))]
        move |cx| Ok(cx.put(to.typed(), data?)?),
    )
}

/// As `sp_put`, but returns once the data is reusable. `sp_flush` completes it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_put_unflushed(
    cx: Option<&sp_context>,
    to: sp_remote,
    data: *const c_void,
    len: usize,
) -> sp_status {
    // SAFETY: by the C contract.
    let data = unsafe { slice(data.cast::<u8>(), len, "data") };
    with_context(
        cx,
        #[cfg_attr(target_os = "linux", inline(always))]
        move |cx| Ok(cx.put_unflushed(to.typed(), data?)?),
    )
}

/// As `sp_put`, and then adds to a `uint32_t` on the same rank.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_put_signal(
    cx: Option<&sp_context>,
    to: sp_remote,
    data: *const c_void,
    len: usize,
    word: sp_remote,
    add: u32,
) -> sp_status {
    // SAFETY: by the C contract.
    let data = unsafe { slice(data.cast::<u8>(), len, "data") };
    with_context(cx, |cx| Ok(cx.put_signal(to.typed(), data?, Signal::add(word.typed(), add))?))
}

/// Waits until signals or atomics have made a `uint32_t` of this rank's at least `least`.
#[unsafe(no_mangle)]
pub extern "C" fn sp_wait_signal(
    cx: Option<&sp_context>,
    word: sp_remote,
    least: u32,
) -> sp_status {
    with_context(cx, |cx| Ok(cx.wait_signal(word.typed::<u32>(), |now| now >= least).map(drop)?))
}

/// Copies from remote memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_get(
    cx: Option<&sp_context>,
    from: sp_remote,
    into: *mut c_void,
    len: usize,
) -> sp_status {
    // SAFETY: by the C contract.
    let into = unsafe { slice_mut(into.cast::<u8>(), len, "into") };
    with_context(
        cx,
        #[cfg_attr(target_os = "linux", inline(always))]
        move |cx| Ok(cx.get(from.typed(), into?)?),
    )
}

/// Starts a put, and never waits.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_start_put(
    cx: Option<&sp_context>,
    to: sp_remote,
    data: *const c_void,
    len: usize,
    handle: Option<&mut MaybeUninit<sp_handle>>,
) -> sp_status {
    let owner = cx;
    with_context(cx, |cx| {
        // SAFETY: by the C contract, and a put only reads.
        let (data, handle) = (unsafe { Loan::new(data, len, "data") }?, given(handle, "handle")?);
        handle.write(sp_handle::new(owner, cx.start_put(to.typed::<u8>(), data)?));
        Ok(())
    })
}

/// Starts a get, and never waits.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_start_get(
    cx: Option<&sp_context>,
    from: sp_remote,
    into: *mut c_void,
    len: usize,
    handle: Option<&mut MaybeUninit<sp_handle>>,
) -> sp_status {
    let owner = cx;
    with_context(cx, |cx| {
        // SAFETY: by the C contract.
        let (into, handle) = (unsafe { Loan::new(into, len, "into") }?, given(handle, "handle")?);
        handle.write(sp_handle::new(owner, cx.start_get(from.typed::<u8>(), into)?));
        Ok(())
    })
}

/// At each target, orders this context's earlier puts and atomics before its later ones.
#[unsafe(no_mangle)]
pub extern "C" fn sp_fence(cx: Option<&sp_context>) -> sp_status {
    with_context(cx, |cx| {
        cx.fence();
        Ok(())
    })
}

/// Waits until this context's transfers and atomics have completed, and its messages have left.
#[unsafe(no_mangle)]
pub extern "C" fn sp_flush(cx: Option<&sp_context>) -> sp_status {
    with_context(cx, |cx| Ok(cx.flush()?))
}
