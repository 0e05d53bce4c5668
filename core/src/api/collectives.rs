//! What the members of a team do together.

use bytemuck::{Pod, bytes_of_mut, cast_slice_mut};

use super::driver::{Awaited, Driver, Until};
use super::failed::Failed;
use super::handle::Handle;
use super::operator::{Operator, combiner};
use super::team::Team;
use crate::counter::Counter;
use crate::engine::operations::{Lent, Source};
use crate::engine::wait::Waiter;
use crate::error::{Error, Limit, Result};
use crate::protocols::teams::{
    self, Collective, CollectiveKind, DataPlace, ErrorCode, Pattern, Signature, WORLD,
};

/// A collective with data, before its length is known.
#[derive(Clone, Copy)]
struct Kind {
    collective_kind: CollectiveKind,
    pattern: Pattern,
    /// The bytes in an element.
    element: usize,
    operator: u8,
}

impl Kind {
    #[inline]
    fn new<T>(collective_kind: CollectiveKind, pattern: Pattern) -> Self {
        const { assert!(size_of::<T>() > 0, "elements of a collective have a size") };
        Self { collective_kind, pattern, element: size_of::<T>(), operator: 0 }
    }

    #[inline]
    fn reduction<T: Pod, O: Operator<T>>(root: Option<usize>, operator: O) -> Self {
        const { assert!(align_of::<T>() <= 8, "elements of a reduction are aligned to 8 bytes") };
        let combiner = combiner(operator);
        let pattern = Pattern::Combine { combiner, element: size_of::<T>(), root };
        let collective_kind =
            if root.is_some() { CollectiveKind::Reduce } else { CollectiveKind::AllReduce };
        Self { operator: O::CODE, ..Self::new::<T>(collective_kind, pattern) }
    }
}

