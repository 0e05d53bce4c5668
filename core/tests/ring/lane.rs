//! A lane that checks each frame against a queue, and whose words a test can overwrite.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::ops::Range;
use std::ptr::NonNull;

use standpipe_core::internal::ring::{Consumer, Corrupt, Geometry, Producer, Word};
use standpipe_core::internal::sync::RELAXED;

/// Word indices of the documented format.
pub const SLOT_CREDIT: usize = 0;
pub const AREA_CREDIT: usize = 1;
pub const FIRST_SLOT: usize = 32;
pub const SLOT_WORDS: usize = 16;

pub struct Lane {
    pub producer: Producer,
    pub consumer: Consumer,
    pub geometry: Geometry,
    in_flight: VecDeque<(u32, Vec<u8>)>,
    sent: u32,
    start: NonNull<Word>,
    _memory: Vec<u32>,
}

impl Lane {
    /// A lane whose slot and area counters start at these positions.
    pub fn starting_at(slots: usize, payload: usize, positions: [u32; 2]) -> Self {
        let geometry = Geometry::new(slots, payload).unwrap();
        let mut memory = vec![0; geometry.lane_words() + SLOT_WORDS];
        let padding = memory.as_ptr().align_offset(64);
        [memory[padding + SLOT_CREDIT], memory[padding + AREA_CREDIT]] = positions;
        // SAFETY: the lane is aligned, inside the new memory, and kept beside its only users.
        let (start, producer, consumer) = unsafe {
            let start = NonNull::new_unchecked(memory.as_mut_ptr().add(padding)).cast();
            (start, Producer::resume(start, geometry), Consumer::resume(start, geometry))
        };
        let in_flight = VecDeque::new();
        Self { producer, consumer, geometry, in_flight, sent: 0, start, _memory: memory }
    }

    pub fn new(slots: usize) -> Self {
        Self::starting_at(slots, 256, [0; 2])
    }

    pub fn in_flight(&self) -> usize {
        self.in_flight.len()
    }

    /// Reserves and dirties `reserved` bytes, publishes `payload`, and says whether there was room.
    pub fn send_within(&mut self, reserved: usize, payload: &[u8]) -> bool {
        let Some(mut vacancy) = self.producer.reserve(reserved) else { return false };
        vacancy.bytes().fill(0xee);
        vacancy.bytes()[..payload.len()].copy_from_slice(payload);
        vacancy.publish(self.sent, payload.len());
        self.in_flight.push_back((self.sent, payload.to_vec()));
        self.sent += 1;
        true
    }

    /// Sends `len` bytes that differ from the frames around them.
    pub fn send(&mut self, len: usize) -> bool {
        self.send_within(len, &vec![self.sent as u8; len])
    }

    /// Takes a frame, which must be the oldest in flight, and says whether there was one.
    pub fn receive(&mut self) -> bool {
        let frame = self.consumer.peek().unwrap();
        // SAFETY: the memory is alive, and the bytes are copied before the release.
        let seen = frame.as_ref().map(|frame| (frame.tag, unsafe { frame.bytes() }.to_vec()));
        assert_eq!(seen, self.in_flight.pop_front());
        frame.map(|frame| self.consumer.release(frame)).is_some()
    }

    pub fn drain(&mut self) {
        while self.receive() {}
    }

    /// The addresses of the oldest frame's payload.
    pub fn peek_addresses(&self) -> Result<Range<usize>, Corrupt> {
        let frame = self.consumer.peek()?.expect("a frame");
        // SAFETY: the memory is alive, and the frame is not released.
        let bytes = unsafe { frame.bytes() };
        Ok(addresses(bytes))
    }

    pub fn contains(&self, range: &Range<usize>) -> bool {
        let lane = addresses(self.words());
        lane.start <= range.start && range.end <= lane.end
    }

    pub fn read(&self, word: usize) -> u32 {
        self.words()[word].load(RELAXED)
    }

    pub fn overwrite(&self, word: usize, value: u32) {
        self.words()[word].store(value, RELAXED);
    }

    fn words(&self) -> &[Word] {
        // SAFETY: this is the lane, and no slice of its bytes is in use.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.geometry.lane_words()) }
    }
}

pub fn addresses<T>(slice: &[T]) -> Range<usize> {
    let Range { start, end } = slice.as_ptr_range();
    start.addr()..end.addr()
}
