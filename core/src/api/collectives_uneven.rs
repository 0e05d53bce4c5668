//! The collectives whose blocks have lengths that only their senders know.

use core::slice;

use bytemuck::Pod;

use super::collective_calls::Kind;
use super::collectives_apart::{Started, apart};
use super::team::Team;
use crate::engine::operations::Buffers;
use crate::error::Result;
use crate::protocols::teams::CollectiveKind;
use crate::protocols::teams::patterns::{
    ALL_GATHER_UNEVEN, ALL_TO_ALL_UNEVEN, GATHER_UNEVEN, SCATTER_UNEVEN,
};

fn lend_gather<T: Pod>(
    (from, into, received): &mut (impl AsRef<[T]>, impl AsMut<[T]>, impl AsMut<[usize]>),
) -> Buffers<'_> {
    Buffers { received: received.as_mut(), ..apart((*from).as_ref(), into.as_mut()) }
}

/// In these collectives the blocks differ in length, and lie one after another in order of rank.
/// `sent` says how many elements of `from` go to each member, and has to account for all of them.
/// `received` gets how many came from each. `into` only has to be long enough, and a blocking form
/// returns how much of it was filled.
///
/// If some `into` is too short, no block moves, and every member gets
/// [`BufferTooSmall`](crate::Error::BufferTooSmall). A member that is short hears of its own need, so
/// all can call again once those have grown their buffers.
impl<'s> Team<'_, 's> {
    /// As [`Team::gather`]. Only the root's `into` and `received` are used.
    pub fn gather_uneven<T: Pod>(
        &mut self,
        root: usize,
        from: &[T],
        into: &mut [T],
        received: &mut [usize],
    ) -> Result<usize> {
        let kind = Kind::new::<T>(CollectiveKind::GatherUneven, GATHER_UNEVEN).with_root(root);
        let received = if self.rank() == root { received } else { &mut [] };
        self.run(&kind, Buffers { received, ..apart(from, into) })?;
        Ok(received.iter().sum())
    }

    /// As [`Team::gather_uneven`], without waiting.
    pub fn start_gather_uneven<T, F, I, R>(
        &mut self,
        root: usize,
        from: F,
        into: I,
        received: R,
    ) -> Started<'s, (F, I, R)>
    where
        T: Pod,
        F: AsRef<[T]> + Send + 'static,
        I: AsMut<[T]> + Send + 'static,
        R: AsMut<[usize]> + Send + 'static,
    {
        let kind = Kind::new::<T>(CollectiveKind::GatherUneven, GATHER_UNEVEN).with_root(root);
        self.start(&kind, (from, into, received), lend_gather)
    }

    /// As [`Team::scatter`]. Only the root's `from` and `sent` are used.
    pub fn scatter_uneven<T: Pod>(
        &mut self,
        root: usize,
        from: &[T],
        sent: &[usize],
        into: &mut [T],
    ) -> Result<usize> {
        let kind = Kind::new::<T>(CollectiveKind::ScatterUneven, SCATTER_UNEVEN).with_root(root);
        let mut count = 0;
        let received = slice::from_mut(&mut count);
        self.run(&kind, Buffers { sent, received, ..apart(from, into) }).map(|()| count)
    }

    /// As [`Team::scatter_uneven`], without waiting. After the buffers comes the count of the elements
    /// that came.
    pub fn start_scatter_uneven<T, F, S, I>(
        &mut self,
        root: usize,
        from: F,
        sent: S,
        into: I,
    ) -> Started<'s, (F, S, I, usize)>
    where
        T: Pod,
        F: AsRef<[T]> + Send + 'static,
        S: AsRef<[usize]> + Send + 'static,
        I: AsMut<[T]> + Send + 'static,
    {
        let kind = Kind::new::<T>(CollectiveKind::ScatterUneven, SCATTER_UNEVEN).with_root(root);
        self.start(&kind, (from, sent, into, 0), |(from, sent, into, count)| Buffers {
            sent: (*sent).as_ref(),
            received: slice::from_mut(count),
            ..apart((*from).as_ref(), into.as_mut())
        })
    }

    /// As [`Team::all_gather_into`].
    pub fn all_gather_uneven<T: Pod>(
        &mut self,
        from: &[T],
        into: &mut [T],
        received: &mut [usize],
    ) -> Result<usize> {
        let kind = Kind::new::<T>(CollectiveKind::AllGatherUneven, ALL_GATHER_UNEVEN);
        self.run(&kind, Buffers { received, ..apart(from, into) })?;
        Ok(received.iter().sum())
    }

    /// As [`Team::all_gather_uneven`], without waiting.
    pub fn start_all_gather_uneven<T, F, I, R>(
        &mut self,
        from: F,
        into: I,
        received: R,
    ) -> Started<'s, (F, I, R)>
    where
        T: Pod,
        F: AsRef<[T]> + Send + 'static,
        I: AsMut<[T]> + Send + 'static,
        R: AsMut<[usize]> + Send + 'static,
    {
        let kind = Kind::new::<T>(CollectiveKind::AllGatherUneven, ALL_GATHER_UNEVEN);
        self.start(&kind, (from, into, received), lend_gather)
    }

    /// As [`Team::all_to_all_into`].
    pub fn all_to_all_uneven<T: Pod>(
        &mut self,
        from: &[T],
        sent: &[usize],
        into: &mut [T],
        received: &mut [usize],
    ) -> Result<usize> {
        let kind = Kind::new::<T>(CollectiveKind::AllToAllUneven, ALL_TO_ALL_UNEVEN);
        self.run(&kind, Buffers { sent, received, ..apart(from, into) })?;
        Ok(received.iter().sum())
    }

    /// As [`Team::all_to_all_uneven`], without waiting.
    pub fn start_all_to_all_uneven<T, F, S, I, R>(
        &mut self,
        from: F,
        sent: S,
        into: I,
        received: R,
    ) -> Started<'s, (F, S, I, R)>
    where
        T: Pod,
        F: AsRef<[T]> + Send + 'static,
        S: AsRef<[usize]> + Send + 'static,
        I: AsMut<[T]> + Send + 'static,
        R: AsMut<[usize]> + Send + 'static,
    {
        let kind = Kind::new::<T>(CollectiveKind::AllToAllUneven, ALL_TO_ALL_UNEVEN);
        self.start(&kind, (from, sent, into, received), |(from, sent, into, received)| Buffers {
            sent: (*sent).as_ref(),
            received: received.as_mut(),
            ..apart((*from).as_ref(), into.as_mut())
        })
    }
}
