//! When a lane is worth a larger one, and which, and when it is idle.

use super::chain::{Note, Sending};
use super::slabs::FREE_AREA;
use crate::transport::ring::{Geometry, INLINE_BYTES};

/// Each move multiplies what the lane lacked by this.
const STEP: u32 = 4;
/// Slots cost little beside an area this many times their number, so they grow with it.
const AREA_FOR_EACH_SLOT: u32 = 2048;
/// A lane that has all of its context's traffic grows after this many laps.
const LAPS: u64 = 4;

/// What a lane has no room in, by the credit last read.
#[derive(Clone, Copy)]
pub struct Lack {
    slots: bool,
    area: bool,
}

impl Sending<'_> {
    pub fn lack(&self, len: usize) -> Lack {
        let area = self.producer.knows_of_area_for(len) == Some(false);
        Lack { slots: !self.producer.knows_of_slot(), area }
    }

    /// The next lane for frames of `len` bytes, unless this one is as large as they can use.
    pub fn larger(&self, lack: Lack, len: usize, largest: Geometry) -> Option<Geometry> {
        let (own, grown) =
            (self.producer.geometry(), |size, lacks| if lacks { STEP * size } else { size });
        let needed = if len > INLINE_BYTES { Geometry::area_for(len) } else { 0 };
        let area = grown(own.area(), lack.area).max(needed).max(Geometry::LEAST_POOLED.area());
        let area = area.min(largest.area());
        let slots = grown(own.slots(), lack.slots).max(area / AREA_FOR_EACH_SLOT);
        let slots = slots.max(Geometry::LEAST_POOLED.slots()).min(largest.slots());
        largest.pooled(slots, area).filter(|&larger| larger != own)
    }

    /// Where a larger lane is refused: one with more slots and an area that no budget counts, if a
    /// slot is all that a frame of `len` bytes needs, as it fits there or goes in a block.
    pub fn with_more_slots(&self, lack: Lack, len: usize, largest: Geometry) -> Option<Geometry> {
        let own = self.producer.geometry();
        let needs_no_area = len <= INLINE_BYTES || (len > own.max_frame() && !self.has_block());
        let slots = (STEP * own.slots()).min(largest.slots());
        let area = own.area().clamp(Geometry::LEAST_POOLED.area(), FREE_AREA);
        largest.pooled(slots, area).filter(|_| lack.slots && needs_no_area && slots > own.slots())
    }

    /// Counts a lap, as the credit has run out, and says whether the lane has earned a larger one.
    /// `sends` counts its context's frames. A lane with a hundredth of them needs a hundred times the
    /// laps, so the few busy pairs get the memory, and traffic from all to all takes none.
    pub fn count_lap(&self, sends: u32) -> bool {
        let (position, laps) = (self.producer.position(), self.note(Note::Laps));
        if laps == 0 {
            self.set_note(Note::FirstPosition, position);
            self.set_note(Note::FirstSends, sends);
        } else if position == self.note(Note::LastLap) {
            return false;
        }
        let own = u64::from(position.wrapping_sub(self.note(Note::FirstPosition)));
        let all = u64::from(sends.wrapping_sub(self.note(Note::FirstSends))).max(own);
        let has_earned = own != 0 && u64::from(laps) * own >= LAPS * all;
        self.set_note(Note::LastLap, position);
        self.set_note(Note::Laps, if has_earned { 0 } else { laps.wrapping_add(1) });
        has_earned
    }

    /// Whether nothing has been sent since this was last asked.
    pub fn has_been_idle(&self) -> bool {
        let now = self.producer.position().wrapping_add(1);
        let is_idle = self.note(Note::Tidied) == now;
        self.set_note(Note::Tidied, now);
        is_idle
    }
}
