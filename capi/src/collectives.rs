//! The collectives that move blocks of one length.

use core::ffi::c_void;
use core::mem::MaybeUninit;

use crate::arguments::{Loan, apart};
use crate::context::{sp_context, with_context};
use crate::handles::sp_handle;
use crate::status::sp_status;
use crate::teams::{on_root, sp_team, start_collective, with_collective};

/// Waits until every member has arrived. Puts that had completed are then visible to all.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_barrier(cx: Option<&sp_context>, team: Option<&sp_team>) -> sp_status {
    // SAFETY: by the C contract.
    unsafe { with_collective(cx, team, |mut team| Ok(team.barrier()?)) }
}

/// Starts an `sp_barrier`, and never waits.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_start_barrier(
    cx: Option<&sp_context>,
    team: Option<&sp_team>,
    handle: Option<&mut MaybeUninit<sp_handle>>,
) -> sp_status {
    // SAFETY: by the C contract.
    unsafe { start_collective(cx, team, handle, |mut team| Ok(team.start_barrier()?)) }
}

/// Waits until every rank has arrived, and all messages and transfers have run, with all that they
/// caused.
#[unsafe(no_mangle)]
pub extern "C" fn sp_quiesce(cx: Option<&sp_context>) -> sp_status {
    with_context(cx, |cx| Ok(cx.world().quiesce()?))
}

/// Starts an `sp_quiesce`, and never waits.
#[unsafe(no_mangle)]
pub extern "C" fn sp_start_quiesce(
    cx: Option<&sp_context>,
    handle: Option<&mut MaybeUninit<sp_handle>>,
) -> sp_status {
    // SAFETY: no team is given.
    unsafe { start_collective(cx, None, handle, |mut world| Ok(world.start_quiesce()?)) }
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
            Ok(team.broadcast(root, Loan::new(data, len, "data")?.as_mut())?)
        })
    }
}

/// Starts an `sp_broadcast`, and never waits.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_start_broadcast(
    cx: Option<&sp_context>,
    team: Option<&sp_team>,
    root: usize,
    data: *mut c_void,
    len: usize,
    handle: Option<&mut MaybeUninit<sp_handle>>,
) -> sp_status {
    // SAFETY: by the C contract.
    unsafe {
        start_collective(cx, team, handle, |mut team| {
            Ok(team.start_broadcast(root, Loan::new(data, len, "data")?)?)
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
            Ok(team.all_gather(Loan::new(data, len, "data")?.as_mut())?)
        })
    }
}

/// Starts an `sp_all_gather`, and never waits.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_start_all_gather(
    cx: Option<&sp_context>,
    team: Option<&sp_team>,
    data: *mut c_void,
    len: usize,
    handle: Option<&mut MaybeUninit<sp_handle>>,
) -> sp_status {
    // SAFETY: by the C contract.
    unsafe {
        start_collective(cx, team, handle, |mut team| {
            Ok(team.start_all_gather(Loan::new(data, len, "data")?)?)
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
            Ok(team.all_to_all(Loan::new(data, len, "data")?.as_mut())?)
        })
    }
}

/// Starts an `sp_all_to_all`, and never waits.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_start_all_to_all(
    cx: Option<&sp_context>,
    team: Option<&sp_team>,
    data: *mut c_void,
    len: usize,
    handle: Option<&mut MaybeUninit<sp_handle>>,
) -> sp_status {
    // SAFETY: by the C contract.
    unsafe {
        start_collective(cx, team, handle, |mut team| {
            Ok(team.start_all_to_all(Loan::new(data, len, "data")?)?)
        })
    }
}

/// Each member's `from` becomes a block of the root's `into`, in order of rank. The others' `into` is
/// ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_gather(
    cx: Option<&sp_context>,
    team: Option<&sp_team>,
    root: usize,
    from: *const c_void,
    from_len: usize,
    into: *mut c_void,
    into_len: usize,
) -> sp_status {
    // SAFETY: by the C contract.
    unsafe {
        with_collective(cx, team, |mut team| {
            let (from, mut into) = apart(from, from_len, into, on_root(&team, root, into_len))?;
            Ok(team.gather(root, from.as_ref(), into.as_mut())?)
        })
    }
}

