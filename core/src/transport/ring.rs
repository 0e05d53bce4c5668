//! One lane of frames in shared memory, from a single producer to a single consumer.
//!
//! The two sides use loads and stores only. In little-endian 32-bit words, a lane is:
//!
//! | Part | Size | Writer | Contents |
//! |---|---|---|---|
//! | Credit | 128 bytes | Consumer | Slots consumed, area bytes consumed |
//! | Slots | 64 bytes each | Producer | Mark, length, tag, area position, 48 bytes of payload |
//! | Area | A power of two | Producer | Longer payloads, each contiguous and on a line of its own |
//!
//! The consumer polls the next slot's mark, so a small frame costs one cache-line transfer. Payload
//! never lands on a mark, so it cannot pass for one. Counters wrap. Zeroed memory is an empty lane.
#![allow(unsafe_code)]

use core::ptr::NonNull;
use core::slice;

use crate::blocks::sync::{ACQUIRE, AtomicU32, RELAXED, RELEASE};

/// The unit of ring memory.
pub type Word = AtomicU32;

/// The longest frame that travels inside its slot.
pub const INLINE_BYTES: usize = 48;
/// What a frame may carry beside the largest payload: arguments and protocol headers.
pub const FRAME_OVERHEAD: usize = 128;

const LINE: u32 = 64;
const LINE_WORDS: usize = 16;
/// Two lines, because processors fetch lines in pairs.
pub(super) const CONTROL_WORDS: usize = 2 * LINE_WORDS;

const SLOT_CREDIT: usize = 0;
const AREA_CREDIT: usize = 1;

const MARK: usize = 0;
const LENGTH: usize = 1;
const TAG: usize = 2;
const AREA_POSITION: usize = 3;
const INLINE: usize = 4;
/// Set in the length when the payload is in the area.
const IN_AREA: u32 = 1 << 31;

/// Never zero, and different from the mark that the slot had a lap ago.
fn mark(position: u32) -> u32 {
    (position << 1) | 1
}

/// The sizes of a lane, on which both sides agree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Geometry {
    slot_mask: u32,
    area: u32,
}

impl Geometry {
    /// A lane of `slots` frames, a power of two from 2 to 65,536, with payloads of up to `payload`
    /// bytes, a power of two from 256 bytes to 16 MiB.
    pub const fn new(slots: usize, payload: usize) -> Option<Self> {
        let slots_fit = slots.is_power_of_two() && slots >= 2 && slots <= 1 << 16;
        let payload_fits = payload.is_power_of_two() && payload >= 256 && payload <= 1 << 24;
        if !(slots_fit && payload_fits) {
            return None;
        }
        // Credit held back stays under a quarter of the area, and a frame with its padding needs
        // at most two of the largest. So a drained lane has room for any frame.
        Some(Self { slot_mask: slots as u32 - 1, area: 4 * payload as u32 })
    }

    /// The longest frame.
    pub const fn max_frame(self) -> usize {
        self.area as usize / 4 + FRAME_OVERHEAD
    }

    #[doc(hidden)]
    pub const fn lane_words(self) -> usize {
        self.area_start() + self.area as usize / 4
    }

    const fn area_start(self) -> usize {
        CONTROL_WORDS + (self.slot_mask as usize + 1) * LINE_WORDS
    }
}

/// A lane's memory. Every index is masked or checked, so no stored value can lead outside it.
#[derive(Clone, Copy)]
struct Memory {
    start: NonNull<Word>,
    geometry: Geometry,
}

// SAFETY: the lane is shared memory that belongs to no thread.
unsafe impl Send for Memory {}

impl Memory {
    #[inline]
    fn credit(&self) -> &[Word; 2] {
        // SAFETY: the lane starts with these words.
        unsafe { self.start.cast().as_ref() }
    }

    #[inline]
    fn slot_start(&self, position: u32) -> NonNull<Word> {
        let index = CONTROL_WORDS + (position & self.geometry.slot_mask) as usize * LINE_WORDS;
        // SAFETY: the mask keeps the slot inside the lane.
        unsafe { self.start.add(index) }
    }

    #[inline]
    fn slot(&self, position: u32) -> &[Word; INLINE] {
        // SAFETY: a slot starts with these words, which are only ever used as atomics.
        unsafe { self.slot_start(position).cast().as_ref() }
    }

    #[inline]
    fn inline(&self, position: u32, len: usize) -> Option<Payload> {
        // SAFETY: the payload is the rest of the slot.
        let start = unsafe { self.slot_start(position).add(INLINE) };
        (len <= INLINE_BYTES).then_some(Payload { start, len })
    }

