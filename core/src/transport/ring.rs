//! One lane of frames in shared memory, from a single producer to a single consumer.
//!
//! The two sides use loads and stores only. In little-endian 32-bit words, a lane is:
//!
//! | Part | Size | Writer | Contents |
//! |---|---|---|---|
//! | Credit | 128 bytes | Consumer | Slots consumed, area bytes consumed |
//! | Slots | 64 bytes each | Producer | Mark, length, tag, reserved length, 48 bytes of payload |
//! | Area | A power of two | Producer | Longer payloads in order, each from a new line; one that would wrap starts over |
//!
//! The consumer polls the next slot's mark, so a small frame costs one cache-line transfer. Payload
//! never lands on a mark, so it cannot pass for one. Counters wrap. Zeroed memory is an empty lane.
#![allow(unsafe_code)]

use core::ptr::NonNull;
use core::slice;

use crate::blocks::prefetch;
use crate::blocks::sync::{ACQUIRE, AtomicU32, RELAXED, RELEASE};

/// The unit of ring memory.
pub type Word = AtomicU32;
/// The longest cache line. Each line of a lane has one writer.
pub type Line = [Word; LINE_WORDS];

/// The longest frame that travels inside its slot.
pub const INLINE_BYTES: usize = 48;
/// What a frame may carry beside the largest payload: arguments and protocol headers.
pub const FRAME_OVERHEAD: usize = 128;

const LINE: u32 = 64;
pub(crate) const LINE_WORDS: usize = 16;
/// Two lines, because processors fetch lines in pairs.
pub(crate) const CONTROL_WORDS: usize = 2 * LINE_WORDS;

const SLOT_CREDIT: usize = 0;
const AREA_CREDIT: usize = 1;

pub(crate) const MARK: usize = 0;
pub(crate) const LENGTH: usize = 1;
const TAG: usize = 2;
/// The length that was reserved, from which both sides work out where the payload is.
const RESERVED: usize = 3;
pub(crate) const INLINE: usize = 4;

/// Never zero, and different from the mark that the slot had a lap ago.
pub(crate) fn mark(position: u32) -> u32 {
    (position << 1) | 1
}

/// Where `length` bytes go in an area of `size`, from a position on, and the position after them.
#[inline(always)]
pub(crate) fn place_in_area(size: u32, mut position: u32, length: u32) -> (usize, u32) {
    let mask = size.wrapping_sub(1);
    if length > size.wrapping_sub(position & mask) {
        position = (position | mask).wrapping_add(1);
    }
    let offset = (position & mask & !(LINE - 1)) as usize;
    (offset, position.wrapping_add(length.wrapping_add(LINE - 1) & !(LINE - 1)))
}

/// The sizes of a lane, on which both sides agree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Geometry {
    slot_mask: u32,
    /// In bytes: a power of two.
    area: u32,
    max_frame: u32,
}

impl Geometry {
    /// Where a pooled lane starts, and the least that it moves to.
    pub(super) const HOME: Self = Self { slot_mask: 1, area: 0, max_frame: INLINE_BYTES as u32 };
    pub(super) const LEAST_POOLED: Self = Self { slot_mask: 7, area: 512, max_frame: 192 };

    /// A lane of `slots` frames, a power of two from 2 to 65,536, with payloads of up to `payload`
    /// bytes, a power of two from 256 bytes to 16 MiB.
    #[inline(always)]
    pub const fn new(slots: usize, payload: usize) -> Option<Self> {
        let slots_fit = slots.is_power_of_two() && slots >= 2 && slots <= 1 << 16;
        let payload_fits = payload.is_power_of_two() && payload >= 256 && payload <= 1 << 24;
        if !(slots_fit && payload_fits) {
            return None;
        }
        // Credit held back stays under a quarter of the area, and a frame with its padding needs
        // at most two of the largest. So a drained lane has room for any frame.
        let (area, max_frame) = (4 * payload as u32, (payload + FRAME_OVERHEAD) as u32);
        Some(Self { slot_mask: slots as u32 - 1, area, max_frame })
    }

