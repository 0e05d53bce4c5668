//! The simulated job's shared memory.

use std::collections::HashMap;
use std::ptr::NonNull;

use standpipe::port::AtomicU32;

/// No plan's budget has larger pages.
const PAGE: usize = 4096;

#[derive(Default)]
#[repr(align(64))]
struct Line {
    _words: [AtomicU32; 16],
}

/// One start of an endpoint or a rank: its number and its epoch.
pub type Start = (usize, u32);

#[derive(PartialEq, Eq, Hash)]
pub enum Purpose {
    Half { from: Start, to: Start },
    Segment(Start),
    Board(Start),
    Generations(usize),
}

/// Zeroed, aligned blocks that neither move nor go away before it does.
#[derive(Default)]
pub struct Memory(HashMap<Purpose, Vec<Line>>);

impl Memory {
    pub fn block(&mut self, purpose: Purpose, bytes: usize) -> NonNull<u8> {
        let zeroed = || (0..bytes.div_ceil(size_of::<Line>())).map(|_| Line::default()).collect();
        NonNull::from(self.0.entry(purpose).or_insert_with(zeroed).as_slice()).cast()
    }

    /// It starts on a page, as a card that serves segments demands.
    pub fn segment(&mut self, of: Start, bytes: usize) -> NonNull<u8> {
        let block = self.block(Purpose::Segment(of), bytes + PAGE);
        block.map_addr(|address| address.saturating_add(block.align_offset(PAGE)))
    }
}
