//! What only a full context uses, away from its fast paths. It is in the storage, so that a messages-only
//! context spends one word on it.

use tinyvec::SliceVec;

use super::deadlines::Deadlines;
use super::descriptors::usable_by_one_context;
use super::order::Order;
use super::retry::Stalled;
use super::setup::Setup;
use super::{Engine, notices};
use crate::blocks::copy::SharedBytes;
use crate::blocks::queue::Batch;
use crate::blocks::storage::{Carver, room_for};

#[derive(Default)]
pub struct Upkeep<'s> {
    pub(super) link_buffer: Option<&'s mut [u8]>,
    pub(super) stalled: SliceVec<'s, Stalled>,
    pub(super) retry_pass: u32,
    pub(super) posted: Batch,
    pub(super) looks_since_sweep: usize,
    /// This rank's segment, which is reachable even when transfers are forced through messages.
    pub(super) own_segment: SharedBytes<'s>,
    /// For each rank.
    pub(super) orders: &'s mut [Order],
    /// How many fences there have been.
    pub(super) era: u32,
    pub(super) deadlines: Deadlines,
    pub(super) notices: notices::Queue,
}

impl Upkeep<'_> {
    pub const fn room_for(setup: &Setup) -> usize {
        room_for::<Self>(1)
            + room_for::<Stalled>(usable_by_one_context(setup))
            + room_for::<Order>(setup.ranks)
    }
}

impl<'s> Engine<'s> {
    pub fn add_upkeep(&mut self, carver: &mut Carver<'s>) -> Option<()> {
        let table = carver.table(usable_by_one_context(self.shared.setup))?;
        let stalled = SliceVec::from_slice_len(table, 0);
        let (own_segment, orders) = (self.segment(self.rank()), carver.table(self.ranks)?);
        self.upkeep =
            Some(carver.place(Upkeep { stalled, own_segment, orders, ..Upkeep::default() })?);
        Some(())
    }
}
