//! The log ring's format: one line for each slot, which carries its own number and checksum.
//!
//! No word vouches for another, so writers need not wait for each other, and a reader writes nothing.
//! All accesses are relaxed: a slot that is read in part fails its checksum.

use crate::blocks::sync::RELAXED;
use crate::transport::ring::{LINE_WORDS, Line};

const NUMBER: usize = 0;
const FIELDS: usize = 1;
const CHECKSUM: usize = 2;
const DATA: usize = 3;

const DATA_WORDS: usize = LINE_WORDS - DATA;
/// The bytes of an entry that one slot holds.
pub const SLOT_BYTES: usize = 4 * DATA_WORDS;

const LEN_BITS: u32 = 0xFF;
const IS_DEFMT: u32 = 1 << 8;
const IS_CONTINUED: u32 = 1 << 9;
const DISTANCE_SHIFT: u32 = 16;

/// The checksum of a slot or of a crash record.
pub fn checksum(words: impl IntoIterator<Item = u32>) -> u32 {
    words.into_iter().fold(1, |sum, word| (sum ^ word).wrapping_mul(0x9E37_79B1).rotate_left(15))
}

/// Whether a slot's number comes after another's. Numbers wrap.
pub fn is_newer(number: u32, than: u32) -> bool {
    number.wrapping_sub(than).cast_signed() > 0
}

/// A piece of an entry.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Slot {
    pub number: u32,
    pub is_defmt: bool,
    /// A later slot has more of the entry.
    pub is_continued: bool,
    /// How many numbers back the entry's previous piece is, or zero for its first.
    pub distance: u16,
    len: u8,
    data: [u32; DATA_WORDS],
}

impl Slot {
    pub(super) const fn empty(is_defmt: bool) -> Self {
        Self { number: 0, is_defmt, is_continued: false, distance: 0, len: 0, data: [0; _] }
    }

    pub fn bytes(&self) -> &[u8] {
        bytemuck::must_cast_slice(&self.data).get(..self.len.into()).unwrap_or_default()
    }

    /// Adds a byte, and returns whether there was room for it.
    pub(super) fn push(&mut self, byte: u8) -> bool {
        let bytes: &mut [u8] = bytemuck::must_cast_slice_mut(&mut self.data);
        let Some(place) = bytes.get_mut(usize::from(self.len)) else { return false };
        (*place, self.len) = (byte, self.len + 1);
        true
    }

    fn fields(&self) -> u32 {
        u32::from(self.len)
            | (u32::from(self.is_defmt) * IS_DEFMT)
            | (u32::from(self.is_continued) * IS_CONTINUED)
            | u32::from(self.distance) << DISTANCE_SHIFT
    }

    fn checksum(&self) -> u32 {
        checksum([self.number, self.fields()].iter().chain(&self.data).copied())
    }
}

/// The lines of a log ring. There are none, or a power of two.
#[derive(Clone, Copy)]
pub struct LogRing<'a>(pub(in crate::window) &'a [Line]);

impl<'a> LogRing<'a> {
    pub fn slots(self) -> u32 {
        self.0.len() as u32
    }

    fn index(self, number: u32) -> usize {
        number as usize & self.0.len().wrapping_sub(1)
    }

    /// Writes a slot over the one of the lap before, and gives its line.
    pub(super) fn write(self, slot: &Slot) -> Option<&'a Line> {
        let line = self.0.get(self.index(slot.number))?;
        line[NUMBER].store(slot.number, RELAXED);
        line[FIELDS].store(slot.fields(), RELAXED);
        line[DATA..].iter().zip(&slot.data).for_each(|(to, &word)| to.store(word, RELAXED));
        line[CHECKSUM].store(slot.checksum(), RELAXED);
        Some(line)
    }

    /// The slot with this number, if it is there and whole.
    pub fn read(self, number: u32) -> Option<Slot> {
        let line = self.0.get(self.index(number))?;
        let fields = line[FIELDS].load(RELAXED);
        let mut slot = Slot {
            number,
            is_continued: fields & IS_CONTINUED != 0,
            distance: (fields >> DISTANCE_SHIFT) as u16,
            len: (fields & LEN_BITS) as u8,
            ..Slot::empty(fields & IS_DEFMT != 0)
        };
        slot.data.iter_mut().zip(&line[DATA..]).for_each(|(to, from)| *to = from.load(RELAXED));
        let is_whole =
            usize::from(slot.len) <= SLOT_BYTES && line[CHECKSUM].load(RELAXED) == slot.checksum();
        is_whole.then_some(slot)
    }

    /// Whether a slot of a later lap has taken this one's place.
    pub fn is_overwritten(self, number: u32) -> bool {
        let found = self.0.get(self.index(number)).map(|line| line[NUMBER].load(RELAXED));
        found.is_some_and(|it| self.index(it) == self.index(number) && is_newer(it, number))
    }

    /// The number of the newest whole slot.
    pub fn newest(self) -> Option<u32> {
        let mut newest = None;
        // Backwards, so that few slots are candidates whose checksum has to be worked out.
        for (index, line) in self.0.iter().enumerate().rev() {
            let number = line[NUMBER].load(RELAXED);
            if self.index(number) == index
                && newest.is_none_or(|it| is_newer(number, it))
                && self.read(number).is_some()
            {
                newest = Some(number);
            }
        }
        newest
    }
}