    /// The same, with an area of at least `bytes`: zero, or a power of two up to 64 MiB.
    #[inline(always)]
    pub const fn with_area(self, bytes: usize) -> Option<Self> {
        if bytes.count_ones() > 1 || bytes > 1 << 26 {
            return None;
        }
        let area = if bytes as u32 > self.area { bytes as u32 } else { self.area };
        Some(Self { area, ..self })
    }

    /// A pooled lane that is no larger than this one. Its frames take up to three eighths of its area,
    /// so that it has room for any of them once it has drained.
    pub(super) fn pooled(self, slots: u32, area: u32) -> Option<Self> {
        let fits = (2..=self.slots()).contains(&slots)
            && (Self::LEAST_POOLED.area..=self.area).contains(&area);
        let max_frame = self.max_frame.min(area / 8 * 3);
        (fits && slots.is_power_of_two() && area.is_power_of_two()).then(|| Self {
            slot_mask: slots - 1,
            area,
            max_frame,
        })
    }

    /// The least area of a pooled lane for frames of `len` bytes.
    pub(super) fn area_for(len: usize) -> u32 {
        (len.div_ceil(3) as u32 * 8).next_power_of_two()
    }

    pub(super) const fn slots(self) -> u32 {
        self.slot_mask + 1
    }

    pub(super) const fn area(self) -> u32 {
        self.area
    }

    pub(super) const fn lane_lines(self) -> u32 {
        (self.lane_words() / LINE_WORDS) as u32
    }

    /// The longest frame.
    #[inline(always)]
    pub const fn max_frame(self) -> usize {
        self.max_frame as usize
    }

    /// The bytes of one direction between two endpoints.
    #[inline(always)]
    pub const fn half_bytes(self) -> usize {
        4 * self.half_words()
    }

    #[doc(hidden)]
    #[inline(always)]
    pub const fn half_words(self) -> usize {
        CONTROL_WORDS + 2 * self.lane_words()
    }

    #[doc(hidden)]
    #[inline(always)]
    pub const fn lane_words(self) -> usize {
        self.area_start() + self.area as usize / 4
    }

    #[inline(always)]
    const fn area_start(self) -> usize {
        CONTROL_WORDS + (self.slot_mask as usize + 1) * LINE_WORDS
    }
}

/// One side's view of a lane. Every index is masked or checked, so no stored value can lead
/// outside the lane.
#[derive(Clone, Copy)]
struct End {
    start: NonNull<Word>,
    geometry: Geometry,
    /// Slots and area bytes that this side is done with.
    slots: u32,
    area: u32,
    /// The credit words, as this side last read or wrote them.
    credited_slots: u32,
    credited_area: u32,
}

// SAFETY: the lane is shared memory that belongs to no thread.
unsafe impl Send for End {}

impl End {
    #[inline]
    fn new(start: NonNull<Word>, geometry: Geometry) -> Self {
        Self { start, geometry, slots: 0, area: 0, credited_slots: 0, credited_area: 0 }
    }

    #[inline(always)]
    fn rewind(&mut self) {
        (self.slots, self.area, self.credited_slots, self.credited_area) = (0, 0, 0, 0);
    }

    fn at_credit(self) -> Self {
        let [slots, area] = [SLOT_CREDIT, AREA_CREDIT].map(|at| self.credit()[at].load(RELAXED));
        Self { slots, area, credited_slots: slots, credited_area: area, ..self }
    }

    #[inline(always)]
    fn credit(&self) -> &Line {
        // SAFETY: the lane starts with this line.
        unsafe { self.start.cast().as_ref() }
    }

    #[inline(always)]
    fn slot_start(&self) -> NonNull<Word> {
        let index = CONTROL_WORDS + (self.slots & self.geometry.slot_mask) as usize * LINE_WORDS;
        // SAFETY: the mask keeps the slot inside the lane.
        unsafe { self.start.add(index) }
    }