    #[inline]
    fn in_area(&self, position: u32, len: usize) -> Option<Payload> {
        let offset = (position & (self.geometry.area - 1) & !(LINE - 1)) as usize;
        // SAFETY: the mask keeps the offset inside the area.
        let start = unsafe { self.start.add(self.geometry.area_start() + offset / 4) };
        (len <= self.geometry.area as usize - offset).then_some(Payload { start, len })
    }
}

/// A payload inside a lane, aligned to 16 bytes.
#[derive(Clone, Copy)]
struct Payload {
    start: NonNull<Word>,
    len: usize,
}

impl Payload {
    fn words(&self) -> &[Word] {
        // SAFETY: `Memory` checked that the range is inside the lane.
        unsafe { slice::from_raw_parts(self.start.as_ptr(), self.len.div_ceil(4)) }
    }
}

/// The sending side of a lane. If it stalls, only its own unpublished frame waits.
pub struct Producer {
    memory: Memory,
    slots_used: u32,
    slots_allowed: u32,
    area_used: u32,
    area_allowed: u32,
}

impl Producer {
    /// Starts at the positions in the credit words, which are zero in a new lane.
    ///
    /// # Safety
    /// `start` is [`Geometry::lane_words`] words, aligned to 16 bytes, that outlive the producer.
    /// Nothing has been sent on them, and nothing but one [`Consumer`] uses them too.
    pub unsafe fn attach(start: NonNull<Word>, geometry: Geometry) -> Self {
        let memory = Memory { start, geometry };
        let [slots, area] = memory.credit().each_ref().map(|word| word.load(RELAXED));
        Self {
            memory,
            slots_used: slots,
            slots_allowed: slots,
            area_used: area,
            area_allowed: area,
        }
    }

    /// Counts the frames sent, from an arbitrary start.
    pub fn position(&self) -> u32 {
        self.slots_used
    }

    /// Whether any frame at all would fit now.
    #[inline]
    pub fn has_full_room(&mut self) -> bool {
        self.has_room(2 * self.memory.geometry.max_frame() as u32)
    }

    /// Room for a frame of up to `len` bytes. Nothing changes until it is published.
    #[inline]
    pub fn reserve(&mut self, len: usize) -> Option<Vacancy<'_>> {
        if let Some(payload) = self.memory.inline(self.slots_used, len) {
            return self.has_room(0).then_some(Vacancy { producer: self, payload, in_area: None });
        }
        if len > self.memory.geometry.max_frame() {
            return None;
        }
        let mut position = self.area_used;
        let payload = self.memory.in_area(position, len).or_else(|| {
            position = (position | (self.memory.geometry.area - 1)).wrapping_add(1);
            self.memory.in_area(position, len)
        })?;
        self.has_room(area_end(position, len).wrapping_sub(self.area_used)).then_some(Vacancy {
            producer: self,
            payload,
            in_area: Some(position),
        })
    }

    #[inline]
    fn has_room(&mut self, area: u32) -> bool {
        self.knows_of_room(area) || {
            self.read_credit();
            self.knows_of_room(area)
        }
    }

    #[inline]
    fn knows_of_room(&self, area: u32) -> bool {
        self.slots_used != self.slots_allowed
            && self.area_allowed.wrapping_sub(self.area_used) >= area
    }

    #[inline]
    fn read_credit(&mut self) {
        let (credit, geometry) = (self.memory.credit(), self.memory.geometry);
        // Both acquire from `Consumer::return_credit`: its reads end before we overwrite.
        self.slots_allowed = credit[SLOT_CREDIT].load(ACQUIRE).wrapping_add(geometry.slot_mask + 1);
        self.area_allowed = credit[AREA_CREDIT].load(ACQUIRE).wrapping_add(geometry.area);
    }
}

fn area_end(position: u32, len: usize) -> u32 {
    position.wrapping_add((len as u32 + LINE - 1) & !(LINE - 1))
}

/// Reserved room in a lane.
pub struct Vacancy<'a> {
    producer: &'a mut Producer,
    payload: Payload,
    in_area: Option<u32>,
}

