//! The crash record's format. All accesses are relaxed: a record that is read in part fails its checksum.

use super::slots::checksum;
use crate::blocks::sync::{AtomicU32, RELAXED};
use crate::transport::ring::Line;

const MAGIC: usize = 0;
const CHECKSUM: usize = 1;
const COUNT: usize = 2;
const EPOCH: usize = 3;
const LEN: usize = 4;
const TEXT: usize = 5;

const MAGIC_WORD: u32 = u32::from_le_bytes(*b"Crsh");

/// What a crash record says beside its text.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct CrashFields {
    /// The crashes that have been recorded here, this one included.
    pub count: u32,
    /// The agent's epoch at the time, or zero if epochs have since started again.
    pub epoch: u32,
    /// The bytes of the whole text, of which the record may hold only the first.
    pub len: u32,
}

/// Why a record cannot be read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum NoCrash {
    Empty,
    /// It is being written, or something else has written there.
    Damaged,
}

/// The lines of a crash record. There may be none.
#[derive(Clone, Copy)]
pub struct CrashRecord<'a>(pub(in crate::window) &'a [Line]);

impl<'a> CrashRecord<'a> {
    fn parts(self) -> Option<(&'a [AtomicU32; TEXT], &'a [AtomicU32])> {
        self.0.as_flattened().split_first_chunk()
    }

    /// The checksum of these fields and of the text that is there, whose bytes go to `keep`.
    fn checksum(text: &[AtomicU32], fields: CrashFields, mut keep: impl FnMut(u8)) -> u32 {
        let (CrashFields { count, epoch, len }, mut left) = (fields, fields.len);
        let words = text.iter().take(len.div_ceil(4) as usize).map(|word| {
            let (word, bytes) = (word.load(RELAXED), left.min(4));
            word.to_le_bytes().into_iter().take(bytes as usize).for_each(&mut keep);
            left -= bytes;
            word
        });
        checksum([count, epoch, len].into_iter().chain(words))
    }

    /// Reads each word once, and gives the text's bytes to `keep`. They count only if this succeeds.
    pub fn read(self, keep: impl FnMut(u8)) -> Result<CrashFields, NoCrash> {
        let has_magic =
            |(head, _): &(&[AtomicU32; TEXT], _)| head[MAGIC].load(RELAXED) == MAGIC_WORD;
        let (head, text) = self.parts().filter(has_magic).ok_or(NoCrash::Empty)?;
        let word = |at: usize| head[at].load(RELAXED);
        let fields = CrashFields { count: word(COUNT), epoch: word(EPOCH), len: word(LEN) };
        let is_whole = Self::checksum(text, fields, keep) == word(CHECKSUM);
        if is_whole { Ok(fields) } else { Err(NoCrash::Damaged) }
    }

    /// Stores a byte of the text, after all those before it. One that does not fit is dropped.
    pub(super) fn write_byte(self, at: u32, byte: u8) {
        if let Some(word) = self.parts().and_then(|(_, text)| text.get(at as usize / 4)) {
            let earlier = if at.is_multiple_of(4) { 0 } else { word.load(RELAXED) };
            word.store(earlier | u32::from(byte) << (at % 4 * 8), RELAXED);
        }
    }

    /// Makes a whole record of these fields and of the text that is there.
    pub(super) fn seal(self, fields: CrashFields) {
        let Some((head, text)) = self.parts() else { return };
        head[COUNT].store(fields.count, RELAXED);
        head[EPOCH].store(fields.epoch, RELAXED);
        head[LEN].store(fields.len, RELAXED);
        head[CHECKSUM].store(Self::checksum(text, fields, |_| {}), RELAXED);
        head[MAGIC].store(MAGIC_WORD, RELAXED);
    }
}
