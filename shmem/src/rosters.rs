//! The handles of teams and contexts. A team's is its place in a table, and a context only names a team.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize};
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
    /// How many collectives this PE has begun on it, and how many it had when the watchdog last
    /// looked. Relaxed: the program orders a team's collectives, and a stale count only delays a check.
    begun: AtomicU64,
    seen: AtomicU64,
    /// The name of the collective that this PE is in, or null. Relaxed: names are constants.
    running: AtomicPtr<c_char>,
}

/// A team other than the world, for as long as this PE is in one of its collectives.
pub struct InCollective(pub Arc<Roster>);

impl InCollective {
    pub fn new(call: &Call, roster: Arc<Roster>) -> Self {
        roster.begun.store(roster.begun.load(Relaxed) + 1, Relaxed);
        roster.running.store(call.name_pointer().cast_mut(), Relaxed);
        Self(roster)
    }
}

impl Drop for InCollective {
    fn drop(&mut self) {
        self.0.running.store(ptr::null_mut(), Relaxed);
    }
}

impl Roster {
    pub fn new(cx: &mut Context<'_, ()>, id: TeamId, contexts: c_int) -> Result<Arc<Self>, Error> {
        let team = cx.team(id)?;
        let members = (0..team.ranks()).map(|rank| team.to_job(rank)).collect::<Result<_, _>>()?;
        let (begun, seen, running) = Default::default();
        Ok(Arc::new(Self { id, members, me: team.rank(), contexts, begun, seen, running }))
    }

    fn count_collectives(&self, by_pe: &mut [u64]) {
        let begun = self.begun.load(Relaxed);
        self.members.iter().for_each(|&pe| by_pe[pe] += begun);
    }

    /// The collective that has been running since the last call of this, and the next member.
    fn stalled_collective(&self) -> Option<(Call, usize)> {
        let (begun, name) = (self.begun.load(Relaxed), self.running.load(Relaxed));
        let is_stalled = self.seen.swap(begun, Relaxed) == begun && !name.is_null();
        let next = self.members[(self.me + 1) % self.members.len()];
        // SAFETY: it is a routine's name, which is a string literal.
        is_stalled.then(|| (Call::own(unsafe { CStr::from_ptr(name) }), next))
    }
}

pub struct Teams {
    pub world: Arc<Roster>,
    /// By handle.
    table: Mutex<Vec<Option<Arc<Roster>>>>,
    /// By PE: the collectives on destroyed teams that had it. It changes under the table's lock.
    past_collectives: Mutex<Vec<u64>>,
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
        memory.mark_allocated(memory.own.part(lock, size_of::<u64>()));
        let (table, past_collectives) = (Mutex::new(table), Mutex::new(vec![0; cx.ranks()]));
        Ok(Self { world, table, past_collectives, lock, contexts: AtomicUsize::new(1) })
    }

    pub fn table(&self) -> MutexGuard<'_, Vec<Option<Arc<Roster>>>> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn past_collectives(&self) -> MutexGuard<'_, Vec<u64>> {
        self.past_collectives.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn remove(&self, team: Team) {
        let mut table = self.table();
        let roster = table[team.0.addr()].take();
        roster.inspect(|it| it.count_collectives(&mut self.past_collectives()));
    }

    /// By PE: the collectives that this one has begun on teams that have it, other than the world.
    /// Two PEs that have ended the same collectives have the same number for each other.
    pub fn collectives_with_each_pe(&self) -> Vec<u64> {
        let table = self.table();
        let mut by_pe = self.past_collectives().clone();
        table.iter().flatten().for_each(|roster| roster.count_collectives(&mut by_pe));
        by_pe
    }

    /// For the watchdog: each collective that has been running since its last look, and the next
    /// member of that team.
    pub fn stalled_collectives(&self) -> Vec<(Call, usize)> {
        self.table().iter().flatten().filter_map(|roster| roster.stalled_collective()).collect()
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
