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
struct BufferRecord {
    space: AtomicU32,
    start: AtomicUsize,
    end: AtomicUsize,
}

pub struct BufferRegistry<'s> {
    records: &'s [BufferRecord],
    pool: Pool<'s>,
}

impl<'s> BufferRegistry<'s> {
    pub const fn room_for(records: usize) -> usize {
        room_for::<BufferRecord>(records) + Pool::room_for(records)
    }

    pub fn new(records: usize, carver: &mut Carver<'s>) -> Option<Self> {
        Some(Self { records: carver.table(records)?, pool: Pool::carve(records, carver)? })
    }

    /// Registers a buffer if there is room, and returns its place.
    pub fn add(&self, space: Space, bytes: Range<usize>) -> Option<usize> {
        let place = self.pool.take()?;
        let record = &self.records[place];
        // All three stores release to `find`: whoever sees a new bound sees that the old space has
        // gone.
        record.start.store(bytes.start, RELEASE);
        record.end.store(bytes.end, RELEASE);
        record.space.store(space.0, RELEASE);
        Some(place)
    }

    pub fn remove(&self, place: usize) {
        // Relaxed: the pool publishes the store, and so does the allocator that reuses the memory.
        self.records[place].space.store(VACANT, RELAXED);
        self.pool.give_back(place);
    }

    /// The space of the registered buffer that has these bytes, which the caller has borrowed.
    pub fn find(&self, bytes: Range<usize>) -> Option<Space> {
        self.records.iter().find_map(|record| {
            // All three loads acquire from `add`.
            let space = record.space.load(ACQUIRE);
            let has_them = space != VACANT
                && record.start.load(ACQUIRE) <= bytes.start
                && bytes.end <= record.end.load(ACQUIRE);
            (has_them && record.space.load(RELAXED) == space).then_some(Space(space))
        })
    }
}
