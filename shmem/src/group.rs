//! The PEs of a collective, and how they wait for each other.
//!
//! A team is one of the runtime's. An active set is known to its members alone, who cannot make a
//! team without the rest, so they count arrivals in their `pSync`.

use std::ffi::{c_int, c_long, c_void};
use std::sync::Arc;

use standpipe::{Error, Failed, Handle, TeamId};

use crate::barrier::{Barrier, partners};
use crate::call::{Call, Op};
use crate::locks::Lock;
use crate::rosters::{Roster, Team, Teams};
use crate::runtime::{Cx, Runtime};

pub const WORD: usize = size_of::<c_long>();
/// The words of a `pSync` that a barrier uses, one for each round. A collect uses the next.
const ROUNDS: usize = 16;

/// A team, or an active set.
#[repr(C)]
pub struct Members {
    team: Team,
    pub is_active_set: bool,
    start: c_int,
    log_stride: c_int,
    size: c_int,
    sync: *mut c_long,
}

enum Kind {
    World,
    Team(Arc<Roster>),
    Set { start: usize, stride: usize, sync: *const c_void },
}

pub struct Group<'a> {
    pub runtime: &'static Runtime,
    pub call: &'a Call,
    /// This PE's place in it.
    pub me: usize,
    pub size: usize,
    kind: Kind,
}

impl<'a> Group<'a> {
    #[inline]
    pub fn world(call: &'a Call) -> Self {
        let runtime = Runtime::get(call);
        Self { runtime, call, me: runtime.me, size: runtime.pes, kind: Kind::World }
    }

    #[inline]
    pub fn team(call: &'a Call, team: Team) -> Self {
        let world = Self::world(call);
        if Teams::is_world(team) {
            return world;
        }
        let roster = call
            .must(world.runtime.teams.roster(call, team).ok_or("the team is SHMEM_TEAM_INVALID"));
        Self { me: roster.me, size: roster.members.len(), kind: Kind::Team(roster), ..world }
    }

    #[inline]
    pub fn new(call: &'a Call, members: &Members) -> Self {
        let &Members { team, is_active_set, start, log_stride, size, sync } = members;
        if !is_active_set {
            return Self::team(call, team);
        }
        let world = Self::world(call);
        let Runtime { me, pes, has_threads, memory, .. } = world.runtime;
        let set = || {
            let (start, size) = (usize::try_from(start).ok()?, usize::try_from(size).ok()?);
            let stride = 1_u32.checked_shl(log_stride as u32)? as usize;
            let place = me.checked_sub(start).filter(|skip| skip.is_multiple_of(stride))? / stride;
            (place < size && start + (size - 1) * stride < *pes)
                .then_some((start, stride, size, place))
        };
        let (start, stride, size, me) = set().unwrap_or_else(|| {
            call.fail(format_args!(
                "the active set of {size} PEs from {start} at a stride of 2^{log_stride} leaves the \
                 job of {pes}, or does not have this PE"
            ))
        });
        memory.local(call, sync.cast(), (ROUNDS + 1) * WORD);
        // Threads can be in several sets at once, and in only one collective of a team.
        if size == *pes && !has_threads {
            return world;
        }
        Self { me, size, kind: Kind::Set { start, stride, sync: sync.cast() }, ..world }
    }

    /// Of a team.
    pub fn roster(&self) -> &Roster {
        if let Kind::Team(roster) = &self.kind { roster } else { &self.runtime.teams.world }
    }

    /// `None` is for an active set.
    #[inline]
    pub fn team_id(&self) -> Option<TeamId> {
        (!matches!(self.kind, Kind::Set { .. })).then(|| self.roster().id)
    }

    /// A member's number in the world.
    pub fn pe(&self, place: usize) -> usize {
        match self.kind {
            Kind::Set { start, stride, .. } => start + place * stride,
            _ => self.roster().members[place],
        }
    }