    #[inline(always)]
    fn slot(&self) -> &[Word; INLINE] {
        // SAFETY: a slot starts with these words, which are only ever used as atomics.
        unsafe { self.slot_start().cast().as_ref() }
    }

    /// The next slot with its payload, which nobody reaches as bytes.
    #[inline(always)]
    fn slot_line(&self) -> &Line {
        // SAFETY: a slot is one line.
        unsafe { self.slot_start().cast().as_ref() }
    }

    /// Where the next frame's payload is, as words, if `length` bytes were reserved for it.
    #[inline(always)]
    fn extent(&self, length: u32) -> Option<Extent<'_>> {
        let Payload { start, len, area_end } = self.payload(length)?;
        // No frame is long enough for this to wrap, which `div_ceil` would spend instructions on.
        let words = len.wrapping_add(3) / 4;
        let lines = if len <= INLINE_BYTES { 0 } else { words.wrapping_add(15) / LINE_WORDS };
        // SAFETY: `payload` checked that the range is inside the lane. In the area it starts on a
        // line, and the area is whole lines.
        let (words, lines) = unsafe {
            let first = start.as_ptr();
            (slice::from_raw_parts(first, words), slice::from_raw_parts(first.cast(), lines))
        };
        Some(Extent { words, lines, area_end })
    }

    /// For the producer: whether there is a slot, and the area is free up to `area_end`.
    #[inline(always)]
    fn knows_of_room(&self, area_end: u32) -> bool {
        self.knows_of_slot() && area_end.wrapping_sub(self.credited_area) <= self.geometry.area
    }

    #[inline(always)]
    fn knows_of_slot(&self) -> bool {
        self.slots.wrapping_sub(self.credited_slots) <= self.geometry.slot_mask
    }

    /// Whether a quarter of the lane has been used since its last credit.
    #[inline(always)]
    fn is_credit_due(&self) -> bool {
        self.slots.wrapping_sub(self.credited_slots) > self.geometry.slot_mask / 4
            || self.area.wrapping_sub(self.credited_area) >= self.geometry.area / 4
    }

    /// Where the next frame's payload is, if it has this length word.
    #[inline(always)]
    fn payload(&self, length: u32) -> Option<Payload> {
        if length as usize <= INLINE_BYTES {
            // SAFETY: the payload is the rest of the slot.
            let start = unsafe { self.slot_start().add(INLINE) };
            return Some(Payload { start, len: length as usize, area_end: self.area });
        }
        if length as usize > self.geometry.max_frame() {
            return None;
        }
        let (offset, area_end) = place_in_area(self.geometry.area, self.area, length);
        // SAFETY: the offset is inside the area, and at least `length` from its end.
        let start = unsafe { self.start.add(self.geometry.area_start() + offset / 4) };
        Some(Payload { start, len: length as usize, area_end })
    }
}

/// A payload inside a lane, aligned to 16 bytes.
#[derive(Clone, Copy)]
struct Payload {
    start: NonNull<Word>,
    len: usize,
    /// The area position after it.
    area_end: u32,
}

impl Payload {
    fn words(&self) -> &[Word] {
        // SAFETY: `End::payload` checked that the range is inside the lane.
        unsafe { slice::from_raw_parts(self.start.as_ptr(), self.len.div_ceil(4)) }
    }
}

/// A payload's place, for a carrier that copies words and maintains caches.
pub struct Extent<'a> {
    pub words: &'a [Word],
    /// The lines of the area that hold the words. There are none for a payload inside its slot.
    pub lines: &'a [Line],
    /// The area position after the payload.
    pub area_end: u32,
}

/// The words of a slot between its mark and its payload.
#[derive(Clone, Copy)]
pub struct SlotFields {
    pub len: u32,
    pub tag: u32,
    /// The length that was reserved, or a checksum where that length is always `len`.
    pub extra: u32,
}

/// The sending side of a lane. If it stalls, only its own unpublished frame waits.
pub struct Producer(End);

