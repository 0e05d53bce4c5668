//! One lane with both of its sides.
#![allow(unsafe_code)]

use standpipe_core::internal::ring::{Consumer, Geometry, Producer, Word};

use crate::Memory;

pub struct Lane {
    producer: Producer,
    consumer: Consumer,
    _memory: Memory,
}

impl Lane {
    /// A lane of `slots` frames, with the smallest area.
    pub fn new(slots: usize) -> Self {
        let geometry = Geometry::new(slots, 256).expect("a power of two");
        let memory = Memory::new(geometry.lane_words());
        // SAFETY: the memory is new, aligned and long enough, and is kept beside its only users.
        let (producer, consumer) = unsafe {
            (Producer::attach(memory.start(), geometry), Consumer::attach(memory.start(), geometry))
        };
        Self { producer, consumer, _memory: memory }
    }

    pub fn sides(&mut self) -> (&mut Producer, &mut Consumer) {
        (&mut self.producer, &mut self.consumer)
    }
}

/// Shows `read` the oldest frame's tag and payload, releases it, and says whether credit went back.
pub fn receive(consumer: &mut Consumer, read: impl FnOnce(u32, &[Word])) -> Option<bool> {
    let frame = consumer.peek().expect("a sound frame")?;
    // SAFETY: a lane's memory outlives its consumer.
    read(frame.tag, unsafe { frame.words() });
    Some(consumer.release(frame))
}
