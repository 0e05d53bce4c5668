//! A symmetric allocation that brings every rank's key to the block along.

use super::driver::Driver;
use crate::blocks::erased::Combiner;
use crate::engine::operations::Buffers;
use crate::error::{Error, Result};
use crate::protocols::heap::Block;
use crate::protocols::teams::{Collective, CollectiveKind, Signature, WORLD};

impl<'s> Driver<'_, 's> {
    /// Agrees on an allocation, and in the same round on whether every rank has a key to offer. If
    /// so, it fills `offers`, which has this rank's.
    pub(super) fn agree_with_keys(
        &mut self,
        signature: Signature,
        block: &Block,
        mut offers: Option<&'s mut [u8]>,
    ) -> Result<()> {
        let mut any_lacks = [u8::from(offers.is_none())];
        let any = Collective::round(signature, Some(Combiner::BITWISE_OR), 1);
        let agreed = self.combine(WORLD, &any, &mut any_lacks);
        let gathered = offers.as_mut().filter(|_| agreed.is_ok() && any_lacks == [0]).map(|all| {
            let (ranks, is_on_window) =
                (self.worker.ranks, self.worker.shared.platform.is_window());
            let sizes = [ranks, all.len() / ranks, 1];
            let call = Collective::all_gather(CollectiveKind::AllGather, sizes, is_on_window);
            self.collective(WORLD, &call, Buffers::new(&[], all))
        });
        if let Some((offers, keys)) = offers.zip(self.worker.keys.as_ref()) {
            (keys.hooks.gathered)(self.worker, offers, (gathered == Some(Ok(()))).then_some(block));
        }
        // The block is allocated whatever became of its keys, but a timeout has broken the team.
        if gathered == Some(Err(Error::TimedOut)) { Err(Error::TimedOut) } else { agreed }
    }
}
