//! Shared words in which a rank posts a team's round messages for its neighbours on the host.
//!
//! Each rank has a block for each team's slot, which only that rank writes. In 32-bit words:
//!
//! | Part | Size | Contents |
//! |---|---|---|
//! | Progress | 32 | The last round that the rank has read all messages of |
//! | Heads | 32 for each turn of each cell | The round's number, the length, a header, and short data |
//! | Areas | The longest data, for each turn of each cell | Longer data |
//!
//! A *cell* serves one edge of the team's tree, and its *turns* take the rounds in rotation. Rounds
//! need no credit: a rank that has a neighbour's message knows that it has read the earlier ones.

use core::ptr::NonNull;

use bytemuck::{Pod, Zeroable};

use crate::blocks::prefetch;
use crate::blocks::sync::{ACQUIRE, AtomicU32, RELAXED, RELEASE};

/// Two would be safe. With more, a writer can take the next turn's cache lines while it waits,
/// which leaves one transfer of a line in each round instead of two.
const TURNS: usize = 4;
const LINE_WORDS: usize = 16;
/// Two lines, because processors fetch lines in pairs.
const HEAD_WORDS: usize = 2 * LINE_WORDS;

const ROUND: usize = 0;
const IDENTITY: usize = 1;
const LENGTH: usize = 2;
const HEADER: usize = 3;
pub const HEADER_WORDS: usize = 7;
const INLINE: usize = HEADER + HEADER_WORDS;

/// A sequence number: which round of which team a message belongs to.
#[derive(Clone, Copy, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Sequence {
    /// The team's identity, which grows with each team that has the slot. The world's is the
    /// highest epoch of any rank.
    pub identity: u32,
    /// Counts from one, so a zeroed sequence number is for no round.
    pub round: u32,
}

impl Sequence {
    #[inline(always)]
    fn turn(self) -> usize {
        self.round as usize % TURNS
    }
}

/// A word, and the value that it had. Whoever waits has no news until it changes.
pub type Unchanged<'s> = (&'s AtomicU32, u32);

/// Words that begin with a sequence number.
#[derive(Clone, Copy)]
pub struct Head<'s>(&'s [AtomicU32; HEAD_WORDS]);

impl<'s> Head<'s> {
    /// Releases all earlier accesses to the acquires in the two methods below. The identity comes
    /// last, so that whoever sees it cannot take an earlier team's round for this team's.
    #[inline(always)]
    pub fn publish(self, Sequence { identity, round }: Sequence) {
        self.0[ROUND].store(round, RELEASE);
        self.0[IDENTITY].store(identity, RELEASE);
    }

    #[inline(always)]
    fn expect(self, Sequence { identity, round }: Sequence) -> Result<(), Unchanged<'s>> {
        let expect = |word: &'s AtomicU32, wanted| match word.load(ACQUIRE) {
            found if found == wanted => Ok(()),
            found => Err((word, found)),
        };
        expect(&self.0[IDENTITY], identity).and_then(|()| expect(&self.0[ROUND], round))
    }

    /// Whether it has this sequence number, or a later one.
    pub fn has_reached(self, Sequence { identity, round }: Sequence) -> bool {
        let found = self.0[IDENTITY].load(ACQUIRE);
        found > identity
            || (found == identity && self.0[ROUND].load(ACQUIRE).wrapping_sub(round) as i32 >= 0)
    }
}

/// How a block is divided. The ranks of a job agree on it.
#[derive(Clone, Copy)]
pub struct CellLayout {
    pub cells: usize,
    /// The longest data, in bytes: a multiple of 128.
    pub room: usize,
}

impl CellLayout {
    const fn areas(self) -> usize {
        (1 + self.cells * TURNS) * HEAD_WORDS
    }

    pub const fn words(self) -> usize {
        self.areas() + self.cells * TURNS * self.room / 4
    }