impl Producer {
    /// # Safety
    /// `start` is [`Geometry::lane_words`] words, aligned to 16 bytes, that outlive the producer.
    /// Nothing has been sent on them, and nothing but one [`Consumer`] uses them too.
    #[inline]
    pub unsafe fn attach(start: NonNull<Word>, geometry: Geometry) -> Self {
        Self(End::new(start, geometry))
    }

    /// As `attach`, but starts at the positions in the credit words instead of zero.
    ///
    /// # Safety
    /// As for `attach`, and the other side resumes too.
    pub unsafe fn resume(start: NonNull<Word>, geometry: Geometry) -> Self {
        Self(End::new(start, geometry).at_credit())
    }

    /// Starts fetching the slot that is `ahead` of the next, if it is known to be free.
    #[inline]
    pub fn prefetch(&self, ahead: u32) {
        let end = End { slots: self.0.slots.wrapping_add(ahead), ..self.0 };
        if end.slots.wrapping_sub(end.credited_slots) <= end.geometry.slot_mask {
            prefetch::for_writing(end.slot_start());
        }
    }

    /// The line that the consumer writes.
    #[inline(always)]
    pub fn credit(&self) -> &Line {
        self.0.credit()
    }

    /// The line that publishes the next frame.
    #[inline(always)]
    pub fn slot(&self) -> &Line {
        self.0.slot_line()
    }

    /// Goes back to the start of the lane, as if nothing had been sent.
    #[inline(always)]
    pub(crate) fn rewind(&mut self) {
        self.0.rewind();
    }

    /// Frames sent so far.
    #[inline(always)]
    pub fn position(&self) -> u32 {
        self.0.slots
    }

    /// Zeroes the marks of a lane whose memory may hold anything, and calls `written` for each slot.
    #[inline(always)]
    pub fn clear(&self, mut written: impl FnMut(&Line)) {
        let mut end = End { slots: 0, ..self.0 };
        while end.slots <= end.geometry.slot_mask {
            // Relaxed: the caller publishes the cleared lane.
            end.slot()[MARK].store(0, RELAXED);
            written(end.slot_line());
            end.slots += 1;
        }
    }

