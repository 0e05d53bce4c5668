//! The collectives whose blocks have lengths that only their senders know.

use core::ffi::c_void;
use core::mem::MaybeUninit;
use core::ptr::NonNull;

use standpipe_core::{Error, Handle};

use crate::arguments::{Loan, apart, given};
use crate::context::{Cx, sp_context};
use crate::failure::{Failure, Outcome, call};
use crate::handles::{InFlight, sp_handle};
use crate::status::sp_status;
use crate::teams::{on_root, sp_team, start_collective, with_collective};

/// The bytes that the counts add up to. A sum that overflows is too long for any buffer.
fn total(sent: &Loan<usize>) -> usize {
    sent.as_ref().iter().fold(0, |sum, &count| count.saturating_add(sum))
}

/// The buffers of a member that sends blocks of the lengths in `sent`.
///
/// # Safety
/// As for [`Loan::of`].
unsafe fn apart_by(
    from: *const c_void,
    sent: &Loan<usize>,
    into: *mut c_void,
    room: usize,
) -> Outcome<(Loan, Loan)> {
    // SAFETY: by the caller's promise.
    let (from, into) = unsafe { apart(from, total(sent), into, room)? };
    if sent.overlaps(&into) {
        return Err(Failure::Invalid("`sent` and `into` overlap"));
    }
    Ok((from, into))
}

/// # Safety
/// As for [`Loan::of`].
unsafe fn received_beside(
    received: *mut usize,
    count: usize,
    [from, into]: [&Loan; 2],
    sent: Option<&Loan<usize>>,
) -> Outcome<Loan<usize>> {
    // SAFETY: by the caller's promise.
    let received = unsafe { Loan::of(received, count, "received")? };
    if received.overlaps(from)
        || received.overlaps(into)
        || sent.is_some_and(|it| it.overlaps(&received))
    {
        return Err(Failure::Invalid("`received` overlaps another array"));
    }
    Ok(received)
}

/// A scatter, and where its count goes, which by the C contract is writable until it has ended.
struct Scatter(Handle<'static, (Loan, Loan<usize>, Loan, usize)>, NonNull<usize>);

impl InFlight for Scatter {
    fn is_done(&self) -> bool {
        self.0.is_done()
    }

    fn wait(self, cx: &mut Cx) -> Outcome {
        let (.., count) = cx.wait(self.0)?;
        // SAFETY: by this type's invariant.
        unsafe { self.1.write(count) };
        Ok(())
    }
}

/// Each member's `len` bytes go to the root's `into`, one after another in order of rank. `received`
/// gets a length for each member. The others' `into` and `received` are ignored. If they do not fit in
/// `room` bytes, none moves, and every member gets `SP_TOO_SMALL`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_gather_uneven(
    cx: Option<&sp_context>,
    team: Option<&sp_team>,
    root: usize,
    from: *const c_void,
    len: usize,
    into: *mut c_void,
    room: usize,
    received: *mut usize,
) -> sp_status {
    // SAFETY: by the C contract.
    unsafe {
        with_collective(cx, team, |mut team| {
            let (from, mut into) = apart(from, len, into, on_root(&team, root, room))?;
            let mut received = received_beside(
                received,
                on_root(&team, root, team.ranks()),
                [&from, &into],
                None,
            )?;
            Ok(team
                .gather_uneven(root, from.as_ref(), into.as_mut(), received.as_mut())
                .map(drop)?)
        })
    }
}

/// Starts an `sp_gather_uneven`, and never waits.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_start_gather_uneven(
    cx: Option<&sp_context>,
    team: Option<&sp_team>,
    root: usize,
    from: *const c_void,
    len: usize,
    into: *mut c_void,
    room: usize,
    received: *mut usize,
    handle: Option<&mut MaybeUninit<sp_handle>>,
) -> sp_status {
    // SAFETY: by the C contract.
    unsafe {
        start_collective(cx, team, handle, |mut team| {
            let (from, into) = apart(from, len, into, on_root(&team, root, room))?;
            let received = received_beside(
                received,
                on_root(&team, root, team.ranks()),
                [&from, &into],
                None,
            )?;
            Ok(team.start_gather_uneven(root, from, into, received)?)
        })
    }
}

/// The root's `from` has a block for each member, one after another, with the lengths in `sent`. The
/// others' `from` and `sent` are ignored. `received` gets the one length that came to `into`. If some
/// block does not fit in its `room`, none moves, and every member gets `SP_TOO_SMALL`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_scatter_uneven(
    cx: Option<&sp_context>,
    team: Option<&sp_team>,
    root: usize,
    from: *const c_void,
    sent: *const usize,
    into: *mut c_void,
    room: usize,
    received: *mut usize,
) -> sp_status {
    // SAFETY: by the C contract.
    unsafe {
        with_collective(cx, team, |mut team| {
            let sent = Loan::of(sent, on_root(&team, root, team.ranks()), "sent")?;
            let (from, mut into) = apart_by(from, &sent, into, room)?;
            let mut received = received_beside(received, 1, [&from, &into], Some(&sent))?;
            received.as_mut()[0] =
                team.scatter_uneven(root, from.as_ref(), sent.as_ref(), into.as_mut())?;
            Ok(())
        })
    }
}

