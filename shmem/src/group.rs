//! The PEs of a collective, and how they wait for each other.
//!
//! A team is one of the runtime's. An active set is known to its members alone, who cannot make a
//! team without the rest, so they count arrivals in their `pSync`.

use std::ffi::{c_int, c_long, c_void};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use bytemuck::Pod;
use standpipe::reduce::{Max, Operator, Or};
use standpipe::{Error, Handle, TeamId};

use crate::bytes::{Bytes, with_scratch};
use crate::call::{Call, Op};
use crate::channels::Cx;
use crate::departures;
use crate::locks::Lock;
use crate::rosters::{InCollective, Roster, Team, Teams};
use crate::runtime::Runtime;
use crate::transfers::{Target, started};
use crate::waiting::Awaited;

pub const WORD: usize = size_of::<c_long>();
/// The words of a `pSync` that a barrier uses, one for each round. A collect uses the next.
const ROUNDS: usize = 16;
/// The bits of such a word that count arrivals. The rest are the sum of their signatures.
const ARRIVALS: u64 = 0xFF;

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
    Team(InCollective),
    /// `arrival` is what a member adds to a word of `sync`: one, and its signature.
    Set {
        start: usize,
        stride: usize,
        sync: *const c_void,
        arrival: u64,
    },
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
        let (me, size) = (roster.me, roster.size);
        Self { me, size, kind: Kind::Team(InCollective::new(call, roster)), ..world }
    }

    #[inline(always)]
    pub fn new(call: &'a Call, members: &Members) -> Self {
        match members {
            Members { is_active_set: true, .. } => Self::active_set(call, members),
            Members { team, .. } if Teams::is_world(*team) => Self::world(call),
            Members { team, .. } => Self::team(call, *team),
        }
    }

    fn active_set(call: &'a Call, members: &Members) -> Self {
        let &Members { start, log_stride, size, sync, .. } = members;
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
        Self { me, size, kind: Kind::Set { start, stride, sync: sync.cast(), arrival: 1 }, ..world }
    }

    /// Has an active set fail unless its members all call this routine with these arguments. The
    /// runtime checks a team's.
    #[inline]
    pub fn signed(mut self, arguments: [usize; 2]) -> Self {
        if let Kind::Set { arrival, .. } = &mut self.kind {
            let hasher = BuildHasherDefault::<DefaultHasher>::new();
            *arrival = hasher.hash_one((self.call.name(), arguments)) & !ARRIVALS | 1;
        }
        self
    }

    /// Of a team.
    pub fn roster(&self) -> &Roster {
        if let Kind::Team(team) = &self.kind { &team.0 } else { &self.runtime.teams.world }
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
            _ => self.roster().pe(place),
        }
    }

    /// The word of an active set's `pSync` that no barrier uses.
    pub fn spare_word(&self) -> Option<*const c_void> {
        let Kind::Set { sync, .. } = self.kind else { return None };
        Some(sync.wrapping_byte_add(ROUNDS * WORD))
    }

    /// A member, through the default context.
    pub fn member(&self, place: usize) -> Target<'a> {
        Target::in_world(self.runtime, self.call, self.pe(place))
    }

    /// Waits until every PE has called `shmem_finalize`.
    pub fn leave(self) {
        let (runtime, call) = (self.runtime, self.call);
        runtime.locks.abandon(call);
        runtime.channels.all.iter().for_each(|channel| runtime.quiet_on(call, channel));
        departures::announce(call, runtime);
        // No routine reduces to a root, so a PE that is in any other collective gets an error.
        self.run(
            |mut team| team.reduce::<u8>(0, Or, &mut []),
            |mut team| team.start_reduce::<u8, _>(0, Or, Bytes::EMPTY),
        );
    }

    /// Runs one of the runtime's collectives on a team: its blocking form, or among threads the one
    /// that leaves the context free.
    #[inline(always)]
    pub fn run<B, E: Into<Error>>(
        &self,
        block: impl FnOnce(standpipe::Team<'_, 'static>) -> Result<(), Error>,
        mut start: impl FnMut(standpipe::Team<'_, 'static>) -> Result<Handle<'static, B>, E>,
    ) {
        let (runtime, call, id) = (self.runtime, self.call, self.roster().id);
        let channel = runtime.channels.first();
        if !runtime.has_threads {
            return channel.with(call, |cx| block(cx.team(id)?));
        }
        runtime.complete(call, || channel.with(call, |cx| started(start(cx.team(id)?))));
    }

    /// Combines the members' data in place.
    #[inline]
    pub fn all_reduce<T: Pod>(&self, operator: impl Operator<T>, data: Bytes) {
        self.run(
            |mut team| team.all_reduce_slice(operator, { data }.as_mut()),
            |mut team| team.start_all_reduce(operator, data),
        );
    }

    /// Whether all members of a team give the same numbers. It waits for them, as a sync does.
    pub fn agrees_on<const N: usize>(&self, numbers: [usize; N]) -> bool {
        // The greatest of the complements is the complement of the least.
        let own = numbers.map(|number| [number, !number]);
        with_scratch(size_of_val(&own), |mut extremes| {
            extremes.as_mut().copy_from_slice(&own);
            self.all_reduce::<usize>(Max, extremes);
            AsRef::<[[usize; 2]]>::as_ref(&extremes) == own
        })
    }

    #[inline(always)]
    pub fn sync(&self) {
        match self.kind {
            Kind::Set { sync, arrival, .. } => self.count_arrivals(sync, arrival),
            _ => self.run(|mut team| team.barrier(), |mut team| team.start_barrier()),
        }
    }

    /// A sync completes the puts that are copies.
    #[inline]
    pub fn barrier(&self) {
        self.runtime.flush(self.call, self.runtime.channels.of_default());
        self.sync();
    }

    /// A `pSync` has to end as it began, so a word counts what has come and has not been taken. The
    /// next barrier can begin in it. In each round, the partners are twice as far away as in the last.
    ///
    /// A signature can be checked only while its arrival is alone. That is enough: a second one comes
    /// from a member that has passed the barrier, and the first to pass has had every member checked.
    #[inline(never)]
    fn count_arrivals(&self, sync: *const c_void, arrival: u64) {
        let (runtime, add) = (self.runtime, self.call.on_words(WORD, Op::Add));
        for round in 0..self.size.next_power_of_two().ilog2() as usize {
            let [ahead, behind] =
                [1 << round, self.size - (1 << round)].map(|it| (self.me + it) % self.size);
            let (word, behind) = (sync.wrapping_byte_add(round * WORD), self.pe(behind));
            let own = runtime.memory.local(&add, word, WORD);
            let ahead = Target { call: &add, ..self.member(ahead) };
            if runtime.domains.are_by_card() || ahead.is_neighbour() {
                // The next arrival could overtake one that is still in flight.
                ahead.fetch(word, arrival.into());
            } else {
                ahead.update(word, arrival.into());
            }
            let look = || Some(own.load()).filter(|&sum| sum != 0);
            let sum = runtime.wait(&add, Awaited::Pe(behind, own), look);
            if sum & ARRIVALS == 1 && sum != arrival {
                add.fail(format_args!(
                    "PE {behind} has called another collective with this pSync, or given other \
                     arguments"
                ));
            }
            Target { pe: runtime.me, ..ahead }.fetch(word, arrival.wrapping_neg().into());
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
        let result = self.runtime.channels.first().try_with(body);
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
