//! A symmetric allocation that brings every rank's key to the block along.

use super::driver::Driver;
use crate::blocks::erased::Combiner;
use crate::error::{Error, Result};
use crate::protocols::heap::Block;
use crate::protocols::teams::{Collective, CollectiveKind, Pattern, Signature, WORLD};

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
        let any = Pattern::Combine { combiner: Combiner::BITWISE_OR, element: 1, root: None };
        let agreed = self.collective(WORLD, &Collective::new(signature, any, 1), &mut any_lacks);
        let gathered = offers.as_mut().filter(|_| agreed.is_ok() && any_lacks == [0]).map(|all| {
            let call =
                Collective::with_data(CollectiveKind::AllGather, Pattern::Gather, all.len(), 1, 0);
            self.collective(WORLD, &call, all)
        });
        if let Some((offers, keys)) = offers.zip(self.worker.keys.as_ref()) {
            (keys.hooks.gathered)(self.worker, offers, (gathered == Some(Ok(()))).then_some(block));
        }
        // The block is allocated whatever became of its keys, but a timeout has broken the team.
        if gathered == Some(Err(Error::TimedOut)) { Err(Error::TimedOut) } else { agreed }
    }
}