    /// The word of an active set's `pSync` that no barrier uses.
    pub fn spare_word(&self) -> Option<*const c_void> {
        let Kind::Set { sync, .. } = self.kind else { return None };
        Some(sync.wrapping_byte_add(ROUNDS * WORD))
    }

    #[inline]
    fn mapped_barrier(&self) -> Option<&'static Barrier> {
        self.runtime.barrier.as_ref().filter(|_| matches!(self.kind, Kind::World))
    }

    /// The way into the runtime's collectives, of which the mapped barrier has to know.
    #[inline]
    pub fn enter<R>(&self, collective: impl FnOnce(&mut Cx) -> R) -> R {
        self.mapped_barrier().inspect(|it| it.note_other_call());
        self.runtime.try_with(collective)
    }

    /// The last barrier. The collective that follows it is `finish`, on the thread that keeps the job.
    pub fn leave(self) {
        self.barrier();
        self.enter(|_| ());
    }

    /// Runs one of the runtime's collectives. For an active set it does nothing, and says so.
    pub fn run<B>(
        &self,
        mut start: impl FnMut(standpipe::Team<'_, 'static>) -> Result<Handle<'static, B>, Failed<B>>,
    ) -> bool {
        let Some(id) = self.team_id() else { return false };
        let handle = self.enter(|cx| Runtime::start(cx, |cx| Ok(start(cx.team(id)?)?)));
        self.runtime.complete(self.call, self.call.must(handle));
        true
    }

    #[inline]
    pub fn sync(&self) {
        let (runtime, call) = (self.runtime, self.call);
        if let Some(barrier) = self.mapped_barrier() {
            return barrier.rounds(call).for_each(|is_over| runtime.wait(call, false, is_over));
        }
        let id = match self.kind {
            Kind::Set { sync, .. } => return self.count_arrivals(sync),
            _ => self.roster().id,
        };
        if runtime.has_threads {
            let start = |cx: &mut Cx| Runtime::start(cx, |cx| cx.team(id)?.start_barrier());
            runtime.complete(call, runtime.with(call, start));
        } else {
            runtime.with(call, |cx| cx.team(id)?.barrier());
        }
    }

    #[inline]
    pub fn barrier(&self) {
        if self.mapped_barrier().is_none() {
            self.runtime.quiet(self.call);
        }
        self.sync();
    }

    /// A `pSync` has to end as it began, so unlike the mapped barrier's words, which only grow, one of
    /// these counts what has come and has not been taken. The next barrier can begin in it.
    fn count_arrivals(&self, sync: *const c_void) {
        let (runtime, add) = (self.runtime, self.call.on_words(WORD, Op::Add));
        for (round, (ahead, _)) in partners(self.me, self.size).enumerate() {
            let word = sync.wrapping_byte_add(round * WORD);
            let own = runtime.memory.local(&add, word, WORD);
            runtime.atomic(&add, word, 1.into(), self.pe(ahead), false);
            runtime.wait(&add, false, || (own.load() != 0).then_some(()));
            runtime.atomic(&add, word, u64::MAX.into(), runtime.me, true);
        }
    }

    /// Runs a collective that has only a blocking form, after a quiet. Two of those could each keep
    /// a context that the other needs, so among threads the job runs one at a time.
    pub fn exclusively<R>(
        &self,
        body: impl FnOnce(&mut Cx) -> Result<R, Error>,
    ) -> Result<R, Error> {
        let Runtime { has_threads, memory, teams, .. } = self.runtime;
        let lock = (*has_threads && self.me == 0)
            .then(|| Lock::new(self.call, memory.own.part(teams.lock, WORD).start()));
        self.runtime.quiet(self.call);
        if *has_threads {
            self.sync();
            lock.iter().for_each(Lock::set);
            self.sync();
        }
        let result = self.enter(body);
        lock.iter().for_each(Lock::clear);
        result
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn sp_shmem_sync(call: &Call, members: &Members) {
    Group::new(call, members).sync();
}

#[unsafe(no_mangle)]
pub extern "C" fn sp_shmem_barrier(call: &Call, members: &Members) {
    Group::new(call, members).barrier();
}
