//! Memory that tells a cache of its own end.

use core::ops::{Deref, DerefMut, Range, RangeBounds};

use bytemuck::Pod;
use stable_deref_trait::StableDeref;

use super::firehose::Firehose;
use super::pinnable::{Pinnable, Space};
use crate::error::{Error, Result};

/// A `Vec`, a `Box` or a `&'static mut` slice whose pins are cached, and end when it does.
///
/// A buffer is used as the slice that it owns. `Vec` and `Box` need the `alloc` feature of
/// `stable_deref_trait`, which the `standpipe` crate turns on.
pub struct Buffer<'f, B> {
    // Declared first, so that the pins end before the memory.
    invalidator: Invalidator<'f>,
    memory: B,
}

struct Invalidator<'f> {
    firehose: Option<&'f Firehose<'f>>,
    space: Space,
    listed_at: Option<usize>,
}

impl Drop for Invalidator<'_> {
    fn drop(&mut self) {
        let Some(firehose) = self.firehose else { return };
        self.listed_at.inspect(|&place| firehose.buffer_registry.remove(place));
        firehose.retire(self.space);
    }
}

impl Firehose<'_> {
    /// Takes over memory, so that its pins can be cached.
    pub fn buffer<T, B>(&self, memory: B) -> Buffer<'_, B>
    where
        T: Pod,
        B: StableDeref + DerefMut<Target = [T]> + 'static,
    {
        Buffer::new(Some(self), memory)
    }
}

impl<'f, T: Pod, B: StableDeref + DerefMut<Target = [T]> + 'static> Buffer<'f, B> {
    pub(crate) fn new(firehose: Option<&'f Firehose<'f>>, memory: B) -> Self {
        let space = firehose.map_or(Space::buffer(0), Firehose::new_space);
        let listed_at = firehose.and_then(|it| it.buffer_registry.add(space, addresses(&memory)));
        Self { invalidator: Invalidator { firehose, space, listed_at }, memory }
    }

    /// A range of the elements, for a device to read or write.
    #[inline]
    pub fn pinnable(&self, range: impl RangeBounds<usize>) -> Result<Pinnable<'_>> {
        let bounds = (range.start_bound().cloned(), range.end_bound().cloned());
        let bytes = addresses(self.memory.get(bounds).ok_or(Error::OutOfBounds)?);
        // No cache is at address one.
        let watcher = self.invalidator.firehose.map_or(1, Firehose::identity);
        Ok(Pinnable::new(bytes.start, bytes.len(), self.invalidator.space, watcher))
    }

    /// Ends the buffer's pins, and gives the memory back.
    pub fn into_inner(self) -> B {
        self.memory
    }
}

#[inline]
fn addresses<T>(elements: &[T]) -> Range<usize> {
    let start = elements.as_ptr().expose_provenance();
    start..start + size_of_val(elements)
}

impl<T, B: Deref<Target = [T]>> Deref for Buffer<'_, B> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.memory
    }
}

impl<T, B: DerefMut<Target = [T]>> DerefMut for Buffer<'_, B> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.memory
    }
}