    pub fn progress(self, block: &[AtomicU32]) -> Option<Head<'_>> {
        block.first_chunk().map(Head)
    }

    pub fn cell(self, block: &[AtomicU32], number: usize) -> Option<Cell<'_>> {
        let (heads, areas) = block.get(..self.words())?.split_at(self.areas());
        let (heads, each) = (heads.as_chunks().0.get(1 + number * TURNS..)?, TURNS * self.room / 4);
        Some(Cell { heads: heads.first_chunk()?, area: areas.get(number * each..)?.get(..each)? })
    }
}

#[derive(Clone, Copy)]
pub struct Cell<'s> {
    heads: &'s [[AtomicU32; HEAD_WORDS]; TURNS],
    area: &'s [AtomicU32],
}

/// A message that stays in its cell until its reader has posted again, or published its progress.
#[derive(Clone, Copy)]
pub struct Posted<'s> {
    cell: Cell<'s>,
    turn: usize,
    len: usize,
}

#[allow(clippy::len_without_is_empty, reason = "it is the data's")]
impl<'s> Posted<'s> {
    /// A word of the header. Relaxed: [`Cell::look`] has acquired it.
    #[inline(always)]
    pub fn header(&self, at: usize) -> u32 {
        self.cell.heads[self.turn][HEADER + at].load(RELAXED)
    }

    /// The bytes of its data, as they were read once.
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len
    }

    /// The words that begin with its data. `None` means that no cell has room for that length.
    #[inline(always)]
    pub fn data(&self) -> Option<&'s [AtomicU32]> {
        self.cell.data(self.turn, self.len)
    }
}

impl<'s> Cell<'s> {
    #[inline(always)]
    fn data(&self, turn: usize, len: usize) -> Option<&'s [AtomicU32]> {
        let (words, each) = (len.div_ceil(4), self.area.len() / TURNS);
        let in_area = || self.area.get(turn * each..)?.get(..words).filter(|_| words <= each);
        self.heads[turn][INLINE..].get(..words).or_else(in_area)
    }

    /// The message of a round, if it has been posted.
    #[inline(always)]
    pub fn look(&self, sequence: Sequence) -> Result<Posted<'s>, Unchanged<'s>> {
        let head = &self.heads[sequence.turn()];
        Head(head).expect(sequence)?;
        Ok(Posted { cell: *self, turn: sequence.turn(), len: head[LENGTH].load(RELAXED) as usize })
    }
}

/// The writing side of a cell.
pub struct CellWriter<'s> {
    cell: Cell<'s>,
    /// Each turn's last length, which is taken to be its next.
    lengths: [u32; TURNS],
}

impl<'s> CellWriter<'s> {
    pub fn new(cell: Cell<'s>) -> Self {
        Self { cell, lengths: [0; TURNS] }
    }

    /// Posts a message whose header's words `header` gives, and whose `len` bytes `write` stores. It
    /// does nothing, and returns `false`, if they do not fit. The reader has to be done with the
    /// message that was last in this turn.
    #[inline(always)]
    pub fn post(
        &mut self,
        sequence: Sequence,
        header: impl Fn(usize) -> u32,
        len: usize,
        write: impl FnOnce(&'s [AtomicU32]),
    ) -> bool {
        let turn = sequence.turn();
        if len != 0 {
            let Some(data) = self.cell.data(turn, len) else { return false };
            write(data);
        }
        // Relaxed: the sequence number publishes them.
        let head = &self.cell.heads[turn];
        head[LENGTH].store(len as u32, RELAXED);
        for at in 0..HEADER_WORDS {
            head[HEADER + at].store(header(at), RELAXED);
        }
        Head(head).publish(sequence);
        self.lengths[turn] = len as u32;
        self.prefetch((turn + 1) % TURNS);
        true
    }

    #[inline(always)]
    fn prefetch(&self, turn: usize) {
        if prefetch::IS_TUNED {
            prefetch::for_writing(NonNull::from(&self.cell.heads[turn]));
            let data = self.cell.data(turn, self.lengths[turn] as usize).unwrap_or_default();
            for line in data.chunks(LINE_WORDS) {
                // Short data starts in the middle of the head's first line.
                prefetch::for_writing(NonNull::from(&line[line.len() - 1]));
            }
        }
    }
}