    /// Where a frame of `len` bytes goes next, whether or not there is room yet.
    #[inline(always)]
    pub fn extent(&self, len: u32) -> Option<Extent<'_>> {
        self.0.extent(len)
    }

    /// Whether there is a slot, and the area is free up to `area_end`, by the credit last read.
    #[inline(always)]
    pub fn knows_of_room(&self, area_end: u32) -> bool {
        self.0.knows_of_room(area_end)
    }

    /// Publishes the frame that was written to [`Producer::extent`]. `write_back` runs before the
    /// slot's mark is stored, and again after.
    #[inline(always)]
    pub fn publish(&mut self, fields: SlotFields, area_end: u32, write_back: impl Fn(&Line)) {
        let (slot, position) = (self.0.slot_line(), self.0.slots);
        write_fields(self.0.slot(), fields);
        write_back(slot);
        // Releases the frame to the acquire in `Consumer::is_ready_or_corrupt`.
        slot[MARK].store(mark(position), RELEASE);
        write_back(slot);
        (self.0.slots, self.0.area) = (position.wrapping_add(1), area_end);
    }

    /// Whether the credit that was read last is one that a consumer could have given.
    #[inline(always)]
    pub fn has_sound_credit(&self) -> bool {
        let End { slots, area, credited_slots, credited_area, geometry, .. } = self.0;
        slots.wrapping_sub(credited_slots) <= geometry.slot_mask + 1
            && area.wrapping_sub(credited_area) <= geometry.area
    }

    /// Whether any frame at all would fit now.
    #[inline]
    pub fn has_full_room(&mut self) -> bool {
        self.has_room(self.end_of_any_frame())
    }

    /// An area position that the next frame cannot pass, with the padding that it may need.
    #[inline(always)]
    pub fn end_of_any_frame(&self) -> u32 {
        self.0.area.wrapping_add(2 * self.0.geometry.max_frame)
    }

    /// Room for a frame of up to `len` bytes. Nothing changes until it is published.
    #[inline]
    pub fn reserve(&mut self, len: usize) -> Option<Vacancy<'_>> {
        let payload = self.0.payload(len.try_into().ok()?)?;
        self.has_room(payload.area_end).then(|| self.vacancy(payload, len as u32))
    }

    /// As [`Producer::reserve`], by the credit last read.
    #[inline(always)]
    pub fn reserve_known(&mut self, len: usize) -> Option<Vacancy<'_>> {
        let payload = self.0.payload(len.try_into().ok()?)?;
        self.0.knows_of_room(payload.area_end).then(|| self.vacancy(payload, len as u32))
    }

    /// A slot for a frame whose payload is elsewhere, with `extra` for its reserved length.
    ///
    /// # Safety
    /// `len` bytes at `start`, aligned to 16, are the caller's alone until the frame is published.
    pub(super) unsafe fn reserve_outside(
        &mut self,
        start: NonNull<Word>,
        len: usize,
        extra: u32,
    ) -> Option<Vacancy<'_>> {
        let payload = Payload { start, len, area_end: self.0.area };
        self.0.knows_of_slot().then(|| self.vacancy(payload, extra))
    }

    #[inline(always)]
    fn vacancy(&mut self, payload: Payload, extra: u32) -> Vacancy<'_> {
        let (slot, position) = (self.0.slot_start().cast(), self.0.slots);
        Vacancy { end: &mut self.0, slot, position, payload, extra }
    }

    #[inline(always)]
    pub fn geometry(&self) -> Geometry {
        self.0.geometry
    }

    #[inline(always)]
    pub fn knows_of_slot(&self) -> bool {
        self.0.knows_of_slot()
    }

    /// Whether [`Producer::reserve_known`] would find room.
    #[inline(always)]
    pub fn knows_of_room_for(&self, len: usize) -> bool {
        self.knows_of_area_for(len) == Some(true) && self.0.knows_of_slot()
    }

    /// The same for the area alone, unless the frame is too long for this lane.
    #[inline(always)]
    pub(super) fn knows_of_area_for(&self, len: usize) -> Option<bool> {
        let area_end = self.0.payload(len.try_into().ok()?)?.area_end;
        Some(area_end.wrapping_sub(self.0.credited_area) <= self.0.geometry.area)
    }

    /// Whether any frame of up to `longest` bytes would fit, by the credit last read. The answer is
    /// no in a lane that is too small for such frames.
    #[inline(always)]
    pub(super) fn knows_of_room_for_any(&self, longest: usize) -> bool {
        self.0.knows_of_room(self.0.area.wrapping_add(2 * longest as u32))
    }

    /// Takes one slot off the credit that has just been read.
    pub(super) fn keep_slot(&mut self) {
        self.0.credited_slots = self.0.credited_slots.wrapping_sub(1);
    }

    /// Whether no more is outstanding than a consumer that has drained the lane holds back.
    pub(super) fn may_be_drained(&self) -> bool {
        !self.0.is_credit_due()
    }

    /// Whether there is a slot, and the area is free up to `area_end`.
    #[inline]
    fn has_room(&mut self, area_end: u32) -> bool {
        self.0.knows_of_room(area_end) || {
            self.read_credit();
            self.0.knows_of_room(area_end)
        }
    }

    #[inline(always)]
    pub fn read_credit(&mut self) {
        let end = &mut self.0;
        // Both acquire from `Consumer::write_credit`: its reads end before we overwrite.
        end.credited_slots = end.credit()[SLOT_CREDIT].load(ACQUIRE);
        end.credited_area = end.credit()[AREA_CREDIT].load(ACQUIRE);
    }
}

