//! Makes teams from the members of another: an all-gather of their split keys, then an agreement on
//! a slot.

use bytemuck::{Pod, Zeroable, cast_slice_mut};

use super::collective::{Collective, DataPlace};
use super::roster::{SplitKey, sort};
use super::signature::{CollectiveKind, ErrorCode, Signature};
use super::{Team, Teams};
use crate::blocks::erased::Combiner;
use crate::engine::Engine;
use crate::error::{Limit, Result};

/// What the members of the parent reduce, to agree on the new team's slot and identity.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct SlotOffer {
    /// A bit for each slot that is free.
    slots: u64,
    last_identity: u64,
}

fn split_keys<'t>(parent: &'t mut Team<'_>) -> &'t mut [SplitKey] {
    cast_slice_mut(parent.work(parent.roster.len() * size_of::<SplitKey>()))
}

impl<'s> Teams<'s> {
    /// Returns the all-gather of the split keys. The parent must be idle.
    pub fn start_split(
        &mut self,
        parent: usize,
        collective_kind: CollectiveKind,
        colour: Option<u32>,
        key: i32,
    ) -> Collective {
        let (colour, rank) =
            (colour.map_or(0, |it| u64::from(it) + 1), self.slots[parent].roster.rank);
        let all = split_keys(&mut self.slots[parent]);
        all[rank] = SplitKey { colour, key, rank: rank as u32 };
        let sizes = [all.len(), size_of::<SplitKey>(), size_of::<SplitKey>()];
        let is_on_window = self.slots[parent].roster.is_on_window;
        let call = Collective::all_gather(collective_kind, sizes, is_on_window);
        Collective { buffer: DataPlace::Work, ..call }
    }

    /// After the all-gather: sorts the split keys of this rank's new team to the front, and returns
    /// how many they are.
    pub fn select_group(&mut self, parent: usize) -> usize {
        let (own, all) = (self.slots[parent].roster.rank, split_keys(&mut self.slots[parent]));
        let (colour, mut chosen) = (all[own].colour, 0);
        for at in 0..all.len() {
            if colour != 0 && all[at].colour == colour {
                // By fields, as a copy of the whole would link `memmove`.
                let SplitKey { key, rank, .. } = all[at];
                (all[chosen], chosen) = (SplitKey { colour, key, rank }, chosen + 1);
            }
        }
        sort(&mut all[..chosen]);
        chosen
    }

    /// Returns the reduction that agrees on a slot, and this rank's data for it. With a `list`, the
    /// new team has to have exactly those members.
    pub fn propose_slot(
        &mut self,
        parent: usize,
        chosen: usize,
        list: Option<&[usize]>,
    ) -> (Collective, SlotOffer) {
        self.slots
            .iter_mut()
            .filter(|it| it.is_abandoned && !it.is_busy())
            .for_each(Team::dissolve);
        let mut signature = Signature::new(CollectiveKind::AgreeOnSlot, [0; 2]);
        let (own, ranks) = (self.slots[parent].roster.rank, self.slots[parent].roster.len());
        let members =
            split_keys(&mut self.slots[parent])[..chosen].iter().map(|it| it.rank as usize);
        if members.clone().any(|rank| rank >= ranks)
            || members.clone().filter(|&rank| rank == own).count() != usize::from(chosen != 0)
            || list.is_some_and(|list| !members.eq(list.iter().copied()))
        {
            signature.raise(ErrorCode::Mismatch, 0);
        }
        let is_free = |&slot: &usize| chosen == 0 || self.get(slot).is_none();
        let slots = (1..self.slots.len()).filter(is_free).fold(0, |bits, slot| bits | 1 << slot);
        let combiner = Combiner::new(|own: SlotOffer, theirs: SlotOffer| SlotOffer {
            slots: own.slots & theirs.slots,
            last_identity: own.last_identity.max(theirs.last_identity),
        });
        let offer = SlotOffer { slots, last_identity: self.last_identity.into() };
        (Collective::round(signature, Some(combiner), size_of::<SlotOffer>()), offer)
    }

    /// After the agreement: forms this rank's new team, if the rank has one, and returns its slot.
    pub fn form_team(
        &mut self,
        engine: &Engine<'_>,
        parent: usize,
        chosen: usize,
        agreed: SlotOffer,
    ) -> Result<Option<usize>> {
        let (slot, full) =
            (agreed.slots.trailing_zeros() as usize, Limit::Teams.exhausted(self.slots.len()));
        let identity = u32::try_from(agreed.last_identity.saturating_add(1)).ok();
        self.last_identity = identity.filter(|_| slot < self.slots.len()).ok_or(full)?;
        if chosen == 0 {
            return Ok(None);
        }
        if self.get(slot).is_some() {
            return Err(full);
        }
        let (front, back) = self.slots.split_at_mut(parent.max(slot));
        let (low, high) = (front.get_mut(parent.min(slot)).ok_or(full)?, &mut back[0]);
        let (parent, team) = if parent < slot { (low, high) } else { (high, low) };
        for at in 0..chosen {
            let rank = split_keys(parent)[at].rank as usize;
            split_keys(parent)[at].rank = parent.roster.member(rank) as u32;
        }
        team.roster.fill(self.hosts, engine.rank(), &mut split_keys(parent)[..chosen]);
        team.form(self.last_identity);
        Ok(Some(slot))
    }

    /// Breaks a new team that its user will not get. The team keeps its slot until the other
    /// members have heard.
    #[cold]
    pub fn abandon(&mut self, engine: &mut Engine<'s>, slot: usize) {
        self.slots[slot].is_abandoned = true;
        self.give_up(engine, slot);
    }
}
