//! The handles of teams and contexts. A team's is its place in a table, and a context only names a team.

use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use standpipe::{Context, Error, Remote, TeamId};

use crate::call::Call;
use crate::memory::Memory;

/// With the two that are predefined.
pub const MOST: usize = 64;
const WORLD: usize = 1;
pub const SHARED: usize = 2;
/// A context's handle is a serial number times this, plus its team's handle.
pub const CONTEXT_STEP: usize = 256;

/// A `shmem_team_t`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Team(pub *const c_void);

/// A `shmem_ctx_t`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Ctx(pub *const c_void);

impl Team {
    pub const INVALID: Self = Self(ptr::null());
}

impl Ctx {
    #[inline(always)]
    pub fn is_of_world(self) -> bool {
        self.0.addr() % CONTEXT_STEP == WORLD
    }

    pub fn team(self) -> Team {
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
    pub contexts: c_int,
}

impl Roster {
    pub fn new(cx: &mut Context<'_, ()>, id: TeamId, contexts: c_int) -> Result<Arc<Self>, Error> {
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
    pub contexts: AtomicUsize,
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

    pub fn table(&self) -> MutexGuard<'_, Vec<Option<Arc<Roster>>>> {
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
