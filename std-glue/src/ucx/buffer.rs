//! The memory of a packet: aligned, so that frames are written and run in place.

use std::cell::RefCell;
use std::mem;
use std::ops::{Deref, DerefMut};

/// From this size on, fresh memory costs more in zeroes and page faults than a packet's copy does.
const LEAST_KEPT: usize = 16 << 10;
const MOST_KEPT_BYTES: usize = 4 << 20;

thread_local! {
    static SPARES: RefCell<Vec<Vec<u64>>> = const { RefCell::new(Vec::new()) };
}

/// Bytes that start at a multiple of 8, with room behind them whose contents mean nothing.
#[derive(Default)]
pub struct PacketBuffer {
    words: Vec<u64>,
    len: usize,
}

fn take_spare(words: usize) -> Option<Vec<u64>> {
    let take = |spares: &RefCell<Vec<Vec<u64>>>| {
        let mut spares = spares.borrow_mut();
        // The newest spare is the likeliest to be in the cache.
        let place = spares.iter().rposition(|spare| spare.len() == words)?;
        Some(spares.remove(place))
    };
    SPARES.try_with(take).ok()?
}

fn allocate(words: usize) -> Vec<u64> {
    if words * 8 >= LEAST_KEPT {
        return take_spare(words).unwrap_or_else(|| vec![0; words]);
    }
    // Not zeroes, which would come from `calloc`: in glibc that has no cache for each thread.
    vec![u64::MAX; words]
}

impl PacketBuffer {
    pub fn is_large(&self) -> bool {
        self.words.len() * 8 >= LEAST_KEPT
    }

    /// Makes room for `total` bytes. Only the bytes in use are sure to be kept.
    pub fn reserve(&mut self, total: usize) {
        if total > self.words.len() * 8 {
            let words = total.div_ceil(8).next_power_of_two();
            let mut larger = Self { words: allocate(words), len: self.len };
            larger.copy_from_slice(self);
            *self = larger;
        }
    }

    /// The next `len` bytes behind those in use.
    pub fn room(&mut self, len: usize) -> &mut [u8] {
        self.reserve(self.len + len);
        &mut bytemuck::cast_slice_mut(&mut self.words)[self.len..][..len]
    }

    /// Sets the length. Bytes that this adds keep what was written to [`PacketBuffer::room`].
    pub fn set_len(&mut self, len: usize) {
        self.reserve(len);
        self.len = len;
    }

    pub fn extend(&mut self, bytes: &[u8]) {
        self.room(bytes.len()).copy_from_slice(bytes);
        self.len += bytes.len();
    }
}

impl From<&[u8]> for PacketBuffer {
    fn from(bytes: &[u8]) -> Self {
        let mut buffer = Self::default();
        buffer.extend(bytes);
        buffer
    }
}

impl Deref for PacketBuffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.words)[..self.len]
    }
}

impl DerefMut for PacketBuffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut bytemuck::cast_slice_mut(&mut self.words)[..self.len]
    }
}

impl Drop for PacketBuffer {
    fn drop(&mut self) {
        if !self.is_large() {
            return;
        }
        // The access fails in a thread that is ending, which needs no spares.
        let _ = SPARES.try_with(|spares| {
            let mut spares = spares.borrow_mut();
            spares.push(mem::take(&mut self.words));
            while spares.iter().map(|spare| spare.len() * 8).sum::<usize>() > MOST_KEPT_BYTES {
                spares.remove(0);
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_memory_is_used_again_and_only_so_much_is_kept() {
        drop(PacketBuffer::from(&[7; LEAST_KEPT][..]));
        assert_eq!(PacketBuffer::default().room(LEAST_KEPT), [7; LEAST_KEPT]);

        let many =
            (0..2 * MOST_KEPT_BYTES / LEAST_KEPT).map(|_| PacketBuffer::from(&[0; LEAST_KEPT][..]));
        drop(Vec::from_iter(many));
        assert_eq!(SPARES.with_borrow(Vec::len), MOST_KEPT_BYTES / LEAST_KEPT);
    }
}
