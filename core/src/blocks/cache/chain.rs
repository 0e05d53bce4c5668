//! The entries that one pin holds. The index cannot be asked for them again, as it is lossy.

use crate::blocks::pool::Pool;
use crate::blocks::storage::{Carver, room_for};
use crate::blocks::sync::{AtomicU32, RELAXED};

const NONE: u32 = u32::MAX;
/// In place of a link, this marks a pin whose one entry is not cached.
const UNCACHED: u32 = NONE - 1;

/// A list of slots. The first is in the value itself, so only page mode ever needs links.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Holds {
    slot: u32,
    link: u32,
}

impl Default for Holds {
    fn default() -> Self {
        Self { slot: NONE, link: NONE }
    }
}

impl Holds {
    #[inline]
    pub fn one(slot: usize) -> Self {
        Self { slot: slot as u32, link: NONE }
    }

    pub fn uncached(slot: usize) -> Self {
        Self { slot: slot as u32, link: UNCACHED }
    }

    pub fn is_uncached(self) -> bool {
        self.link == UNCACHED
    }

    #[inline]
    pub fn first(self) -> Option<usize> {
        (self.slot != NONE).then_some(self.slot as usize)
    }

    /// The slot, if the list has just one and that one is cached.
    #[inline]
    pub fn only(self) -> Option<usize> {
        self.first().filter(|_| self.link == NONE)
    }
}

/// Each link is the rest of a list. Relaxed: a link belongs to whoever has its list.
#[derive(Clone, Copy, Default)]
pub struct Chains<'s> {
    links: &'s [[AtomicU32; 2]],
    pool: Pool<'s>,
}

impl<'s> Chains<'s> {
    pub const fn room_for(links: usize) -> usize {
        room_for::<[AtomicU32; 2]>(links) + Pool::room_for(links)
    }

    pub fn new(links: usize, carver: &mut Carver<'s>) -> Option<Self> {
        Some(Self { links: carver.table(links)?, pool: Pool::carve(links, carver)? })
    }

    pub fn capacity(&self) -> usize {
        self.links.len()
    }

    /// Puts `slot` at the front, unless there is no link left.
    #[must_use]
    pub fn push(&self, holds: &mut Holds, slot: usize) -> bool {
        if holds.first().is_some() {
            let Some(link) = self.pool.take() else { return false };
            self.links[link][0].store(holds.slot, RELAXED);
            self.links[link][1].store(holds.link, RELAXED);
            holds.link = link as u32;
        }
        holds.slot = slot as u32;
        true
    }

    /// The list without its first slot.
    pub fn rest(&self, holds: Holds) -> Holds {
        self.links.get(holds.link as usize).map_or_else(Holds::default, |[slot, link]| Holds {
            slot: slot.load(RELAXED),
            link: link.load(RELAXED),
        })
    }

    pub fn slots(self, mut holds: Holds) -> impl Iterator<Item = usize> + Clone + use<'s> {
        core::iter::from_fn(move || {
            let slot = holds.first();
            holds = self.rest(holds);
            slot
        })
    }

    /// Takes the list apart, and gives its links back.
    pub fn drain(&self, mut holds: Holds, mut each: impl FnMut(usize)) {
        while let Some(slot) = holds.first() {
            let rest = self.rest(holds);
            if holds.link < UNCACHED {
                self.pool.give_back(holds.link as usize);
            }
            each(slot);
            holds = rest;
        }
    }
}