/// Each collective works in place, on a buffer of any size that is the same on every member. A
/// `start_` form owns its buffer and never waits, and up to 8 of those can be in flight on a team.
/// If one member's arguments are refused, the others get `CollectiveMismatch`. A `start_` form that
/// gives `Exhausted` has not been called at all: wait for another handle, and call it again.
impl<'s> Team<'_, 's> {
    /// Waits until every member has arrived. Puts that were complete before the barrier are then
    /// visible to all. A barrier does not wait for messages: [`Team::quiesce`] does.
    pub fn barrier(&mut self) -> Result<()> {
        self.driver.worker.count(Counter::Barriers);
        self.driver.agree(self.slot, Signature::new(CollectiveKind::Barrier, [0; 2]))
    }

    /// The first phase of a barrier: this member has arrived. Waiting for the handle is the second.
    pub fn start_barrier(&mut self) -> Result<Handle<'s, ()>> {
        self.start_bare(CollectiveKind::Barrier, Counter::Barriers)
    }

    /// On the world: waits until every rank has arrived, and all that any context sent, started or
    /// posted before then has run, with all that this caused in turn.
    ///
    /// The other contexts have to be polling. A rank that returns first may send at once, so its
    /// next messages can run inside another rank's `quiesce`.
    pub fn quiesce(&mut self) -> Result<()> {
        self.admit_world().map_err(|refusal| self.refuse_for(refusal))?;
        self.driver.worker.count(Counter::Quiesces);
        self.driver.agree(WORLD, Signature::new(CollectiveKind::Quiesce, [0; 2]))?;
        self.driver.worker.take_error()
    }

    /// As [`Team::quiesce`], without waiting.
    pub fn start_quiesce(&mut self) -> Result<Handle<'s, ()>> {
        self.start_bare(CollectiveKind::Quiesce, Counter::Quiesces)
    }

    /// Copies the root's data to every other member's.
    pub fn broadcast<T: Pod>(&mut self, root: usize, data: &mut [T]) -> Result<()> {
        self.run(
            Kind::new::<T>(CollectiveKind::Broadcast, Pattern::Broadcast { root }),
            cast_slice_mut(data),
        )
    }

    /// As [`Team::broadcast`], without waiting.
    pub fn start_broadcast<T, B>(
        &mut self,
        root: usize,
        data: B,
    ) -> Result<Handle<'s, B>, Failed<B>>
    where
        T: Pod,
        B: AsMut<[T]> + Send + 'static,
    {
        self.start(Kind::new::<T>(CollectiveKind::Broadcast, Pattern::Broadcast { root }), data)
    }

    /// Combines the members' data, element by element, into the root's. The other members' data is
    /// unchanged.
    pub fn reduce<T: Pod>(
        &mut self,
        root: usize,
        operator: impl Operator<T>,
        data: &mut [T],
    ) -> Result<()> {
        self.run(Kind::reduction(Some(root), operator), cast_slice_mut(data))
    }

    /// As [`Team::reduce`], without waiting.
    pub fn start_reduce<T, B>(
        &mut self,
        root: usize,
        operator: impl Operator<T>,
        data: B,
    ) -> Result<Handle<'s, B>, Failed<B>>
    where
        T: Pod,
        B: AsMut<[T]> + Send + 'static,
    {
        self.start(Kind::reduction(Some(root), operator), data)
    }

    /// Combines a value from each member, and gives all of them the result.
    #[inline]
    pub fn all_reduce<T: Pod>(&mut self, operator: impl Operator<T>, mut value: T) -> Result<T> {
        self.run(Kind::reduction(None, operator), bytes_of_mut(&mut value)).map(|()| value)
    }

    /// Combines the members' data, element by element, into every member's.
    pub fn all_reduce_slice<T: Pod>(
        &mut self,
        operator: impl Operator<T>,
        data: &mut [T],
    ) -> Result<()> {
        self.run(Kind::reduction(None, operator), cast_slice_mut(data))
    }

    /// As [`Team::all_reduce_slice`], without waiting.
    pub fn start_all_reduce<T, B>(
        &mut self,
        operator: impl Operator<T>,
        data: B,
    ) -> Result<Handle<'s, B>, Failed<B>>
    where
        T: Pod,
        B: AsMut<[T]> + Send + 'static,
    {
        self.start(Kind::reduction(None, operator), data)
    }

    /// The data is a block for each member, in order of rank. Each member has filled in its own,
    /// and gets the others'.
    pub fn all_gather<T: Pod>(&mut self, data: &mut [T]) -> Result<()> {
        self.run(Kind::new::<T>(CollectiveKind::AllGather, Pattern::Gather), cast_slice_mut(data))
    }

    /// As [`Team::all_gather`], without waiting.
    pub fn start_all_gather<T, B>(&mut self, data: B) -> Result<Handle<'s, B>, Failed<B>>
    where
        T: Pod,
        B: AsMut<[T]> + Send + 'static,
    {
        self.start(Kind::new::<T>(CollectiveKind::AllGather, Pattern::Gather), data)
    }

    /// The data is a block for each member, in order of rank. Each block goes to its member, and is
    /// replaced by the one that comes from there.
    pub fn all_to_all<T: Pod>(&mut self, data: &mut [T]) -> Result<()> {
        self.run(Kind::new::<T>(CollectiveKind::AllToAll, Pattern::Exchange), cast_slice_mut(data))
    }

    /// As [`Team::all_to_all`], without waiting.
    pub fn start_all_to_all<T, B>(&mut self, data: B) -> Result<Handle<'s, B>, Failed<B>>
    where
        T: Pod,
        B: AsMut<[T]> + Send + 'static,
    {
        self.start(Kind::new::<T>(CollectiveKind::AllToAll, Pattern::Exchange), data)
    }

    /// Takes this member's turn in a collective that it cannot call, and waits for the others. The
    /// others get `CollectiveMismatch`, and the team's next collective is in step.
    #[cold]
    pub fn refuse(&mut self) -> Result<()> {
        match self.driver.agree(self.slot, error_code()) {
            Err(Error::CollectiveMismatch) => Ok(()),
            outcome => outcome,
        }
    }

    fn admit_world(&self) -> Result<()> {
        if self.slot == WORLD { Ok(()) } else { Err(Error::WrongTeam) }
    }

    #[inline(always)]
    fn call(
        &self,
        Kind { collective_kind, pattern, element, operator }: Kind,
        len: usize,
    ) -> Result<Collective> {
        match pattern {
            Pattern::Broadcast { root } => self.admit(root)?,
            Pattern::Combine { root, .. } => {
                root.map_or(Ok(()), |root| self.admit(root))?;
                Limit::Element.admit(element, self.driver.worker.shared.setup.limits.medium)?;
            }
            _ if (len / element).is_multiple_of(self.ranks()) => {}
            _ => return Err(Error::UnevenBlocks { ranks: self.ranks() }),
        }
        Ok(Collective::with_data(collective_kind, pattern, len, element, operator))
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn run(&mut self, kind: Kind, data: &mut [u8]) -> Result<()> {
        self.driver.worker.count(Counter::Collectives);
        match self.call(kind, data.len()) {
            Ok(call) => self.driver.collective(self.slot, &call, data),
            Err(refusal) => Err(self.refuse_for(refusal)),
        }
    }

    /// As [`Team::refuse`], and gives the error that the caller gets.
    pub(super) fn refuse_for(&mut self, cause: Error) -> Error {
        self.refuse().err().unwrap_or(cause)
    }

    fn start<T, B>(&mut self, kind: Kind, data: B) -> Result<Handle<'s, B>, Failed<B>>
    where
        T: Pod,
        B: AsMut<[T]> + Send + 'static,
    {
        let lend: fn(&mut B) -> Lent<'_> = |data| Lent::Sink(cast_slice_mut(data.as_mut()));
        let call =
            |team: &Self, len| Ok(Collective { buffer: DataPlace::Loan, ..team.call(kind, len)? });
        self.start_on(data, lend, call, Counter::Collectives)
    }

    fn start_bare(
        &mut self,
        collective_kind: CollectiveKind,
        counter: Counter,
    ) -> Result<Handle<'s, ()>> {
        let call = |team: &Self, _| {
            let admitted = if collective_kind == CollectiveKind::Quiesce {
                team.admit_world()
            } else {
                Ok(())
            };
            admitted.map(|()| Collective::bare(Signature::new(collective_kind, [0; 2])))
        };
        Ok(self.start_on((), |()| Lent::Nothing, call, counter)?)
    }

    fn start_on<B: Send + 'static>(
        &mut self,
        data: B,
        lend: fn(&mut B) -> Lent<'_>,
        call: impl FnOnce(&Self, usize) -> Result<Collective>,
        counter: Counter,
    ) -> Result<Handle<'s, B>, Failed<B>> {
        if let Err(error) = self.driver.teams() {
            return Err(Failed::new(error, data));
        }
        let (records, slot) = (&mut self.driver.worker.records, self.slot);
        let exhausted = records.exhausted();
        let (ticket, mut completion) =
            records.open(Source::Pool, data, lend).map_err(|data| Failed::new(exhausted, data))?;
        let len = records.get(ticket).map_or(0, |record| record.len());
        let call = call(self, len).map(|call| Collective { ticket: Some(ticket), ..call });
        let queued = self
            .driver
            .start_on_team(slot, &call.unwrap_or_else(|_| Collective::bare(error_code())));
        let worker = &mut *self.driver.worker;
        if let Err(error) = queued.and(call) {
            worker.complete(ticket, Err(error));
            return Err(Failed { error, buffer: completion.take() });
        }
        worker.count(counter);
        Ok(Handle::pending(completion))
    }
}