/// Starts an `sp_gather`, and never waits.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_start_gather(
    cx: Option<&sp_context>,
    team: Option<&sp_team>,
    root: usize,
    from: *const c_void,
    from_len: usize,
    into: *mut c_void,
    into_len: usize,
    handle: Option<&mut MaybeUninit<sp_handle>>,
) -> sp_status {
    // SAFETY: by the C contract.
    unsafe {
        start_collective(cx, team, handle, |mut team| {
            let (from, into) = apart(from, from_len, into, on_root(&team, root, into_len))?;
            Ok(team.start_gather(root, from, into)?)
        })
    }
}

/// Each block of the root's `from` becomes its member's `into`. The others' `from` is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_scatter(
    cx: Option<&sp_context>,
    team: Option<&sp_team>,
    root: usize,
    from: *const c_void,
    from_len: usize,
    into: *mut c_void,
    into_len: usize,
) -> sp_status {
    // SAFETY: by the C contract.
    unsafe {
        with_collective(cx, team, |mut team| {
            let (from, mut into) = apart(from, on_root(&team, root, from_len), into, into_len)?;
            Ok(team.scatter(root, from.as_ref(), into.as_mut())?)
        })
    }
}

/// Starts an `sp_scatter`, and never waits.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_start_scatter(
    cx: Option<&sp_context>,
    team: Option<&sp_team>,
    root: usize,
    from: *const c_void,
    from_len: usize,
    into: *mut c_void,
    into_len: usize,
    handle: Option<&mut MaybeUninit<sp_handle>>,
) -> sp_status {
    // SAFETY: by the C contract.
    unsafe {
        start_collective(cx, team, handle, |mut team| {
            let (from, into) = apart(from, on_root(&team, root, from_len), into, into_len)?;
            Ok(team.start_scatter(root, from, into)?)
        })
    }
}

/// Each member's `from` becomes a block of every member's `into`, in order of rank.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_all_gather_into(
    cx: Option<&sp_context>,
    team: Option<&sp_team>,
    from: *const c_void,
    from_len: usize,
    into: *mut c_void,
    into_len: usize,
) -> sp_status {
    // SAFETY: by the C contract.
    unsafe {
        with_collective(cx, team, |mut team| {
            let (from, mut into) = apart(from, from_len, into, into_len)?;
            Ok(team.all_gather_into(from.as_ref(), into.as_mut())?)
        })
    }
}

/// Starts an `sp_all_gather_into`, and never waits.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_start_all_gather_into(
    cx: Option<&sp_context>,
    team: Option<&sp_team>,
    from: *const c_void,
    from_len: usize,
    into: *mut c_void,
    into_len: usize,
    handle: Option<&mut MaybeUninit<sp_handle>>,
) -> sp_status {
    // SAFETY: by the C contract.
    unsafe {
        start_collective(cx, team, handle, |mut team| {
            let (from, into) = apart(from, from_len, into, into_len)?;
            Ok(team.start_all_gather_into(from, into)?)
        })
    }
}

/// Both buffers have `len` bytes, in a block for each member. Each block of `from` goes to its member,
/// and each block of `into` comes from there.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_all_to_all_into(
    cx: Option<&sp_context>,
    team: Option<&sp_team>,
    from: *const c_void,
    into: *mut c_void,
    len: usize,
) -> sp_status {
    // SAFETY: by the C contract.
    unsafe {
        with_collective(cx, team, |mut team| {
            let (from, mut into) = apart(from, len, into, len)?;
            Ok(team.all_to_all_into(from.as_ref(), into.as_mut())?)
        })
    }
}

/// Starts an `sp_all_to_all_into`, and never waits.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_start_all_to_all_into(
    cx: Option<&sp_context>,
    team: Option<&sp_team>,
    from: *const c_void,
    into: *mut c_void,
    len: usize,
    handle: Option<&mut MaybeUninit<sp_handle>>,
) -> sp_status {
    // SAFETY: by the C contract.
    unsafe {
        start_collective(cx, team, handle, |mut team| {
            let (from, into) = apart(from, len, into, len)?;
            Ok(team.start_all_to_all_into(from, into)?)
        })
    }
}
