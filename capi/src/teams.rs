//! Making and describing teams.

use core::mem::MaybeUninit;

use standpipe_core::{Team, TeamId};

use crate::arguments::{given, slice};
use crate::context::{Cx, sp_context, with_context};
use crate::failure::{Failure, Outcome};
use crate::handles::{InFlight, sp_handle};
use crate::opaque::Opaque;
use crate::status::sp_status;

/// The colour of a member that wants no team.
pub const SP_NO_COLOUR: u32 = 0xFFFF_FFFF;

/// Names a team on one of its members. It can be copied. A null pointer to one is the world.
#[repr(C)]
pub struct sp_team {
    /// This rank's place in it.
    pub rank: usize,
    /// Its members, or zero if this rank got no team.
    pub ranks: usize,
    pub opaque: [MaybeUninit<u64>; 3],
}

impl Opaque for TeamId {
    const MARK: u64 = u64::from_le_bytes(*b"sp team ");
    const ABSENT: &'static str = "this rank is not in that team";
}

/// Runs the body of a call on a team.
///
/// # Safety
/// The team follows the C contract.
unsafe fn with_team(
    cx: Option<&sp_context>,
    team: Option<&sp_team>,
    body: impl FnOnce(Team<'_, 'static>) -> Outcome,
) -> sp_status {
    // SAFETY: by the caller's promise.
    with_context(cx, |cx| body(cx.team(unsafe { identify(team) }?)?))
}

/// As `with_team`, for a collective.
///
/// # Safety
/// As for `with_team`.
pub(crate) unsafe fn with_collective(
    cx: Option<&sp_context>,
    team: Option<&sp_team>,
    body: impl FnOnce(Team<'_, 'static>) -> Outcome,
) -> sp_status {
    with_context(cx, |cx| {
        // SAFETY: by the caller's promise.
        let team = unsafe { identify(team) }?;
        take_turn(cx, team, |cx| body(cx.team(team)?))
    })
}

/// Runs the body of a collective. If that refuses an argument before it reaches the team, this rank
/// takes its turn all the same, or the others would take its next collective for this one.
pub(crate) fn take_turn(
    cx: &mut Cx,
    team: TeamId,
    body: impl FnOnce(&mut Cx) -> Outcome,
) -> Outcome {
    let outcome = body(cx);
    if is_refusal(&outcome) {
        cx.team(team)?.refuse()?;
    }
    outcome
}

fn is_refusal(outcome: &Outcome) -> bool {
    matches!(outcome, Err(Failure::Null(_) | Failure::BadArray(_) | Failure::Invalid(_)))
}

/// As `with_collective`, for one that never waits, even to take its turn after a refusal.
///
/// # Safety
/// As for `with_team`.
pub(crate) unsafe fn start_collective<T: InFlight>(
    owner: Option<&sp_context>,
    team: Option<&sp_team>,
    handle: Option<&mut MaybeUninit<sp_handle>>,
    start: impl FnOnce(Team<'_, 'static>) -> Outcome<T>,
) -> sp_status {
    with_context(owner, |cx| {
        // SAFETY: by the caller's promise.
        let team = unsafe { identify(team) }?;
        let outcome = given(handle, "handle").and_then(|handle| {
            handle.write(sp_handle::new(owner, start(cx.team(team)?)?));
            Ok(())
        });
        if is_refusal(&outcome) {
            cx.team(team)?.start_refuse()?;
        }
        outcome
    })
}

/// The length of an array that only the root uses, so that the others' can be anything.
pub(crate) fn on_root(team: &Team<'_, '_>, root: usize, len: usize) -> usize {
    if team.rank() == root { len } else { 0 }
}

/// # Safety
/// As for `with_team`.
unsafe fn identify(team: Option<&sp_team>) -> Outcome<TeamId> {
    // SAFETY: by the caller's promise.
    team.map_or(Ok(TeamId::WORLD), |team| unsafe { TeamId::peek(&team.opaque) }.copied())
}

/// # Safety
/// As for `with_team`.
unsafe fn derive(
    cx: Option<&sp_context>,
    parent: Option<&sp_team>,
    team: Option<&mut MaybeUninit<sp_team>>,
    make: impl FnOnce(Team<'_, 'static>) -> Outcome<Option<TeamId>>,
) -> sp_status {
    with_context(cx, |cx| {
        // SAFETY: by the caller's promise.
        let parent = unsafe { identify(parent) }?;
        take_turn(cx, parent, |cx| {
            given(team, "team")?.write(match make(cx.team(parent)?)? {
                Some(id) => {
                    let made = cx.team(id)?;
                    sp_team { rank: made.rank(), ranks: made.ranks(), opaque: id.pack() }
                }
                None => sp_team { rank: 0, ranks: 0, opaque: [MaybeUninit::new(0); 3] },
            });
            Ok(())
        })
    })
}

/// Makes a team of the members that give each colour, ranked by key. Every member calls it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_team_split(
    cx: Option<&sp_context>,
    parent: Option<&sp_team>,
    colour: u32,
    key: i32,
    team: Option<&mut MaybeUninit<sp_team>>,
) -> sp_status {
    let colour = (colour != SP_NO_COLOUR).then_some(colour);
    // SAFETY: by the C contract.
    unsafe { derive(cx, parent, team, |mut parent| Ok(parent.split(colour, key)?)) }
}

/// Makes a team of the listed members. Every member calls it, with the list that it is in or with
/// an empty one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_team_create(
    cx: Option<&sp_context>,
    parent: Option<&sp_team>,
    members: *const usize,
    count: usize,
    team: Option<&mut MaybeUninit<sp_team>>,
) -> sp_status {
    // SAFETY: by the C contract.
    unsafe {
        derive(cx, parent, team, |mut parent| Ok(parent.create(slice(members, count, "members")?)?))
    }
}

/// Gives a member's rank in the job.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_team_to_job(
    cx: Option<&sp_context>,
    team: Option<&sp_team>,
    member: usize,
    rank: Option<&mut MaybeUninit<usize>>,
) -> sp_status {
    let look_up = |team: Team<'_, '_>| {
        given(rank, "rank")?.write(team.to_job(member)?);
        Ok(())
    };
    // SAFETY: by the C contract.
    unsafe { with_team(cx, team, look_up) }
}

/// Gives up this rank's place in a team, alone.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_team_free(
    cx: Option<&sp_context>,
    team: Option<&sp_team>,
) -> sp_status {
    // SAFETY: by the C contract.
    unsafe { with_team(cx, team, |team| Ok(team.free()?)) }
}
