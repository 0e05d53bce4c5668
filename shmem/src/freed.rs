//! The parts of the heap whose objects have been freed, and not replaced.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// Objects start at multiples of this, so no two share a bit.
pub const GRANULE: usize = 64;
const BITS: usize = u64::BITS as usize;

/// A bit for each granule. Its pages take no memory until an object in their part has been freed.
/// Relaxed: the program orders an access after its object's allocation, and before the free.
pub struct Freed(Box<[AtomicU64]>);

impl Freed {
    pub fn new(heap_len: usize) -> Self {
        let words = vec![0_u64; heap_len / (GRANULE * BITS) + 1].into_boxed_slice();
        // SAFETY: on a 64-bit target the two types have one layout, and zero is valid in both.
        Self(unsafe { Box::from_raw(Box::into_raw(words) as *mut [AtomicU64]) })
    }

    /// # Safety
    /// The offset is at most the heap's length.
    #[inline(always)]
    pub unsafe fn contains(&self, offset: usize) -> bool {
        // SAFETY: `new` made a word for each such offset.
        let word = unsafe { self.0.get_unchecked(offset / (GRANULE * BITS)) };
        word.load(Relaxed) >> (offset / GRANULE % BITS) & 1 != 0
    }

    pub fn insert(&self, offsets: Range<usize>) {
        self.words(offsets).for_each(|(word, bits)| _ = word.fetch_or(bits, Relaxed));
    }

    pub fn remove(&self, offsets: Range<usize>) {
        let marked = self.words(offsets).filter(|(word, bits)| word.load(Relaxed) & bits != 0);
        marked.for_each(|(word, bits)| _ = word.fetch_and(!bits, Relaxed));
    }

    /// Each word that a range has bits in, and those bits.
    fn words(&self, offsets: Range<usize>) -> impl Iterator<Item = (&AtomicU64, u64)> {
        let (first, end) = (offsets.start / GRANULE, offsets.end.div_ceil(GRANULE));
        (first / BITS..end.div_ceil(BITS)).map(move |index| {
            let below = |bit: usize| {
                !u64::MAX.unbounded_shl(bit.saturating_sub(index * BITS).min(BITS) as u32)
            };
            (&self.0[index], below(end) & !below(first))
        })
    }
}