fn error_code() -> Signature {
    let mut signature = Signature::new(CollectiveKind::Barrier, [0; 2]);
    signature.raise(ErrorCode::Mismatch, 0);
    signature
}

/// Blocking collectives. A timeout breaks the team.
impl<'s> Driver<'_, 's> {
    fn start_on_team(&mut self, slot: usize, call: &Collective) -> Result<()> {
        self.teams().and_then(|(teams, engine)| teams.start(engine, slot, call))
    }

    pub(super) fn break_team(&mut self, slot: usize) -> Result<()> {
        self.teams().map(|(teams, engine)| teams.give_up(engine, slot))
    }

    /// Runs a collective that has no data.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(super) fn agree(&mut self, slot: usize, signature: Signature) -> Result<()> {
        self.wait_for_team(slot, teams::Team::is_idle)?;
        self.see_through(slot, &Collective::bare(signature))
    }

    /// Runs a collective with data. Small data is copied, and so needs no descriptor.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(super) fn collective(
        &mut self,
        slot: usize,
        call: &Collective,
        data: &mut [u8],
    ) -> Result<()> {
        self.wait_for_team(slot, teams::Team::is_idle)?;
        let team = self.teams()?.0.at(slot);
        if !team.is_small(call) {
            return self.collective_on_loan(slot, call, data);
        }
        team.load(call, data);
        self.see_through(slot, call)?;
        self.teams()?.0.at(slot).unload(call, data);
        Ok(())
    }

    #[inline(never)]
    fn collective_on_loan(
        &mut self,
        slot: usize,
        call: &Collective,
        data: &mut [u8],
    ) -> Result<()> {
        let outcome =
            self.with_record(Lent::Sink(data), None, Until::Done, &mut |driver, ticket, _| {
                let call = Collective { buffer: DataPlace::Loan, ticket: Some(ticket), ..*call };
                driver.start_on_team(slot, &call)
            });
        if matches!(outcome, Err(Error::TimedOut)) {
            self.break_team(slot)?;
        }
        outcome
    }

    /// Runs a collective to its end, on a team that is idle.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(super) fn see_through(&mut self, slot: usize, call: &Collective) -> Result<()> {
        let (teams, engine) = self.teams()?;
        match teams.at(slot).try_fast_path(engine, call) {
            Some(outcome) => outcome,
            None => self.queue_and_wait(slot, call),
        }
    }

    #[inline(never)]
    fn queue_and_wait(&mut self, slot: usize, call: &Collective) -> Result<()> {
        self.start_on_team(slot, call)?;
        self.wait_for_team(slot, teams::Team::is_idle)?;
        self.teams()?.0.at(slot).last_outcome()
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(super) fn wait_for_team(
        &mut self,
        slot: usize,
        is_ready: fn(&teams::Team<'s>) -> bool,
    ) -> Result<()> {
        if is_ready(self.teams()?.0.at(slot)) {
            return Ok(());
        }
        self.wait_longer_for_team(slot, is_ready)
    }

    #[inline(never)]
    fn wait_longer_for_team(
        &mut self,
        slot: usize,
        is_ready: fn(&teams::Team<'s>) -> bool,
    ) -> Result<()> {
        let mut waiter = Waiter::new();
        while !is_ready(self.teams()?.0.at(slot)) {
            if let Err(timeout) = self.advance(&mut waiter, Awaited::Team(slot)) {
                self.break_team(slot)?;
                return Err(timeout);
            }
        }
        Ok(())
    }
}
