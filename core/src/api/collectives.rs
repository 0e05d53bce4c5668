//! What the members of a team do together: barriers, and the collectives that work in place.

use bytemuck::{Pod, bytes_of_mut, cast_slice_mut};

use super::collective_calls::{Kind, refusal};
use super::failed::Failed;
use super::handle::Handle;
use super::operator::Operator;
use super::team::Team;
use crate::counter::Counter;
use crate::engine::operations::Buffers;
use crate::error::{Error, Result};
use crate::protocols::teams::patterns::{ALL_GATHER, ALL_REDUCE, ALL_TO_ALL, BROADCAST, REDUCE};
use crate::protocols::teams::{Collective, CollectiveKind, Signature, WORLD};

#[inline(always)]
fn in_place<T: Pod>(data: &mut [T]) -> Buffers<'_> {
    Buffers::new(&[], cast_slice_mut(data))
}

fn lend<T: Pod, B: AsMut<[T]>>(data: &mut B) -> Buffers<'_> {
    in_place(data.as_mut())
}

/// These collectives work in place, on a buffer of any size that is the same on every member. A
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
        self.start_bare(CollectiveKind::Barrier, Ok(()), Counter::Barriers)
    }

    /// On the world: waits until every rank has arrived, and all that any context sent, started or
    /// posted before then has run, with all that this caused in turn.
    ///
    /// The other contexts have to be polling. A rank that returns first may send at once, so its
    /// next messages can run inside another rank's `quiesce`.
    pub fn quiesce(&mut self) -> Result<()> {
        self.admit_world().map_err(|cause| self.refuse_for(cause))?;
        self.driver.worker.count(Counter::Quiesces);
        self.driver.agree(WORLD, Signature::new(CollectiveKind::Quiesce, [0; 2]))?;
        self.driver.worker.take_error()
    }

    /// As [`Team::quiesce`], without waiting.
    pub fn start_quiesce(&mut self) -> Result<Handle<'s, ()>> {
        self.start_bare(CollectiveKind::Quiesce, self.admit_world(), Counter::Quiesces)
    }

    /// Copies the root's data to every other member's.
    pub fn broadcast<T: Pod>(&mut self, root: usize, data: &mut [T]) -> Result<()> {
        let kind = Kind::new::<T>(CollectiveKind::Broadcast, BROADCAST).with_root(root);
        self.run(&kind, in_place(data))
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
        let kind = Kind::new::<T>(CollectiveKind::Broadcast, BROADCAST).with_root(root);
        self.start(&kind, data, lend)
    }

    /// Combines the members' data, element by element, into the root's. The other members' data is
    /// unchanged.
    pub fn reduce<T: Pod>(
        &mut self,
        root: usize,
        operator: impl Operator<T>,
        data: &mut [T],
    ) -> Result<()> {
        let kind =
            Kind::new::<T>(CollectiveKind::Reduce, REDUCE).with_root(root).with_operator(operator);
        self.run(&kind, in_place(data))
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
        let kind =
            Kind::new::<T>(CollectiveKind::Reduce, REDUCE).with_root(root).with_operator(operator);
        self.start(&kind, data, lend)
    }

    /// Combines a value from each member, and gives all of them the result.
    #[inline]
    pub fn all_reduce<T: Pod>(&mut self, operator: impl Operator<T>, mut value: T) -> Result<T> {
        let kind = Kind::new::<T>(CollectiveKind::AllReduce, ALL_REDUCE).with_operator(operator);
        self.run_inline(&kind, in_place(bytes_of_mut(&mut value))).map(|()| value)
    }

    /// Combines the members' data, element by element, into every member's.
    pub fn all_reduce_slice<T: Pod>(
        &mut self,
        operator: impl Operator<T>,
        data: &mut [T],
    ) -> Result<()> {
        let kind = Kind::new::<T>(CollectiveKind::AllReduce, ALL_REDUCE).with_operator(operator);
        self.run(&kind, in_place(data))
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
        let kind = Kind::new::<T>(CollectiveKind::AllReduce, ALL_REDUCE).with_operator(operator);
        self.start(&kind, data, lend)
    }

    /// The data is a block for each member, in order of rank. Each member has filled in its own,
    /// and gets the others'.
    pub fn all_gather<T: Pod>(&mut self, data: &mut [T]) -> Result<()> {
        let kind = Kind::new::<T>(CollectiveKind::AllGather, ALL_GATHER);
        self.run(&kind, in_place(data))
    }

    /// As [`Team::all_gather`], without waiting.
    pub fn start_all_gather<T, B>(&mut self, data: B) -> Result<Handle<'s, B>, Failed<B>>
    where
        T: Pod,
        B: AsMut<[T]> + Send + 'static,
    {
        let kind = Kind::new::<T>(CollectiveKind::AllGather, ALL_GATHER);
        self.start(&kind, data, lend)
    }

    /// The data is a block for each member, in order of rank. Each block goes to its member, and is
    /// replaced by the one that comes from there.
    pub fn all_to_all<T: Pod>(&mut self, data: &mut [T]) -> Result<()> {
        let kind = Kind::new::<T>(CollectiveKind::AllToAll, ALL_TO_ALL);
        self.run(&kind, in_place(data))
    }

    /// As [`Team::all_to_all`], without waiting.
    pub fn start_all_to_all<T, B>(&mut self, data: B) -> Result<Handle<'s, B>, Failed<B>>
    where
        T: Pod,
        B: AsMut<[T]> + Send + 'static,
    {
        let kind = Kind::new::<T>(CollectiveKind::AllToAll, ALL_TO_ALL);
        self.start(&kind, data, lend)
    }

    /// Takes this member's turn in a collective that it cannot call, and waits for the others. The
    /// others get `CollectiveMismatch`, and the team's next collective is in step.
    #[cold]
    pub fn refuse(&mut self) -> Result<()> {
        match self.driver.agree(self.slot, refusal()) {
            Err(Error::CollectiveMismatch) => Ok(()),
            outcome => outcome,
        }
    }

    /// As [`Team::refuse`], without waiting, and so without a handle. After `Exhausted` the turn has
    /// not been taken.
    #[cold]
    pub fn start_refuse(&mut self) -> Result<()> {
        self.driver.start_on_team(self.slot, &Collective::bare(refusal()))
    }
}
