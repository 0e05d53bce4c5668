//! The parts of the heap that objects have now.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::{io, slice};

use standpipe::internal::Mapping;

/// Objects start at multiples of this, so no two share a bit.
pub const GRANULE: usize = 64;
const BITS: usize = u64::BITS as usize;

/// A bit for each granule. Its pages take no memory until their part has had an object.
/// Relaxed: the program orders an access after its object's allocation, and before the free.
pub struct Allocated {
    bits: Mapping,
    words: usize,
}

impl Allocated {
    pub fn new(heap_len: usize) -> io::Result<Self> {
        let words = heap_len / (GRANULE * BITS) + 1;
        Ok(Self { bits: Mapping::private(words * size_of::<AtomicU64>())?, words })
    }

    #[inline(always)]
    pub fn all(&self) -> &[AtomicU64] {
        // SAFETY: the mapping has that many words, which start as zero and are used only as these.
        unsafe { slice::from_raw_parts(self.bits.at(0).as_ptr().cast(), self.words) }
    }

    /// # Safety
    /// The offset is at most the heap's length.
    #[inline(always)]
    pub unsafe fn contains(&self, offset: usize) -> bool {
        // SAFETY: `new` made a word for each such offset.
        let word = unsafe { self.all().get_unchecked(offset / (GRANULE * BITS)) };
        word.load(Relaxed) >> (offset / GRANULE % BITS) & 1 != 0
    }

    pub fn insert(&self, offsets: Range<usize>) {
        self.words(offsets).for_each(|(word, bits)| _ = word.fetch_or(bits, Relaxed));
    }

    pub fn remove(&self, offsets: Range<usize>) {
        self.words(offsets).for_each(|(word, bits)| _ = word.fetch_and(!bits, Relaxed));
    }

    /// Each word that a range has bits in, and those bits.
    fn words(&self, offsets: Range<usize>) -> impl Iterator<Item = (&AtomicU64, u64)> {
        let (first, end) = (offsets.start / GRANULE, offsets.end.div_ceil(GRANULE));
        (first / BITS..end.div_ceil(BITS)).map(move |index| {
            let below = |bit: usize| {
                !u64::MAX.unbounded_shl(bit.saturating_sub(index * BITS).min(BITS) as u32)
            };
            (&self.all()[index], below(end) & !below(first))
        })
    }
}
