//! The buffers that a transfer can recognise, when all that it is given is a slice.

use core::ops::Range;

use super::pinnable::Space;
use crate::blocks::pool::Pool;
use crate::blocks::storage::{Carver, room_for};
use crate::blocks::sync::{ACQUIRE, AtomicU32, AtomicUsize, RELAXED, RELEASE};

const VACANT: u32 = 0;

/// One buffer's range. The space changes with each use of the record, so a reader that sees the
/// same space twice has read one range.
#[derive(Default)]
struct Line {
    space: AtomicU32,
    start: AtomicUsize,
    end: AtomicUsize,
}

pub struct Listing<'s> {
    lines: &'s [Line],
    pool: Pool<'s>,
}

impl<'s> Listing<'s> {
    pub const fn room_for(lines: usize) -> usize {
        room_for::<Line>(lines) + Pool::room_for(lines)
    }

    pub fn new(lines: usize, carver: &mut Carver<'s>) -> Option<Self> {
        Some(Self { lines: carver.table(lines)?, pool: Pool::carve(lines, carver)? })
    }

    /// Registers a buffer if there is room, and returns its place.
    pub fn add(&self, space: Space, bytes: Range<usize>) -> Option<usize> {
        let place = self.pool.take()?;
        let line = &self.lines[place];
        // All three stores release to `find`: whoever sees a new bound sees that the old space has
        // gone.
        line.start.store(bytes.start, RELEASE);
        line.end.store(bytes.end, RELEASE);
        line.space.store(space.0, RELEASE);
        Some(place)
    }

    pub fn remove(&self, place: usize) {
        // Relaxed: the pool publishes the store, and so does the allocator that reuses the memory.
        self.lines[place].space.store(VACANT, RELAXED);
        self.pool.give_back(place);
    }

    /// The space of the registered buffer that has these bytes, which the caller has borrowed.
    pub fn find(&self, bytes: Range<usize>) -> Option<Space> {
        self.lines.iter().find_map(|line| {
            // All three loads acquire from `add`.
            let space = line.space.load(ACQUIRE);
            let has_them = space != VACANT
                && line.start.load(ACQUIRE) <= bytes.start
                && bytes.end <= line.end.load(ACQUIRE);
            (has_them && line.space.load(RELAXED) == space).then_some(Space(space))
        })
    }
}