impl Vacancy<'_> {
    pub fn words(&self) -> &[Word] {
        self.payload.words()
    }

    #[cfg(not(loom))]
    #[inline]
    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the consumer has given this range back, and does not look at it until `publish`.
        unsafe { slice::from_raw_parts_mut(self.payload.start.as_ptr().cast(), self.payload.len) }
    }

    /// Sends the first `len` bytes.
    #[inline]
    pub fn publish(self, tag: u32, len: usize) {
        let (producer, len) = (self.producer, len.min(self.payload.len));
        let (memory, position) = (producer.memory, producer.slots_used);
        let slot = memory.slot(position);
        let mut length = len as u32;
        if let Some(area_position) = self.in_area {
            slot[AREA_POSITION].store(area_position, RELAXED);
            producer.area_used = area_end(area_position, len);
            length |= IN_AREA;
        }
        slot[LENGTH].store(length, RELAXED);
        slot[TAG].store(tag, RELAXED);
        // Releases the frame to the acquire in `Consumer::is_ready`.
        slot[MARK].store(mark(position), RELEASE);
        producer.slots_used = position.wrapping_add(1);
    }
}

/// A frame whose length or position leaves the lane.
#[derive(Debug)]
pub struct Corrupt;

/// The receiving side of a lane. If it stalls, the producer runs out of room and is told so.
pub struct Consumer {
    memory: Memory,
    slots_done: u32,
    slots_returned: u32,
    area_done: u32,
    area_returned: u32,
}

impl Consumer {
    /// Starts at the positions in the credit words, which are zero in a new lane.
    ///
    /// # Safety
    /// As for [`Producer::attach`]: nothing has been received, and nothing but one producer uses
    /// the words too.
    pub unsafe fn attach(start: NonNull<Word>, geometry: Geometry) -> Self {
        let memory = Memory { start, geometry };
        let [slots, area] = memory.credit().each_ref().map(|word| word.load(RELAXED));
        Self {
            memory,
            slots_done: slots,
            slots_returned: slots,
            area_done: area,
            area_returned: area,
        }
    }

    /// Counts the frames released, from an arbitrary start.
    pub fn position(&self) -> u32 {
        self.slots_done
    }

    #[inline]
    pub fn is_ready(&self) -> bool {
        // Acquires the frame from the release in `Vacancy::publish`.
        self.memory.slot(self.slots_done)[MARK].load(ACQUIRE) == mark(self.slots_done)
    }

    /// The oldest frame, which stays in the lane until it is released. Each field is read once.
    #[inline]
    pub fn peek(&self) -> Result<Option<Arrival>, Corrupt> {
        if !self.is_ready() {
            return Ok(None);
        }
        let slot = self.memory.slot(self.slots_done);
        let (length, tag) = (slot[LENGTH].load(RELAXED), slot[TAG].load(RELAXED));
        if let Some(payload) = self.memory.inline(self.slots_done, length as usize) {
            return Ok(Some(Arrival { tag, payload, area_done: self.area_done }));
        }
        let (position, len) = (slot[AREA_POSITION].load(RELAXED), (length ^ IN_AREA) as usize);
        let payload = self.memory.in_area(position, len).ok_or(Corrupt)?;
        Ok(Some(Arrival { tag, payload, area_done: area_end(position, len) }))
    }

    /// Gives up the frame that `peek` showed, and says whether a batch of credit went back.
    #[inline]
    pub fn release(&mut self, frame: Arrival) -> bool {
        let geometry = self.memory.geometry;
        self.slots_done = self.slots_done.wrapping_add(1);
        self.area_done = frame.area_done;
        let due = self.slots_done.wrapping_sub(self.slots_returned) > geometry.slot_mask / 4
            || self.area_done.wrapping_sub(self.area_returned) >= geometry.area / 4;
        due && self.return_credit()
    }

    /// Returns any credit that is held back, and says whether there was some.
    #[inline]
    pub fn return_credit(&mut self) -> bool {
        if self.slots_done == self.slots_returned {
            return false;
        }
        (self.slots_returned, self.area_returned) = (self.slots_done, self.area_done);
        let credit = self.memory.credit();
        // Both release to `Producer::read_credit`.
        credit[AREA_CREDIT].store(self.area_done, RELEASE);
        credit[SLOT_CREDIT].store(self.slots_done, RELEASE);
        true
    }
}

/// A published frame, still in its lane.
pub struct Arrival {
    pub tag: u32,
    payload: Payload,
    area_done: u32,
}

impl Arrival {
    /// # Safety
    /// The lane's memory is still there.
    pub unsafe fn words(&self) -> &[Word] {
        self.payload.words()
    }

    /// # Safety
    /// The lane's memory is still there, and the frame is not released while the slice is in use.
    #[cfg(not(loom))]
    #[inline]
    pub unsafe fn bytes(&self) -> &[u8] {
        // SAFETY: the producer, whom we trust, leaves the range alone until it gets it back.
        unsafe { slice::from_raw_parts(self.payload.start.as_ptr().cast(), self.payload.len) }
    }
}
