//! The handles of teams and contexts. A team's is its place in a table, and a context's names its team
//! and its channel.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use standpipe::{Context, Error, Remote, TeamId};

use crate::call::Call;
use crate::memory::Memory;

/// With the two that are predefined.
pub const MOST: usize = 64;
const WORLD: usize = 1;
pub const SHARED: usize = 2;
/// A context's handle has these digits: a serial number, its channel and, last, its team's handle.
const DIGIT: usize = 256;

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

// SAFETY: it is only a number.
unsafe impl Send for Ctx {}

impl Ctx {
    pub const INVALID: Self = Self(ptr::null());

    pub fn new(team: Team, channel: usize, serial: usize) -> Self {
        Self(team.0.wrapping_byte_add((serial * DIGIT + channel) * DIGIT))
    }

    #[inline(always)]
    pub fn is_of_world(self) -> bool {
        self.0.addr() % DIGIT == WORLD
    }

    pub fn team(self) -> Team {
        Team(ptr::without_provenance(self.0.addr() % DIGIT))
    }

    /// Zero stands for the default context's.
    #[inline]
    pub fn channel(self) -> usize {
        self.0.addr() / DIGIT % DIGIT
    }
}

pub struct Roster {
    pub id: TeamId,
    pub size: usize,
    /// The members' numbers in the world, which itself needs no list.
    members: Option<Vec<usize>>,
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

/// By PE: the collectives that this one has begun on teams that have it, other than the world.
#[derive(Clone, Default)]
pub struct Collectives(BTreeMap<usize, u64>);

impl Collectives {
    pub fn with(&self, pe: usize) -> u64 {
        self.0.get(&pe).copied().unwrap_or(0)
    }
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
        let (size, me) = (team.ranks(), team.rank());
        let list = || (0..size).map(|rank| team.to_job(rank)).collect::<Result<_, _>>();
        let members = (id != TeamId::WORLD).then(list).transpose()?;
        let (begun, seen, running) = Default::default();
        Ok(Arc::new(Self { id, size, members, me, contexts, begun, seen, running }))
    }

    /// A member's number in the world. `place` is below the size.
    #[inline]
    pub fn pe(&self, place: usize) -> usize {
        self.members.as_ref().map_or(place, |members| members[place])
    }

    /// The place of one of the world's PEs, if that is a member.
    pub fn place_of(&self, pe: usize) -> Option<usize> {
        self.members.as_ref().map_or(Some(pe), |members| members.iter().position(|&it| it == pe))
    }

    fn count_collectives(&self, by_pe: &mut Collectives) {
        let begun = self.begun.load(Relaxed);
        for &pe in self.members.iter().flatten().filter(|_| begun != 0) {
            *by_pe.0.entry(pe).or_default() += begun;
        }
    }

    /// The collective that has been running since the last call of this, and the next member.
    fn stalled_collective(&self) -> Option<(Call, usize)> {
        let (begun, name) = (self.begun.load(Relaxed), self.running.load(Relaxed));
        let is_stalled = self.seen.swap(begun, Relaxed) == begun && !name.is_null();
        let next = self.pe((self.me + 1) % self.size);
        // SAFETY: it is a routine's name, which is a string literal.
        is_stalled.then(|| (Call::own(unsafe { CStr::from_ptr(name) }), next))
    }
}

pub struct Teams {
    pub world: Arc<Roster>,
    /// By handle.
    table: Mutex<Vec<Option<Arc<Roster>>>>,
    /// Those on teams that have been destroyed. It changes under the table's lock.
    past_collectives: Mutex<Collectives>,
    /// Where in the segment the job's own lock is.
    pub lock: usize,
    /// The table again, for transfers, which take no lock.
    pointers: [AtomicPtr<Roster>; MOST + 1],
}

impl Teams {
    pub fn new(cx: &mut Context<'_, ()>, memory: &Memory) -> Result<Self, Error> {
        let first_mapped = (0..cx.ranks()).find(|&pe| memory.is_mapped(pe)).map(|pe| pe as u32);
        let shared = cx.world().split(first_mapped, 0)?.ok_or(Error::NoSuchTeam)?;
        let world = Roster::new(cx, TeamId::WORLD, 0)?;
        let lock: Remote<u64> = cx.alloc(1)?.on(cx.rank());
        let lock = cx.address(lock)?.addr().get() - memory.own.start().addr();
        memory.mark_allocated(memory.own.part(lock, size_of::<u64>()));
        let (table, past_collectives) = (Mutex::new(vec![None; MOST + 1]), Mutex::default());
        let pointers = [const { AtomicPtr::new(ptr::null_mut()) }; MOST + 1];
        let teams = Self { world: world.clone(), table, past_collectives, lock, pointers };
        teams.insert(world);
        teams.insert(Roster::new(cx, shared, 0)?);
        Ok(teams)
    }

    /// Gives a team the lowest handle that is free.
    pub fn insert(&self, roster: Arc<Roster>) -> Team {
        let mut table = self.table();
        let place = (WORLD..).find(|&at| table[at].is_none()).expect("the runtime had a place");
        // Releases the roster to the acquire in `to_world`.
        self.pointers[place].store(Arc::as_ptr(&roster).cast_mut(), Release);
        table[place] = Some(roster);
        Team(ptr::without_provenance(place))
    }

    fn table(&self) -> MutexGuard<'_, Vec<Option<Arc<Roster>>>> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn past_collectives(&self) -> MutexGuard<'_, Collectives> {
        self.past_collectives.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn remove(&self, team: Team) {
        let mut table = self.table();
        // Relaxed: a null publishes nothing.
        self.pointers[team.0.addr()].store(ptr::null_mut(), Relaxed);
        let roster = table[team.0.addr()].take();
        roster.inspect(|it| it.count_collectives(&mut self.past_collectives()));
    }

    /// Two PEs that have ended the same collectives have the same number for each other.
    pub fn collectives_with_each_pe(&self) -> Collectives {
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
        let pointer = self.pointers.get(ctx.team().0.addr());
        // SAFETY: the table keeps a roster until its team is destroyed, which ends its contexts.
        let roster = pointer.and_then(|it| unsafe { it.load(Acquire).as_ref() });
        let roster = roster.unwrap_or_else(|| {
            self.roster(call, ctx.team());
            call.fail("the context is SHMEM_CTX_INVALID")
        });
        if pe as usize >= roster.size {
            let whole = if ctx.is_of_world() { "job" } else { "team" };
            call.fail(format_args!("there is no PE {pe} in a {whole} of {}", roster.size));
        }
        roster.pe(pe as usize)
    }
}
