//! The collectives that go from one buffer to another, with lengths that every member knows.

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::collective_calls::Kind;
use super::failed::Failed;
use super::handle::Handle;
use super::operator::Operator;
use super::team::Team;
use crate::engine::operations::Buffers;
use crate::error::Result;
use crate::protocols::teams::CollectiveKind;
use crate::protocols::teams::patterns::{
    ALL_GATHER_INTO, ALL_TO_ALL_INTO, EXCLUSIVE_SCAN, GATHER, REDUCE_SCATTER, SCAN, SCATTER,
};

pub(super) type Started<'s, B> = Result<Handle<'s, B>, Failed<B>>;

#[inline(always)]
pub(super) fn apart<'b, T: Pod>(from: &'b [T], into: &'b mut [T]) -> Buffers<'b> {
    Buffers::new(cast_slice(from), cast_slice_mut(into))
}

fn lend<T: Pod>((from, into): &mut (impl AsRef<[T]>, impl AsMut<[T]>)) -> Buffers<'_> {
    apart((*from).as_ref(), into.as_mut())
}

/// These collectives read `from` and write `into`. A buffer of blocks has one for each member, in
/// order of rank, and all members' blocks have one length. A `start_` form gives back both buffers.
impl<'s> Team<'_, 's> {
    /// Each member's `from` becomes a block of the root's `into`. The others' `into` is ignored.
    pub fn gather<T: Pod>(&mut self, root: usize, from: &[T], into: &mut [T]) -> Result<()> {
        let kind = Kind::new::<T>(CollectiveKind::Gather, GATHER).with_root(root);
        self.run(&kind, apart(from, into))
    }

    /// As [`Team::gather`], without waiting.
    pub fn start_gather<T, F, I>(&mut self, root: usize, from: F, into: I) -> Started<'s, (F, I)>
    where
        T: Pod,
        F: AsRef<[T]> + Send + 'static,
        I: AsMut<[T]> + Send + 'static,
    {
        let kind = Kind::new::<T>(CollectiveKind::Gather, GATHER).with_root(root);
        self.start(&kind, (from, into), lend)
    }

    /// Each block of the root's `from` becomes its member's `into`. The others' `from` is ignored.
    pub fn scatter<T: Pod>(&mut self, root: usize, from: &[T], into: &mut [T]) -> Result<()> {
        let kind = Kind::new::<T>(CollectiveKind::Scatter, SCATTER).with_root(root);
        self.run(&kind, apart(from, into))
    }

    /// As [`Team::scatter`], without waiting.
    pub fn start_scatter<T, F, I>(&mut self, root: usize, from: F, into: I) -> Started<'s, (F, I)>
    where
        T: Pod,
        F: AsRef<[T]> + Send + 'static,
        I: AsMut<[T]> + Send + 'static,
    {
        let kind = Kind::new::<T>(CollectiveKind::Scatter, SCATTER).with_root(root);
        self.start(&kind, (from, into), lend)
    }

    /// Each member's `from` becomes a block of every member's `into`.
    pub fn all_gather_into<T: Pod>(&mut self, from: &[T], into: &mut [T]) -> Result<()> {
        let kind = Kind::new::<T>(CollectiveKind::AllGatherInto, ALL_GATHER_INTO);
        self.run(&kind, apart(from, into))
    }

    /// As [`Team::all_gather_into`], without waiting.
    pub fn start_all_gather_into<T, F, I>(&mut self, from: F, into: I) -> Started<'s, (F, I)>
    where
        T: Pod,
        F: AsRef<[T]> + Send + 'static,
        I: AsMut<[T]> + Send + 'static,
    {
        let kind = Kind::new::<T>(CollectiveKind::AllGatherInto, ALL_GATHER_INTO);
        self.start(&kind, (from, into), lend)
    }

    /// Each block of `from` goes to its member, and each block of `into` comes from there.
    pub fn all_to_all_into<T: Pod>(&mut self, from: &[T], into: &mut [T]) -> Result<()> {
        let kind = Kind::new::<T>(CollectiveKind::AllToAllInto, ALL_TO_ALL_INTO);
        self.run(&kind, apart(from, into))
    }

    /// As [`Team::all_to_all_into`], without waiting.
    pub fn start_all_to_all_into<T, F, I>(&mut self, from: F, into: I) -> Started<'s, (F, I)>
    where
        T: Pod,
        F: AsRef<[T]> + Send + 'static,
        I: AsMut<[T]> + Send + 'static,
    {
        let kind = Kind::new::<T>(CollectiveKind::AllToAllInto, ALL_TO_ALL_INTO);
        self.start(&kind, (from, into), lend)
    }

    /// Combines the members' `from`, element by element. Each block of the result becomes its
    /// member's `into`.
    pub fn reduce_scatter<T: Pod>(
        &mut self,
        operator: impl Operator<T>,
        from: &[T],
        into: &mut [T],
    ) -> Result<()> {
        let kind =
            Kind::new::<T>(CollectiveKind::ReduceScatter, REDUCE_SCATTER).with_operator(operator);
        self.run(&kind, apart(from, into))
    }

    /// As [`Team::reduce_scatter`], without waiting.
    pub fn start_reduce_scatter<T, F, I>(
        &mut self,
        operator: impl Operator<T>,
        from: F,
        into: I,
    ) -> Started<'s, (F, I)>
    where
        T: Pod,
        F: AsRef<[T]> + Send + 'static,
        I: AsMut<[T]> + Send + 'static,
    {
        let kind =
            Kind::new::<T>(CollectiveKind::ReduceScatter, REDUCE_SCATTER).with_operator(operator);
        self.start(&kind, (from, into), lend)
    }

    /// Combines, element by element and in order of rank, the `from` of the members up to this one.
    pub fn scan<T: Pod>(
        &mut self,
        operator: impl Operator<T>,
        from: &[T],
        into: &mut [T],
    ) -> Result<()> {
        let kind = Kind::new::<T>(CollectiveKind::Scan, SCAN).with_operator(operator);
        self.run(&kind, apart(from, into))
    }

    /// As [`Team::scan`], without waiting.
    pub fn start_scan<T, F, I>(
        &mut self,
        operator: impl Operator<T>,
        from: F,
        into: I,
    ) -> Started<'s, (F, I)>
    where
        T: Pod,
        F: AsRef<[T]> + Send + 'static,
        I: AsMut<[T]> + Send + 'static,
    {
        let kind = Kind::new::<T>(CollectiveKind::Scan, SCAN).with_operator(operator);
        self.start(&kind, (from, into), lend)
    }

    /// As [`Team::scan`], without this member's own. Member 0's `into` stays as it is, so fill it
    /// with the operator's identity.
    pub fn exclusive_scan<T: Pod>(
        &mut self,
        operator: impl Operator<T>,
        from: &[T],
        into: &mut [T],
    ) -> Result<()> {
        let kind =
            Kind::new::<T>(CollectiveKind::ExclusiveScan, EXCLUSIVE_SCAN).with_operator(operator);
        self.run(&kind, apart(from, into))
    }

    /// As [`Team::exclusive_scan`], without waiting.
    pub fn start_exclusive_scan<T, F, I>(
        &mut self,
        operator: impl Operator<T>,
        from: F,
        into: I,
    ) -> Started<'s, (F, I)>
    where
        T: Pod,
        F: AsRef<[T]> + Send + 'static,
        I: AsMut<[T]> + Send + 'static,
    {
        let kind =
            Kind::new::<T>(CollectiveKind::ExclusiveScan, EXCLUSIVE_SCAN).with_operator(operator);
        self.start(&kind, (from, into), lend)
    }
}
