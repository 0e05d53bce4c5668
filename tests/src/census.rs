//! Memory that starts on a page, and whose end is on record.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use standpipe::Exposed;
use standpipe::firehose::RemotePin;

use crate::sim::Sim;

pub type Open<'s> = Exposed<'s, u8, Memory>;

/// The addresses of the memory that has yet to be dropped.
#[derive(Clone, Default)]
pub struct Census(Arc<Mutex<Vec<Range<usize>>>>);

impl Census {
    pub fn allocate(&self, len: usize, page: usize) -> Memory {
        let bytes = vec![0; len + 2 * page];
        let skip = bytes.as_ptr().align_offset(page);
        let memory = Memory { bytes, used: skip..skip + len, census: self.clone() };
        self.0.lock().unwrap().push(memory.addresses());
        memory
    }

    pub fn living(&self) -> usize {
        self.0.lock().unwrap().len()
    }

    pub fn has(&self, address: usize) -> bool {
        self.0.lock().unwrap().iter().any(|range| range.contains(&address))
    }
}

pub struct Memory {
    bytes: Vec<u8>,
    used: Range<usize>,
    census: Census,
}

impl Memory {
    pub fn addresses(&self) -> Range<usize> {
        let base = self.bytes.as_ptr().addr();
        base + self.used.start..base + self.used.end
    }

    pub fn is_pinned(&self, sim: &Sim, rank: usize) -> bool {
        sim.pinned_pages(rank).iter().any(|page| self.addresses().contains(page))
    }
}

impl AsMut<[u8]> for Memory {
    fn as_mut(&mut self) -> &mut [u8] {
        &mut self.bytes[self.used.clone()]
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        let mut living = self.census.0.lock().unwrap();
        let place = living.iter().position(|range| *range == self.addresses());
        living.swap_remove(place.expect("memory is dropped once"));
    }
}

/// Asserts that the owner's pinner has every page of a pin.
#[track_caller]
pub fn assert_pinned(sim: &Sim, pin: &RemotePin, page: usize) {
    let (pinned, start) = (sim.pinned_pages(pin.range().rank()), pin.address() as usize);
    let mut wanted = start / page..(start + pin.range().len()).div_ceil(page);
    assert!(wanted.all(|at| pinned.contains(&(at * page))), "{pin:?} is not within {pinned:?}");
}
