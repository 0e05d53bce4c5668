//! What only the chores of a full context use. It is in the storage, so that a messages-only
//! context spends one word on it.

use tinyvec::SliceVec;

use super::Engine;
use super::descriptors::usable_by_one_context;
use super::retry::Stalled;
use super::setup::Setup;
use crate::blocks::queue::Batch;
use crate::blocks::storage::{Carver, room_for};

#[derive(Default)]
pub struct Upkeep<'s> {
    pub(super) link_buffer: Option<&'s mut [u8]>,
    pub(super) stalled: SliceVec<'s, Stalled>,
    pub(super) retry_pass: u32,
    pub(super) posted: Batch,
    pub(super) looks_since_sweep: usize,
}

impl Upkeep<'_> {
    pub const fn room_for(setup: &Setup) -> usize {
        room_for::<Self>(1) + room_for::<Stalled>(usable_by_one_context(setup))
    }
}

impl<'s> Engine<'s> {
    pub fn add_upkeep(&mut self, carver: &mut Carver<'s>) -> Option<()> {
        let table = carver.table(usable_by_one_context(self.shared.setup))?;
        let stalled = SliceVec::from_slice_len(table, 0);
        self.upkeep = Some(carver.place(Upkeep { stalled, ..Upkeep::default() })?);
        Some(())
    }
}