/// Relaxed: the slot's mark publishes the fields.
#[inline(always)]
fn write_fields(slot: &[Word; INLINE], SlotFields { len, tag, extra }: SlotFields) {
    slot[RESERVED].store(extra, RELAXED);
    slot[LENGTH].store(len, RELAXED);
    slot[TAG].store(tag, RELAXED);
}

/// Reserved room in a lane.
pub struct Vacancy<'a> {
    end: &'a mut End,
    slot: NonNull<[Word; INLINE]>,
    position: u32,
    payload: Payload,
    extra: u32,
}

impl Vacancy<'_> {
    pub fn words(&self) -> &[Word] {
        self.payload.words()
    }

    #[inline]
    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the consumer has given this range back, and does not look at it until `publish`.
        unsafe { slice::from_raw_parts_mut(self.payload.start.as_ptr().cast(), self.payload.len) }
    }

    /// Sends the first `len` bytes.
    #[inline(always)]
    pub fn publish(self, tag: u32, len: usize) {
        self.end.slots = self.position.wrapping_add(1);
        if self.payload.len > INLINE_BYTES {
            self.end.area = self.payload.area_end;
        }
        // SAFETY: `reserve` took it from the lane, as `End::slot` does.
        let slot = unsafe { self.slot.as_ref() };
        write_fields(slot, SlotFields { len: len as u32, tag, extra: self.extra });
        // Releases the frame to the acquire in `Consumer::is_ready`.
        slot[MARK].store(mark(self.position), RELEASE);
    }
}

/// How full a lane is, by its credit and its marks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Fill {
    /// Frames whose room has been given back.
    pub credited: u32,
    /// Frames after those, and the slots that there are.
    pub frames: u32,
    pub slots: u32,
    /// The bytes of the area that those frames take, and that there are.
    pub area_bytes: u32,
    pub area: u32,
    /// The least number of them that the consumer has yet to read. It holds back credit for a few.
    pub unread: u32,
    pub has_slot: bool,
    pub has_room_for_any: bool,
    /// The position of a slot that no producer could have left, where the count has ended.
    pub corrupt_frame: Option<u32>,
}

/// A frame whose length leaves the lane.
#[derive(Debug)]
pub struct Corrupt;

/// The receiving side of a lane. If it stalls, the producer runs out of room and is told so.
pub struct Consumer(End);

impl Consumer {
    /// # Safety
    /// As for [`Producer::attach`]: nothing has been received, and nothing but one producer uses
    /// the words too.
    #[inline]
    pub unsafe fn attach(start: NonNull<Word>, geometry: Geometry) -> Self {
        Self(End::new(start, geometry))
    }

    /// As `attach`, but starts at the positions in the credit words instead of zero.
    ///
    /// # Safety
    /// As for `attach`, and the other side resumes too.
    pub unsafe fn resume(start: NonNull<Word>, geometry: Geometry) -> Self {
        Self(End::new(start, geometry).at_credit())
    }

    #[inline(always)]
    pub fn is_ready(&self) -> bool {
        // Acquires the frame from the release in `Vacancy::publish`.
        self.0.slot()[MARK].load(ACQUIRE) == mark(self.0.slots)
    }

    /// The line that this side writes.
    #[inline(always)]
    pub fn credit(&self) -> &Line {
        self.0.credit()
    }

    /// The line that publishes the next frame.
    #[inline(always)]
    pub fn slot(&self) -> &Line {
        self.0.slot_line()
    }

    /// Goes back to the start of the lane, as if nothing had been sent.
    #[inline(always)]
    pub(crate) fn rewind(&mut self) {
        self.0.rewind();
    }

    /// Frames released so far.
    #[inline(always)]
    pub fn position(&self) -> u32 {
        self.0.slots
    }

    /// The fields of the oldest frame, once it is ready. Each is read once.
    #[inline(always)]
    pub fn fields(&self) -> SlotFields {
        let slot = self.0.slot();
        let (len, tag) = (slot[LENGTH].load(RELAXED), slot[TAG].load(RELAXED));
        SlotFields { len, tag, extra: slot[RESERVED].load(RELAXED) }
    }

