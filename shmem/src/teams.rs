//! Teams and contexts. A team's handle is its place in a table, and a context only names a team.

use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use standpipe::{Context, Error, Remote, TeamId};

use crate::call::Call;
use crate::group::Group;
use crate::memory::Memory;
use crate::runtime::Runtime;

/// With the two that are predefined.
pub const MOST: usize = 64;
const WORLD: usize = 1;
const SHARED: usize = 2;
/// A context's handle is a serial number times this, plus its team's handle.
const CONTEXT_STEP: usize = 256;

/// A `shmem_team_t`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Team(*const c_void);

/// A `shmem_ctx_t`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Ctx(*const c_void);

impl Team {
    const INVALID: Self = Self(ptr::null());
}

impl Ctx {
    #[inline(always)]
    pub fn is_of_world(self) -> bool {
        self.0.addr() % CONTEXT_STEP == WORLD
    }

    fn team(self) -> Team {
        Team(ptr::without_provenance(self.0.addr() % CONTEXT_STEP))
    }
}

pub struct Roster {
    pub id: TeamId,
    /// Their numbers in the world.
    pub members: Vec<usize>,
    /// This PE's place among them.
    pub me: usize,
    /// What the program asked for. Any number can be made.
    contexts: c_int,
}

impl Roster {
    fn new(cx: &mut Context<'_, ()>, id: TeamId, contexts: c_int) -> Result<Arc<Self>, Error> {
        let team = cx.team(id)?;
        let members = (0..team.ranks()).map(|rank| team.to_job(rank)).collect::<Result<_, _>>()?;
        Ok(Arc::new(Self { id, members, me: team.rank(), contexts }))
    }
}

pub struct Teams {
    pub world: Arc<Roster>,
    /// By handle.
    table: Mutex<Vec<Option<Arc<Roster>>>>,
    /// Where in the segment the job's own lock is.
    pub lock: usize,
    /// Relaxed: it only tells handles apart.
    contexts: AtomicUsize,
}

impl Teams {
    pub fn new(cx: &mut Context<'_, ()>, memory: &Memory) -> Result<Self, Error> {
        let first_mapped = (0..cx.ranks()).find(|&pe| memory.is_mapped(pe)).map(|pe| pe as u32);
        let shared = cx.world().split(first_mapped, 0)?.ok_or(Error::NoSuchTeam)?;
        let (world, mut table) = (Roster::new(cx, TeamId::WORLD, 0)?, vec![None; MOST + 1]);
        (table[WORLD], table[SHARED]) = (Some(world.clone()), Some(Roster::new(cx, shared, 0)?));
        let lock: Remote<u64> = cx.alloc(1)?.on(cx.rank());
        let lock = cx.address(lock)?.addr().get() - memory.own.start().addr();
        Ok(Self { world, table: Mutex::new(table), lock, contexts: AtomicUsize::new(1) })
    }

    fn table(&self) -> MutexGuard<'_, Vec<Option<Arc<Roster>>>> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `None` is for `SHMEM_TEAM_INVALID`.
    pub fn roster(&self, call: &Call, team: Team) -> Option<Arc<Roster>> {
        let roster = self.table().get(team.0.addr()).cloned().flatten();
        if roster.is_none() && !team.0.is_null() {
            call.fail("the team has been destroyed, or was never made");
        }
        roster
    }

    pub fn is_world(team: Team) -> bool {
        team.0.addr() == WORLD
    }

    /// For a PE of a context's team.
    pub fn to_world(&self, call: &Call, ctx: Ctx, pe: c_int) -> usize {
        let look_up = |Roster { members, .. }: &Roster, whole| {
            let member = members.get(pe as usize).copied();
            member.unwrap_or_else(|| {
                call.fail(format_args!("there is no PE {pe} in a {whole} of {}", members.len()))
            })
        };
        if ctx.is_of_world() {
            return look_up(&self.world, "job");
        }
        let roster = self.roster(call, ctx.team());
        look_up(call.must(roster.as_deref().ok_or("the context is SHMEM_CTX_INVALID")), "team")
    }
}

fn roster(call: &Call, team: Team) -> Option<Arc<Roster>> {
    Runtime::get(call).teams.roster(call, team)
}

#[unsafe(no_mangle)]
pub extern "C" fn sp_shmem_team_my_pe(call: &Call, team: Team) -> c_int {
    roster(call, team).map_or(-1, |it| it.me as c_int)
}

#[unsafe(no_mangle)]
pub extern "C" fn sp_shmem_team_n_pes(call: &Call, team: Team) -> c_int {
    roster(call, team).map_or(-1, |it| it.members.len() as c_int)
}

#[unsafe(no_mangle)]
pub extern "C" fn sp_shmem_team_contexts(call: &Call, team: Team) -> c_int {
    roster(call, team).map_or(-1, |it| it.contexts)
}

#[unsafe(no_mangle)]
pub extern "C" fn sp_shmem_team_translate(call: &Call, from: Team, pe: c_int, to: Team) -> c_int {
    let rosters = roster(call, from).zip(roster(call, to));
    let place = rosters.and_then(|(from, to)| {
        let member = from.members.get(pe as usize)?;
        to.members.iter().position(|other| other == member)
    });
    place.map_or(-1, |place| place as c_int)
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
        let mut table = Runtime::get(call).teams.table();
        let place = (SHARED..).find(|&at| table[at].is_none()).expect("the runtime had a place");
        (table[place], *made) = (Some(roster), Team(ptr::without_provenance(place)));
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
    runtime.quiet(call);
    runtime.teams.table()[team.0.addr()] = None;
    runtime.with(call, |cx| cx.team(roster.id)?.free());
}

/// For `SHMEM_TEAM_INVALID` it gives `SHMEM_CTX_INVALID`.
#[unsafe(no_mangle)]
pub extern "C" fn sp_shmem_context(call: &Call, team: Team) -> Ctx {
    let serial = Runtime::get(call).teams.contexts.fetch_add(1, Relaxed);
    Ctx(roster(call, team).map_or(ptr::null(), |_| team.0.wrapping_byte_add(serial * CONTEXT_STEP)))
}

#[unsafe(no_mangle)]
pub extern "C" fn sp_shmem_context_team(call: &Call, ctx: Ctx) -> Team {
    roster(call, ctx.team()).map_or(Team::INVALID, |_| ctx.team())
}
