//! Making, asking and destroying teams and contexts.

use std::ffi::c_int;
use std::sync::Arc;

use standpipe::Error;

use crate::call::Call;
use crate::group::Group;
use crate::rosters::{Ctx, Roster, SHARED, Team};
use crate::runtime::Runtime;

fn roster(call: &Call, team: Team) -> Option<Arc<Roster>> {
    Runtime::get(call).teams.roster(call, team)
}

#[unsafe(no_mangle)]
pub extern "C" fn sp_shmem_team_my_pe(call: &Call, team: Team) -> c_int {
    roster(call, team).map_or(-1, |it| it.me as c_int)
}

#[unsafe(no_mangle)]
pub extern "C" fn sp_shmem_team_n_pes(call: &Call, team: Team) -> c_int {
    roster(call, team).map_or(-1, |it| it.size as c_int)
}

#[unsafe(no_mangle)]
pub extern "C" fn sp_shmem_team_contexts(call: &Call, team: Team) -> c_int {
    roster(call, team).map_or(-1, |it| it.contexts)
}

#[unsafe(no_mangle)]
pub extern "C" fn sp_shmem_team_translate(call: &Call, from: Team, pe: c_int, to: Team) -> c_int {
    let rosters = roster(call, from).zip(roster(call, to));
    let place = rosters.and_then(|(from, to)| {
        let place = usize::try_from(pe).ok().filter(|&place| place < from.size)?;
        to.place_of(from.pe(place))
    });
    place.map_or(-1, |place| place as c_int)
}

/// Whether the parent's members all give the same three numbers for a split. It comes before any
/// member refuses them, or the others would take that member's next split for this one.
#[unsafe(no_mangle)]
pub extern "C" fn sp_shmem_team_agree(
    call: &Call,
    parent: Team,
    first: c_int,
    second: c_int,
    third: c_int,
) -> bool {
    Group::team(call, parent).agrees_on([first, second, third].map(|number| number as usize))
}

/// Makes a team of the parent's members that give each colour, in order of key. A negative colour
/// gets none. It fails on all members, if there is no place for a team.
#[unsafe(no_mangle)]
pub extern "C" fn sp_shmem_team_split(
    call: &Call,
    parent: Team,
    colour: c_int,
    key: c_int,
    contexts: c_int,
    made: Option<&mut Team>,
) -> bool {
    let (made, parent) = (call.given(made), Group::team(call, parent));
    let roster = parent.exclusively(|cx| {
        let id = cx.team(parent.roster().id)?.split(colour.try_into().ok(), key)?;
        id.map(|id| Roster::new(cx, id, contexts)).transpose()
    });
    *made = Team::INVALID;
    if matches!(roster, Err(Error::Exhausted { .. })) {
        return false;
    }
    if let Some(roster) = call.must(roster) {
        *made = Runtime::get(call).teams.insert(roster);
    }
    true
}

#[unsafe(no_mangle)]
pub extern "C" fn sp_shmem_team_destroy(call: &Call, team: Team) {
    let (runtime, Some(roster)) = (Runtime::get(call), roster(call, team)) else { return };
    if team.0.addr() <= SHARED {
        call.fail("a predefined team cannot be destroyed");
    }
    // Its contexts end with it.
    for ctx in runtime.channels.close(|ctx| ctx.team().0 == team.0) {
        runtime.quiet_on(call, runtime.channels.of(call, ctx));
    }
    runtime.quiet(call);
    runtime.teams.remove(team);
    runtime.channels.first().with(call, |cx| cx.team(roster.id)?.free());
}

/// For `SHMEM_TEAM_INVALID` it gives `SHMEM_CTX_INVALID`.
#[unsafe(no_mangle)]
pub extern "C" fn sp_shmem_context(call: &Call, team: Team) -> Ctx {
    roster(call, team).map_or(Ctx::INVALID, |_| Runtime::get(call).channels.open(team))
}

#[unsafe(no_mangle)]
pub extern "C" fn sp_shmem_context_destroy(call: &Call, ctx: Ctx) {
    let runtime = Runtime::get(call);
    runtime.quiet_on(call, runtime.channels.of(call, ctx));
    runtime.channels.close(|other| other.0 == ctx.0);
}

#[unsafe(no_mangle)]
pub extern "C" fn sp_shmem_context_team(call: &Call, ctx: Ctx) -> Team {
    roster(call, ctx.team()).map_or(Team::INVALID, |_| ctx.team())
}