    /// Where the oldest frame's payload is, unless no frame can reserve that many bytes.
    #[inline(always)]
    pub fn extent(&self, reserved: u32) -> Option<Extent<'_>> {
        self.0.extent(reserved)
    }

    /// As [`Consumer::is_ready`], unless the mark is none that the producer could have left.
    #[inline(always)]
    pub fn is_ready_or_corrupt(&self) -> Result<bool, Corrupt> {
        let (position, lap) = (self.0.slots, self.0.geometry.slot_mask + 1);
        // Acquires as `is_ready` does.
        match self.0.slot()[MARK].load(ACQUIRE) {
            found if found == mark(position) => Ok(true),
            found
                if found == mark(position.wrapping_sub(lap)) || (found == 0 && position < lap) =>
            {
                Ok(false)
            }
            _ => Err(Corrupt),
        }
    }

    /// For an onlooker: follows the frames from the credit on, with relaxed loads alone. `visit` gets
    /// each one's position, fields and payload, and `reserved` says how much room a frame took.
    pub fn survey(
        &self,
        reserved: impl Fn(SlotFields) -> u32,
        mut visit: impl FnMut(u32, SlotFields, &[Word]),
    ) -> Fill {
        let (mut at, lap) = (Self(self.0.at_credit()), self.0.geometry.slot_mask + 1);
        let mut corrupt_frame = None;
        while at.0.knows_of_slot() {
            let (position, found) = (at.0.slots, at.0.slot()[MARK].load(RELAXED));
            if found == mark(position.wrapping_sub(lap)) || (found == 0 && position < lap) {
                break;
            }
            let fields = at.fields();
            let Some(extent) = at.0.extent(reserved(fields)).filter(|_| found == mark(position))
            else {
                corrupt_frame = Some(position);
                break;
            };
            visit(position, fields, extent.words);
            (at.0.slots, at.0.area) = (position.wrapping_add(1), extent.area_end);
        }
        let End { slots, area, credited_slots, credited_area, geometry, .. } = at.0;
        let (frames, area_bytes) =
            (slots.wrapping_sub(credited_slots), area.wrapping_sub(credited_area));
        Fill {
            credited: credited_slots,
            frames,
            slots: lap,
            area_bytes,
            area: geometry.area,
            unread: frames.saturating_sub(geometry.slot_mask / 4),
            has_slot: at.0.knows_of_slot(),
            has_room_for_any: at.0.knows_of_room(area.wrapping_add(2 * geometry.max_frame)),
            corrupt_frame,
        }
    }

    /// Whether at least `frames` wait, which is from one to the number of slots.
    #[inline]
    pub fn has_backlog(&self, frames: u32) -> bool {
        let last = End { slots: self.0.slots.wrapping_add(frames - 1), ..self.0 };
        last.slot()[MARK].load(RELAXED) == mark(last.slots)
    }

    /// The oldest frame, which stays in the lane until it is released. Each field is read once.
    #[inline]
    pub fn peek(&self) -> Result<Option<Arrival>, Corrupt> {
        if !self.is_ready() {
            return Ok(None);
        }
        let SlotFields { len, tag, extra: reserved } = self.fields();
        let len = len as usize;
        let room = self.0.payload(reserved).filter(|room| len <= room.len).ok_or(Corrupt)?;
        Ok(Some(Arrival { tag, payload: Payload { len, ..room } }))
    }

    /// The oldest frame, whose payload is elsewhere. Its release will return credit.
    ///
    /// # Safety
    /// The producer has put `len` bytes at `start`, aligned to 16, and leaves them alone meanwhile.
    pub(super) unsafe fn outside(&mut self, start: NonNull<Word>, tag: u32, len: u32) -> Arrival {
        self.0.credited_slots = self.0.slots.wrapping_sub(self.0.geometry.slot_mask);
        Arrival { tag, payload: Payload { start, len: len as usize, area_end: self.0.area } }
    }

    pub(super) fn geometry(&self) -> Geometry {
        self.0.geometry
    }

    /// Gives up the frame that `peek` showed, and says whether a batch of credit went back.
    #[inline]
    pub fn release(&mut self, frame: Arrival) -> bool {
        self.release_to(frame.payload.area_end)
    }

    /// As [`Consumer::release`], for the frame whose [`Extent`] ends at `area_end`.
    #[inline(always)]
    pub fn release_to(&mut self, area_end: u32) -> bool {
        let end = &mut self.0;
        (end.slots, end.area) = (end.slots.wrapping_add(1), area_end);
        let is_due = end.is_credit_due();
        if is_due {
            self.write_credit();
        }
        is_due
    }

    /// Returns any credit that is held back, and says whether there was some.
    pub fn return_credit(&mut self) -> bool {
        let is_held = self.0.slots != self.0.credited_slots;
        if is_held {
            self.write_credit();
        }
        is_held
    }

    /// Writes this side's positions, which are zero in a new lane.
    #[inline(always)]
    pub fn write_credit(&mut self) {
        let end = &mut self.0;
        (end.credited_slots, end.credited_area) = (end.slots, end.area);
        // Both release to `Producer::has_room`.
        end.credit()[AREA_CREDIT].store(end.area, RELEASE);
        end.credit()[SLOT_CREDIT].store(end.slots, RELEASE);
    }
}