/// Starts an `sp_scatter_uneven`, and never waits.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_start_scatter_uneven(
    cx: Option<&sp_context>,
    team: Option<&sp_team>,
    root: usize,
    from: *const c_void,
    sent: *const usize,
    into: *mut c_void,
    room: usize,
    received: *mut usize,
    handle: Option<&mut MaybeUninit<sp_handle>>,
) -> sp_status {
    // SAFETY: by the C contract.
    unsafe {
        start_collective(cx, team, handle, |mut team| {
            let sent = Loan::of(sent, on_root(&team, root, team.ranks()), "sent")?;
            let (from, into) = apart_by(from, &sent, into, room)?;
            let received = received_beside(received, 1, [&from, &into], Some(&sent))?.start();
            Ok(Scatter(team.start_scatter_uneven(root, from, sent, into)?, received))
        })
    }
}

/// As `sp_gather_uneven`, to every member.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_all_gather_uneven(
    cx: Option<&sp_context>,
    team: Option<&sp_team>,
    from: *const c_void,
    len: usize,
    into: *mut c_void,
    room: usize,
    received: *mut usize,
) -> sp_status {
    // SAFETY: by the C contract.
    unsafe {
        with_collective(cx, team, |mut team| {
            let (from, mut into) = apart(from, len, into, room)?;
            let mut received = received_beside(received, team.ranks(), [&from, &into], None)?;
            Ok(team.all_gather_uneven(from.as_ref(), into.as_mut(), received.as_mut()).map(drop)?)
        })
    }
}

/// Starts an `sp_all_gather_uneven`, and never waits.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_start_all_gather_uneven(
    cx: Option<&sp_context>,
    team: Option<&sp_team>,
    from: *const c_void,
    len: usize,
    into: *mut c_void,
    room: usize,
    received: *mut usize,
    handle: Option<&mut MaybeUninit<sp_handle>>,
) -> sp_status {
    // SAFETY: by the C contract.
    unsafe {
        start_collective(cx, team, handle, |mut team| {
            let (from, into) = apart(from, len, into, room)?;
            let received = received_beside(received, team.ranks(), [&from, &into], None)?;
            Ok(team.start_all_gather_uneven(from, into, received)?)
        })
    }
}

/// Each member scatters `from` by the lengths in `sent`, and gathers to `into` as in `sp_gather_uneven`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_all_to_all_uneven(
    cx: Option<&sp_context>,
    team: Option<&sp_team>,
    from: *const c_void,
    sent: *const usize,
    into: *mut c_void,
    room: usize,
    received: *mut usize,
) -> sp_status {
    // SAFETY: by the C contract.
    unsafe {
        with_collective(cx, team, |mut team| {
            let sent = Loan::of(sent, team.ranks(), "sent")?;
            let (from, mut into) = apart_by(from, &sent, into, room)?;
            let mut received =
                received_beside(received, team.ranks(), [&from, &into], Some(&sent))?;
            Ok(team
                .all_to_all_uneven(from.as_ref(), sent.as_ref(), into.as_mut(), received.as_mut())
                .map(drop)?)
        })
    }
}

/// Starts an `sp_all_to_all_uneven`, and never waits.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_start_all_to_all_uneven(
    cx: Option<&sp_context>,
    team: Option<&sp_team>,
    from: *const c_void,
    sent: *const usize,
    into: *mut c_void,
    room: usize,
    received: *mut usize,
    handle: Option<&mut MaybeUninit<sp_handle>>,
) -> sp_status {
    // SAFETY: by the C contract.
    unsafe {
        start_collective(cx, team, handle, |mut team| {
            let sent = Loan::of(sent, team.ranks(), "sent")?;
            let (from, into) = apart_by(from, &sent, into, room)?;
            let received = received_beside(received, team.ranks(), [&from, &into], Some(&sent))?;
            Ok(team.start_all_to_all_uneven(from, sent, into, received)?)
        })
    }
}

/// After `SP_TOO_SMALL`, gives a member whose `room` was short, and the bytes that it needs. A member
/// that was short hears of itself, so all can call again once those have grown their buffers.
#[unsafe(no_mangle)]
pub extern "C" fn sp_last_shortfall(
    cx: Option<&sp_context>,
    member: Option<&mut MaybeUninit<usize>>,
    needed: Option<&mut MaybeUninit<usize>>,
) -> sp_status {
    call(|| {
        let (member, bytes) = (given(member, "member")?, given(needed, "needed")?);
        let last = given(cx, "cx")?.last_failure.get();
        let Some(Failure::Operation(Error::BufferTooSmall { rank, needed })) = last else {
            return Err(Failure::Invalid("the context's last failure was not SP_TOO_SMALL"));
        };
        member.write(rank);
        bytes.write(needed);
        Ok(())
    })
}
