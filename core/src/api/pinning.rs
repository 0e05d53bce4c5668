//! Gives a client a pinner.

use core::mem::MaybeUninit;
use core::ops::DerefMut;

use bytemuck::Pod;
use stable_deref_trait::StableDeref;

use super::client::Client;
use crate::blocks::cache::{Budget, Buffer, Firehose, Pinner};
use crate::engine::setup::Setup;
use crate::error::{Error, Result};
use crate::protocols::firehose::pins::Pinning;
use crate::protocols::keys::Keys;
use crate::protocols::{Part, firehose};

impl<'s> Client<'s> {
    /// The bytes of storage that [`Client::pin_with`] needs, or zero if `pin_with` would refuse
    /// these arguments.
    pub const fn pinning_bytes(setup: &Setup, budget: &Budget) -> usize {
        match (setup.check(), budget.check()) {
            (Ok(geometry), Ok(())) => Pinning::room_for(
                setup,
                budget,
                geometry.max_frame(),
                Keys::room_for(setup, budget),
            ),
            _ => 0,
        }
    }

    /// Gives the client a cache of registrations, before any context opens. On Linux,
    /// `Config::firehose` does this.
    ///
    /// The storage is `'static` because a remote pin releases itself there, even if its client has
    /// been forgotten. Once the client has been dropped, nothing uses the storage.
    pub fn pin_with(
        &mut self,
        budget: Budget,
        pinner: &'s dyn Pinner,
        storage: &'static mut [MaybeUninit<u8>],
    ) -> Result<()> {
        self.state.table.require(Part::Firehose)?;
        budget.check()?;
        if self.state.pinning.is_some() {
            return Err(Error::InvalidSetup("the client has a pinner already"));
        }
        if firehose::most_items(&budget, self.state.shared.geometry.max_frame()) == 0 {
            return Err(Error::InvalidSetup("the budget's key_bytes must fit a medium message"));
        }
        let (setup, frame) = (self.state.shared.setup, self.state.shared.geometry.max_frame());
        let pinning = Pinning::carve(
            setup,
            [frame, Keys::room_for(setup, &budget)],
            budget,
            pinner,
            storage,
        )?;
        self.state.pinning = Some(pinning);
        self.state.pin_cache = Some(pinning);
        self.state.table.install(&firehose::HOOKS_WITH_PINNER);
        Ok(())
    }

    /// The cache of this rank's own registrations. The cache has one spare holder for each context.
    pub fn firehose(&self) -> Result<&Firehose<'_>> {
        Ok(&self.state.pinning.ok_or(Error::NoPinner { rank: self.rank() })?.firehose)
    }

    /// Takes over memory, so that a card's transfers from and to it can cache their pins. Other
    /// memory is bounced, or pinned anew for each transfer. Without a pinner a buffer makes no
    /// difference.
    pub fn buffer<T, B>(&self, memory: B) -> Buffer<'_, B>
    where
        T: Pod,
        B: StableDeref + DerefMut<Target = [T]> + 'static,
    {
        Buffer::new(self.firehose().ok(), memory)
    }
}
