//! The memory that a collective works on: its buffers, and its team's work area.

use bytemuck::{cast_slice, cast_slice_mut};

use super::collective::{Collective, DataPlace};
use super::patterns::Route;
use super::roster::Roster;
use super::steps::{Memory, Plan, Steps};
use super::tree::Tree;
use crate::blocks::storage::{Carver, Untouched};
use crate::engine::operations::{Buffers, Records};

/// The collective that is under way, and its team.
#[derive(Clone, Copy)]
pub struct Running<'a, 's> {
    pub call: &'a Collective,
    pub roster: &'a Roster<'s>,
    pub tree: &'a Tree<'s>,
}

/// A team's work area.
#[derive(Default)]
pub struct Work<'s> {
    bytes: Untouched<'s>,
    len: usize,
}

/// What a step works on.
pub struct Workplace<'m, 's> {
    pub steps: Steps<'m, 's>,
    pub memory: Memory<'m>,
    /// Holds what a swap has had to replace before it could send it.
    pub spare: &'m mut [u8],
}

impl<'s> Work<'s> {
    pub fn carve(&mut self, len: usize, carver: &mut Carver<'s>) -> Option<()> {
        self.len = len;
        self.bytes.carve(carver, len)
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn front(&mut self, len: usize) -> &mut [u8] {
        self.bytes.front(len)
    }

    /// The room for [`Steps::ends`].
    pub fn ends(&mut self, ranks: usize) -> &mut [u64] {
        cast_slice_mut(self.front(Plan::room_for_ends(ranks)))
    }

    /// A collective's buffers, unless it has only its round's message, or its record has been
    /// cancelled.
    #[inline]
    pub fn buffers<'m>(
        &'m mut self,
        records: &'m mut Records<'_>,
        Running { call, roster, .. }: Running<'_, '_>,
    ) -> Option<Buffers<'m>> {
        match call.buffer {
            DataPlace::Work => Some(Buffers::new(&[], self.front(roster.len() * call.len))),
            _ => records.buffers(call.ticket?),
        }
    }

    /// Cuts the area up for a plan, with `spare` bytes behind what that needs.
    pub fn divide<'m, 't>(
        &'m mut self,
        records: &'m mut Records<'_>,
        Running { call, roster, tree }: Running<'m, 't>,
        plan: &Plan,
        spare: usize,
    ) -> Option<Workplace<'m, 't>> {
        let (ranks, work, is_in_work) = (roster.len(), self.len, call.buffer == DataPlace::Work);
        let ends = if plan.is_uneven { Plan::room_for_ends(ranks) } else { 0 };
        let area = if is_in_work { ranks * call.len } else { plan.area };
        let (ends, rest) = self.front(ends + area + spare).split_at_mut(ends);
        let (area, spare) = rest.split_at_mut(area);
        let memory = if is_in_work {
            Memory { from: &[], into: area, area: &mut [] }
        } else {
            let Buffers { from, into, .. } = records.buffers(call.ticket?)?;
            Memory { from, into, area }
        };
        let route = call.pattern.map_or(Route::AllToAll, |pattern| pattern.route);
        let steps =
            Steps { call, roster, tree, route, work, block: plan.block, ends: cast_slice(ends) };
        Some(Workplace { steps, memory, spare })
    }
}