/// The word of a half in which its receiver says whether it is looking.
pub struct Flag(pub(super) NonNull<Word>);

// SAFETY: the word is shared memory that belongs to no thread.
unsafe impl Send for Flag {}

impl Flag {
    #[inline(always)]
    pub fn word(&self) -> &Word {
        // SAFETY: the half outlives its flag.
        unsafe { self.0.as_ref() }
    }
}

/// One endpoint's ends of the two halves between it and a peer. A half is a flag, the request lane,
/// then the reply lane.
pub struct Ends {
    pub outgoing: [Producer; 2],
    pub incoming: [Consumer; 2],
    pub theirs: Flag,
    pub ours: Flag,
}

impl Ends {
    /// # Safety
    /// Each half is [`Geometry::half_words`] unused words, aligned to 16 bytes, that outlive the
    /// ends. Only the peer's ends use them too, the other way round. Between an endpoint and
    /// itself, both are the same half.
    #[inline]
    pub unsafe fn attach(
        outgoing: NonNull<Word>,
        incoming: NonNull<Word>,
        geometry: Geometry,
    ) -> Self {
        let (requests, replies) = (CONTROL_WORDS, CONTROL_WORDS + geometry.lane_words());
        // SAFETY: both lanes are inside the half, and we are their only producer.
        let producer = |lane| unsafe { Producer::attach(outgoing.add(lane), geometry) };
        // SAFETY: both lanes are inside the half, and we are their only consumer.
        let consumer = |lane| unsafe { Consumer::attach(incoming.add(lane), geometry) };
        Self {
            outgoing: [producer(requests), producer(replies)],
            incoming: [consumer(requests), consumer(replies)],
            theirs: Flag(outgoing),
            ours: Flag(incoming),
        }
    }
}

/// A published frame, still in its lane.
pub struct Arrival {
    pub tag: u32,
    payload: Payload,
}

impl Arrival {
    #[allow(clippy::len_without_is_empty, reason = "it is the frame's")]
    pub fn len(&self) -> usize {
        self.payload.len
    }

    /// # Safety
    /// The lane's memory is still there.
    pub unsafe fn words(&self) -> &[Word] {
        self.payload.words()
    }

    /// # Safety
    /// The lane's memory is still there, and the frame is not released while the slice is in use.
    #[inline]
    pub unsafe fn bytes(&self) -> &[u8] {
        // SAFETY: the producer, whom we trust, leaves the range alone until it gets it back.
        unsafe { slice::from_raw_parts(self.payload.start.as_ptr().cast(), self.payload.len) }
    }
}
