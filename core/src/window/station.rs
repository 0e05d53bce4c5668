//! What the contexts of one side share: their bells and lanes, and their knowledge of the other side.

use super::hooks::WindowHooks;
use super::liaison::Liaison;
use super::sleep::SharedContexts;
use crate::blocks::storage::{Carver, room_for};
use crate::blocks::sync::{AtomicU32, RELAXED};
use crate::transport::bell::{Bell, Reasons};
use crate::transport::presence::Life;
use crate::transport::ring::Geometry;

/// In words.
const LANE_ALIGNMENT: usize = 4;

const fn own_words(contexts: usize, geometry: Geometry) -> usize {
    contexts * contexts * geometry.half_words() + LANE_ALIGNMENT
}

/// Why this side has dismissed the other.
#[derive(Clone, Copy)]
pub enum Fault {
    Corrupt,
    Silent,
}

pub struct Station<'s> {
    pub liaison: Liaison<'s, dyn WindowHooks + 's>,
    pub shared_contexts: SharedContexts,
    bells: &'s [AtomicU32],
    /// Between this side's contexts. They are not in the window, where the other side could wipe them.
    halves: &'s [AtomicU32],
    /// The epoch that was last dismissed, above one bit for the [`Fault`].
    fault: AtomicU32,
}

impl<'s> Station<'s> {
    pub const fn room_for(contexts: usize, geometry: Geometry) -> usize {
        room_for::<AtomicU32>(contexts) + room_for::<AtomicU32>(own_words(contexts, geometry))
    }

    pub fn carve(
        liaison: Liaison<'s, dyn WindowHooks + 's>,
        carver: &mut Carver<'s>,
    ) -> Option<Self> {
        let contexts = liaison.memory.setup.setup.limits.contexts;
        let words: &[AtomicU32] = carver.table(own_words(contexts, liaison.memory.geometry))?;
        let halves = words.get(words.as_ptr().addr().wrapping_neg() / 4 % LANE_ALIGNMENT..)?;
        let (shared_contexts, fault) = Default::default();
        Some(Self { liaison, shared_contexts, bells: carver.table(contexts)?, halves, fault })
    }

    /// The lanes from one endpoint to another, of which at least one is this side's.
    pub fn half(&self, from: usize, to: usize) -> &'s [AtomicU32] {
        if from % 2 != to % 2 {
            return self.liaison.half(from, to);
        }
        let words = self.liaison.memory.geometry.half_words();
        &self.halves[(from / 2 * self.bells.len() + to / 2) * words..][..words]
    }

    pub fn other(&self) -> usize {
        1 - self.liaison.rank()
    }

    pub fn bell(&self, context: usize) -> Bell<'s> {
        // Links look at every lane, and do not ask who has called.
        Bell::new(&self.bells[context], &[])
    }

    /// Gets the attention of an endpoint of either side.
    pub fn call(&self, endpoint: usize) {
        if endpoint % 2 == self.other() {
            self.liaison.hooks.ring();
        } else {
            // As a caller, so that `finish` sees mail for a context that is never opened.
            self.ring(endpoint / 2, Reasons::NUDGE | Reasons::CALLERS);
        }
    }

    pub fn ring(&self, context: usize, reasons: Reasons) {
        if self.bell(context).ring(reasons) {
            self.liaison.hooks.wake(context);
        }
    }

    pub fn ring_all(&self, reasons: Reasons) {
        (0..self.bells.len()).for_each(|context| self.ring(context, reasons));
    }

    pub fn look(&self) {
        let has_met = self.liaison.presence(self.other()).epoch != 0;
        if has_met && self.liaison.look(|_| true) {
            self.ring_all(Reasons::PRESENCE);
        }
    }

    /// Gives up on an epoch of the other side, unless it turns out to have ended by itself.
    pub fn dismiss(&self, epoch: u32, fault: Fault) {
        self.look();
        let now = self.liaison.presence(self.other());
        if (now.epoch, now.life) == (epoch, Life::Alive) {
            // Relaxed: the bells publish it.
            self.fault.store(epoch << 1 | fault as u32, RELAXED);
            self.liaison.dismiss(epoch);
            self.ring_all(Reasons::PRESENCE);
        }
    }

    /// Why the other side's present epoch was dismissed, if it was.
    pub fn fault(&self) -> Option<Fault> {
        let word = self.fault.load(RELAXED);
        let is_present = word != 0 && word >> 1 == self.liaison.presence(self.other()).epoch;
        is_present.then_some(if word & 1 == 0 { Fault::Corrupt } else { Fault::Silent })
    }
}
