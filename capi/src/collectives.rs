//! The collectives that only move bytes.

use core::ffi::c_void;

use crate::arguments::slice_mut;
use crate::context::{sp_context, with_context};
use crate::status::sp_status;
use crate::teams::{sp_team, with_collective};

/// Waits until every member has arrived. Puts that had completed are then visible to all.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_barrier(cx: Option<&sp_context>, team: Option<&sp_team>) -> sp_status {
    // SAFETY: by the C contract.
    unsafe { with_collective(cx, team, |mut team| Ok(team.barrier()?)) }
}

/// Waits until every rank has arrived, and all messages and transfers have run, with all that they
/// caused.
#[unsafe(no_mangle)]
pub extern "C" fn sp_quiesce(cx: Option<&sp_context>) -> sp_status {
    with_context(cx, |cx| Ok(cx.world().quiesce()?))
}

/// Copies the root's data to every other member's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_broadcast(
    cx: Option<&sp_context>,
    team: Option<&sp_team>,
    root: usize,
    data: *mut c_void,
    len: usize,
) -> sp_status {
    // SAFETY: by the C contract.
    unsafe {
        with_collective(cx, team, |mut team| {
            Ok(team.broadcast(root, slice_mut(data.cast::<u8>(), len, "data")?)?)
        })
    }
}

/// The `len` bytes are a block for each member. Each has filled in its own, and gets the others'.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_all_gather(
    cx: Option<&sp_context>,
    team: Option<&sp_team>,
    data: *mut c_void,
    len: usize,
) -> sp_status {
    // SAFETY: by the C contract.
    unsafe {
        with_collective(cx, team, |mut team| {
            Ok(team.all_gather(slice_mut(data.cast::<u8>(), len, "data")?)?)
        })
    }
}

/// The `len` bytes are a block for each member, which goes there and is replaced by the one from there.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_all_to_all(
    cx: Option<&sp_context>,
    team: Option<&sp_team>,
    data: *mut c_void,
    len: usize,
) -> sp_status {
    // SAFETY: by the C contract.
    unsafe {
        with_collective(cx, team, |mut team| {
            Ok(team.all_to_all(slice_mut(data.cast::<u8>(), len, "data")?)?)
        })
    }
}
